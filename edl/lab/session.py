"""All that surrounds the labml experiment: the device, the data, the run's folder and its watchers."""

import importlib.util
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import torch

from edl.data.catalogue import DATASETS
from edl.data.imageset import Dataset
from edl.errors import UserError, missing_extra, say
from edl.lab.dashboard.launcher import local_dashboard
from edl.lab.isolation import isolated_labml
from edl.lab.remote import streaming
from edl.runs.contents import open_dataset
from edl.runs.folder import RunFolder
from edl.runs.options import Options
from edl.runs.request import Request
from edl.training.hardware import choose_device
from edl.training.ranks import Ranks, joined_ranks

FEWEST_STEPS = 400


@dataclass(frozen=True)
class Session:
    request: Request
    options: Options
    dataset: Dataset
    device: torch.device
    ranks: Ranks

    @property
    def folder(self) -> RunFolder:
        return self.request.folder


def conduct(request: Request, experiment: Callable[[Session], None]) -> bool:
    """Carry a run to its end. Returns whether this process is the one that reports it."""
    device = choose_device(request.options["device"])
    if request.options["tensorboard"] and not importlib.util.find_spec("tensorboard"):
        raise missing_extra("tensorboard=true", "tensorboard")
    with ExitStack() as stack:
        # Weights that decay towards zero would otherwise slow a CPU's arithmetic several times over.
        torch.set_flush_denormal(True)
        stack.callback(torch.set_flush_denormal, False)
        ranks = stack.enter_context(joined_ranks(device))
        if request.options["train_batch_size"] < 2 * ranks.size:
            raise UserError(f"train_batch_size is shared by {ranks.size} ranks. Make it {2 * ranks.size} or more.")
        show = None
        if request.dashboard and ranks.is_first:
            show = stack.enter_context(local_dashboard(request.options["dashboard_port"]))
        # Whatever can be refused comes before the folder is made.
        dataset = open_dataset(request.options, request.data, request.folder if request.resume else None)
        session = Session(request, _with_enough_epochs(request, dataset), dataset, device, ranks)
        if ranks.is_first:
            stack.enter_context(_recorded(session))
            if show:
                show(request.folder)
        if not (request.resume and request.folder.is_finished):
            with isolated_labml(visible=ranks.is_first):
                experiment(session)
        return ranks.is_first


def _with_enough_epochs(request: Request, dataset: Dataset) -> Options:
    options = request.options
    epochs = math.ceil(FEWEST_STEPS / math.ceil(len(dataset.train) / options["train_batch_size"]))
    if request.epochs_chosen or options["dataset"] in DATASETS or epochs <= options["epochs"]:
        return options
    say(
        f"The data is small, so this run takes {epochs} epochs to make {FEWEST_STEPS} steps. Set epochs to change that."
    )
    return options | {"epochs": epochs}


@contextmanager
def _recorded(session: Session) -> Iterator[None]:
    """Own the folder, and leave the true status in it."""
    folder, request = session.folder, session.request
    with folder.claimed():
        if not request.resume:
            folder.require_unused()  # again, now that no other run can take it
            folder.write_options(session.options)
        folder.update_info(
            uuid=request.uuid,
            status="in progress",
            started=folder.read_info().get("started", time.time()),
            data=request.data and str(request.data),
            fingerprint=session.dataset.fingerprint(),
        )
        with streaming(folder, session.options["app_url"], request.resume):
            try:
                yield
            except BaseException as error:
                with suppress(UserError):  # a full disk must not hide the first error
                    folder.update_info(status="interrupted" if isinstance(error, KeyboardInterrupt) else "crashed")
                raise
            folder.update_info(status="completed")
