"""`edl sweep` and `edl ensemble`."""

import csv
import io
import statistics

import pytest
import torch

import edl
from tests.helpers import (
    real_reports,
    results_of,
)


def test_a_sweep_survives_a_failure_resumes_and_is_compared(
    cli, few_corrupted, mnist, small_data, forked_sweeps, tmp_path
):
    fixed = [f"dataset={small_data}", "epochs=2", "optimizer.optimizer=SGD", "train_batch_size=64", "--out", tmp_path]
    status, _, err = cli("sweep", *fixed, "optimizer.learning_rate=1e30,0.05", "seed=0")
    assert status == 1 and "1 of 2 runs failed" in err and "NaN" in err
    status, _, err = cli("sweep", *fixed, "optimizer.learning_rate=0.05", "seed=0,1")
    assert status == 0 and "1 are already finished" in err
    runs = sorted(path.parent for path in tmp_path.glob("*/results.json"))
    accuracies = [results_of(run)["test"]["accuracy"] for run in runs]
    (runs[0] / "results.json").unlink()
    assert cli("sweep", *fixed, "optimizer.learning_rate=0.05", "seed=0,1").status == 0

    with real_reports():
        assert cli("ensemble", *runs, "--out", tmp_path / "ensemble").status == 0
    pooled, *members = (edl.load(run).predict(mnist.test.images[:50]) for run in (tmp_path / "ensemble", *runs))
    torch.testing.assert_close(pooled.probabilities, (members[0].probabilities + members[1].probabilities) / 2)

    _, out, err = cli("compare", *runs, tmp_path, "--format", "csv", "--html", tmp_path / "page.html")
    seeds, ensemble = csv.DictReader(io.StringIO(out))
    assert "not finished" in err and "epochs" not in seeds and (seeds["seeds"], ensemble["members"]) == ("2", "2")
    assert float(seeds["test.accuracy.mean"]) == pytest.approx(statistics.mean(accuracies))
    assert float(seeds["test.accuracy.std"]) == pytest.approx(statistics.stdev(accuracies))
    assert (tmp_path / "page.html").read_text().count("<img") == 4
    assert "| members=1 | 2 |" in cli("compare", *runs, tmp_path / "ensemble", "--format", "markdown").out


def test_a_bad_point_stops_a_sweep_before_it_starts(cli, tmp_path):
    status, _, err = cli("sweep", "kl_div_coef_schedule=[(0,0),(1,1)],0", "dropout=0.5,2", "--out", tmp_path / "runs")
    assert status == 2 and "dropout is '2'" in err and not (tmp_path / "runs").exists()
