"""A reader as an ONNX file, and as earlier releases stored it."""

import json
import shutil

import pytest
import torch

import edl
from edl.runs.folder import SHIPPED_RUNS
from tests import stored_data
from tests.apps.numbers.test_reader import few_digits  # noqa: F401
from tests.data.test_digit_preprocessing import marked
from tests.helpers import (
    results_of,
)
from tests.models.test_exported import assert_same_json, exported  # noqa: F401
from tests.runs.test_stored import THIRD
from tests.table_pages import TEXTS, page_of


@pytest.mark.parametrize("is_shipped", [True, False])
def test_an_export_reads_numbers_and_pages_as_its_run_does(cli, exported, mnist, tmp_path, is_shipped):
    export = "numbers" if is_shipped else exported("numbers")
    in_torch = SHIPPED_RUNS / "numbers" / "model.safetensors"
    page_of(TEXTS).save(tmp_path / "page.png")
    assert len(assert_same_json(cli, "read", in_torch, export, tmp_path / "page.png", "--table")) > 15
    exported_reader, reader = edl.load(export), edl.load(in_torch)
    assert isinstance(reader.networks, torch.nn.Module) and exported_reader.rule == reader.rule
    theirs, ours = (each.read(marked(mnist, ","))[0] for each in (exported_reader, reader))
    assert theirs.written == "72,04" and theirs.doubt == pytest.approx(ours.doubt, abs=1e-3)
    assert "edl read" in cli("predict", export, tmp_path / "page.png").err


def test_a_fine_tuned_reader_of_version_3_reads_evaluates_and_resumes(mnist, few_digits, tmp_path):
    stored_data.write_numbers(mnist, tmp_path / "numbers", 40)
    run = shutil.copytree(THIRD / "fine_tuned_reader", tmp_path / "run")
    accuracy = results_of(run)["test"]["accuracy"]
    assert edl.evaluate(run, data=tmp_path / "numbers")["test"]["accuracy"] == accuracy
    (run / "model.safetensors").unlink()
    edl.train(resume=run, data=tmp_path / "numbers")
    expected = json.loads((run / "readings.json").read_text())
    numbers = [stored_data.number_image(mnist, index)[0] for index in range(100, 106)]
    for model in (THIRD / "fine_tuned_reader", THIRD / "fine_tuned_reader.onnx", run):
        readings = edl.load(model).read(numbers)
        assert [reading.written for reading in readings] == expected["written"]
        assert [reading.doubt for reading in readings] == pytest.approx(expected["doubt"], abs=2e-3)
        assert model == run or [reading.unknown for reading in readings] == expected["unknown"]
