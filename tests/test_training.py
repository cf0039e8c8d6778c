import copy
import os
import signal
import subprocess
from contextlib import suppress

import numpy as np
import pytest
import scipy.fft
import torch
from edl.data.imageset import to_unit
from scipy import ndimage

import edl
from edl.data.augment import augment
from edl.data.outliers import Outliers
from edl.models.networks import NETWORKS, Flatten, Network
from edl.models.spec import ModelSpec
from edl.options import OptimizerOptions, Options
from edl.runs.config_files import presets, read_config
from edl.runs.contents import open_model
from edl.runs.folder import RunFolder
from edl.training.batches import Batches
from edl.training.optimizers import make_optimizer, orthogonalised, regularise
from tests.helpers import (
    LINUX_ONLY,
    POSIX_ONLY,
    SHORT,
    assignments,
    metrics_of,
    python,
    results_of,
    same_weights,
    started,
    wait_until,
)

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
    without_evidence = (edl.load(plain_run).predict(valid).evidence.amax(1) < 0.05).sum()
    for coverage, unknown in ((None, 25), (0.8, 100), (1, without_evidence)):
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


@pytest.mark.parametrize("preset", sorted(set(presets()) - {"best", "handwriting", "photos"}))
def test_each_preset_learns_and_is_restored_from_its_file(small_data, tmp_path, preset):
    options = {"dataset": small_data, "epochs": 4, "train_batch_size": 64}
    if preset in ("paper", "labml"):  # their ramps of hundreds of steps would shrink to a few
        options |= {"kl_div_coef_schedule": [(0, 0), (1, 0.01)], "epochs": 6, "train_batch_size": 32}
    run = edl.train(options, config=preset, out=tmp_path)
    test, results = edl.load_dataset(str(small_data)).test, results_of(run)["test"]
    answers = edl.load(run).predict(test.images)
    assert (answers.label == test.labels).double().mean() == results["accuracy"]
    assert results["accuracy"] > 0.8
    assert RunFolder(run).read_options() == Options().changed(read_config(presets()[preset]) | options)
    assert answers.uncertainty.median().item() == pytest.approx(results["median_u"], rel=1e-3)
    torch.testing.assert_close(answers.belief.sum(1) + answers.uncertainty, torch.ones(len(test)))


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(unbroken, tmp_path):
    assert same_weights(unbroken, edl.train(config=unbroken / "config.yaml", out=tmp_path / "again"))
    assert not same_weights(unbroken, edl.train({"seed": 1}, config=unbroken, out=tmp_path / "other"))


@POSIX_ONLY
@pytest.mark.parametrize(("name", "lines"), [("SIGKILL", 7), ("SIGINT", 2), ("SIGTERM", 6)])
def test_a_stopped_run_resumes_bit_for_bit(unbroken, tmp_path, name, lines):
    with started("experiment.py", "--config", unbroken, "--out", tmp_path) as process:
        wait_until(lambda: len(metrics_of(tmp_path)) >= lines)
        assert RunFolder(tmp_path).status() == "in progress"
        process.send_signal(signal.Signals[name])
        _, err = process.communicate()
    if name == "SIGKILL":
        assert RunFolder(tmp_path).status() == "crashed"
        with (tmp_path / "metrics.jsonl").open("a") as file:
            file.write('{"step": 99')
    else:
        assert process.returncode == 130 and "--resume" in err and "Traceback" not in err
        assert RunFolder(tmp_path).status() == "interrupted" and (tmp_path / "checkpoint.safetensors").exists()
    edl.train(resume=tmp_path)
    assert same_weights(unbroken, tmp_path) and metrics_of(unbroken) == metrics_of(tmp_path)


@LINUX_ONLY
def test_a_full_disk_leaves_the_last_checkpoint_whole(unbroken, tmp_path):
    import resource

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
    assert results_of(tmp_path)["test"]["coverage"] <= 1 - results_of(tmp_path)["test"]["no_evidence"] < 0.75


@POSIX_ONLY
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


@POSIX_ONLY
def test_a_terminal_gets_live_progress(small_data, tmp_path):
    reader, terminal = os.openpty()
    environment, shown = os.environ | {"TERM": "xterm", "NO_COLOR": ""}, b""
    with started(
        "experiment.py", f"dataset={small_data}", "epochs=1", "--out", tmp_path, stderr=terminal, env=environment
    ):
        os.close(terminal)
        with suppress(OSError):  # at the end of the process
            while True:
                shown += os.read(reader, 4096)
    assert b"\x1b[2K" in shown and b"accuracy.train" in shown


