"""`edl evaluate --test`, `edl audit` and `edl compare` on a user's labelled images."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.metrics import recall_score

import edl
from edl.core.intervals import wilson_interval
from tests.helpers import browser_page, real_reports, results_of


@pytest.mark.parametrize(("hits", "count"), [(3, 3), (0, 7), (90, 92), (9951, 10_000)])
def test_intervals_are_scipys(hits, count):
    assert wilson_interval(hits, count) == pytest.approx(tuple(binomtest(hits, count).proportion_ci(method="wilson")))


@real_reports()
def test_another_set_is_scored_by_class_name(cli, mnist, plain_run, tmp_path):
    chosen = mnist.test[mnist.test.labels > 6][:300]
    images = np.concatenate([chosen.images, chosen.images[:40].transpose(1, 2)])
    np.savez(
        path := tmp_path / "mine.npz",
        x=images,
        y=[*(f"0{label}" for label in chosen.labels.tolist()), *["=turned"] * 40],
    )
    before = {each: each.read_bytes() for each in plain_run.iterdir()}
    status, out, err = cli("evaluate", plain_run, "--test", path, "--out", tmp_path / "out", "--quick")
    results, answers = results_of(tmp_path / "out"), edl.load(plain_run).predict(images)
    assert (
        status == 0 and "lacks =turned" in err and before == {each: each.read_bytes() for each in plain_run.iterdir()}
    )
    recalls = recall_score(chosen.labels, answers.label[:300], labels=[7, 8, 9], average=None)
    assert [results["classes"][name]["right"] / results["classes"][name]["images"] for name in "789"] == list(recalls)
    assert results["unfamiliar"]["other_classes"]["images"] == 40 and "fgsm" not in results
    wrong = int(((answers.label[:300] != chosen.labels) & ~answers.unknown[:300]).sum())
    assert f"({wrong} of {int((~answers.unknown[:300]).sum())})" in " ".join(out.split("\n\n")[0].split())

    rows = list(csv.DictReader(io.StringIO((tmp_path / "out" / "scores.csv").read_text())))
    assert [(row["set"], row["source"], row["truth"]) for row in (rows[0], rows[300])] == [
        ("test", f"{path}[0]", "7"),
        ("other_classes", f"{path}[300]", "'=turned"),
    ]
    assert [float(row["uncertainty"]) for row in rows[:340]] == pytest.approx(answers.uncertainty.tolist(), rel=1e-4)
    assert len(rows) == 300 + sum(each["images"] for each in results["unfamiliar"].values())
    assert "is a run" in cli("evaluate", plain_run, "--test", path, "--out", plain_run).err


def test_seen_images_and_foreign_classes_are_pointed_out(cli, plain_run, tmp_path):
    seen = edl.load_dataset(valid_samples=500).valid[:30]
    np.savez(tmp_path / "seen.npz", x=seen.images, y=seen.labels)
    assert "on 30 of these images" in cli("evaluate", plain_run, "--test", tmp_path / "seen.npz", "--quick").err
    np.savez(tmp_path / "pets.npz", x=seen.images, y=["cat", "dog"] * 15)
    status, _, err = cli("evaluate", plain_run, "--test", tmp_path / "pets.npz")
    assert status == 2 and "cat, dog" in err and "--unfamiliar" in err


def test_an_audit_finds_planted_labels_and_strays(cli, mnist, tmp_path, monkeypatch):
    monkeypatch.setattr("edl.workflows.audit.STEPS", 50)
    images, labels = mnist.test.images[:1500].numpy().copy(), mnist.test.labels[:1500].numpy().copy()
    labels[:15] = (labels[:15] + 1 + np.arange(15) % 9) % 10
    photo = load_sample_image("flower.jpg")[::8, ::8, 0]
    images[15:25] = extract_patches_2d(photo, (28, 28), max_patches=10, random_state=0)
    images[25:30] = np.random.default_rng(0).integers(256, size=(5, 28, 28))
    np.savez(path := tmp_path / "<b>set.npz", x=images, y=labels)
    status, out, err = cli(
        "audit", f"dataset={path}", "train_batch_size=64", "--format", "json", "--html", tmp_path / "a.html"
    )
    rows = {int(row["source"].rpartition("[")[2][:-1]): row for row in json.loads(out)}
    assert status == 0 and sorted(rows) == list(range(1500)) and "epoch" not in err
    assert sum(number < 15 for number in list(rows)[:35]) >= 13
    assert sum(rows[number]["suggested"] == str(int(mnist.test.labels[number])) for number in range(15)) >= 13
    assert sum(rows[number]["no_class"] for number in range(15, 30)) >= 11
    assert sum(row["no_class"] for row in rows.values()) < 40
    assert (suspicions := [row["suspicion"] for row in rows.values()]) == sorted(suspicions, reverse=True)
    with browser_page(width=375) as page:
        page.goto((tmp_path / "a.html").as_uri())
        assert page.locator("img").count() > 20 and "<b>set.npz" in page.inner_text("h1")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.fixture
def synthetic(plain_run, tmp_path):
    """Runs with chosen figures."""

    def make(name, seed, accuracy, loss="squared_error_bayes_risk", sets=("notmnist",)):
        run = shutil.copytree(plain_run, tmp_path / "runs" / name)
        config, results = (run / "config.yaml").read_text(), results_of(run)
        (run / "config.yaml").write_text(
            config.replace("seed: 0", f"seed: {seed}").replace("squared_error_bayes_risk", loss)
        )
        results["test"] |= {"accuracy": accuracy, "ece": accuracy / 10 - (seed == 1) * (loss == "fisher_loss") / 20}
        results["unfamiliar"] = {each: {"auroc": 0.9} for each in sets}
        results["altered"] = {"accuracy": 0.8, "answered": 0.5, "answered_wrongly": 0.01}
        (run / "results.json").write_text(json.dumps(results))

    return make
