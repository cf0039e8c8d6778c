"""Every workflow on a pretend GPU, through the public interface alone, held against the same work on the CPU."""

import json
import signal
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import edl
from edl.data.augment import reflect_coordinates, sample_with_border_padding
from tests.helpers import ROOT, assignments, same_weights
from tests.pretend_device import DeviceFault, pretend

KINDS = ["cuda", "mps"]
PHOTO_RUN = ROOT / "tests" / "stored" / "version_2" / "photos"
TINY = {"model": "slim", "epochs": 1, "train_batch_size": 32, "precision": "float32"}
EVERYTHING = TINY | {
    "epochs": 3,
    "outputs_to_evidence": "exp",
    "loss_func": "max_likelihood_loss",
    "augment": 1,
    "bend": 1,
    "outliers": 0.5,
    "letters": True,
    "focus": 0.5,
    "density": "distance",
    "calibrate": True,
}
OTHER_RECIPES = {
    "neighbours": {"density": "neighbours", "optimizer.optimizer": "SGD", "balance": True, "mc_samples": 2},
    "crops": {"flip": True, "shift": 2},
    "daedl": {"density": "daedl", "optimizer.optimizer": "Adam", "spectral_norm": True, "uncertainty": "entropy"},
}
# The pretend CUDA does the CPU's own sums. For MPS edl takes float32 and another memory layout, which round otherwise.
TOLERANCE = {"cuda": 1e-6, "mps": 1e-3}


@pytest.fixture(scope="module", autouse=True)
def no_drawing_and_no_standard_sets(mnist, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda *arguments, **settings: None)
        patch.setenv("EDL_DATA", str(tmp_path_factory.mktemp("empty")))
        yield


def saved(path, images, labels):
    np.savez(path, images=images.numpy(), labels=labels.numpy())
    return path


@pytest.fixture(scope="module")
def digits(mnist, tmp_path_factory):
    return saved(tmp_path_factory.mktemp("data") / "digits.npz", mnist.train.images[:200], mnist.train.labels[:200])


@pytest.fixture(scope="module")
def new_digits(mnist, tmp_path_factory):
    return saved(tmp_path_factory.mktemp("data") / "new.npz", mnist.test.images[:60], mnist.test.labels[:60])


@pytest.fixture(scope="module")
def cpu_run(digits, tmp_path_factory):
    return edl.train(EVERYTHING | {"dataset": digits, "device": "cpu"}, out=tmp_path_factory.mktemp("cpu"))


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def device_run(kind, digits, tmp_path_factory):
    with working_on(kind):  # which the default, device=auto, must find
        return edl.train(EVERYTHING | {"dataset": digits}, out=tmp_path_factory.mktemp(kind))


@contextmanager
def working_on(kind):
    """Fails unless the networks ran on the device. Each is tried on a few blank images before it moves there."""
    with pretend(kind) as device:
        yield
    assert device.rows[kind] > 5 * device.rows["cpu"], f"the work was not on {kind}: {device.rows}"


def assert_same_answers(found, expected, kind):
    """It also fails for an answer that is left on the device."""
    for name in ("label", "unknown", "uncertainty", "probabilities", "belief"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=TOLERANCE[kind], err_msg=name)


def assert_runs_agree(run, expected_run, images, kind):
    assert_same_answers(edl.load(run).predict(images), edl.load(expected_run).predict(images), kind)


def test_training_gives_the_cpus_model(kind, device_run, cpu_run, new_digits):
    assert_runs_agree(device_run, cpu_run, new_digits, kind)


@pytest.mark.parametrize("recipe", OTHER_RECIPES)
def test_so_do_the_other_densities_and_optimisers(kind, recipe, digits, new_digits, tmp_path):
    options = TINY | OTHER_RECIPES[recipe] | {"dataset": digits}
    expected = edl.load(edl.train(options | {"device": "cpu"}, out=tmp_path / "cpu")).predict(new_digits)
    with working_on(kind):
        run = edl.train(options | {"device": kind}, out=tmp_path / kind)
        assert_same_answers(edl.load(run, kind).predict(new_digits), expected, kind)


def test_a_network_is_wrapped_as_on_the_cpu(kind, mnist, new_digits, tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(1, 4, 5, 3), nn.ReLU(), nn.Flatten(), nn.Linear(256, 10))
    held_out = torch.utils.data.TensorDataset(mnist.valid.images[:100, None] / 255, mnist.valid.labels[:100])
    with working_on(kind):
        run = edl.wrap(network, held_out, out=tmp_path / kind)
    assert_runs_agree(run, edl.wrap(network, held_out, out=tmp_path / "cpu", device="cpu"), new_digits, kind)


def interrupt_after_one_epoch(run):
    presses = [signal.SIGINT]

    @edl.register("statistic")
    def ctrl_c_after_the_first_epoch(opinion, target):
        if presses and (run / "checkpoint.safetensors").exists():
            signal.raise_signal(presses.pop())
        return opinion.uncertainty


def test_a_stopped_run_resumes_to_the_same_weights(kind, device_run, cli, digits, tmp_path, forget_parts):
    interrupt_after_one_epoch(run := tmp_path / "run")
    with working_on(kind):
        assert cli("train", *assignments(EVERYTHING | {"dataset": digits}), "--out", run).status == 130
    forget_parts()
    assert not (run / "model.safetensors").exists()
    with working_on(kind):
        edl.train(resume=run)
    assert same_weights(run, device_run)


@pytest.fixture(scope="module")
def cpu_results(cpu_run, tmp_path_factory):
    return edl.evaluate(cpu_run, out=tmp_path_factory.mktemp("results"), device="cpu")


