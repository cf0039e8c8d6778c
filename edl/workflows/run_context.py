"""What surrounds the training of any experiment: its device and processes, its folder, and its checkpoint."""

import ast
import importlib.util
import inspect
import textwrap
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from edl.console import command_line, say
from edl.data.dataset import Dataset
from edl.errors import DamagedError, UserError, missing_extra, printable
from edl.hardware import choose_device, denormals_flushed, exact_convolutions, memory_explained
from edl.runs.folder import RunFolder
from edl.runs.model_files import read_model_file
from edl.runs.options import RunOptions
from edl.runs.request import Request
from edl.runs.stored_splits import save_split
from edl.training.configs import ExperimentConfigs
from edl.training.labml_sender import streaming
from edl.training.ranks import Ranks, joined_ranks


@contextmanager
def hardware_for(options: RunOptions) -> Iterator[tuple[torch.device, Ranks]]:
    """Choose the device, and join the other processes if there are any."""
    device = choose_device(options.device)
    if options.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise missing_extra("tensorboard=true", "tensorboard")
    with denormals_flushed(), exact_convolutions(device), joined_ranks(device) as ranks:
        if options.train_batch_size < 2 * ranks.size:
            raise UserError(f"train_batch_size is shared by {ranks.size} ranks. Make it {2 * ranks.size} or more.")
        yield device, ranks


@contextmanager
def run_opened(conf: ExperimentConfigs, dataset: Dataset, **facts: Any) -> Iterator[None]:
    """Open the run's folder, and restore its checkpoint. `dataset` is without replayed or synthetic images."""
    session, options = conf.session, conf.session.options
    sizes = f"train_batch_size={options.train_batch_size} or valid_batch_size={options.valid_batch_size}"
    with _recorded(conf, dataset, facts), memory_explained(f"Start again with less than {sizes}."):
        if not session.is_finished:
            conf.state.restore(session.folder.checkpoint)
        yield


def is_finished(request: Request) -> bool:
    """Return whether a resumed run has nothing left to do. With a damaged model file, it must still rebuild that."""
    folder = request.folder
    if not (request.resume and folder.is_finished):
        return False
    try:
        read_model_file(folder.path)
    except DamagedError as error:
        if not folder.checkpoint.exists():
            cure = "There is no checkpoint to rebuild it from. Restore it from a copy."
            raise DamagedError(error.fault, cure) from None
        say(f"{error.fault} Rebuilding it from the checkpoint.")
        return False
    return True


def resume_command(request: Request, options: RunOptions) -> str:
    """Return the shell command that would continue this run."""
    program = ["python", str(request.experiment)] if request.experiment else ["edl", "train"]
    words = [*program, "--resume", str(request.folder.path), *request.flags]
    if request.resume and options.dashboard_port != request.folder.read_config().get("dashboard_port"):
        words.append(f"dashboard_port={options.dashboard_port}")
    return command_line(*words)


def step_facts(step: Callable[..., Any], earlier: str) -> dict[str, str]:
    """Return the step's source, without comments, and its checksum, for `run.json`.

    `earlier` is the source that was recorded before the run was resumed. A step that has changed is appended to it.
    """
    try:
        source = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(step))))
    except (OSError, TypeError, SyntaxError):  # typed at a prompt, or not a function
        source = f"# {getattr(step, '__qualname__', type(step).__name__)}, whose source is not known"
    source = earlier if source in earlier else f"{earlier}\n\n{source}".strip()
    return {"step": f"{zlib.crc32(source.encode()):08x}", "step_source": source}


@contextmanager
def _recorded(conf: ExperimentConfigs, dataset: Dataset, facts: dict[str, Any]) -> Iterator[None]:
    """On the first rank, lock the folder, record the run in it, and send it to any dashboard or labml server."""
    request, session = conf.request, conf.session
    folder, options = session.folder, session.options
    if not session.ranks.is_first:
        yield
        return
    facts = facts | {"uuid": request.uuid, "fingerprint": dataset.fingerprint()}
    if not folder.is_finished:
        facts |= step_facts(conf.step, folder.read_info().get("step_source", ""))
    if request.experiment and not request.resume:
        facts["experiment"] = str(request.experiment.resolve())
    if options.init:
        facts["init_uuid"] = RunFolder.named(options.init).read_info().get("uuid")
    with request.watcher(options.dashboard_port) as show, folder.claimed():
        folder.begin(None if request.resume else options, request.data, **facts)
        if not (request.resume or request.dataset):
            save_split(folder, dataset)
        if show:
            show(folder)
        with streaming(folder, options.app_url, request.resume), folder.ending():
            if not session.is_finished:
                ranks = f" ({session.ranks.size} ranks)" if session.ranks.size > 1 else ""
                for line in [*dataset.description(), f"Training on {session.device}{ranks}, in {folder.path}"]:
                    say(printable(line))
            yield
