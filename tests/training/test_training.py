import copy
import os
import select
import shutil
import signal
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.fft
import torch
from safetensors.torch import load_file
from scipy import ndimage
from torch.distributions import Dirichlet, kl_divergence

import edl
from edl.data.augment import augment
from edl.data.conventions import CURRENT
from edl.data.images import to_unit
from edl.data.preprocessing.resize import Preprocessing
from edl.data.synthetic.digit_outliers import DigitOutliers
from edl.models.layers import Flatten
from edl.models.networks import NETWORKS, Network
from edl.models.spec import ModelSpec
from edl.runs.config_files import presets, read_config
from edl.runs.folder import RunFolder
from edl.runs.model_files import open_classifier
from edl.runs.options import OptimizerOptions, Options
from edl.training.image_batches import ImageBatches
from edl.training.optimizers import make_optimizer, orthogonalised, regularise
from edl.training.ranks import Ranks
from tests.forks import forked
from tests.helpers import (
    LINUX_ONLY,
    POSIX_ONLY,
    SHORT,
    assignments,
    metrics_of,
    python,
    real_reports,
    results_of,
    same_weights,
    shared_run,
    wait_until,
)

# Every source of randomness and of state at once.
EVERYTHING = {"model": "slim", "augment": 1, "outliers": 0.2, "epochs": 3, "train_batch_size": 32, "device": "cpu"}


@pytest.fixture(scope="module")
def unbroken(small_data, tmp_path_factory):
    return shared_run(tmp_path_factory, "unbroken", EVERYTHING | {"dataset": small_data})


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


# Equations 3, 4 and 5 of the paper, from a Dirichlet and a one-hot label.
TEXTBOOK_LOSSES = {
    "max_likelihood_loss": lambda d, y: -(y * d.mean.log()).sum(1),
    "cross_entropy_bayes_risk": lambda d, y: d.concentration.sum(1).digamma() - (y * d.concentration.digamma()).sum(1),
    "squared_error_bayes_risk": lambda d, y: ((y - d.mean) ** 2 + d.variance).sum(1),
}
TEXTBOOK_EVIDENCE = {"relu": torch.relu, "softplus": torch.nn.functional.softplus, "exp": torch.exp}


def head_of(run):
    weights = load_file(run / "model.safetensors")
    return [weights[f"members.0.network.head.{name}"].double() for name in ("weight", "bias")]


@pytest.mark.parametrize("evidence", TEXTBOOK_EVIDENCE)
def test_a_step_descends_the_chosen_loss_of_the_chosen_evidence(mnist, tmp_path, evidence):
    """A linear network, and one step of SGD on all of its images."""
    kl_weight, rate, nesterov_factor = 0.3, 0.1, 1.9
    np.savez(path := tmp_path / "few.npz", x=mnist.train.images[:100], y=mnist.train.labels[:100])
    options = {
        "dataset": path,
        "model": lambda shape: torch.nn.Flatten(),
        "outputs_to_evidence": evidence,
        "kl_div_coef_schedule": kl_weight,
        "epochs": 1,
        "dropout": 0,
        "normalise": False,
        "balance": False,
        "device": "cpu",
        "optimizer.optimizer": "SGD",
        "optimizer.schedule": 1,
    }
    untrained = edl.train(options | {"optimizer.learning_rate": 1e-30}, out=tmp_path / "untrained")
    weight, bias = (each.requires_grad_() for each in head_of(untrained))
    train = edl.load_dataset(path).train
    pixels, target = train.images.flatten(1).double() / 255, torch.eye(10).double()[train.labels]

    for name, textbook_loss in TEXTBOOK_LOSSES.items():
        alpha = TEXTBOOK_EVIDENCE[evidence](pixels @ weight.T + bias) + 1
        loss = textbook_loss(Dirichlet(alpha), target).mean()
        kl = kl_divergence(Dirichlet(target + (1 - target) * alpha), Dirichlet(torch.ones_like(alpha))).mean()
        gradients = torch.autograd.grad(loss + kl_weight * kl, (weight, bias))

        run = edl.train(options | {"loss_func": name, "optimizer.learning_rate": rate}, out=tmp_path / name)
        for before, after, gradient in zip((weight, bias), head_of(run), gradients, strict=True):
            torch.testing.assert_close(before - after, rate * nesterov_factor * gradient, atol=1e-6, rtol=1e-3)
        assert metrics_of(run)[0]["loss.train"] == pytest.approx(loss.item(), rel=1e-4)