def test_a_pipe_gets_progress_within_a_long_epoch(cli, small_data, tmp_path, monkeypatch):
    monkeypatch.setattr("edl.console.PIPE_SECONDS", 0)
    err = cli("train", f"dataset={small_data}", "epochs=1", "train_batch_size=32", "--out", tmp_path).err
    assert "Training: 160 of 680" in err and "\x1b" not in err


def network_of(name, shape, n_classes=3):
    names = list(map(str, range(n_classes)))
    return Network(
        NETWORKS[name], ModelSpec(name, "exp", 1, [0] * shape[0], [1] * shape[0], names, shape[1:], "resize")
    )


def test_muon_takes_the_textbook_steps():
    torch.manual_seed(0)
    ours, images = network_of("lenet", (1, 16, 16)).double(), torch.rand(4, 1, 16, 16).double()
    theirs = copy.deepcopy(ours)
    muon = make_optimizer(ours, OptimizerOptions(learning_rate=1e-3, weight_decay=0.1))
    momenta = {theirs.features[index].weight: 0 for index in (3, 7)}
    adam = torch.optim.AdamW([p for p in theirs.parameters() if p not in momenta], 4e-3, (0.9, 0.99), weight_decay=0.1)
    for _ in range(3):
        for network, stepper in ((ours, muon), (theirs, adam)):
            network.zero_grad()
            network.head(network.features_of(images)).square().sum().backward()
            stepper.step()
        for weight in momenta:
            momenta[weight] = 0.9 * momenta[weight] + weight.grad
            left, values, right = torch.linalg.svd((weight.grad + 0.9 * momenta[weight]).flatten(1), False)
            values = values / values.norm()
            for _ in range(3):  # Newton-Schulz acts on each singular value alone
                values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
            weight.data = weight.data * (1 - 0.01 * 0.1) - 0.01 * ((left * values) @ right).view(weight.shape)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_sgds_decay_is_decoupled_and_l2_is_for_dense_layers_alone():
    network = network_of("lenet", (1, 16, 16))
    options = OptimizerOptions(optimizer="SGD", learning_rate=0.1, weight_decay=0.5, dense_l2=0.2)
    optimizer, before = make_optimizer(network, options), copy.deepcopy(network)
    (0 * network(torch.rand(2, 1, 16, 16))).sum().backward()
    regularise(optimizer, options)
    optimizer.step()
    torch.testing.assert_close(network.features[0].weight, 0.95 * before.features[0].weight)
    torch.testing.assert_close(network.head.weight, (0.95 - 0.1 * 1.9 * 0.2) * before.head.weight)


@pytest.mark.parametrize("is_ink", [True, False])
def test_augmentation_moves_most_digits_a_little_and_they_stay_legible(mnist, plain_run, is_ink):
    torch.manual_seed(0)
    images, labels = to_unit(mnist.valid.images[:500]), mnist.valid.labels[:500]
    warped = augment(images, 1, is_ink)
    moves = [
        np.subtract(*map(ndimage.center_of_mass, pair)) for pair in zip(images.numpy(), warped.numpy(), strict=True)
    ]
    assert 0.05 < (warped == images).flatten(1).all(1).double().mean() < 0.15
    assert 0.6 < np.abs(moves)[:, 1:].mean() < 1 and np.abs(moves).max() < 3
    assert warped.min() >= 0 and warped.max() <= 1 + 1e-6
    assert (edl.load(plain_run).predict(warped.clamp(max=1)).label == labels).double().mean() > 0.88


def test_bending_curves_straight_strokes_which_other_warps_keep_straight():
    def crookedness(bend):
        torch.manual_seed(0)
        bars = torch.zeros(300, 1, 28, 40).index_fill(3, torch.arange(18, 22), 1)
        middles = np.average(np.indices((300, 28, 40))[2], 2, augment(bars, 1, False, bend)[:, 0].numpy())
        return np.sqrt(np.polyfit(np.arange(28), middles.T, 1, full=True)[1].mean() / 28)

    # In pixels. Waves with no upright part, and most of the slowest, leave a bar straight.
    assert crookedness(0) < 0.01 and 0.3 < crookedness(1) < 0.6 and crookedness(2) > 1.8 * crookedness(1)


def test_outliers_teach_the_network_to_withhold_evidence(mnist, small_data, unbroken, tmp_path):
    without = edl.train(EVERYTHING | {"dataset": small_data, "outliers": 0}, out=tmp_path)
    halves_swapped = mnist.test.images[:300].roll(14, 1)
    taught, untaught = (edl.load(run).predict(halves_swapped).uncertainty.median() for run in (unbroken, without))
    assert taught > untaught + 0.1


