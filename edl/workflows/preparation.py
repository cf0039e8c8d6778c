"""All that comes before a run's first step: its options, data, network and folder."""

import ast
import importlib.util
import inspect
import textwrap
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from labml_helpers.seed import SetSeed

from edl.applications import application_for, application_named
from edl.apps.dashboard.remote import streaming
from edl.console import command_line, say
from edl.data.conventions import CURRENT
from edl.data.dataset import Dataset
from edl.errors import DamagedError, UserError, missing_extra, printable
from edl.hardware import choose_device, denormals_flushed, memory_explained
from edl.models.classifier import Classifier
from edl.models.networks import PretrainedModel
from edl.models.spec import ModelSpec
from edl.options import Options
from edl.runs.contents import open_model, reopen_dataset, save_split
from edl.runs.folder import RunFolder
from edl.runs.legacy import conventions_of
from edl.runs.replay import training_data
from edl.runs.request import Request
from edl.runs.resolution import suited
from edl.runs.seen import SeenImages
from edl.training.checks import check_parts
from edl.training.configs import RunConfigs
from edl.training.optimizers import make_optimizer
from edl.training.ranks import joined_ranks
from edl.training.session import Session
from edl.training.state import TrainingState

OF_THE_MODEL = {"prior", "dropout", "spectral_norm", "density", "uncertainty", "mc_samples", "views"}


@contextmanager
def load(conf: RunConfigs) -> Iterator[Session]:
    """Sets `conf.session`, `conf.classifier` and `conf.state`. The folder is made last, so a refusal leaves none."""
    request, folder = conf.request, conf.request.folder
    folder.require_resumable()
    options, given = request.resolved(conf.chosen_options())
    device = choose_device(options.device)
    if options.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise missing_extra("tensorboard=true", "tensorboard")
    with denormals_flushed(), joined_ranks(device) as ranks:
        if options.train_batch_size < 2 * ranks.size:
            raise UserError(f"train_batch_size is shared by {ranks.size} ranks. Make it {2 * ranks.size} or more.")

        # The data, and the options that it decides.
        own = folder if request.resume else None
        pretrained = application_for(options).pretrained_model(options, own, request.config_run)
        init = _model_of_init(options)
        found = _found(request, options, pretrained, init)
        application = application_named(found.form.name)
        dataset = training_data(found, options, request.data or folder.saved_data(), own)
        options = suited(options, given, dataset, application.unused_options(options))
        conf.session = session = Session(
            options=options,
            task=application,
            dataset=dataset,
            spec=_spec(options, dataset, init.spec if init else pretrained),
            folder=folder,
            device=device,
            ranks=ranks,
            conventions=conventions_of(folder) if request.resume else CURRENT,
            is_finished=request.resume and folder.is_finished and not _needs_rebuilding(folder),
            resume_command=_resume_command(request, options),
        )

        # The network. labml builds a part at its first use, so the seed must come first.
        check_parts(options, len(dataset.class_names))
        SetSeed(options.seed)()
        if pretrained:
            conf.use_parts({"model": pretrained.layers})
        conf.use_parts(application.own_parts(conf))
        if init:
            conf.network.start_from(init.member.network)
        conf.classifier = Classifier(session.spec, [conf.network]).to(device)
        conf.state = TrainingState(conf.network, make_optimizer(conf.network, options.optimizer))

        sizes = f"train_batch_size={options.train_batch_size} or valid_batch_size={options.valid_batch_size}"
        with (
            _recorded(conf, replace(found, notes=dataset.notes)),
            memory_explained(f"Start again with less than {sizes}."),
        ):
            if not session.is_finished:
                conf.state.restore(folder.checkpoint)
            yield session


def _model_of_init(options: Options) -> Classifier | None:
    if not options.init:
        return None
    init = open_model(options.init)
    if init.spec.members > 1 or (init.spec.network, init.spec.spectral_norm) != (options.model, options.spectral_norm):
        raise UserError(
            "init needs one network, with its own model and spectral_norm. Give a single run, and leave those out."
        )
    return init