@pytest.mark.parametrize("preset", sorted(set(presets()) - {"best", "cifar5", "handwriting", "numbers", "photos"}))
def test_each_preset_learns_and_is_restored_from_its_file(small_data, tmp_path, preset):
    options = {"dataset": small_data, "epochs": 4, "train_batch_size": 64}
    if preset in ("paper", "labml"):  # Adam is slower, and their ramps of hundreds of steps would shrink to a few
        options |= {"kl_div_coef_schedule": [(0, 0), (1, 0.01)], "epochs": 12}
    elif preset == "cifar10":  # a mirrored digit is no digit, and the network is large
        options |= {"flip": False, "shift": 0, "image_size": 16, "epochs": 6}
    elif "model" not in read_config(presets()[preset]):
        options["model"] = "slim"  # its steps are quicker than LeNet's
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
    with forked("experiment.py", "--config", unbroken, "--out", tmp_path) as fork:
        wait_until(lambda: len(metrics_of(tmp_path)) >= lines)
        assert RunFolder(tmp_path).status() == "in progress"
        fork.send_signal(signal.Signals[name])
        status, _, err = fork.outcome()
    if name == "SIGKILL":
        assert RunFolder(tmp_path).status() == "crashed"
        with (tmp_path / "metrics.jsonl").open("a") as file:
            file.write('{"step": 99')
    else:
        assert status == 130 and "--resume" in err and "Traceback" not in err
        assert RunFolder(tmp_path).status() == "interrupted" and (tmp_path / "checkpoint.safetensors").exists()
    edl.train(resume=tmp_path)
    assert same_weights(unbroken, tmp_path) and metrics_of(unbroken) == metrics_of(tmp_path)


@LINUX_ONLY
def test_a_full_disk_leaves_the_last_checkpoint_whole(unbroken, tmp_path):
    import resource

    with forked("experiment.py", "--config", unbroken, "--out", tmp_path) as fork:
        wait_until((tmp_path / "checkpoint.safetensors").exists)
        resource.prlimit(fork.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        status, _, err = fork.outcome()
    assert status == 1 and "make room" in err and "Traceback" not in err
    assert same_weights(unbroken, edl.train(resume=tmp_path))


def test_a_run_is_never_overwritten_or_altered(cli, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    before = (run / "model.safetensors").stat().st_mtime_ns
    assert "already holds a run" in cli("train", "--out", run).err
    assert "cannot change epochs" in cli("train", "--resume", run, "epochs=9").err
    with RunFolder(run).claimed():
        assert "Another process" in cli("train", "--resume", run).err
    assert "Test accuracy" in cli("train", "--resume", run).out
    assert (run / "model.safetensors").stat().st_mtime_ns == before


def test_a_diverged_loss_stops_the_run_and_names_the_step(cli, small_data, tmp_path):
    options = [f"dataset={small_data}", "epochs=3", "train_batch_size=128", "optimizer.optimizer=SGD"]
    status, _, err = cli("train", *options, "optimizer.schedule=[(0,1e-3),(0.5,1e-3),(0.5,1e30)]", "--out", tmp_path)
    assert status == 1 and "NaN or infinite at step 11, in epoch 2" in err
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "checkpoint.safetensors").values())


@real_reports()
def test_collapsed_evidence_is_announced_and_tracked(cli, small_data, tmp_path):
    options = [
        f"dataset={small_data}",
        "epochs=4",
        "model=slim",
        "train_batch_size=64",
        "outputs_to_evidence=relu",
        "kl_div_coef_schedule=1000",
    ]
    err = cli("train", *options, "--out", tmp_path).err
    assert err.count("Evidence has collapsed") == 1 and "is 1000 from the first step" in err
    assert metrics_of(tmp_path)[-1]["no_evidence.train"] > 0.25
    assert results_of(tmp_path)["test"]["coverage"] <= 1 - results_of(tmp_path)["test"]["no_evidence"] < 0.75


