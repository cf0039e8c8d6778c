"""Machines that the tests do not run on, each faked at its narrowest point."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import mpmath
import pytest
import torch

import edl
from edl import hardware
from edl.cli import main
from edl.console import command_line
from edl.core.losses import kl_divergence
from edl.core.opinion import Opinion
from edl.files import write_atomically
from edl.models.density import _quarters
from edl.runs.model_files import open_classifier
from edl.training.ranks import joined_ranks
from tests.helpers import python

SPIN = ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU OpenMP")
@pytest.mark.parametrize(("own", "count"), [({}, 2000), ({SPIN[0]: "7"}, 7), ({SPIN[1]: "passive"}, 0)])
def test_threads_do_not_spin_unless_the_user_says_so(own, count):
    environment = {name: value for name, value in os.environ.items() if name not in SPIN} | own
    library = next(Path(torch.__file__).parent.glob("lib/libgomp*"), None) or pytest.skip("needs torch's wheel")
    code = f"import edl, ctypes; ctypes.CDLL({str(library)!r})"
    assert f"GOMP_SPINCOUNT = '{count}'" in python("-c", code, env=environment | {"OMP_DISPLAY_ENV": "verbose"}).err


def test_a_containers_quota_limits_the_threads(monkeypatch):
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda count: 1)
    torch.set_num_threads(4)
    hardware.choose_device("cpu")
    own = torch.get_num_threads()  # the tests set OMP_NUM_THREADS
    monkeypatch.delenv("OMP_NUM_THREADS")
    hardware.choose_device("cpu")
    assert (own, torch.get_num_threads()) == (4, 1)


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(hardware, "_run_a_kernel", lambda device: None)


def test_a_gpu_without_kernels_is_passed_over_with_the_reason(one_gpu, monkeypatch, capsys):
    assert hardware.choose_device("auto") == torch.device("cuda:0")

    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    monkeypatch.setattr(hardware, "_run_a_kernel", fail)
    assert hardware.choose_device("auto").type == "cpu"
    assert "no kernel image" in (err := capsys.readouterr().err) and "pytorch.org" in err
    with pytest.raises(edl.UserError, match="no kernel image"):
        hardware.choose_device("cuda")


@pytest.mark.parametrize(("listed", "warns"), [(b"GPU 0: Tesla T4", True), (b"No devices were found", False)])
def test_a_gpu_beside_a_cpu_build_is_pointed_out(listed, warns, one_gpu, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(subprocess, "run", lambda command, **settings: subprocess.CompletedProcess(command, 0, listed))
    assert hardware.choose_device("auto").type == "cpu" and ("CPUs only" in capsys.readouterr().err) == warns


def test_ranks_never_share_a_gpu(one_gpu, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2"), monkeypatch.setenv("LOCAL_RANK", "1")
    for name, fault in (("cuda:0", "every rank on one GPU"), ("auto", "more ranks than")):
        with pytest.raises(edl.UserError, match=fault):
            hardware.choose_device(name)


def test_every_command_that_scores_takes_a_device(cli, plain_run, small_data, tmp_path):
    out = ["--out", tmp_path / "out"]
    for command in (
        ["evaluate", plain_run, *out],
        ["compare", plain_run],
        ["ensemble", plain_run, shutil.copytree(plain_run, tmp_path / "copy"), *out],
        ["calibrate", plain_run, small_data, "--risk=0.1", *out],
    ):
        status, _, err = cli(*command, "--device", "cuda:63")
        assert status == 2 and "cuda:63 is not available" in err, command


def test_running_out_of_memory_names_the_batch_size(cli, small_data, tmp_path):
    @edl.register("loss_func")
    def hungry(opinion, target):
        torch.empty(1 << 60 if len(target) == 99 else 1, dtype=torch.uint8)
        return opinion.uncertainty

    status, _, err = cli("train", f"dataset={small_data}", "loss_func=hungry", "train_batch_size=99", "--out", tmp_path)
    assert status == 1 and "Out of memory" in err and "train_batch_size=99" in err


def test_mps_gets_neither_channels_last_nor_adaptive_pooling(daedl_run, monkeypatch):
    monkeypatch.setattr("edl.models.networks.NO_CHANNELS_LAST", ("meta",))
    network = open_classifier(daedl_run).member.network
    assert not all(parameter.is_contiguous() for parameter in network.parameters())
    _, maps = network.to("meta").features_and_maps(torch.empty(2, 1, 28, 28, device="meta"))
    assert maps.is_contiguous() and all(parameter.is_contiguous() for parameter in network.parameters())
    for sides in ((3, 3), (4, 7), (1, 2)):
        maps = torch.randn(2, 5, *sides)
        torch.testing.assert_close(_quarters(maps), torch.nn.functional.adaptive_avg_pool2d(maps, 2).flatten(1))


@pytest.mark.parametrize("prior", [1, 0.1])
@pytest.mark.parametrize("large", [0.5, 9, 12, 1e3, 1e8])
def test_the_kl_term_and_its_gradient_hold_in_float32(large, prior):
    def exact(first, second):
        alpha = [mpmath.mpf(prior) + each for each in (0, first, second)]
        logs = mpmath.loggamma(sum(alpha)) - sum(map(mpmath.loggamma, alpha))
        pulls = sum((each - prior) * (mpmath.digamma(each) - mpmath.digamma(sum(alpha))) for each in alpha)
        return logs + pulls + 3 * mpmath.loggamma(prior) - mpmath.loggamma(3 * prior)

    evidence = torch.tensor([[5.0, large, 2.0]], requires_grad=True)
    (divergence := kl_divergence(Opinion(evidence, prior), torch.eye(3)[:1])).backward()
    with mpmath.workdps(50):
        slopes = [float(mpmath.diff(exact, (large, 2), order)) for order in ((1, 0), (0, 1))]
        assert divergence.item() == pytest.approx(float(exact(large, 2)), rel=1e-4)
    assert evidence.grad[0].tolist() == pytest.approx([0, *slopes], rel=2e-3, abs=0)


def test_windows_waits_for_a_reader_to_let_go(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(13, "Access is denied")] * 2, Path.replace

    def held(partial, path):
        if refusals:
            raise refusals.pop()
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", held), monkeypatch.setattr(sys, "platform", "win32")
    write_atomically(tmp_path / "run.json", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_windows_gets_its_own_quotes_and_utf_8_in_a_pipe(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line("edl", r"C:\runs\a", r"C:\my runs\R&D") == r'edl C:\runs\a "C:\my runs\R&D"'
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(piped := io.BytesIO(), "cp1252"))
    assert main(["train", "--list"]) == 0 and "The α of a class" in piped.getvalue().decode()


def test_mps_that_cannot_run_or_join_ranks_gives_way_to_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(hardware, "_run_a_kernel", lambda device: None)
    assert hardware.choose_device("auto").type == "mps"
    with monkeypatch.context() as patch:
        patch.setenv("WORLD_SIZE", "2")
        assert hardware.choose_device("auto").type == "cpu" and "cannot join ranks" in capsys.readouterr().err
    monkeypatch.setattr(hardware, "_run_a_kernel", Mock(side_effect=RuntimeError("MPS backend out of memory")))
    assert hardware.choose_device("auto").type == "cpu" and "MPS backend out of memory" in capsys.readouterr().err


def test_gpus_without_nccl_join_by_gloo(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr("edl.training.ranks.dist", dist := Mock(**{"is_nccl_available.return_value": False}))
    with joined_ranks(torch.device("cuda:0")):
        dist.init_process_group.assert_called_once_with("gloo")
