"""What a guarantee, a comparison or a warning may claim, and what is said when an option has no effect."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import edl
from edl.errors import UserError
from edl.evaluation.assessment import Assessment
from edl.evaluation.reports.comparison import Comparison
from edl.evaluation.reports.figures import accuracy_by_threshold, uncertainty_histograms
from edl.evaluation.reports.style import rendered, styled
from edl.models.predictor import DriftWatch
from edl.runs.folder import RunFolder
from edl.runs.model_files import open_classifier
from tests.forks import run_forked
from tests.helpers import ROOT, SHORT, assignments, results_of

TINY = {"epochs": 1, "train_samples": 200, "valid_samples": 100, "device": "cpu"}


def saved(path, images, labels):
    np.savez(path, images=np.asarray(images), labels=np.asarray(labels))
    return path


def as_jpeg(image):
    Image.fromarray(image).save(content := io.BytesIO(), "JPEG", quality=60)
    return np.asarray(Image.open(content))


def test_a_guarantee_is_refused_on_near_copies_and_holds_for_its_own_preparation(cli, plain_run, mnist, tmp_path):
    trained = edl.load_dataset(train_samples=4000, valid_samples=500).train[:300]
    same = saved(tmp_path / "same.npz", trained.images, trained.labels)
    jpegs = saved(tmp_path / "jpegs.npz", [as_jpeg(each) for each in trained.images.numpy()], trained.labels)
    fresh = saved(tmp_path / "fresh.npz", mnist.test.images[:300], mnist.test.labels[:300])
    for path, prepare in [(same, "always"), (jpegs, "auto")]:
        run = tmp_path / "refused"
        status, _, err = cli("calibrate", plain_run, path, "--coverage", 0.9, "--prepare", prepare, "--out", run)
        assert status == 2 and "near copies" in err and not run.exists()
    for prepare in ("auto", "always"):
        edl.calibrate(plain_run, fresh, coverage=0.9, prepare=prepare, out=tmp_path / prepare)
    assert "It answers 90%" in cli("predict", tmp_path / "always", fresh, "--prepare", "always").err
    for run, prepare in [("always", "auto"), ("auto", "always")]:
        err = cli("predict", tmp_path / run, fresh, "--prepare", prepare).err
        assert "It answers 90%" not in err and f"does not hold with --prepare {prepare}" in err
    assert edl.evaluate(tmp_path / "always", test=fresh, quick=True)["promises"] == {}


def test_a_guarantee_names_the_classes_that_it_does_not_cover(cli, plain_run, mnist, tmp_path):
    few = mnist.test[mnist.test.labels < 2][:200]
    path = saved(tmp_path / "few.npz", few.images, few.labels)
    assert cli("calibrate", plain_run, path, "--coverage", 0.9, "--out", tmp_path / "run").status == 0
    said = cli("predict", tmp_path / "run", path).err
    assert "does not cover images of 2, 3, 4, 5, 6, 7, 8, 9" in said and "near copies" not in said


def test_a_failed_calibration_leaves_no_run_and_is_never_resumed(cli, plain_run, mnist, tmp_path, monkeypatch):
    path, out = saved(tmp_path / "fresh.npz", mnist.test.images[:99], mnist.test.labels[:99]), tmp_path / "run"

    def full_disk(*_):
        raise UserError("No space left on device.")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space"):
        patch.setattr("edl.workflows.calibrate.save_model", full_disk)
        edl.calibrate(plain_run, path, coverage=0.9, out=out)
    assert not list(out.glob("[!.]*"))
    assert results_of(edl.calibrate(plain_run, path, coverage=0.9, out=out))["promises"]
    (out / "results.json").unlink()  # as after a power cut
    assert "failed calibration" in cli("train", "--resume", out).err
    assert "--resume" not in cli("calibrate", plain_run, path, "--coverage", 0.9, "--out", out).err


@pytest.mark.parametrize("batch", [20, 8060])
def test_drift_is_seen_however_many_usual_images_came_before(batch, capsys):
    rng = np.random.default_rng(0)
    for shifted_share, is_seen in [(0.03, False), (0.5, True)]:
        unknown, watch = [*(rng.random(8000) < 0.03), *(rng.random(60) < shifted_share)], DriftWatch([30, 1000])
        for start in range(0, len(unknown), batch):
            watch.count_in([bool(each) for each in unknown[start : start + batch]])
            watch.check()
        assert capsys.readouterr().err.count("The data has changed") == is_seen


def test_export_overwrites_no_file_of_a_run(cli, plain_run, tmp_path):
    run = shutil.copytree(plain_run, tmp_path / "run")
    for name in ("config.yaml", "results.json", "checkpoint.safetensors"):
        assert "would overwrite" in cli("export", plain_run, "--onnx", run / name).err
        assert (run / name).read_bytes() == (plain_run / name).read_bytes()
    (run / "config.yaml").unlink()
    assert "would overwrite" in cli("export", run, "--onnx", run / "model.safetensors").err


def test_an_edited_step_is_recorded_and_compared_apart(cli, small_data, tmp_path):
    options, source = TINY | {"dataset": small_data}, (ROOT / "experiment.py").read_text()
    start = source.index("\n", source.index("    def step(")) + 1
    (tmp_path / "edited.py").write_text(f"{source[:start]}        images = images.flip(-1)\n{source[start:]}")
    assert run_forked(tmp_path / "edited.py", *assignments(options), "--out", tmp_path / "flipped").status == 0
    plain = edl.train(options, out=tmp_path / "plain")
    assert "images.flip(-1)" in json.loads((tmp_path / "flipped" / "run.json").read_text())["step_source"]
    _, out, err = cli("compare", plain, tmp_path / "flipped")
    assert "repeats" not in err
    for run in (plain, tmp_path / "flipped"):
        row = next(line for line in out.splitlines() if line.startswith(run.name))
        assert f"{100 * results_of(run)['test']['accuracy']:.2f}" in row


def compared(plain_run, tmp_path, groups, images, fingerprints=None):
    """`groups` are the accuracies of each recipe's seeds."""
    runs, options = {}, RunFolder(plain_run).read_options()
    for epochs, accuracies in enumerate(groups, start=1):
        for seed, accuracy in enumerate(accuracies):
            folder = RunFolder(tmp_path / f"run{epochs}{seed}")
            with folder.claimed():
                changed = options.changed({"epochs": epochs, "seed": seed})
                folder.begin(changed, None, fingerprint=fingerprints[seed] if fingerprints else 0)
            runs[folder] = {"test": {"accuracy": accuracy, "images": images}}
    return Comparison(runs)


