"""`edl train`: all that surrounds the step in experiment.py."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from labml_helpers.seed import SetSeed

from edl.apps.dashboard.remote import streaming
from edl.apps.photos.sources import remember_holder
from edl.console import say
from edl.errors import DamagedError, UserError
from edl.files import project_file
from edl.hardware import memory_explained
from edl.loading.torch_datasets import with_saved_dataset
from edl.models.classifier import Classifier
from edl.parts import import_file
from edl.runs.contents import open_model
from edl.runs.folder import RunFolder
from edl.runs.request import Request, make_request
from edl.training.checks import check_parts
from edl.training.configs import RunConfigs
from edl.training.fitting import fit_after_training
from edl.training.isolation import isolated_labml
from edl.training.loop import Trainer
from edl.training.optimizers import make_optimizer
from edl.training.recorder import train_epochs
from edl.training.session import Session, opened_session
from edl.training.state import TrainingState
from edl.workflows.finishing import finish

Experiment = Callable[[Request], None]


def train(
    options: Mapping[str, Any] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: str | os.PathLike[str] | None = None,
) -> Path:
    """Do what `edl train` does, with `options` such as `{"epochs": 2}`, and return the run's folder."""
    request = make_request(with_saved_dataset(options or {}), os.fspath(config) if config else None, data, out, resume)
    launch(request)
    return request.folder.path


def launch(request: Request, experiment: Experiment | None = None) -> None:
    with isolated_labml():
        (experiment or _experiment())(request)


def conduct(conf: RunConfigs) -> None:
    """Carry experiment.py's configs to a finished run."""
    request = conf.request
    with opened_session(request, request.settled(conf.chosen_options())) as session:
        conf.session, options, folder = session, session.options, session.folder
        check_parts(session)
        SetSeed(options.seed)()  # labml builds a part at its first use, so the seed must come first
        if session.backbone:
            conf.use_backbone(session.backbone.network)
        if session.first:
            conf.network.start_from(session.first.member.network)
        classifier = Classifier(session.spec, [conf.network]).to(session.device)
        conf.state = state = TrainingState(conf.network, make_optimizer(conf.network, options.optimizer))

        sizes = f"train_batch_size={options.train_batch_size} or valid_batch_size={options.valid_batch_size}"
        with _recorded(session, request), memory_explained(f"Start again with less than {sizes}."):
            if request.resume and folder.is_finished and not _needs_rebuilding(folder):
                return
            state.restore(folder.checkpoint)
            train_epochs(Trainer(session, state, conf.step), conf.stats, request.flags)
            if session.ranks.is_first:
                fit_after_training(classifier, session.dataset, options)
                facts = None if request.dataset else {"train_seconds": state.seconds}
                finish(folder, classifier, session.dataset, options, facts)
                if facts:
                    remember_holder(folder, options)


def _needs_rebuilding(folder: RunFolder) -> bool:
    """Fitting and scoring again from the last checkpoint gives the model that the run ended with."""
    try:
        open_model(folder.path)
    except DamagedError as error:
        if not folder.checkpoint.exists():
            raise DamagedError(
                error.fault, "There is no checkpoint to rebuild it from. Restore it from a copy."
            ) from None
        say(f"{error.fault} Rebuilding it from the checkpoint.")
        return True
    return False


@contextmanager
def _recorded(session: Session, request: Request) -> Iterator[None]:
    """The first rank owns the folder, and shows it to whoever watches."""
    if not session.ranks.is_first:
        yield
        return
    folder, options = session.folder, session.options
    facts = {"uuid": request.uuid, "fingerprint": session.found.fingerprint()}
    facts |= {"init_uuid": RunFolder(options.init).read_info().get("uuid")} if options.init else {}
    if session.backbone and not folder.is_finished:
        facts["backbone"] = digest = session.backbone.network.digest
        if folder.read_info().get("backbone", digest) != digest:
            raise UserError(f"{options.model} has changed since this run began. Restore it, or start a new run.")
    with request.watcher(options.dashboard_port) as show, folder.claimed():
        folder.begin(None if request.resume else options, request.data, **facts)
        if show:
            show(folder)
        with streaming(folder, options.app_url, request.resume), folder.ending():
            yield


@cache
def _experiment() -> Experiment:
    run_experiment: Experiment = import_file(project_file("experiment.py")).run_experiment
    return run_experiment
