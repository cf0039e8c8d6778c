import signal
from contextlib import contextmanager

import pytest
import torch
from safetensors.torch import load_file

import edl
from tests.forks import forked, run_forked
from tests.helpers import (
    LINUX_ONLY,
    assignments,
    free_port,
    metrics_of,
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
