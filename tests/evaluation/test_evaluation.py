import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle
from sklearn.calibration import calibration_curve

import edl
from edl.data.catalogue import DATASETS, NOT_MNIST
from edl.data.formats.idx import idx_bytes
from edl.evaluation import metrics
from edl.evaluation.assessment import Assessment
from edl.evaluation.reports.figures import accuracy_by_threshold, uncertainty_histograms
from edl.evaluation.reports.style import rendered, styled
from edl.evaluation.studies import CORRUPTIONS
from edl.models.density import DensityScaling, DistanceDiscount
from edl.runs.model_files import open_classifier
from tests.helpers import browser_page, real_reports, results_of

tied_scores = st.lists(st.integers(0, 6), min_size=1, max_size=45).map(lambda values: torch.tensor(values).double())


@given(tied_scores, tied_scores)
def test_ranking_figures_match_scikit_learn(familiar, unfamiliar):
    truth, scores = [0] * len(familiar) + [1] * len(unfamiliar), torch.cat([familiar, unfamiliar])
    pairs = (unfamiliar[:, None] > familiar).double() + (unfamiliar[:, None] == familiar) / 2
    assert metrics.auroc(familiar, unfamiliar) == pytest.approx(pairs.mean().item())
    is_correct = torch.tensor(truth) == 0
    assert metrics.misclassification_auroc(scores, is_correct) == pytest.approx(oracle.roc_auc_score(truth, scores))
    assert metrics.average_precision(familiar, unfamiliar) == pytest.approx(
        oracle.average_precision_score(truth, scores)
    )
    passed, kept, _ = oracle.roc_curve(truth, -scores, pos_label=0, drop_intermediate=False)
    assert metrics.false_positive_rate_at_95(familiar, unfamiliar) == pytest.approx(passed[np.argmax(kept >= 0.95)])


def test_probability_figures_match_scikit_learn():
    torch.manual_seed(0)
    p, labels = (3 * torch.randn(500, 4)).double().softmax(1), torch.randint(4, (500,))
    assert metrics.negative_log_likelihood(p, labels) == pytest.approx(oracle.log_loss(labels, p))
    assert metrics.brier_score(p, labels) == pytest.approx(oracle.brier_score_loss(labels, p))
    confidence, correct = p.amax(1), p.argmax(1) == labels
    accuracies, confidences = calibration_curve(correct, confidence, n_bins=15)
    counts = np.histogram(confidence, 15, (0, 1))[0]
    expected = np.average(abs(accuracies - confidences), weights=counts[counts > 0])
    assert metrics.expected_calibration_error(confidence, correct) == pytest.approx(expected)


def test_risk_coverage_area_is_the_mean_over_every_order_of_ties():
    scores, wrong = np.array([0, 1, 1, 1, 2.0]), np.array([0, 1, 0, 0, 1])
    orders = [list(order) for order in itertools.permutations(range(5)) if (np.diff(scores[list(order)]) >= 0).all()]
    expected = np.mean([np.cumsum(wrong[order]) / np.arange(1, 6) for order in orders])
    assert metrics.risk_coverage_area(torch.tensor(scores), torch.tensor(wrong == 0)) == pytest.approx(expected)


@pytest.fixture
def clusters():
    torch.manual_seed(0)
    labels = torch.arange(600) % 2
    return torch.randn(600, 4) * (1 + labels[:, None]) + 4 * labels[:, None], labels


def test_daedl_scales_by_the_mixtures_log_density(clusters):
    features, labels = clusters
    density = DensityScaling(2, n_maps=1, n_features=9)
    density.fit(features, labels, features)
    gaussians = [
        torch.distributions.MultivariateNormal(part.mean(0), part.T.cov()) for part in (features[::2], features[1::2])
    ]
    log_density = torch.stack([gaussian.log_prob(features) for gaussian in gaussians]).logsumexp(0)
    expected = (log_density - log_density.min()) / (log_density.max() - log_density.min())
    torch.testing.assert_close(density.factors(features).on_outputs[:, 0], expected, atol=0.02, rtol=0)
    assert density.factors(features + 100).on_outputs.max() == 0


def test_daedl_keeps_an_opinion_on_digits_it_was_not_fitted_on(mnist, daedl_run):
    answers = edl.load(daedl_run).predict(mnist.test.images[:2000])
    undecided = answers.probabilities.amax(1) < 0.1001
    assert undecided.sum() <= 10


def test_the_distance_discount_spares_usual_features(clusters):
    density = DistanceDiscount(2, n_maps=1, n_features=4)
    density.fit(*clusters, clusters[0])
    assert (density.factors(clusters[0]).on_evidence == 1).sum() == 570
    assert density.factors(clusters[0] + 50).on_evidence.max() < 1e-20