def _found(request: Request, options: Options, pretrained: PretrainedModel | None, init: Classifier | None) -> Dataset:
    """The images of `dataset=`, without any that are replayed or made up."""
    if request.resume:
        return reopen_dataset(request.folder, request.data)
    form = pretrained.form if pretrained else None
    if request.dataset:
        return request.dataset
    learnt = SeenImages.of_init(options.init) if init else None
    return application_for(options).dataset(options, request.data, form, init.spec if init else None, learnt=learnt)


def _spec(options: Options, dataset: Dataset, earlier: ModelSpec | PretrainedModel | None) -> ModelSpec:
    """A network that was trained before keeps its normalisation."""
    if earlier:
        mean, deviation = earlier.mean, earlier.deviation
    elif options.normalise:
        mean, deviation = dataset.train.pixel_statistics()
    else:
        channels = 3 if len(dataset.form.shape) == 3 else 1
        mean, deviation = [0.0] * channels, [1.0] * channels
    return ModelSpec(
        network=options.model,
        evidence_function=options.outputs_to_evidence,
        mean=mean,
        deviation=deviation,
        class_names=dataset.class_names,
        form=dataset.form,
        **options.model_dump(include=OF_THE_MODEL),
    )


def _needs_rebuilding(folder: RunFolder) -> bool:
    """Fitting and scoring again from the last checkpoint gives the model that the run ended with."""
    try:
        open_model(folder.path)
    except DamagedError as error:
        if not folder.checkpoint.exists():
            cure = "There is no checkpoint to rebuild it from. Restore it from a copy."
            raise DamagedError(error.fault, cure) from None
        say(f"{error.fault} Rebuilding it from the checkpoint.")
        return True
    return False


def _resume_command(request: Request, options: Options) -> str:
    words = ["edl", "train", "--resume", str(request.folder.path), *request.flags]
    if request.resume and options.dashboard_port != request.folder.read_options().dashboard_port:
        words.append(f"dashboard_port={options.dashboard_port}")
    return command_line(*words)


def _step_facts(step: Callable[..., Any], earlier: str) -> dict[str, str]:
    """Its code without comments, after any other that trained the run before it was resumed, and a checksum."""
    try:
        source = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(step))))
    except (OSError, TypeError, SyntaxError):  # typed at a prompt, or not a function
        source = f"# {getattr(step, '__qualname__', type(step).__name__)}, whose source is not known"
    source = earlier if source in earlier else f"{earlier}\n\n{source}".strip()
    return {"step": f"{zlib.crc32(source.encode()):08x}", "step_source": source}


@contextmanager
def _recorded(conf: RunConfigs, found: Dataset) -> Iterator[None]:
    """The first rank owns the folder, and shows it to whoever watches."""
    request, session = conf.request, conf.session
    folder, options = session.folder, session.options
    if not session.ranks.is_first:
        yield
        return
    facts = {"uuid": request.uuid, "fingerprint": found.fingerprint()}
    if not folder.is_finished:
        facts |= _step_facts(conf.step, folder.read_info().get("step_source", ""))
    if options.init:
        facts["init_uuid"] = RunFolder.named(options.init).read_info().get("uuid")
    if conf.network.pretrained and not folder.is_finished:
        facts["backbone"] = digest = conf.network.pretrained.digest
        if folder.read_info().get("backbone", digest) != digest:
            raise UserError(f"{options.model} has changed since this run began. Restore it, or start a new run.")
    with request.watcher(options.dashboard_port) as show, folder.claimed():
        folder.begin(None if request.resume else options, request.data, **facts)
        if not (request.resume or request.dataset):
            save_split(folder, found)
        if show:
            show(folder)
        with streaming(folder, options.app_url, request.resume), folder.ending():
            if not session.is_finished:
                ranks = f" ({session.ranks.size} ranks)" if session.ranks.size > 1 else ""
                for line in [*found.description(), f"Training on {session.device}{ranks}, in {folder.path}"]:
                    say(printable(line))
            yield
