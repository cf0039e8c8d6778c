"""Processes that start at once, as forks of one that has imported torch and edl already.

A test of what a new process imports, or of how it starts, needs `helpers.python` instead.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import edl.workflows.train  # noqa: F401 (imported here, so that no fork has to)
from tests.helpers import ROOT, Outcome, no_reports

if sys.platform == "win32":
    CONTEXT = multiprocessing.get_context("spawn")
else:
    CONTEXT = multiprocessing.get_context("forkserver")
    CONTEXT.set_forkserver_preload([__name__, "torch._dynamo"])  # which torch's SGD and its ranks import


def _run(arguments, environment, out, err):
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(out, os.O_WRONLY | os.O_APPEND), sys.stdout.fileno())
    os.dup2(os.open(err, os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    sys.stderr = os.fdopen(sys.stderr.fileno(), "w", buffering=1, closefd=False)  # it may be a terminal now
    with no_reports():
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")


class Fork:
    """`python ARGUMENTS` in the project's folder, much as a `Popen`. Its output is added to two existing files."""

    def __init__(self, arguments, environment, out, err):
        self.out = Path(out)
        self.err = Path(err)
        self.process = CONTEXT.Process(target=_run, args=(list(map(str, arguments)), environment, out, err))
        with chdir(ROOT):
            self.process.start()
        self.pid = self.process.pid

    @property
    def returncode(self):
        return self.process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def outcome(self):
        """Waits for the end."""
        self.process.join(timeout=400)
        assert self.returncode is not None, "waited in vain"
        return Outcome(self.returncode, self.out.read_text(), self.err.read_text())


@contextmanager
def forked(*arguments, env=None, terminal=None):
    """A `Fork`, ended with the block. `env` adds to the environment, and `terminal` gets standard error."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        out.touch()
        err.touch()
        fork = Fork(arguments, os.environ | (env or {}), out, terminal or err)
        try:
            yield fork
        finally:
            fork.process.kill()
            fork.process.join()


def run_forked(*arguments, **settings):
    with forked(*arguments, **settings) as fork:
        return fork.outcome()
