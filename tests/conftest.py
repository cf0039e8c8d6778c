import getpass
import os
import tempfile

import pytest
from filelock import FileLock
from hypothesis import settings

# Before anything reads them: no mirror, and a cache that is not the user's own.
os.environ["EDL_MIRRORS"] = ""
os.environ["XDG_CACHE_HOME"] = os.path.join(tempfile.gettempdir(), f"edl-tests-{getpass.getuser()}")  # noqa: PTH118
os.environ.setdefault("EDL_DATA", os.environ["XDG_CACHE_HOME"] + "/edl")
os.environ["OMP_NUM_THREADS"] = "1"

import edl
from edl import parts
from edl.cli import main
from tests.helpers import SHORT, Outcome

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


def shared_run(factory, name, options, config=None):
    """Trained once, by whichever of pytest's workers asks first."""
    root = factory.getbasetemp().parent if "PYTEST_XDIST_WORKER" in os.environ else factory.getbasetemp()
    with FileLock(root / f"{name}.lock"):
        return run if (run := root / name / "run").exists() else edl.train(options, config=config, out=run)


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
    import numpy as np

    path = tmp_path_factory.mktemp("data") / "digits.npz"
    np.savez(path, images=mnist.train.images[:1000].numpy(), labels=mnist.train.labels[:1000].numpy())
    return path


@pytest.fixture(autouse=True)
def forget_parts():
    """After each test, and whenever a test calls it, the registries are as in a new process."""

    def forget():
        while parts._users:
            kind, name = parts._users.pop()
            del parts.registry(kind)[name]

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