def test_calibration_finds_the_lowest_validation_loss(best_run):
    valid, classifier = edl.load_dataset(valid_samples=1000).valid, open_model(best_run)
    member = classifier.member
    with torch.no_grad():
        features = member.network.features_of(to_unit(valid.images))
        outputs, discount = member.network.head(features).double(), member.density.factors(features).on_evidence

    def loss(scale, shift):
        alpha = (scale * outputs + shift).exp() * discount + 1
        return float(torch.nn.functional.nll_loss((alpha / alpha.sum(1, keepdim=True)).log(), valid.labels))

    lowest = min(loss(scale, shift) for scale in np.linspace(0.5, 2.5, 41) for shift in np.linspace(-3, 3, 13))
    assert results_of(best_run)["valid"]["nll"] == pytest.approx(lowest, abs=1e-3) and lowest < loss(1, 0) - 2e-3


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muons_direction_is_near_the_polar_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalised(matrix) - left @ right, 2) < 0.35


@pytest.mark.parametrize("decay", [1, 0.7, 0])
def test_muons_direction_is_the_quintic_of_each_singular_value(decay):
    matrix = torch.randn(64, 288, generator=torch.Generator().manual_seed(0)) * decay ** torch.arange(64.0)[:, None]
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalised(matrix).double(), left * values @ right, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 31, 47)])
def test_networks_take_any_size(name, shape):
    assert network_of(name, shape, 7)(torch.zeros(2, *shape)).shape == (2, 7)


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


def test_focus_favours_high_losses_within_a_bound(mnist):
    options = Options().changed({"focus": 0.67, "train_batch_size": 256})
    batches, losses = Batches(mnist, torch.device("cpu"), options), torch.arange(55000.0).flip(0) ** 3
    windows = [batches.window_from(step) for step in range(0, 3 * batches.per_epoch, batches.per_epoch)]
    first, *later = (torch.cat(batches.rows_of(window, losses)) for window in windows)
    assert first.equal(torch.cat(batches.rows_of(windows[0], None))) and not later[0].equal(later[1])
    hardest_tenth = 0.33 * 0.1 + 0.67 * (1 - 0.9**5)
    assert (torch.cat(later) < 5500).double().mean() == pytest.approx(hardest_tenth, abs=0.03)


@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 17, 64), (1, 28, 28)])
@pytest.mark.parametrize("name", [name for name in NETWORKS if name.startswith(("whitened", "slim"))])
def test_whitened_networks_take_any_size_and_keep_their_first_layer(name, shape):
    layers = NETWORKS[name](shape)
    assert layers(torch.rand(2, *shape)).shape == (2, 128) and not layers[0].weight.requires_grad
    count = 6 if name == "slim_deep" else 8
    oracle = scipy.fft.dctn(layers[0].weight[:count].sum(1).numpy(), axes=(1, 2), norm="ortho")
    assert (abs(oracle) > 1e-5).sum((1, 2)).tolist() == [1] * count and (abs(oracle) > 1e-5).sum(0).max() == 1


def test_flattening_channels_last_maps_gives_the_plain_gradient_in_their_own_layout():
    leaf, weights = torch.randn(3, 4, 5, 2, requires_grad=True), torch.randn(3, 40)
    maps, received = leaf.contiguous(memory_format=torch.channels_last), []
    flat = Flatten()(maps)
    maps.register_hook(received.append)
    (flat * weights).sum().backward()
    assert flat.equal(leaf.view(3, 40)) and leaf.grad.equal(weights.view_as(leaf))
    assert received[0].stride() == maps.stride()


def test_a_short_run_does_not_load_torchs_compiler(small_data, tmp_path):
    options = {"dataset": str(small_data), "epochs": 1}
    code = f"import edl, sys; edl.train({options}, config='fast', out={str(tmp_path)!r}); print(*sys.modules)"
    assert "edl.training.optimizers" in (modules := python("-c", code).out.split()) and "torch._dynamo" not in modules


def test_no_kind_of_outlier_is_blank_or_out_of_range_and_two_kinds_reach_the_frame(mnist):
    torch.manual_seed(0)
    made = {maker.__name__: maker(101) for maker, _ in Outliers(mnist, mnist.train.images, with_letters=True).makers}
    for images in made.values():
        assert images.shape == (101, 1, 28, 28) and images.min() >= 0 and images.max() <= 1 + 1e-6
        assert (images.flatten(1).amax(1) > 0.2).double().mean() > 0.9
    for images, reaches in ((to_unit(mnist.valid.images), False), (made["swollen"], True), (made["slabs"], True)):
        inked = images[:, 0] > 0.1
        assert (torch.maximum(inked.any(1).sum(1), inked.any(2).sum(1)).median() > 21) == reaches
