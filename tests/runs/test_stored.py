"""Runs made by released versions. Each has the answers that its release gave, or would have given once finished."""

import json
import shutil

import pytest
import torch
from PIL import Image, ImageDraw

import edl
from edl.data.conventions import CURRENT, Conventions
from edl.migrations import run_conventions
from edl.runs.datasets import read_unsplit
from edl.runs.model_files import open_classifier
from edl.runs.options import Options
from tests import stored_data
from tests.forks import run_forked
from tests.helpers import ROOT, assert_onnx_agrees, metrics_of, results_of, same_weights, shared_run

STORED = ROOT / "tests" / "stored"
FINISHED = sorted(path.parent.relative_to(STORED).as_posix() for path in STORED.glob("*/*/model.safetensors"))
FINISHED.remove("version_3/fine_tuned_reader")  # which has readings in place of answers


@pytest.fixture
def images(mnist):
    return torch.cat([mnist.test.images[:8], mnist.test.images[:2].transpose(1, 2)])


def assert_answers_as_stored(answers, name, tolerance):
    for key, expected in json.loads((STORED / name / "answers.json").read_text()).items():
        torch.testing.assert_close(torch.as_tensor(answers[key]), torch.tensor(expected), atol=tolerance, rtol=0)


def images_for(name, images):
    if name.endswith("photos"):  # a tiny backbone with random weights, for 32 × 32 in colour
        return torch.nn.functional.pad(images, (2, 2, 2, 2)).unsqueeze(3).repeat(1, 1, 1, 3)
    return images


@pytest.mark.parametrize("name", FINISHED)
def test_a_stored_run_predicts_the_same(images, name):
    assert_answers_as_stored(vars(edl.load(STORED / name).predict(images_for(name, images))), name, 1e-4)


def test_a_stored_run_exports_the_same(cli, images):
    """With dropout samples. Other tests export ensembles, guarantees, limits on doubt and a backbone."""
    name = "version_1/calibrated"
    session = assert_onnx_agrees(cli, STORED / name, images)
    names = [output.name for output in session.get_outputs()]
    assert_answers_as_stored(dict(zip(names, session.run(None, {"images": images.numpy()}), strict=True)), name, 1e-4)


@pytest.mark.parametrize("name", ["version_1/interrupted", "version_1/interrupted_sgd", "version_2/stopped"])
def test_a_stored_checkpoint_resumes_to_the_same_end(images, tmp_path, monkeypatch, name):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", bool)  # they were trained in float32
    run = edl.train(resume=shutil.copytree(STORED / name, tmp_path / "run"))
    assert_answers_as_stored(vars(edl.load(run).predict(images)), name, 5e-3)


def test_stored_runs_are_compared(cli, few_corrupted, tmp_path):
    runs = [shutil.copytree(STORED / "version_1" / name, tmp_path / name) for name in ("calibrated", "ensemble")]
    status, out, _ = cli("compare", *runs)
    assert status == 0 and all(f"{100 * results_of(run)['test']['accuracy']:.2f}" in out for run in runs)


def test_a_stored_run_finds_its_moved_images_with_their_old_split(cli, mnist, tmp_path):
    for index in range(200):  # with 40 duplicates, which version 1 spread over the splits
        (folder := tmp_path / "digits" / str(int(mnist.test.labels[index % 160]))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(mnist.test.images[index % 160].numpy()).save(folder / f"{index}.png")
    run = STORED / "version_1" / "own_data"
    assert "--data" in cli("evaluate", run, "--out", tmp_path / "out").err
    results = edl.evaluate(run, data=tmp_path / "digits", out=tmp_path / "out", quick=True)
    assert results["test"]["nll"] == pytest.approx(results_of(run)["test"]["nll"], rel=1e-3)
    assert [path.name for path in sorted((tmp_path / "digits").iterdir())] == list("0123456789")


@pytest.fixture(scope="module")
def finished(small_data, tmp_path_factory):
    options = {"dataset": small_data, "epochs": 2, "mc_samples": 2, "dropout": 0.1}
    return shared_run(tmp_path_factory, "finished", options, "fast")


def overwrite(path, start):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(4096))


