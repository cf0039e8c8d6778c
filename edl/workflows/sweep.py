"""`edl sweep`: a grid of runs, each in its own process, spread over the available GPUs or cores."""

import hashlib
import itertools
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edl.console import say, warn
from edl.data.catalogue import DATASETS
from edl.errors import UserError, printable
from edl.files import child_environment, make_folder
from edl.parallel import usable_cores
from edl.runs.folder import RunFolder
from edl.runs.options import INCIDENTAL, Options, RunOptions, is_pretrained
from edl.runs.own_options import is_part_argument
from edl.runs.resolution import SUITED_TO_DATA

MAX_RUNS = 1000
MAX_WORKERS = 8  # each holds about a gigabyte, so a large machine gives each more threads instead


# Takes a config, overrides, and the names among them that may be left out. Returns the checked options.
OptionsFor = Callable[[str, Mapping[str, str], Collection[str]], RunOptions]


class EditedExperiment(NamedTuple):
    """The file of `--experiment`."""

    path: Path
    step: str  # the checksum of its step


@dataclass(frozen=True)
class Job:
    """One run of a sweep."""

    folder: RunFolder
    config: str
    overrides: dict[str, str]
    options: RunOptions
    experiment: EditedExperiment | None

    @property
    def log(self) -> Path:
        return self.folder.path.with_name(f"{self.folder.path.name}.log")

    def arguments(self) -> list[str]:
        """Return the arguments of `edl train` that start this run, or resume it if its folder exists."""
        if self.folder.config.exists():
            incidental = [f"{name}={value}" for name, value in self.overrides.items() if name in INCIDENTAL]
            return [f"--resume={self.folder.path}", *incidental]
        config = [f"--config={self.config}"] if self.config else []
        return [f"--out={self.folder.path}", *config, *(f"{name}={value}" for name, value in self.overrides.items())]


def plan_sweep(
    assignments: Mapping[str, str],
    configs: list[str],
    out: Path,
    options_for: OptionsFor,
    experiment: EditedExperiment | None = None,
) -> list[Job]:
    """Return a job for every combination, checked by `options_for`. The config "default" stands for no preset.

    An argument such as `loss_func.gamma` applies only to the parts that take it, so baselines can share a sweep.
    """
    axes = {name: _alternatives(name, text) for name, text in sorted(assignments.items())}
    grid = list(itertools.islice(itertools.product(configs or ["default"], *axes.values()), MAX_RUNS + 1))
    if len(grid) > MAX_RUNS:
        raise UserError(f"This grid has over {MAX_RUNS} runs, the limit. Split it into several sweeps.")
    part_arguments = set(filter(is_part_argument, axes))
    jobs: dict[Path, Job] = {}
    for config, *chosen in grid:
        asked = dict(zip(axes, chosen, strict=True))
        config = "" if config == "default" else config
        options = options_for(config, asked, part_arguments)
        overrides = {name: text for name, text in asked.items() if name in options.own or name not in part_arguments}
        folder = RunFolder(out / _folder_name(experiment, config, Options(own=options.own), overrides))
        if folder.config.exists():
            _require_same_options(folder, options, overrides)
            _require_same_step(folder, experiment)
        jobs[folder.path] = Job(folder, config, overrides, options, experiment)
    taken = {name for job in jobs.values() for name in job.overrides}
    if part_arguments - taken:
        options_for(config, asked, taken)  # refuses the argument that no part takes
    return list(jobs.values())


