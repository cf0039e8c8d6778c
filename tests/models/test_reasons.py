"""Telling wear from strangeness, saying why an answer is unknown, and the baselines beside u."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import edl
from benchmarks.corruptions import corrupted
from edl.core.losses import outlier_loss
from edl.core.opinion import prediction_from
from edl.core.rule import Rule
from edl.data.images import to_unit
from edl.runs.folder import RunFolder
from edl.runs.model_files import open_classifier
from edl.runs.run_data import reopen_dataset
from tests.helpers import ROOT


def test_best_answers_corrupted_digits_and_refuses_corrupted_ood_images(best_run, mnist):
    digits, predict = mnist.test[:100], edl.load(best_run).predict
    outliers = corrupted(digits.images.roll((14, 14), (1, 2)).numpy())
    for kind, images in corrupted(digits.images.numpy()).items():
        if kind in ("shot noise", "scale", "brightness", "dotted line"):
            answers = predict(torch.from_numpy(images), prepare="never")
            assert (answers.label == digits.labels).float().mean() > 0.9 and answers.unknown.float().mean() < 0.5, kind
            assert predict(torch.from_numpy(outliers[kind]), prepare="never").unknown.float().mean() > 0.9, kind


def test_views_average_the_outputs_for_moved_copies(best_run, mnist):
    model, images = open_classifier(best_run).eval(), to_unit(mnist.test.images[:6, :, :].clone())
    images[..., [0, -1], :], images[..., [0, -1]] = 0, 0  # so that rolling is moving
    moved = [images.roll(move, (3, 2)) for move in [(0, 0), (1, 1), (-1, 0), (0, -1)]]
    with torch.no_grad():
        expected = torch.stack([model.member.network(each) for each in moved]).mean(0)
        torch.testing.assert_close(model.member(images)[1][0], expected, atol=1e-4, rtol=0)


def test_a_softmax_learns_even_probabilities_for_outliers():
    outputs = torch.randn(5, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.cross_entropy(outputs, torch.full_like(outputs, 0.25), reduction="none") - np.log(4)
    torch.testing.assert_close(outlier_loss(edl.Opinion(outputs.exp(), prior=0)), expected)


def test_the_first_test_that_fails_is_the_reason():
    evidence = torch.tensor([[[98.0, 0], [1, 1], [49, 49], [0, 0]]], dtype=torch.float64)
    rule = Rule(threshold=0.1, doubt_limits=[0.2, 0.2])
    answers = rule.apply(prediction_from(evidence, evidence, 1, "vacuity"))
    assert answers.reason == [None, "unfamiliar", "ambiguous", "unfamiliar"] and answers[2:3].reason == ["ambiguous"]
    assert answers.unknown.tolist() == [False, True, True, True]
    why = list(rule.explanations(answers))
    assert [each["limit"] for each in why] == [0.1, 0.1, 0.2, 0.1]
    assert "u = 0.5 is above" in why[1]["explanation"] and "doubt of 0.5" in why[2]["explanation"]


@pytest.mark.parametrize("run", ["best_run", "plain_run"])
def test_familiarity_is_the_share_of_held_out_images_with_as_much_u(run, request, mnist):
    run = request.getfixturevalue(run)
    predict = edl.load(run).predict
    held_out, answers = predict(reopen_dataset(RunFolder(run), None).valid.images), predict(mnist.test.images[-1000:])
    expected = (held_out.uncertainty >= answers.uncertainty.unsqueeze(1)).float().mean(1)
    torch.testing.assert_close(answers.familiarity, expected, atol=0.005, rtol=0)
    assert answers.familiarity.mean() == pytest.approx(0.5, abs=0.1)  # whatever the model's scale of u


@pytest.fixture(scope="module")
def originals(mnist, tmp_path_factory):
    folder, digits = tmp_path_factory.mktemp("reasons"), 255 - mnist.test.images[:3].numpy()
    shown = [digits[0], np.rot90(digits[0]), np.full((28, 28), 255, np.uint8), np.hstack(digits)]
    for number, pixels in enumerate(shown):
        Image.fromarray(pixels.repeat(3, 0).repeat(3, 1)).save(folder / f"{number}.png")
    return folder


def test_every_format_says_why_and_csv_keeps_its_columns(cli, best_run, originals):
    reasons = [None, "unfamiliar", "blank", "several"]
    answers = edl.load(best_run).predict(originals)
    rows = json.loads(cli("predict", best_run, originals, "--format", "json").out)
    assert answers.reason == [row["reason"] for row in rows] == reasons and "nearest" not in rows[0]
    assert [row["familiarity"] for row in rows] == pytest.approx(answers.familiarity.tolist())
    cells = [line.split() for line in cli("predict", best_run, originals).out.splitlines()[1:]]
    assert [each[1] for each in cells] == ["-", *reasons[1:]]
    assert float(cells[0][2]) == pytest.approx(rows[0]["uncertainty"], rel=0.01)
    assert cli("predict", best_run, originals, "--format", "csv").out.splitlines()[0].endswith("p_8,p_9")


def test_explain_gives_the_limit_and_scikit_learns_nearest_training_images(cli, plain_run, originals, tmp_path):
    rows = json.loads(cli("predict", plain_run, originals, "--explain", "--format", "json").out)
    model, training = open_classifier(plain_run).eval(), reopen_dataset(RunFolder(plain_run), None).train
    with torch.no_grad():
        known, new = (
            model.member.network.all_features(images)
            for images in (training.images, torch.from_numpy(edl.prepare(originals / "0.png")))
        )
    distances, nearest = NearestNeighbors(n_neighbors=3, metric="cosine").fit(known).kneighbors(new)
    assert [each["source"] for each in rows[0]["nearest"]] == [training.sources[row] for row in nearest[0]]
    assert [each["distance"] for each in rows[0]["nearest"]] == pytest.approx(distances[0], abs=1e-4)
    assert {each["label"] for each in rows[0]["nearest"]} == {"7"} and rows[2]["nearest"] == []
    assert rows[0]["limit"] == edl.load(plain_run).threshold

    as_csv = next(csv.DictReader(io.StringIO(cli("predict", plain_run, originals, "--explain", "--format", "csv").out)))
    table = cli("predict", plain_run, originals, "--explain", "--sheet", tmp_path / "sheet.svg").out
    for text in (as_csv["explanation"] + as_csv["nearest"], table):
        assert rows[0]["explanation"] in text and rows[0]["nearest"][2]["source"] in text
    assert "near 7" in (sheet := (tmp_path / "sheet.svg").read_text()) and "unknown: several" in sheet


def test_explain_does_without_data_that_is_gone(cli, originals):
    outcome = cli("predict", ROOT / "tests/stored/version_1/own_data", originals, "--explain", "--format", "json")
    rows = json.loads(outcome.out)
    assert outcome.status == 0 and "cannot be shown" in outcome.err
    assert rows[0]["nearest"] is None and rows[0]["explanation"] and 0 <= rows[0]["familiarity"] <= 1


def test_the_baselines_rank_as_pytorch_oods_do_and_are_compared(cli, mnist, tmp_path):
    from pytorch_ood.detector import EnergyBased, Mahalanobis, MaxSoftmax

    np.savez(tmp_path / "digits.npz", images=mnist.train.images[:2000], labels=mnist.train.labels[:2000])
    options = {"dataset": tmp_path / "digits.npz", "classes": list("01234"), "epochs": 2, "model": "slim"}
    run = edl.train(options, config="softmax", out=tmp_path / "run")
    found = edl.evaluate(run, quick=True)["unfamiliar"]["left_out_classes"]

    network, data = open_classifier(run).eval().member.network, reopen_dataset(RunFolder(run), None)
    with torch.no_grad():
        known = network.all_features(data.train.images)
        features = network.all_features(torch.cat([data.test.images, data.left_out.images]))
        scores = {
            "top_probability": MaxSoftmax.score(network.head(features).double()),
            "energy": EnergyBased.score(network.head(features)),
            "mahalanobis": Mahalanobis(None).fit_features(known, data.train.labels).predict_features(features),
        }
    is_strange = torch.arange(len(features)) >= len(data.test)
    for name, score in scores.items():
        assert found[f"auroc_by_{name}"] == pytest.approx(roc_auc_score(is_strange, score), abs=0.003), name

    (row,) = csv.DictReader(io.StringIO(cli("compare", shutil.copytree(run, tmp_path / "copy"), "--format", "csv").out))
    assert float(row["unfamiliar.left_out_classes.auroc_by_energy.mean"]) == pytest.approx(found["auroc_by_energy"])
    assert 0.2 < float(row["altered.accuracy.mean"]) < float(row["test.accuracy.mean"])
    assert float(row["altered.answered_wrongly.mean"]) < float(row["altered.answered.mean"]) < 0.95