@POSIX_ONLY
def test_a_short_run_in_a_pipe_gets_plain_lines_and_needs_no_home_no_git_and_no_compiler(small_data, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "XDG_CACHE_HOME"}
    environment |= {
        "HOME": "/dev/null",
        "PATH": "",
        "labml_app_url": "nonsense",
        "MPLCONFIGDIR": os.environ["XDG_CACHE_HOME"],
    }
    command = ["-X", "importtime", "-m", "edl", "train", "--config", "fast", f"dataset={small_data}", "epochs=1"]
    status, out, err = python(*command, cwd=tmp_path, env=environment, text=False)
    assert status == 0 and b"edl evaluate logs/evidence_mnist/" in out and b"epoch 1/1" in err
    assert not {*b"\r\x1b"} & {*out, *err}
    loaded = {line.rpartition(b"|")[2].strip() for line in err.splitlines()}
    assert b"torch.optim" in loaded and b"torch._dynamo" not in loaded


def test_a_remotes_token_is_not_recorded(small_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "remote", "add", "origin", "https://me:TOKEN@127.0.0.1/x.git"], check=True)
    edl.train({"dataset": small_data, "epochs": 1})
    written = [path.read_bytes() for path in tmp_path.glob("logs/**/*") if path.is_file()]
    assert written and not any(b"TOKEN" in content for content in written)


@POSIX_ONLY
def test_a_terminal_gets_live_progress(small_data, tmp_path):
    reader, terminal = os.openpty()
    command = ["experiment.py", f"dataset={small_data}", "epochs=1", "--out", tmp_path]
    shown = b""
    with forked(*command, env={"TERM": "xterm", "NO_COLOR": ""}, terminal=os.ttyname(terminal)) as fork:
        while fork.poll() is None:
            if select.select([reader], [], [], 0.05)[0]:
                shown += os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    assert b"\x1b[2K" in shown and b"accuracy.train" in shown


def test_a_pipe_gets_progress_within_a_long_epoch(cli, small_data, tmp_path, monkeypatch):
    monkeypatch.setattr("edl.console.PIPE_SECONDS", 0)
    err = cli("train", f"dataset={small_data}", "epochs=1", "train_batch_size=32", "model=slim", "--out", tmp_path).err
    assert "Training: 160 of 680" in err and "\x1b" not in err


def network_of(name, shape, n_classes=3):
    names = list(map(str, range(n_classes)))
    return Network(
        NETWORKS[name], ModelSpec(name, "exp", 1, [0] * shape[0], [1] * shape[0], names, Preprocessing(shape[1:]))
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
    valid, classifier = edl.load_dataset(valid_samples=1000).valid, open_classifier(best_run)
    member = classifier.member
    with torch.no_grad():
        features, _ = member.read(to_unit(valid.images))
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
    types = set()

    def note_type(layer, inputs, output):
        if isinstance(layer, torch.nn.Conv2d):
            types.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note_type):
        run = edl.train(options, config="best", out=tmp_path)
    assert results_of(run)["test"]["accuracy"] > 0.8
    if hardware["device"] == "cpu" or torch.cuda.is_bf16_supported(including_emulation=False):
        assert torch.bfloat16 in types


