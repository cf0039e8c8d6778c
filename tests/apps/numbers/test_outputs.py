"""The guard on outputs, for the files that a reader writes."""

import json
import shutil
import zipfile

import numpy as np
import openpyxl
import pytest
from PIL import Image

import edl
from tests.helpers import POSIX_ONLY, real_reports
from tests.runs.test_outputs import (
    assert_spares_every_spelling,
    contents,
    scans,  # noqa: F401
)


def test_a_later_page_of_a_sheet_replaces_no_scan(cli, scans):
    shutil.copy(scans / "a.png", scans / "page-2.png")
    before = contents(scans)
    outcome = cli("read", "numbers", "scans", "--table", "--sheet", "scans/page.png", "--overwrite")
    assert outcome.status == 2 and "page-2.png" in outcome.err and contents(scans) == before


def test_our_outputs_among_the_scans_are_named_and_never_read(cli, scans):
    flags = ["--table", "--sheet", "scans/boxes.pdf", "--out", "scans/marks.xlsx", "--format=json"]
    first, second = cli("read", "numbers", "scans", *flags), cli("read", "numbers", "scans", *flags)
    assert (first.status, second.status) == (0, 0) and first.out == second.out and len(json.loads(first.out)) == 8
    assert "2 written by edl" in second.err and "boxes.pdf" in second.err and "marks.xlsx" in second.err
    as_a_shell_expands = cli("read", "numbers", *sorted(scans.iterdir()), *flags)
    assert as_a_shell_expands.status == 0 and len(json.loads(as_a_shell_expands.out)) == 8
    assert "written by edl" in cli("read", "numbers", "scans/boxes.pdf").err

    (scans / "answers.csv").write_text(cli("predict", "digits", "scans", "--format=csv").out)
    with zipfile.ZipFile("moved.zip", "w") as archive:
        for path in scans.iterdir():
            archive.write(path, f"elsewhere/{path.name}")
    moved = cli("predict", "digits", "moved.zip", "--format=json")
    assert len(json.loads(moved.out)) == 2 and "3 written by edl" in moved.err


def test_a_file_is_replaced_only_if_it_is_ours_and_unchanged(cli, scans):
    command = ["read", "numbers", "scans/a.png", "--table", "--out"]
    assert cli(*command, "marks.xlsx").status == 0 and cli(*command, "marks.xlsx").status == 0
    shutil.copy("marks.xlsx", "backup.xlsx")
    book = openpyxl.load_workbook("marks.xlsx")
    book.active["A1"] = 26
    book.save("marks.xlsx")
    for name, cause in [("marks.xlsx", "edited since"), ("backup.xlsx", "not written by edl")]:
        outcome = cli(*command, name)
        assert outcome.status == 2 and cause in outcome.err and "--overwrite" in outcome.err
    assert openpyxl.load_workbook("marks.xlsx").active["A1"].value == 26
    assert cli(*command, "marks.xlsx", "--overwrite").status == 0
    assert openpyxl.load_workbook("marks.xlsx").active["A1"].value == 25


def test_a_report_replaces_no_labels_and_no_edited_figure(mnist, tmp_path):
    for row in range(12):
        Image.fromarray(mnist.test.images[row].numpy()).save(tmp_path / f"{row}.png")
    labels = "file,label\n" + "".join(f"{row}.png,{int(mnist.test.labels[row]) + 100}\n" for row in range(12))
    (tmp_path / "scores.csv").write_text(labels)
    with pytest.raises(edl.UserError, match="one of the inputs"):
        edl.evaluate("numbers", test=tmp_path, out=tmp_path, overwrite=True)

    out = tmp_path / "report"
    with real_reports():
        for _ in range(2):
            edl.evaluate("numbers", test=tmp_path / "scores.csv", out=out)
        (out / "figures" / "confident_mistakes.png").write_text("with a person's arrows")
        (out / "scores.csv").unlink()
        with pytest.raises(edl.UserError, match=r"edited since.*Nothing was written"):
            edl.evaluate("numbers", test=tmp_path / "scores.csv", out=out)
        assert not (out / "scores.csv").exists()
        edl.evaluate("numbers", test=tmp_path / "scores.csv", out=out, overwrite=True)
    assert np.asarray(Image.open(out / "figures" / "confident_mistakes.png")).size


@POSIX_ONLY
@pytest.mark.parametrize("command", [["read", "numbers", "--table"], ["read", "numbers"]])
def test_no_spelling_of_an_input_is_replaced_even_with_overwrite(cli, scans, command):
    assert_spares_every_spelling(cli, scans, command)


def test_read_guards_its_sheet(cli, scans, tmp_path):
    (tmp_path / "mine.pdf").write_text("a person's")
    outcome = cli("read", "numbers", "scans", "--sheet", "mine.pdf")
    assert outcome.status == 2 and "--overwrite" in outcome.err and (tmp_path / "mine.pdf").read_text() == "a person's"
