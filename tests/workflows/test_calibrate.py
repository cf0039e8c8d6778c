"""Guarantees by simulation on known populations, and `edl calibrate` on real digits."""

import csv
import io
import json
import re

import numpy as np
import pytest
import torch
from mapie.classification import SplitConformalClassifier
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin

import edl
from edl.errors import UserError
from tests.helpers import assert_onnx_agrees, made_once, real_reports, results_of

# Scores are uniform. Each entry is the chance of an error at a score, and the risk under a limit.


@pytest.fixture(scope="module")
def digits(mnist, tmp_path_factory):
    path = tmp_path_factory.mktemp("calibration") / "digits.npz"
    np.savez(path, images=mnist.test.images[:3000].numpy(), labels=mnist.test.labels[:3000].numpy())
    return path


@pytest.fixture(scope="module")
def guaranteed(best_run, digits, tmp_path_factory):
    @real_reports()
    def calibrate(run):
        edl.calibrate(best_run, digits, risk=0.005, sets=0.995, out=run)

    return made_once(tmp_path_factory, "guaranteed/run", calibrate)


def test_the_guarantee_holds_on_new_digits_and_in_onnx(cli, mnist, guaranteed):
    new, predict = mnist.test[3000:], edl.load(guaranteed).predict
    answers = predict(new.images)
    assert (answers.label != new.labels)[~answers.unknown].double().mean() < 0.005 and answers.unknown.sum() < 1000
    assert answers.candidates[range(7000), new.labels].double().mean() > 0.99
    assert predict(255 - new.images[:200], "never").unknown.sum() > 170  # a whole run refuses all
    assert (answers.unknown & (answers.uncertainty < 0.01)).any()
    session = assert_onnx_agrees(cli, guaranteed, new.images[:1000])
    risk = json.loads(session.get_modelmeta().custom_metadata_map["promises"])["risk"]
    assert (risk["level"], risk["images"]) == (0.005, 3000)
    page = (guaranteed / "report.html").read_text()
    assert (
        "At most 0.5% of its answers are wrong, with 95% confidence" in page
        and "same distribution as the calibration images" in page
    )


def test_candidates_are_mapies(mnist, guaranteed):
    class Given(ClassifierMixin, BaseEstimator):
        classes_ = np.arange(10)

        def fit(self, x, y):
            return self

        def predict(self, x):
            return x.argmax(1)

        def predict_proba(self, x):
            return x / x.sum(1, keepdims=True)

    answers = edl.load(guaranteed).predict(mnist.test.images[:5000])
    probabilities = answers.probabilities.double().numpy()

    def theirs(level):
        oracle = SplitConformalClassifier(Given(), level, "lac").conformalize(
            probabilities[:3000], mnist.test.labels[:3000].numpy()
        )
        return torch.from_numpy(oracle.predict_set(probabilities[3000:])[1][..., 0])

    # MAPIE's quantile can be one rank above the textbook's.
    ours = answers.candidates[3000:]
    assert (theirs(0.995 - 1 / 3000) <= ours).all() and (ours <= theirs(0.995)).all() and ours.sum(1).max() > 1


def test_candidates_are_in_every_output(cli, mnist, guaranteed, tmp_path):
    images = mnist.test.images[:2000]
    torn = edl.load(guaranteed).predict(images).candidates.sum(1) == 2
    np.save(path := tmp_path / "torn.npy", images[torn][:2].numpy())
    rows = json.loads(cli("predict", guaranteed, path, "--format", "json", "--sheet", tmp_path / "sheet.svg").out)
    words = " or ".join(rows[0]["candidates"])
    assert re.fullmatch(rf"{rows[0]['label']} or \d", words) and words in (tmp_path / "sheet.svg").read_text()
    assert (
        next(csv.DictReader(io.StringIO(cli("predict", guaranteed, path, "--format", "csv").out)))["candidates"]
        == words
    )
    assert words in cli("predict", guaranteed, path).out


def test_changed_data_ends_the_guarantee_aloud(cli, mnist, guaranteed, tmp_path):
    np.save(tmp_path / "usual.npy", mnist.test.images[3000:5000].numpy())
    np.save(tmp_path / "changed.npy", mnist.test.images[3000:5000].roll(5, 2).numpy())
    assert not cli("predict", guaranteed, tmp_path / "usual.npy", "--format", "csv").err
    assert cli("predict", guaranteed, tmp_path / "changed.npy", "--format", "csv").err.count("data has changed") == 1
    assert "does not hold" in cli("predict", guaranteed, tmp_path / "usual.npy", "--coverage", "0.9").err


def test_a_coverage_is_met_on_fresh_images_alone(cli, mnist, best_run, tmp_path):
    own, before = (
        edl.load_dataset(train_samples=20000, valid_samples=1000),
        {p: p.read_bytes() for p in best_run.iterdir()},
    )
    parts = [own.train[:50], own.valid[:50], mnist.test[:399], mnist.test[:10]]
    np.savez(
        path := tmp_path / "mixed.npz", x=torch.cat([p.images for p in parts]), y=torch.cat([p.labels for p in parts])
    )
    status, out, err = cli("calibrate", best_run, path, "--coverage", "80%", "--out", tmp_path / "run")
    assert (
        status == 0 and "100 images that the run was trained" in err and "10 duplicates" in err and "399 images" in out
    )
    assert (~edl.load(tmp_path / "run").predict(mnist.test.images[:399]).unknown).sum() == 320
    assert before == {p: p.read_bytes() for p in best_run.iterdir()} and results_of(tmp_path / "run")["promises"]
    np.savez(path, x=own.valid.images, y=own.valid.labels)
    assert "never seen" in cli("calibrate", tmp_path / "run", path, "--risk", "0.1", "--out", tmp_path / "other").err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--risk", "0.0001"], "needs 29,956 answered"),
        (["--sets", "0.9999"], "needs 9,999"),
        (["--risk", "5"], "below 1"),
        (["--risk", "nan"], "below 1"),
        (["--risk", "0.01", "--coverage", "0.9"], "one of them"),
        ([], "Say what to guarantee"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(cli, best_run, digits, tmp_path, flags, words):
    status, _, err = cli("calibrate", best_run, digits, *flags, "--out", tmp_path / "run")
    assert status == 2 and words in err and not (tmp_path / "run").exists()


def test_a_risk_out_of_reach_is_answered_with_one_within_it(cli, mnist, best_run, tmp_path):
    labels = mnist.test.labels[:1000].clone()
    labels[::10] = 11  # a class that the model lacks, so that every answer to it is wrong
    np.savez(path := tmp_path / "noisy.npz", x=mnist.test.images[:1000], y=labels)
    status, _, err = cli("calibrate", best_run, path, "--risk", "0.01", "--out", tmp_path / "run")
    lowest = re.search(r"can guarantee is (0\.\d+)", err)[1]
    assert status == 2 and 0.1 < float(lowest) < 0.15
    assert cli("calibrate", best_run, path, "--risk", lowest, "--out", tmp_path / "run").status == 0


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