def run_sweep(jobs: list[Job], workers: int | None, flags: list[str]) -> list[Job]:
    """Start or resume each unfinished job, with these extra `flags`, and return the jobs that failed."""
    waiting = [job for job in jobs if not job.folder.is_finished]
    say(f"{len(jobs)} runs, of which {len(jobs) - len(waiting)} are already finished")
    free = _slots(workers, waiting) if waiting else []
    running: dict[subprocess.Popen[bytes], tuple[Job, dict[str, str]]] = {}
    failed = []
    try:
        while waiting or running:
            while waiting and free:
                job, slot = waiting.pop(0), free.pop(0)
                running[_start(job, slot, flags)] = job, slot
            time.sleep(0.1)
            for process in [process for process in running if process.poll() is not None]:
                job, slot = running.pop(process)
                free.append(slot)
                if process.returncode:
                    failed.append(job)
                    last_line = job.log.read_text(errors="replace").strip().rpartition("\n")[2]
                    warn(f"{job.folder.name} failed; see {job.log}. {last_line}")
                else:
                    say(f"finished {printable(job.folder.name)}; {len(waiting) + len(running)} to go")
    finally:
        for process in running:
            process.terminate()  # each saves a checkpoint
        for process in running:
            process.wait()
    return failed


def _require_same_options(folder: RunFolder, options: RunOptions, overrides: Mapping[str, str]) -> None:
    """Refuse to reuse a run that was trained with other options, apart from those that a run adjusts itself."""
    saved = type(options).of(folder.read_config()).flat()
    is_own_data = options.dataset not in DATASETS
    for name, value in options.flat().items():
        may_differ = name in INCIDENTAL or (name in SUITED_TO_DATA and name not in overrides and is_own_data)
        is_unused = name in ("outliers", "augment") and is_pretrained(options.model) and not saved[name]
        if saved.get(name, value) != value and not (may_differ or is_unused):
            raise UserError(f"{folder.path} was trained with another {name}. Choose another --out.")


def _require_same_step(folder: RunFolder, experiment: EditedExperiment | None) -> None:
    if experiment and folder.read_info().get("step") != experiment.step:
        raise UserError(
            f"{folder.path} was trained before the step of {experiment.path} was edited. Choose another --out."
        )


def _alternatives(name: str, text: str) -> list[str]:
    """Split a value at the commas outside brackets. A list of classes without brackets is one alternative."""
    if name == "classes" and "[" not in text:
        return [text]
    alternatives, depth = [""], 0
    for char in text:
        if char in "[(":
            depth += 1
        elif char in "])":
            depth -= 1
        if char == "," and not depth:
            alternatives.append("")
        else:
            alternatives[-1] += char
    return alternatives


def _folder_name(experiment: EditedExperiment | None, config: str, base: Options, overrides: Mapping[str, str]) -> str:
    """Name a run's folder from its own settings only, so that the name stays the same when the grid grows."""
    values = base.changed(overrides).flat()
    words = [config or "default", *(f"{name}={values[name]}" for name in overrides if name not in INCIDENTAL)]
    exact = "_".join([experiment.path.stem, *words] if experiment else words)
    safe = re.sub(r"[^\w.=-]+", "-", exact, flags=re.ASCII).lstrip(".-")[:150]
    return safe if safe == exact else f"{safe}_{hashlib.sha256(os.fsencode(exact)).hexdigest()[:8]}"


def _slots(workers: int | None, jobs: list[Job]) -> list[dict[str, str]]:
    """Return the environment variables of each worker, which give it its share of the cores and its GPU."""
    import torch

    cores = usable_cores()
    gpus = torch.cuda.device_count() if all(job.options.device in ("auto", "cuda") for job in jobs) else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    count = min(workers or gpus or min(cores, MAX_WORKERS), len(jobs))
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(1, cores // count)))}
    return [threads | ({"CUDA_VISIBLE_DEVICES": visible[slot % gpus]} if gpus else {}) for slot in range(count)]


def _start(job: Job, slot: dict[str, str], flags: list[str]) -> "subprocess.Popen[bytes]":
    make_folder(job.log.parent)
    program = [str(job.experiment.path.resolve())] if job.experiment else ["-m", "edl", "train"]
    command = [sys.executable, *program, *job.arguments(), *flags]
    with job.log.open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=child_environment() | slot
        )