@pytest.mark.parametrize(
    ("groups", "images", "verdict"),
    [
        ([[0.9], [0.9]], 20, "epochs=1 and epochs=2 tie"),
        ([[0.9], [0.8], [0.9]], 20, "epochs=1 and epochs=3 tie"),
        ([[0.95] * 2, [0.9] * 2], 20, "within the spread"),
        ([[0.95] * 30, [0.9] * 30], 20, "within the spread"),
        ([[0.95] * 2, [0.9] * 2], 10_000, "epochs=1 is the most accurate, beyond"),
    ],
)
def test_a_winner_is_named_only_as_far_as_the_test_set_shows(plain_run, tmp_path, groups, images, verdict):
    assert verdict in compared(plain_run, tmp_path, groups, images).verdict()


def test_seeds_are_named_by_their_folders_and_pooled_only_on_the_same_images(plain_run, tmp_path):
    rows = compared(plain_run, tmp_path / "same", [[0.9, 0.8]], 20).figures().rows
    assert [row[:3] for row in rows] == [
        ["run10", "1", "90.00"],
        ["run11", "1", "80.00"],
        ["mean", "2", "85.00 ± 7.07"],
    ]
    grown = compared(plain_run, tmp_path / "grown", [[0.9, 0.8]], 20, fingerprints=[1, 2])
    assert [row[:3] for row in grown.figures().rows] == [["run10", "1", "90.00"], ["run11", "1", "80.00"]]
    assert "different test sets" in grown.verdict()


def test_adapting_to_a_new_class_scores_the_old_ones_too(plain_run, mnist, short_adapting, tmp_path):
    turned = np.rot90(mnist.train.images[mnist.train.labels == 7][:8].numpy(), axes=(1, 2))
    path = saved(tmp_path / "new.npz", turned, ["turned"] * 8)
    run = edl.train({"init": plain_run, "dataset": path, "epochs": 1, "device": "cpu"}, out=tmp_path / "run")
    for results in (results_of(run), edl.evaluate(run, quick=True)):
        assert [each["images"] for each in results["classes"].values()] == [30] * 10 + [1]
        assert "collapsed" not in " ".join(results["warnings"])
    blank = saved(tmp_path / "blank.npz", np.zeros((1, 28, 28), np.uint8), [3])
    (warning,) = edl.evaluate(plain_run, test=blank, quick=True)["warnings"]
    assert "too few" in warning


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"letters": True, "drawn": 0.1, "outliers": 0.1}, "letters has no effect beside drawn"),
        ({"letters": True}, "letters has no effect: it needs outliers"),
        ({"focus": 0.5, "balance": True}, "focus has no effect beside balance"),
    ],
)
def test_an_option_without_effect_is_named(cli, small_data, tmp_path, options, said):
    options = SHORT | TINY | {"dataset": small_data} | options
    assert said in cli("train", *assignments(options), "--out", tmp_path / "run").err


def test_a_small_threshold_gets_a_logarithmic_axis_with_plain_numbers(plain_run, mnist):
    classifier, test = open_classifier(plain_run), mnist.test[:200]
    assessment = Assessment.of(classifier, test, classifier.predict(test.images))
    for threshold, scale in [(0.5, "linear"), (0.003, "log")]:
        assessment.results["threshold"] = threshold
        for draw in (uncertainty_histograms, accuracy_by_threshold):
            with styled():
                rendered(figure := draw(assessment))
            axes = figure.axes[-1]
            assert axes.get_xscale() == scale and axes.get_xlim()[0] <= threshold / 2
            assert "1" in [label.get_text().removesuffix(".0") for label in axes.get_xticklabels()]