@pytest.mark.parametrize("fault", ["lost", "cut", "header", "weights"])
def test_a_damaged_model_is_refused_and_rebuilt(cli, finished, small_data, tmp_path, fault):
    run = shutil.copytree(finished, tmp_path / "run")
    model = run / "model.safetensors"
    if fault in ("header", "weights"):
        overwrite(model, 0 if fault == "header" else model.stat().st_size // 2)
    else:
        model.unlink() if fault == "lost" else model.write_bytes(model.read_bytes()[:100_000])
    status, _, err = cli("predict", run, small_data)
    assert status == 2 and f"--resume {run}" in err
    assert cli("train", "--resume", run).status == 0 and same_weights(finished, run)
    assert metrics_of(run) == metrics_of(finished)


def test_a_damaged_or_lost_checkpoint_rebuilds_nothing(cli, finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    (run / "model.safetensors").unlink()
    overwrite(run / "checkpoint.safetensors", (run / "checkpoint.safetensors").stat().st_size // 2)
    assert "does not match its checksum" in cli("train", "--resume", run).err
    (run / "checkpoint.safetensors").unlink()
    assert "no checkpoint" in cli("train", "--resume", run).err and not (run / "model.safetensors").exists()


def test_a_run_resumes_after_its_data_has_moved(cli, small_data, tmp_path):
    run = edl.train({"dataset": shutil.copy(small_data, tmp_path / "here.npz"), "epochs": 1}, out=tmp_path / "run")
    (run / "results.json").unlink()
    (tmp_path / "here.npz").rename(tmp_path / "there.npz")
    assert "--data" in cli("train", "--resume", run).err
    assert cli("train", "--resume", run, "--data", tmp_path / "there.npz").status == 0
    assert "unfamiliar" not in results_of(run) and cli("compare", run).status == 0
    assert "noise" in results_of(run)["unfamiliar"]  # scoring needs the data, so its new place was remembered


def test_data_that_is_somebodys_images_is_not_written_to(cli, plain_run, tmp_path):
    (tmp_path / "7").mkdir()
    Image.new("L", (28, 28)).save(tmp_path / "7" / "a.png")
    status, _, err = cli("evaluate", plain_run, "--data", tmp_path)
    assert status == 2 and f"--test {tmp_path}" in err and [path.name for path in tmp_path.iterdir()] == ["7"]


def test_a_version_1_run_of_cropped_digits_is_known_by_their_number(cli, mnist, tmp_path):
    for index in range(200):
        (folder := tmp_path / "digits" / str(int(mnist.test.labels[index % 160]))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(mnist.test.images[index % 160].numpy()).resize((56, 56)).save(folder / f"{index}.png")
    run = shutil.copytree(STORED / "version_1" / "own_data", tmp_path / "run")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("preparation: auto", "preparation: digit"))
    status, _, err = cli("evaluate", run, "--data", tmp_path / "digits", "--quick")
    assert status == 0 and "only their number" in err
    next((tmp_path / "digits" / "7").iterdir()).unlink()
    assert "not those" in cli("evaluate", run, "--data", tmp_path / "digits").err


# Each edit makes the run learn the next digit in place of the true one.
def test_a_released_experiment_trains_as_it_was_edited_from_anywhere(small_data, tmp_path):
    source = (STORED / "version_3" / "experiment.py").read_text()
    assert source.count("one_hot(labels,") == 1
    (tmp_path / "mine.py").write_text(source.replace("one_hot(labels,", "one_hot((labels + 1) % 10,"))
    run = tmp_path / "run"
    outcome = run_forked(tmp_path / "mine.py", "--config", "fast", f"dataset={small_data}", "epochs=8", "--out", run)
    assert outcome.status == 0, outcome.err
    test = edl.load_dataset(str(small_data)).test
    assert (edl.load(run).predict(test.images).label == (test.labels + 1) % 10).double().mean() > 0.8
    assert {"u.succ.valid", "kl_div_loss.train", "annealing_coef.train"} <= metrics_of(run)[-1].keys()


@pytest.mark.parametrize("options", [{"preparation": "digit"}, {"init": STORED / "version_2" / "plain"}])
def test_a_run_of_version_2_cuts_out_its_images_as_it_did(tmp_path, options):
    """A page's edge was a mark to it, and red on green was blank. Its checksum of the images depends on both."""
    edge, margin, coloured = (Image.new("RGB", (95, 95), paper) for paper in ("white", "white", (20, 125, 20)))
    ImageDraw.Draw(edge).line([(12, 0), (40, 95)], "black", 4)
    ImageDraw.Draw(margin).line([(1, 0), (1, 60), (60, 30)], "black", 4)
    coloured.paste((225, 20, 20), (45, 20, 50, 75))
    for name, image in [("1", edge), ("2", margin), ("3", coloured)]:
        (tmp_path / name).mkdir()
        for number in range(3):
            image.save(tmp_path / name / f"{number}.png")
    init = open_classifier(options["init"]).spec if "init" in options else None
    chosen = Options().changed(options | {"dataset": tmp_path})
    for conventions, have_marks in [
        (Conventions(**run_conventions(2)), [True, True, False]),
        (CURRENT, [False, False, True]),
    ]:
        images = read_unsplit(chosen, None, None, init, conventions).train.images
        assert images[::3].flatten(1).any(1).tolist() == have_marks


THIRD = STORED / "version_3"


@pytest.mark.parametrize(
    ("name", "write", "data"),
    [
        ("npz_with_validation", stored_data.write_npz_with_validation, "digits.npz"),
        ("formatted_workbook", stored_data.write_formatted_workbook, "workbook"),
    ],
)
def test_a_run_of_version_3_reads_and_splits_its_files_as_it_did(mnist, images, tmp_path, name, write, data):
    write(mnist, tmp_path / data)
    run = edl.train(resume=shutil.copytree(THIRD / name, tmp_path / "run"), data=tmp_path / data)
    assert_answers_as_stored(vars(edl.load(run).predict(images)), f"version_3/{name}", 5e-3)
    expected, results = (
        json.loads((THIRD / name / "results_once_finished.json").read_text()),
        edl.evaluate(run, quick=True),
    )
    assert (
        list(results["classes"]) == list(expected["classes"])
        and results["valid"]["images"] == expected["valid"]["images"]
    )
    assert results["test"]["nll"] == pytest.approx(expected["test"]["nll"], rel=1e-2)


def test_a_classifier_that_was_calibrated_on_numbers_keeps_its_record(images):
    for model in (THIRD / "calibrated_on_numbers", THIRD / "calibrated_on_numbers.onnx"):
        assert_answers_as_stored(vars(edl.load(model).predict(images)), "version_3/calibrated_on_numbers", 1e-4)
        assert "50% of the numbers" in edl.load(model).model.rule.guarantees["number_coverage"]["statement"]


def test_a_users_network_keeps_a_name_that_is_now_built_in(images):
    path = THIRD / "own_resnet18.safetensors"
    with pytest.raises(edl.UserError, match=r"'resnet18'.*--code"):
        edl.load(path)

    @edl.register("model")
    def resnet18(shape, side=7):
        return torch.nn.Sequential(torch.nn.AvgPool2d(side), torch.nn.Flatten())

    assert edl.load(path).predict(images[:3]).uncertainty.tolist() == pytest.approx(
        [0.589344, 0.591898, 0.594915], 1e-5
    )
