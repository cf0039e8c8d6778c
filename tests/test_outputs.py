"""No command replaces an input or a person's file, and none takes our own output for input."""

import json
import os
import shutil
import stat
import zipfile

import numpy as np
import openpyxl
import pytest
from PIL import Image

import edl
from edl.files import cache_folder
from edl.runs.outputs import Outputs
from tests.helpers import POSIX_ONLY, real_reports
from tests.test_tables import page_of


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans").mkdir()
    page_of([["25", "38"], ["64", "79"]]).save("scans/a.png")
    page_of([["81", "42"], ["53", "96"]]).save("scans/b.pdf", resolution=200)
    return tmp_path / "scans"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@POSIX_ONLY
@pytest.mark.parametrize("command", [["read", "numbers", "--table"], ["read", "numbers"], ["predict", "digits"]])
def test_no_spelling_of_an_input_is_replaced_even_with_overwrite(cli, scans, command):
    (scans.parent / "linked").symlink_to("scans")
    (scans.parent / "soft.pdf").symlink_to("scans/b.pdf")
    os.link("scans/b.pdf", "hard.pdf")  # one file under two names, as another letter case is on macOS and Windows
    before = contents(scans)
    for given in ("scans", "linked", "scans/b.pdf", "soft.pdf"):
        for sheet in ("scans/b.pdf", scans / "b.pdf", "scans/../scans/b.pdf", "linked/b.pdf", "soft.pdf", "hard.pdf"):
            outcome = cli(*command, given, "--sheet", sheet, "--overwrite")
            assert outcome.status == 2 and "one of the inputs" in outcome.err, (given, sheet)
    assert contents(scans) == before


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


def test_every_command_that_names_a_file_guards_it(cli, scans, plain_run, small_data, tmp_path):
    for name, command in [
        ("mine.png", ["predict", "digits", "scans", "--sheet"]),
        ("mine.pdf", ["read", "numbers", "scans", "--sheet"]),
        ("mine.onnx", ["export", "digits", "--onnx"]),
        ("mine.html", ["compare", plain_run, "--html"]),
        ("mine.html", ["audit", f"dataset={small_data}", "--html"]),
    ]:
        (tmp_path / name).write_text("a person's")
        outcome = cli(*command, name)
        assert outcome.status == 2 and "--overwrite" in outcome.err and (tmp_path / name).read_text() == "a person's"
    for command in (["audit", f"dataset={small_data}"], ["compare", plain_run, "--test", small_data]):
        assert "one of the inputs" in cli(*command, "--html", small_data, "--overwrite").err
    assert "a file of a run" in cli("compare", plain_run, "--html", plain_run / "config.yaml", "--overwrite").err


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


def test_a_file_that_is_saved_during_the_work_is_kept(tmp_path):
    outputs, path = Outputs(), tmp_path / "marks.csv"
    outputs.require_writable("--out", path)
    path.write_text("typed meanwhile")
    with pytest.raises(edl.UserError, match="not written by edl"):
        outputs.write({path: "ours"})
    assert path.read_text() == "typed meanwhile"


@POSIX_ONLY
def test_what_was_private_stays_so(tmp_path):
    path = tmp_path / "marks.csv"
    Outputs().write({path: "first"})
    path.chmod(0o600)
    Outputs().write({path: "second"})
    assert path.read_text() == "second" and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert stat.S_IMODE(cache_folder().stat().st_mode) == 0o700
