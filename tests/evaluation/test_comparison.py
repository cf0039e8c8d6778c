"""What `edl compare` may claim."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score, roc_curve

import edl
from edl.evaluation.reports.comparison import Comparison
from edl.evaluation.reports.seed_groups import ComparedRun
from edl.runs.folder import RunFolder
from tests.evaluation.test_own_sets import synthetic  # noqa: F401
from tests.forks import run_forked
from tests.helpers import ROOT, TINY_RUN, assignments, results_of


def test_an_edited_step_is_recorded_and_compared_apart(cli, small_data, tmp_path):
    options, source = TINY_RUN | {"dataset": small_data}, (ROOT / "experiment.py").read_text()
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
    runs, options = [], RunFolder(plain_run).read_options()
    for epochs, accuracies in enumerate(groups, start=1):
        for seed, accuracy in enumerate(accuracies):
            folder = RunFolder(tmp_path / f"run{epochs}{seed}")
            with folder.claimed():
                changed = options.changed({"epochs": epochs, "seed": seed})
                folder.begin(changed, None, fingerprint=fingerprints[seed] if fingerprints else 0)
            runs.append(ComparedRun(folder, changed, {"test": {"accuracy": accuracy, "images": images}}))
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


def test_compare_names_the_runs_and_marks_what_is_better(cli, synthetic, tmp_path):
    for seed in range(3):
        synthetic(f"plain_{seed}", seed, 0.90 + seed / 1000, sets=["notmnist"] * (seed > 0))
        synthetic(f"fisher&{seed}", seed, 0.95 + seed / 1000, "fisher_loss")
    shutil.copytree(tmp_path / "runs" / "plain_0", tmp_path / "runs" / "z copy")
    _, out, err = cli("compare", tmp_path / "runs", "--html", tmp_path / "page.html")
    fisher, plain = out.splitlines()[1:3]
    assert (
        "z copy repeats" in err
        and "plain_0, plain_1, plain_2" in out
        and "fisher_loss is the most accurate, beyond" in out
    )
    assert "95.10 ± 0.10 * " in fisher and "7.84 ± 2.89 * " in fisher and "90.00 ± 0.00 (n=2)" in plain
    page = (tmp_path / "page.html").read_text()
    assert "fisher&amp;0" in page and "<b>95.10 ± 0.10</b>" in page and page.count("<h3>Validation loss") == 2
    latex = cli("compare", tmp_path / "runs", "--format", "latex").out
    assert r"loss\_func=fisher\_loss & 3 & \textbf{95.10 $\pm$ 0.10} &" in latex and latex.isascii()
    assert "*" not in latex and "Training" not in latex and latex.count("begin{tabular}") == 1
    rows = csv.DictReader(io.StringIO(cli("compare", tmp_path / "runs", "--format", "csv").out))
    assert [(row["test.accuracy.best"], row["train_seconds.best"]) for row in rows] == [("**", ""), ("", "")]


def test_two_seeds_get_a_verdict_and_the_columns_that_were_asked_for(cli, few_corrupted, small_data, tmp_path):
    options = TINY_RUN | {"dataset": small_data, "classes": range(5), "epochs": 3}
    runs = [edl.train(options | {"seed": seed}, out=tmp_path / str(seed)) for seed in (0, 1)]
    assert "They differ only in seed" in cli("compare", *runs).out
    out = cli("compare", *runs, "--columns", "nll,aupr_in,aupr_out,fpr95,auroc_by_dissonance", "--format=markdown").out
    header, _, first = ([cell.strip() for cell in line.split("|")[3:-1]] for line in out.splitlines()[:3])
    titles = ["AUPR-In", "AUPR-Out", "FPR95", "AUROC by dissonance"]
    assert header == ["NLL", *(f"left-out classes {title}" for title in titles)]

    dataset, predict = edl.load_dataset(str(small_data), classes=range(5), valid_samples=100), edl.load(runs[0]).predict
    known, unseen = predict(dataset.test.images), predict(dataset.left_out.images)
    is_ood, score = [0] * len(known) + [1] * len(unseen), np.concatenate([known.score, unseen.score])
    false_positives, true_positives, _ = roc_curve(np.logical_not(is_ood), -score, drop_intermediate=False)
    dissonance = np.concatenate([edl.Opinion(each.evidence.double()).dissonance for each in (known, unseen)])
    expected = [
        log_loss(dataset.test.labels, known.probabilities.numpy()),
        100 * average_precision_score(np.logical_not(is_ood), -score),
        100 * average_precision_score(is_ood, score),
        100 * false_positives[np.argmax(true_positives >= 0.95)],
        100 * roc_auc_score(is_ood, dissonance),
    ]
    assert list(map(float, first)) == pytest.approx(expected, abs=0.006)
    by_information = roc_auc_score(known.label != dataset.test.labels, edl.Opinion(known.evidence).mutual_information)
    assert results_of(runs[0])["test"]["mistake_auroc_by_mutual_information"] == pytest.approx(by_information, abs=1e-3)
    status, _, err = cli("compare", *runs, "--columns", "acuracy")
    assert status == 2 and "Did you mean accuracy?" in err


def test_compare_scores_the_users_sets_and_leaves_the_runs_alone(
    cli, few_corrupted, mnist, best_run, plain_run, tmp_path
):
    part = mnist.test[:200]
    np.savez(tmp_path / "mine.npz", x=part.images, y=part.labels)
    np.save(tmp_path / "odd.npy", part.images.transpose(1, 2))
    flags, before = ["--test", tmp_path / "mine.npz", "--unfamiliar", tmp_path / "odd.npy"], results_of(plain_run)
    rows = list(csv.DictReader(io.StringIO(cli("compare", best_run, plain_run, *flags, "--format", "csv").out)))
    for row, run in zip(rows, (best_run, plain_run), strict=True):
        assert (
            float(row["test.accuracy.mean"])
            == (edl.load(run).predict(part.images).label == part.labels).double().mean()
        )
    assert [row[f"unfamiliar.{tmp_path / 'odd.npy'}.auroc.best"] for row in rows] == ["*", ""]
    assert results_of(plain_run) == before