def test_tensorboard_gets_the_same_scalars_and_the_histograms(cli, small_data, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli(
        "train",
        *assignments({"dataset": small_data, "epochs": 2, "model": "slim", "tensorboard": "true"}),
        "--out",
        tmp_path,
    )
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    expected = [line["loss.train"] for line in metrics_of(tmp_path)]
    assert [event.value for event in events.Scalars("loss.train")] == pytest.approx(expected)
    assert "histogram/u.succ.valid" in events.Tags()["histograms"]


def test_focus_favours_high_losses_within_a_bound(mnist):
    options = Options().changed({"focus": 0.67, "train_batch_size": 256})
    session = SimpleNamespace(
        epoch_size=55000, options=options, dataset=mnist, device=torch.device("cpu"), ranks=Ranks()
    )
    network = SimpleNamespace(pretrained=None, inputs_of=lambda images: images)
    batches, losses = ImageBatches(session, network), torch.arange(55000.0).flip(0) ** 3
    windows = [batches.windows_from(step)[0] for step in range(0, 3 * batches.per_epoch, batches.per_epoch)]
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


def test_the_oriented_network_starts_with_the_derivatives_of_a_gaussian(mnist):
    digits = to_unit(mnist.valid.images[:20])
    fixed = NETWORKS["oriented"]((1, 28, 28))[:4]
    maps = fixed[0](digits).numpy()
    for channel, order, sign in [(0, (0, 1), 1), (2, (1, 0), 1), (4, (0, 1), -1), (8, (0, 2), 1), (13, (2, 0), -1)]:
        oracle = ndimage.gaussian_filter(digits[:, 0].numpy(), 1.1, order, axes=(1, 2), radius=3)[:, 1:-1:2, 1:-1:2]
        assert np.corrcoef(maps[:, channel].ravel(), sign * oracle.ravel())[0, 1] > 0.93
    pooled = torch.nn.functional.avg_pool2d(torch.tensor(maps).relu(), 3, 2)
    torch.testing.assert_close(fixed(digits), pooled.sqrt(), atol=0.011, rtol=0)
    fixed(digits.requires_grad_()).sum().backward()  # as the attack does, on much blank paper
    assert digits.grad.isfinite().all() and not any(each.requires_grad for each in fixed.parameters())


def test_the_oriented_network_tells_colours_of_one_brightness_apart():
    colours = torch.eye(3).view(3, 3, 1, 1).expand(-1, -1, 16, 16)
    maps = NETWORKS["oriented"]((3, 16, 16))[:4](colours)
    assert torch.pdist(maps.flatten(1)).min() > 1


def test_flattening_channels_last_maps_gives_the_plain_gradient_in_their_own_layout():
    leaf, weights = torch.randn(3, 4, 5, 2, requires_grad=True), torch.randn(3, 40)
    maps, received = leaf.contiguous(memory_format=torch.channels_last), []
    flat = Flatten()(maps)
    maps.register_hook(received.append)
    (flat * weights).sum().backward()
    assert flat.equal(leaf.view(3, 40)) and leaf.grad.equal(weights.view_as(leaf))
    assert received[0].stride() == maps.stride()


def test_no_kind_of_outlier_is_blank_or_out_of_range_and_two_kinds_reach_the_frame(mnist):
    torch.manual_seed(0)
    outliers = DigitOutliers(mnist.train.images, mnist.train.labels, has_synthetic_digits=False, with_letters=True)
    made = {maker.__name__: maker(101) for maker in outliers.kinds}
    for images in made.values():
        assert images.shape == (101, 1, 28, 28) and images.min() >= 0 and images.max() <= 1 + 1e-6
        assert (images.flatten(1).amax(1) > 0.2).double().mean() > 0.9
    for images, reaches in ((to_unit(mnist.valid.images), False), (made["swollen"], True), (made["slabs"], True)):
        inked = images[:, 0] > 0.1
        assert (torch.maximum(inked.any(1).sum(1), inked.any(2).sum(1)).median() > 21) == reaches


@pytest.mark.parametrize("evidence", ["relu", "softplus"])
@pytest.mark.parametrize("loss", ["max_likelihood_loss", "cross_entropy_bayes_risk", "squared_error_bayes_risk"])
def test_each_of_the_papers_losses_learns_with_each_evidence_function(small_data, tmp_path, loss, evidence):
    options = {"dataset": small_data, "epochs": 5, "train_batch_size": 128}
    run = edl.train(options | {"loss_func": loss, "outputs_to_evidence": evidence}, out=tmp_path)
    assert results_of(run)["test"]["accuracy"] > 0.85


@pytest.mark.parametrize(("preparation", "has_digit_outliers"), [("digit", True), ("resize", False)])
def test_only_handwriting_gets_outliers_made_of_pen_strokes(preparation, has_digit_outliers):
    dataset, options = edl.load_dataset(train_samples=100, preparation=preparation), Options(outliers=0.1)
    session = SimpleNamespace(
        epoch_size=100, options=options, dataset=dataset, device="cpu", ranks=Ranks(), conventions=CURRENT
    )
    batches = ImageBatches(session, SimpleNamespace(pretrained=None, inputs_of=lambda images: images))
    kinds = [make.__name__ for make in batches._outliers.kinds]
    assert (kinds != ["shuffled_tiles", "blobs"]) == has_digit_outliers


@pytest.mark.parametrize(("shape", "rows"), [((500, 800), 125), ((256, 2304), 256), ((50, 500), 50)])
def test_block_muon_orthogonalises_each_block_of_a_large_matrix(shape, rows):
    from edl.training.optimizers import muon_directions

    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    (direction,) = muon_directions(gradient.clone(), torch.zeros(shape), in_blocks=True)
    for own, block in zip(direction.split(rows), gradient.split(rows), strict=True):
        left, _, right = torch.linalg.svd(block, full_matrices=False)
        assert torch.cosine_similarity(own.flatten(), (left @ right).flatten(), 0) > 0.97
