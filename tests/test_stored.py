"""Runs made by released versions. Each has the answers that its release gave, or would have given once finished."""

import json
import shutil

import onnxruntime
import pytest
import torch

import edl
from tests.helpers import ROOT, results_of

STORED = ROOT / "tests" / "stored"
FINISHED = sorted(path.parent.relative_to(STORED).as_posix() for path in STORED.glob("*/*/model.safetensors"))


@pytest.fixture
def images(mnist):
    return torch.cat([mnist.test.images[:8], mnist.test.images[:2].transpose(1, 2)])


def assert_answers_as_stored(answers, name, tolerance):
    for key, expected in json.loads((STORED / name / "answers.json").read_text()).items():
        torch.testing.assert_close(torch.as_tensor(answers[key]), torch.tensor(expected), atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", FINISHED)
def test_a_stored_run_predicts_and_exports_the_same(cli, images, tmp_path, name):
    assert_answers_as_stored(vars(edl.load(STORED / name).predict(images)), name, 1e-4)
    assert cli("export", STORED / name, "--onnx", tmp_path / "model.onnx").status == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    assert_answers_as_stored(dict(zip(names, session.run(None, {"images": images.numpy()}), strict=True)), name, 1e-4)


@pytest.mark.parametrize("name", ["version_1/interrupted", "version_1/interrupted_sgd"])
def test_a_stored_checkpoint_resumes_to_the_same_end(images, tmp_path, monkeypatch, name):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", bool)  # they were trained in float32
    run = edl.train(resume=shutil.copytree(STORED / name, tmp_path / "run"))
    assert_answers_as_stored(vars(edl.load(run).predict(images)), name, 5e-3)


def test_stored_runs_are_compared(cli, tmp_path):
    runs = [shutil.copytree(STORED / "version_1" / name, tmp_path / name) for name in ("calibrated", "ensemble")]
    status, out, _ = cli("compare", *runs)
    assert status == 0 and all(f"{100 * results_of(run)['test']['accuracy']:.2f}" in out for run in runs)
