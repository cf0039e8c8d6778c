"""What a poor result is blamed on."""

import re

import numpy as np
import pytest

import edl
from edl.evaluation.diagnosis import diagnose
from edl.runs.folder import RunFolder
from tests.helpers import results_of

QUICK_RAMP = ["train_samples=6000", "valid_samples=100", "epochs=3", "kl_div_coef_schedule=[[0,0],[0.2,1]]"]


def test_a_ramp_that_is_too_quick_is_named_in_steps_and_its_cure_works(cli, mnist, tmp_path):
    train, test = mnist.train[:6200], mnist.test[:1000]
    np.savez(
        path := tmp_path / "digits.npz",
        x_train=train.images,
        y_train=train.labels,
        x_test=test.images,
        y_test=test.labels,
    )
    _, out, err = cli("train", f"dataset={path}", *QUICK_RAMP, "--out", tmp_path / "quick")
    assert "KL ramp: its weight reaches 1 after only 10 of 48 steps" in err and "many_classes" not in err
    counts = results_of(tmp_path / "quick")["unknown_because"]
    assert f"{counts['no_evidence']:,} for no evidence" in out and counts["no_evidence"] > 250
    cure = re.search('Slow it with "(.*?)"', err)[1]
    assert "warning" not in cli("train", f"dataset={path}", *QUICK_RAMP, cure, "--out", tmp_path / "cured").err
    assert results_of(tmp_path / "cured")["test"]["accuracy"] > 0.95


@pytest.fixture
def warnings_for(plain_run, mnist):
    def warnings(test=(), options=(), **others):
        results = results_of(plain_run) | others
        results["test"] |= dict(test)
        return " ".join(diagnose(results, RunFolder(plain_run).read_options().changed(dict(options)), mnist))

    assert not warnings()
    return warnings


def test_a_coverage_below_the_one_asked_for_names_the_test_that_refused(warnings_for):
    ramp = {"kl_div_coef_schedule": [(0, 0), (0.2, 1)], "train_batch_size": 1000, "epochs": 3}
    said = warnings_for({"coverage": 0.86, "no_evidence": 0.14}, ramp)
    assert "Coverage is 86%, though coverage=0.95: 14% of the test images get no evidence" in said
    assert "after only 33 of 165 steps" in said and "epochs=50" in said


@pytest.mark.parametrize(("auroc", "word"), [(0.02, "inverted"), (0.5, "no better than chance"), (0.61, "weak")])
def test_a_poor_auroc_is_graded(warnings_for, auroc, word):
    said = warnings_for(unfamiliar={"noise": {"images": 100, "auroc": auroc}})
    assert [each for each in ("inverted", "no better than chance", "weak") if each in said] == [word]
    assert word.replace("no better than chance", "about the same") in warnings_for({"mistake_auroc": auroc})


@pytest.mark.parametrize(("images", "is_named"), [(1, False), (20, True)])
def test_a_class_is_not_judged_by_one_test_image(warnings_for, plain_run, images, is_named):
    classes = results_of(plain_run)["classes"] | {"8": {"images": images, "right": 0, "predicted": 0}}
    assert ("never predicts 8" in warnings_for(classes=classes)) == is_named


def test_the_unknowns_are_counted_by_the_test_that_rejected_them(best_run, mnist):
    reasons, counts = edl.load(best_run).predict(mnist.test.images).reason, results_of(best_run)["unknown_because"]
    assert counts["doubt"] == pytest.approx(reasons.count("ambiguous"), abs=2) and counts["doubt"]
    assert counts["threshold"] + counts["no_evidence"] == pytest.approx(reasons.count("unfamiliar"), abs=2)
