import copy
import os
import pty
import resource
import signal
import subprocess

import pytest
import torch

import edl
from edl.models.networks import NETWORKS, Network
from edl.runs.config_files import presets
from edl.runs.folder import RunFolder
from edl.training.optimizers import SGD, Adam, orthogonalised
from tests.helpers import SHORT, assignments, metrics_of, python, results_of, same_weights, started, wait_until

# Every source of randomness and of state at once.
EVERYTHING = {"model": "compact", "augment": 1, "outliers": 0.2, "epochs": 4, "train_batch_size": 32, "device": "cpu"}


@pytest.fixture(scope="module")
def unbroken(small_data, tmp_path_factory):
    return edl.train(EVERYTHING | {"dataset": small_data}, out=tmp_path_factory.mktemp("unbroken") / "run")


def test_a_run_learns_and_keeps_its_record(plain_run):
    lines, test = metrics_of(plain_run), results_of(plain_run)["test"]
    assert test["accuracy"] > 0.93 and test["u_wrong"] > 1.5 * test["u_right"] and test["images"] == 10_000
    names = ("loss", "kl_div_loss", "accuracy", "u.succ", "u.fail", "prob.succ", "prob.fail")
    assert {f"{name}.{split}" for name in names for split in ("train", "valid")} <= lines[-1].keys()
    for key in ("step", "annealing_coef.train"):
        values = [line[key] for line in lines]
        assert values == sorted(set(values))
    assert lines[-1]["step"] == 8000 and (plain_run / "report.html").exists()


def test_validation_is_held_out_and_sets_the_threshold(mnist, plain_run):
    assert (len(mnist.train), len(mnist.valid)) == (55_000, 5000)
    assert not {bytes(image.numpy()) for image in mnist.valid.images} & {
        bytes(image.numpy()) for image in mnist.train.images
    }
    valid = edl.load_dataset(valid_samples=SHORT["valid_samples"]).valid.images
    for coverage, unknown in ((None, 25), (0.8, 100), (1, 0)):
        assert edl.load(plain_run, coverage=coverage).predict(valid).unknown.sum() == unknown


@pytest.mark.parametrize("evidence", ["relu", "softplus"])
@pytest.mark.parametrize("loss", ["max_likelihood_loss", "cross_entropy_bayes_risk", "squared_error_bayes_risk"])
def test_each_loss_learns_with_each_evidence_function(small_data, tmp_path, loss, evidence):
    options = {
        "dataset": small_data,
        "epochs": 5,
        "train_batch_size": 128,
        "loss_func": loss,
        "outputs_to_evidence": evidence,
    }
    assert results_of(edl.train(options, out=tmp_path))["test"]["accuracy"] > 0.85


@pytest.mark.parametrize("preset", sorted(set(presets()) - {"best"}))
def test_each_preset_learns_and_is_restored_from_its_file(small_data, tmp_path, preset):
    options = {"dataset": small_data, "epochs": 4, "train_batch_size": 64}
    if preset == "paper":  # its ramp of 550 steps would shrink to 9
        options["kl_div_coef_schedule"] = [(0, 0), (1, 0.08)]
    run = edl.train(options, config=preset, out=tmp_path)
    test, results = edl.load_dataset(str(small_data)).test, results_of(run)["test"]
    answers = edl.load(run).predict(test.images)
    assert (answers.label == test.labels).double().mean() == results["accuracy"] > 0.5
    assert answers.uncertainty.median().item() == pytest.approx(results["median_u"], rel=1e-3)
    torch.testing.assert_close(answers.belief.sum(1) + answers.uncertainty, torch.ones(len(test)))


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(unbroken, tmp_path):
    assert same_weights(unbroken, edl.train(config=unbroken / "config.yaml", out=tmp_path / "again"))
    assert not same_weights(unbroken, edl.train({"seed": 1}, config=unbroken, out=tmp_path / "other"))


@pytest.mark.parametrize(
    ("number", "lines"), [(signal.SIGKILL, 1), (signal.SIGKILL, 7), (signal.SIGINT, 2), (signal.SIGTERM, 6)]
)
def test_a_stopped_run_resumes_bit_for_bit(unbroken, tmp_path, number, lines):
    with started("experiment.py", "--config", unbroken, "--out", tmp_path) as process:
        wait_until(lambda: len(metrics_of(tmp_path)) >= lines)
        assert RunFolder(tmp_path).status() == "in progress"
        process.send_signal(number)
        _, err = process.communicate()
    if number == signal.SIGKILL:
        assert RunFolder(tmp_path).status() == "crashed"
        with (tmp_path / "metrics.jsonl").open("a") as file:
            file.write('{"step": 99')
    else:
        assert process.returncode == 130 and "--resume" in err and "Traceback" not in err
        assert RunFolder(tmp_path).status() == "interrupted" and (tmp_path / "checkpoint.safetensors").exists()
    edl.train(resume=tmp_path)
    assert same_weights(unbroken, tmp_path) and metrics_of(unbroken) == metrics_of(tmp_path)


def test_a_full_disk_leaves_the_last_checkpoint_whole(unbroken, tmp_path):
    with started("experiment.py", "--config", unbroken, "--out", tmp_path) as process:
        wait_until((tmp_path / "checkpoint.safetensors").exists)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        _, err = process.communicate()
    assert process.returncode == 1 and "make room" in err and "Traceback" not in err
    assert same_weights(unbroken, edl.train(resume=tmp_path))


