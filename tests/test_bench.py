import csv
import io
import signal
import statistics
from contextlib import contextmanager

import pytest
import torch
from safetensors.torch import load_file

import edl
from tests.forks import Fork, forked, run_forked
from tests.helpers import (
    LINUX_ONLY,
    assignments,
    free_port,
    metrics_of,
    real_reports,
    results_of,
    same_weights,
    wait_until,
)

TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
    "experiment.py",
]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


@contextmanager
def two_ranks(*arguments):
    """experiment.py twice, each with the environment that torchrun would give it."""
    group = LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    group |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    with (
        forked("experiment.py", *arguments, env=group | {"RANK": "0", "LOCAL_RANK": "0"}) as first,
        forked("experiment.py", *arguments, env=group | {"RANK": "1", "LOCAL_RANK": "1"}) as second,
    ):
        yield first, second


def train_in_two_ranks(*arguments):
    with two_ranks(*arguments) as ranks:
        for rank in ranks:
            status, _, err = rank.outcome()
            assert status == 0, err


@pytest.fixture
def forked_sweeps(monkeypatch):
    """A sweep's runs are forks. test_parts.py has one that starts a new Python."""

    def start(command, stdout, stderr, env, **settings):
        return Fork(command[1:], env, stdout.name, stderr.name)

    monkeypatch.setattr("subprocess.Popen", start)


def test_a_sweep_survives_a_failure_resumes_and_is_compared(
    cli, few_altered, mnist, small_data, forked_sweeps, tmp_path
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


@LINUX_ONLY
def test_two_ranks_take_the_step_of_one_process(small_data, tmp_path):
    # One SGD step on an odd batch, so the weights differ as the gradients do.
    options = {"dataset": small_data, "train_samples": 51, "epochs": 1, "dropout": 0, "augment": 1, "outliers": 0.25}
    options |= {"optimizer.optimizer": "SGD", "optimizer.learning_rate": 1, "optimizer.schedule": 1, "device": "cpu"}
    alone = edl.train(options, out=tmp_path / "one")
    status, out, err = run_forked(*TORCHRUN, *assignments(options), "--out", tmp_path / "two", env=LOOPBACK)
    assert status == 0 and out.count("Test accuracy") == 1 and "(2 ranks)" in err, err
    one, two = (load_file(run / "checkpoint.safetensors") for run in (alone, tmp_path / "two"))
    assert one["optimizer:mean/head.weight"].abs().max() > 1e-3  # after one step, the momentum is the gradient
    torch.testing.assert_close(one, two, atol=1e-6, rtol=1e-4)
    assert metrics_of(tmp_path / "two") == [pytest.approx(line, rel=1e-3) for line in metrics_of(alone)]


@LINUX_ONLY
def test_two_ranks_resume_after_one_is_killed(small_data, tmp_path):
    options = assignments(
        {"dataset": small_data, "epochs": 4, "train_batch_size": 64, "model": "compact", "device": "cpu"}
    )
    train_in_two_ranks(*options, "--out", tmp_path / "whole")
    with two_ranks(*options, "--out", tmp_path / "broken") as (first, second):
        wait_until((tmp_path / "broken" / "checkpoint.safetensors").exists)
        second.send_signal(signal.SIGKILL)
        status, _, err = first.outcome()
    assert status == 1 and "Lost contact" in err
    train_in_two_ranks("--resume", tmp_path / "broken")
    assert same_weights(tmp_path / "whole", tmp_path / "broken")
    assert metrics_of(tmp_path / "whole") == metrics_of(tmp_path / "broken")
