"""No command replaces an input or a person's file, and none takes our own output for input."""

import os
import shutil
import stat

import pytest

import edl
from edl.files import cache_folder
from edl.runs.outputs import Outputs
from tests.helpers import POSIX_ONLY
from tests.table_pages import page_of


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
def test_no_spelling_of_an_input_is_replaced_even_with_overwrite(cli, scans):
    assert_spares_every_spelling(cli, scans, ["predict", "digits"])


def assert_spares_every_spelling(cli, scans, command):
    (scans.parent / "linked").symlink_to("scans")
    (scans.parent / "soft.pdf").symlink_to("scans/b.pdf")
    os.link("scans/b.pdf", "hard.pdf")  # one file under two names, as another letter case is on macOS and Windows
    before = contents(scans)
    for given in ("scans", "linked", "scans/b.pdf", "soft.pdf"):
        for sheet in ("scans/b.pdf", scans / "b.pdf", "scans/../scans/b.pdf", "linked/b.pdf", "soft.pdf", "hard.pdf"):
            outcome = cli(*command, given, "--sheet", sheet, "--overwrite")
            assert outcome.status == 2 and "one of the inputs" in outcome.err, (given, sheet)
    assert contents(scans) == before


def test_every_command_that_names_a_file_guards_it(cli, scans, plain_run, small_data, tmp_path):
    for name, command in [
        ("mine.png", ["predict", "digits", "scans", "--sheet"]),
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


def test_export_overwrites_no_file_of_a_run(cli, plain_run, tmp_path):
    run = shutil.copytree(plain_run, tmp_path / "run")
    for name in ("config.yaml", "results.json", "checkpoint.safetensors"):
        assert "would overwrite" in cli("export", plain_run, "--onnx", run / name).err
        assert (run / name).read_bytes() == (plain_run / name).read_bytes()
    (run / "config.yaml").unlink()
    assert "would overwrite" in cli("export", run, "--onnx", run / "model.safetensors").err