def test_a_run_is_never_overwritten_or_altered(cli, unbroken):
    before = (unbroken / "model.safetensors").stat().st_mtime_ns
    assert "already holds a run" in cli("train", "--out", unbroken).err
    assert "cannot change epochs" in cli("train", "--resume", unbroken, "epochs=9").err
    with RunFolder(unbroken).claimed():
        assert "Another process" in cli("train", "--resume", unbroken).err
    assert "Test accuracy" in cli("train", "--resume", unbroken).out
    assert (unbroken / "model.safetensors").stat().st_mtime_ns == before


def test_a_diverged_loss_stops_the_run_and_names_the_step(cli, small_data, tmp_path):
    options = [f"dataset={small_data}", "epochs=3", "train_batch_size=128", "optimizer.optimizer=SGD"]
    status, _, err = cli("train", *options, "optimizer.schedule=[(0,1e-3),(0.5,1e-3),(0.5,1e30)]", "--out", tmp_path)
    assert status == 1 and "NaN or infinite at step 11, in epoch 2" in err
    from safetensors.torch import load_file

    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "checkpoint.safetensors").values())


def test_collapsed_evidence_is_announced_and_tracked(cli, small_data, tmp_path):
    options = [
        f"dataset={small_data}",
        "epochs=4",
        "train_batch_size=64",
        "outputs_to_evidence=relu",
        "kl_div_coef_schedule=1000",
    ]
    err = cli("train", *options, "--out", tmp_path).err
    assert err.count("Evidence has collapsed") == 1 and "loss_func=" in err
    assert metrics_of(tmp_path)[-1]["no_evidence.train"] > 0.25


def test_a_pipe_gets_plain_lines_and_neither_home_nor_git_is_needed(small_data, tmp_path):
    subprocess.run(
        "git init -q . && git remote add origin https://me:TOKEN@127.0.0.1/x.git", shell=True, cwd=tmp_path, check=True
    )
    environment = {name: value for name, value in os.environ.items() if name != "XDG_CACHE_HOME"}
    environment |= {
        "HOME": "/dev/null",
        "PATH": "",
        "labml_app_url": "nonsense",
        "MPLCONFIGDIR": os.environ["XDG_CACHE_HOME"],
    }
    outcome = python(
        "-m", "edl", "train", f"dataset={small_data}", "epochs=1", cwd=tmp_path, env=environment, text=False
    )
    assert outcome.status == 0 and b"edl evaluate logs/evidence_mnist/" in outcome.out and b"epoch 1/1" in outcome.err
    assert not {*b"\r\x1b"} & {*outcome.out, *outcome.err}
    assert not any(b"TOKEN" in path.read_bytes() for path in tmp_path.glob("logs/*/*/*"))


def test_a_terminal_gets_live_progress(small_data, tmp_path):
    reader, terminal = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm", "NO_COLOR": ""}, b""
    with started(
        "experiment.py", f"dataset={small_data}", "epochs=1", "--out", tmp_path, stderr=terminal, env=environment
    ):
        os.close(terminal)
        while b"epoch 1/1" not in shown:
            shown += os.read(reader, 4096)
    assert b"\r\x1b[K" in shown and b"accuracy.train" in shown


@pytest.mark.parametrize("optimizer", [Adam, SGD])
def test_optimisers_match_torchs(optimizer):
    torch.manual_seed(0)
    ours = Network("lenet", (1, 16, 16), 3, 0).to(memory_format=torch.channels_last)
    theirs, images = copy.deepcopy(ours), torch.randn(4, 1, 16, 16)
    if optimizer is Adam:
        mine, oracle = Adam(ours, 1e-3, 0.1), torch.optim.AdamW(theirs.parameters(), 1e-3, weight_decay=0.1)
    else:
        mine, oracle = SGD(ours, 1e-3, 0), torch.optim.SGD(theirs.parameters(), 1e-3, 0.9, nesterov=True)
    for _ in range(3):
        oracle.zero_grad()
        for network, stepper in ((ours, mine), (theirs, oracle)):
            network(images).square().sum().backward()
            stepper.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muons_direction_is_near_the_polar_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalised(matrix) - left @ right, 2) < 0.35


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 31, 47)])
def test_networks_take_any_size(name, shape):
    assert Network(name, shape, 7, 0.5)(torch.zeros(2, *shape)).shape == (2, 7)


@pytest.mark.parametrize(
    "hardware",
    [
        {"device": "cpu", "precision": "bfloat16"},
        pytest.param({"device": "cuda"}, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")),
    ],
)
def test_mixed_precision_learns(small_data, tmp_path, hardware):
    options = {"dataset": small_data, "epochs": 3, "train_batch_size": 64} | hardware
    assert results_of(edl.train(options, config="best", out=tmp_path))["test"]["accuracy"] > 0.8


def test_tensorboard_gets_the_same_scalars_and_the_histograms(cli, small_data, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli("train", *assignments({"dataset": small_data, "epochs": 2, "tensorboard": "true"}), "--out", tmp_path)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    expected = [line["loss.train"] for line in metrics_of(tmp_path)]
    assert [event.value for event in events.Scalars("loss.train")] == pytest.approx(expected)
    assert "histogram/u.succ.valid" in events.Tags()["histograms"]