def test_the_best_recipe_rejects_what_the_plain_one_lets_through(mnist, best_run, plain_run):
    familiar, sideways = mnist.test.images[:1000], mnist.test.images[:1000].transpose(1, 2)
    best, plain = (edl.load(run).predict for run in (best_run, plain_run))
    areas = [metrics.auroc(predict(familiar).score, predict(sideways).score) for predict in (best, plain)]
    assert areas[0] > max(0.9, areas[1])
    assert results_of(best_run)["test"]["ece"] < 0.02 < results_of(plain_run)["test"]["ece"]


@pytest.fixture
def stand_ins(mnist, tmp_path, monkeypatch):
    """Images that take the place of the standard unfamiliar sets, in the data folder."""
    digits = mnist.test.images.numpy()
    images = {"fashion_mnist": digits[:300].swapaxes(1, 2), "notmnist": np.roll(digits[:400], 14, 1)}
    data = tmp_path / "data"
    shutil.copytree(Path(os.environ["EDL_DATA"], "MNIST"), data / "MNIST")
    monkeypatch.setenv("EDL_DATA", str(data))
    for name, named in (("fashion_mnist", DATASETS["fashion_mnist"]), ("notmnist", NOT_MNIST)):
        monkeypatch.setitem(vars(named), "checksums", ("", "", "", ""))
        raw = data / named.folder / "raw"
        raw.mkdir(parents=True)
        (raw / "t10k-images-idx3-ubyte").write_bytes(idx_bytes(images[name]))
        (raw / "t10k-labels-idx1-ubyte").write_bytes(idx_bytes(np.zeros(len(images[name]), np.uint8)))
    return images


def test_clothes_and_letters_are_told_from_digits(plain_run, users_data, tmp_path):
    if not all(any(users_data.glob(f"{folder}/raw/t10k-*")) for folder in ("FashionMNIST", "notMNIST")):
        pytest.skip("needs Fashion-MNIST and notMNIST in EDL_DATA")
    unfamiliar = edl.evaluate(plain_run, data=users_data, out=tmp_path, quick=True)["unfamiliar"]
    assert unfamiliar["fashion_mnist"]["auroc"] > 0.8 and unfamiliar["notmnist"]["auroc"] > 0.8


@real_reports()
def test_evaluate_writes_true_figures_and_a_page_that_fits_a_phone(cli, mnist, plain_run, stand_ins, tmp_path):
    run = shutil.copytree(plain_run, tmp_path / "run")
    mine = tmp_path / "<img src=x onerror=alert(1)> $a^^$.npy"
    np.save(mine, 255 - mnist.test.images[:200].numpy())
    status, out, err = cli("evaluate", run, "--unfamiliar", mine, tmp_path / "missing")
    results, predict = results_of(run), edl.load(run).predict
    assert status == 0 and f"{results['test']['accuracy']:.2%}" in out and "Skipped" in err
    assert results["unfamiliar"].keys() == {"fashion_mnist", "notmnist", "noise", str(mine)}
    assert list(results["skipped"]) == [str(tmp_path / "missing")]
    familiar = -predict(mnist.test.images).evidence.double().sum(1)
    for name, images in (stand_ins | {str(mine): mine}).items():
        unfamiliar = -predict(images).evidence.double().sum(1)
        expected = oracle.roc_auc_score([0] * len(familiar) + [1] * len(unfamiliar), torch.cat([familiar, unfamiliar]))
        assert results["unfamiliar"][name]["auroc"] == pytest.approx(expected, abs=1e-5), name
    assert results["fgsm"]["accuracy"][0] > 0.9 and results["fgsm"]["accuracy"][-1] < 0.1
    assert results["shifts"].keys() == {"noise", "blur", "contrast", "rotation"}
    for curves in results["shifts"].values():
        assert curves["accuracy"][0] > 0.9 and curves["u"][-1] > curves["u"][0] and curves["answered"][-1] < 0.8
    assert len(list(run.glob("figures/*.pdf"))) == len(list(run.glob("figures/*.png"))) == 17

    with browser_page(width=375) as page:
        page.goto((run / "report.html").as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 17
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        explanations = page.locator(".explained .scroll")
        assert explanations.evaluate_all("boxes => boxes.map(box => box.scrollWidth - box.clientWidth)") == [0]
        assert mine.name in page.inner_text("body") and "Skipped" in page.inner_text("body")
        assert not page.outside and not page.errors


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


def test_rotation_does_not_stretch_an_oblong_image():
    image = torch.rand(1, 1, 20, 40, generator=torch.Generator().manual_seed(0))
    rotated = CORRUPTIONS["rotation"][0](image, 90)
    torch.testing.assert_close(rotated[..., 10:30], image[..., 10:30].rot90(1, (2, 3)), atol=1e-4, rtol=0)
