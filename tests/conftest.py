import gc
import getpass
import os
import platform
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

# Before anything reads them: no mirror, and a cache that is not the user's own.
os.environ["EDL_MIRRORS"] = ""
os.environ["XDG_CACHE_HOME"] = os.path.join(tempfile.gettempdir(), f"edl-tests-{getpass.getuser()}")  # noqa: PTH118
os.environ.setdefault("EDL_DATA", os.environ["XDG_CACHE_HOME"] + "/edl")
os.environ["OMP_NUM_THREADS"] = "1"
if platform.machine() in ("x86_64", "AMD64"):  # so that precision=auto is float32, whichever CPU runs the tests
    os.environ["ATEN_CPU_CAPABILITY"] = "avx2"

import numpy as np

import edl
from edl.cli import main
from edl.data.catalogue import DATASETS
from edl.data.formats.idx import idx_bytes
from edl.data.loading.fetch import read_split
from edl.models.cifar_layers import CIFAR_NETWORKS
from edl.runs import parts
from tests.forks import Fork
from tests.helpers import SHORT, Outcome, made_once, no_reports, shared_run

gc.set_threshold(20_000)  # every full collection walks all of torch
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def users_data(tmp_path_factory):
    """The folder that EDL_DATA named.

    Tests get one with MNIST alone, unpacked. So none depends by chance on other sets, or spends time in scoring them.
    """

    def unpack(folder):
        splits = {split: read_split(DATASETS["mnist"], split, None) for split in ("train", "test")}
        raw = folder / "MNIST" / "raw"
        raw.mkdir(parents=True)
        for split, arrays in splits.items():
            for name, array in zip(DATASETS["mnist"].files(split), arrays, strict=True):
                (raw / name).write_bytes(idx_bytes(array))

    given = Path(os.environ["EDL_DATA"]).expanduser()
    os.environ["EDL_DATA"] = str(made_once(tmp_path_factory, "data", unpack))
    return given


@pytest.fixture(scope="session", autouse=True)
def skip_reports():
    with no_reports():
        yield


@pytest.fixture(scope="session")
def mnist():
    return edl.load_dataset()


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory):
    """The default recipe, shortened. Tests must not change it."""
    return shared_run(tmp_path_factory, "plain", SHORT | {"train_samples": 4000})


@pytest.fixture(scope="session")
def best_run(tmp_path_factory):
    """The best preset, shortened. Tests must not change it."""
    options = {"epochs": 1, "train_samples": 20000, "valid_samples": 1000, "train_batch_size": 128, "device": "cpu"}
    return shared_run(tmp_path_factory, "best", options, "best")


@pytest.fixture(scope="session")
def daedl_run(tmp_path_factory):
    """On the compact network, whose 3 × 3 maps do not pool evenly."""
    options = SHORT | {"model": "compact", "train_samples": 4000, "valid_samples": 1000}
    return shared_run(tmp_path_factory, "daedl", options, "daedl")


@pytest.fixture(scope="session")
def small_data(mnist, tmp_path_factory):
    """A thousand real digits in an .npz, for tests that train many times."""
    part = mnist.train[:1000]
    return made_once(
        tmp_path_factory, "digits.npz", lambda path: np.savez(path, images=part.images, labels=part.labels)
    )


@pytest.fixture
def short_fine_tuning(monkeypatch):
    monkeypatch.setattr("edl.runs.replay.NEW_IMAGES", 600)
    monkeypatch.setattr("edl.runs.replay.REPLAYED_IMAGES", 1800)


@pytest.fixture
def few_corrupted(monkeypatch):
    monkeypatch.setattr("edl.evaluation.studies.corruption_study.__defaults__", (50, False))
    monkeypatch.setattr("edl.evaluation.ood_sets.NOISE_IMAGES", 100)


@pytest.fixture
def forked_sweeps(monkeypatch):
    """A sweep's runs are forks. test_parts.py has one that starts a new Python."""

    def start(command, stdout, stderr, env, **settings):
        return Fork(command[1:], env, stdout.name, stderr.name)

    monkeypatch.setattr("edl.workflows.sweep.subprocess", SimpleNamespace(Popen=start, DEVNULL=None))


@pytest.fixture(autouse=True)
def forget_parts():
    """After each test, and whenever a test calls it, the registries are as in a new process."""

    def forget():
        while parts._users:
            kind, name = parts._users.pop()
            del parts.registry(kind)[name]
        parts.registry("model").update(CIFAR_NETWORKS)

    yield forget
    forget()


@pytest.fixture
def cli(capsys):
    """Runs an edl command in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
        return Outcome(status, *capsys.readouterr())

    return run
