"""Timing whole processes, and describing the machine."""

import os
import platform
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

EDL = [sys.executable, "-m", "edl"]


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float


def timed(command: list[str], cwd: Path | None = None) -> Cost:
    """Run a command and return its cost. Call this from a small process: a child inherits its parent's peak memory."""
    if sys.platform == "win32":
        sys.exit("This benchmark reads a process's peak memory with wait4, which Windows lacks. Use WSL.")
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        if status:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode(errors='replace')[-2000:]}")
    return Cost(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@contextmanager
def served(*arguments: str) -> Iterator[tuple[str, int]]:
    """Run an edl command that serves on a free port, and yield the link that it prints and its process's id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*EDL, *arguments, f"--port={port}"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1], server.pid
        finally:
            server.terminate()


def train_side_by_side(runs: Mapping[Path, list[str]]) -> None:
    """Train or resume each unfinished run with its arguments, in parallel and on one core each."""

    def train(run: Path) -> None:
        if not (run / "results.json").exists():
            arguments = ["--resume", str(run)] if run.exists() else [*runs[run], "--out", str(run)]
            timed(["env", "OMP_NUM_THREADS=1", *EDL, "train", *arguments])

    with ThreadPoolExecutor(os.cpu_count()) as cores:
        list(cores.map(train, runs))


@contextmanager
def busy_process() -> Iterator[None]:
    """Keep one core busy for the duration of the block."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def hardware() -> str:
    import torch

    cpu_info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    cpu = f"{named[1] if named else platform.processor()}, {torch.backends.cpu.get_cpu_capability()}"
    return f"{cpu}, {torch.get_num_threads()} threads, {gpu}, torch {torch.__version__}"