def test_evaluation_attacks_and_alters_images_as_on_the_cpu(kind, cpu_run, cpu_results, tmp_path):
    with working_on(kind):
        results = edl.evaluate(cpu_run, out=tmp_path, device=kind)
    for name in ("accuracy", "nll", "coverage"):
        assert results["test"][name] == pytest.approx(cpu_results["test"][name], abs=TOLERANCE[kind])
    torch.testing.assert_close(results["fgsm"], cpu_results["fgsm"], atol=TOLERANCE[kind], rtol=0)
    torch.testing.assert_close(results["shifts"], cpu_results["shifts"], atol=TOLERANCE[kind], rtol=0)


def column(outcome, name):
    """Of a command's JSON, in the order of the images."""
    assert outcome.status == 0, outcome.err
    return [row[name] for row in sorted(json.loads(outcome.out), key=lambda row: row["source"])]


def test_predict_prints_the_cpus_answers(kind, cli, cpu_run, new_digits):
    command = ["predict", cpu_run, new_digits, "--format", "json", "--device"]
    expected = cli(*command, "cpu")
    with working_on(kind):
        found = cli(*command, kind)
    assert column(found, "label") == column(expected, "label")
    assert column(found, "uncertainty") == pytest.approx(column(expected, "uncertainty"), abs=TOLERANCE[kind])


def test_calibration_makes_the_cpus_guarantee(kind, cpu_run, new_digits, tmp_path):
    guarantees = {"coverage": 0.7, "sets": 0.8}
    on_cpu = edl.load(edl.calibrate(cpu_run, new_digits, out=tmp_path / "cpu", device="cpu", **guarantees))
    with working_on(kind):
        run = edl.calibrate(cpu_run, new_digits, out=tmp_path / kind, device=kind, **guarantees)
        calibrated = edl.load(run, kind)
        found = calibrated.predict(new_digits)
    assert calibrated.threshold == pytest.approx(on_cpu.threshold, abs=TOLERANCE[kind])
    assert found.candidates.equal(on_cpu.predict(new_digits).candidates)


def test_an_audit_has_the_cpus_suspicions(kind, cli, new_digits):
    command = ["audit", *assignments(TINY | {"dataset": new_digits}), "--format", "json"]
    expected = cli(*command, "device=cpu")
    with working_on(kind):
        found = cli(*command, f"device={kind}")
    assert column(found, "suspicion") == pytest.approx(column(expected, "suspicion"), abs=TOLERANCE[kind])


@pytest.mark.parametrize("unfrozen", [0, 1])
def test_a_pretrained_backbone_is_fine_tuned_as_on_the_cpu(kind, unfrozen, mnist, tmp_path, monkeypatch):
    images = nn.functional.pad(mnist.test.images[:100], (2, 2, 2, 2)).unsqueeze(3).repeat(1, 1, 1, 3)
    photos = saved(tmp_path / "photos.npz", images, mnist.test.labels[:100])
    options = {"init": PHOTO_RUN, "dataset": photos, "epochs": 1, "unfrozen": unfrozen, "replay": False}

    def answers_on(device):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"{device}_cache"))  # or features would be shared
        run = edl.train(options | {"device": device}, out=tmp_path / device)
        edl.evaluate(run, test=photos, device=device)
        return edl.load(run, device).predict(images)

    expected = answers_on("cpu")
    with working_on(kind):
        assert_same_answers(answers_on(kind), expected, kind)


# Faults that the CPU forgives, each as a change to a batch's features [N, D], with what the device says of it.
FAULTS = {
    "a constant left on the CPU": ("cuda", lambda x: x * torch.ones(x.shape[1]), "mul mixes"),
    "a table left on the CPU": ("cuda", lambda x: x + torch.zeros(2)[(x > 0).long()].to(x.device), "indices on cuda"),
    "numpy": ("cuda", lambda x: x - float(np.median(x.detach().numpy())), "numpy cannot read"),
    "a CPU generator": ("cuda", lambda x: x + torch.empty_like(x).normal_(generator=torch.Generator()), "generator"),
    "float64": ("mps", lambda x: x.double().tanh().float(), "float64"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, new_digits, tmp_path):
    kind, change, complaint = FAULTS[fault]

    class Faulty(nn.Module):
        def forward(self, images):
            return change(images.flatten(1))

    options = TINY | {"dataset": new_digits, "model": Faulty()}
    edl.train(options | {"device": "cpu"}, out=tmp_path / "cpu")
    with pretend(kind), pytest.raises(DeviceFault, match=complaint):
        edl.train(options | {"device": kind}, out=tmp_path / kind)


def test_a_network_that_never_moves_is_caught(cpu_run, new_digits, monkeypatch):
    monkeypatch.setattr(nn.Module, "to", lambda self, *arguments, **settings: self)
    with pytest.raises(AssertionError, match="the work was not on cuda"), working_on("cuda"):
        edl.load(cpu_run, "cuda").predict(new_digits)


def test_warps_fill_their_edges_as_torchs_own_padding_does():
    generator = torch.Generator().manual_seed(0)
    images, grid = torch.rand(3, 2, 9, 14, generator=generator), 3 * torch.rand(3, 9, 14, 2, generator=generator) - 1.5
    for mode, ours in [("border", grid), ("reflection", reflect_coordinates(grid))]:
        expected = nn.functional.grid_sample(images, grid, padding_mode=mode, align_corners=False)
        with pretend("mps"):
            torch.testing.assert_close(sample_with_border_padding(images.to("mps"), ours.to("mps")).cpu(), expected)
