"""All that comes before a classifier's first step: its options, data, network and folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from labml_helpers.seed import SetSeed

from edl.data.conventions import CURRENT
from edl.data.dataset import Dataset
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.models.networks import Network, PretrainedModel
from edl.models.spec import ModelSpec
from edl.runs.data_folders import with_own_folder
from edl.runs.datasets import open_dataset
from edl.runs.model_files import open_classifier
from edl.runs.options import Options
from edl.runs.parts import is_user_part
from edl.runs.pretrained import backbone_for
from edl.runs.replay import training_data
from edl.runs.request import Request
from edl.runs.resolution import checked, suited, with_implied
from edl.runs.run_data import reopen_dataset
from edl.runs.seen import SeenImages
from edl.runs.stored_splits import conventions_of
from edl.training.checks import check_parts
from edl.training.configs import RunConfigs
from edl.training.optimizers import make_optimizer
from edl.training.session import ClassifierSession
from edl.training.state import TrainingState
from edl.workflows.run_context import hardware_for, is_finished, resume_command, run_opened

MODEL_OPTIONS = {"prior", "dropout", "spectral_norm", "density", "uncertainty", "mc_samples", "views", "flip"}
MODEL_ARGUMENTS = ("model.", "outputs_to_evidence.")  # the prefixes of the own options that prediction needs


@contextmanager
def load(conf: RunConfigs) -> Iterator[ClassifierSession]:
    """Resolve the options, load the data, build the network, and open the run's folder.

    It sets `conf.session`, `conf.classifier` and `conf.state`. The folder is made last, so a refusal leaves none.
    """
    request, folder = conf.request, conf.request.folder
    folder.require_resumable()
    chosen = conf.chosen_with_own()
    if request.resume:
        request.require_as_saved(chosen)
    edits = request.edits_in(chosen)
    options = checked(chosen.changed(with_implied(with_own_folder(edits))), data_may_be_gone=request.resume)

    with hardware_for(options) as (device, ranks):
        # The data, and the options that it decides.
        resumed = folder if request.resume else None
        backbone = backbone_for(options, resumed, request.config_run)
        init = _model_of_init(options)
        own_data = _own_data(request, options, backbone, init)
        dataset = training_data(own_data, options, request.data or folder.saved_data(), resumed)
        options = suited(options, request.given.union(edits), dataset)
        session = ClassifierSession(
            options=options,
            folder=folder,
            device=device,
            ranks=ranks,
            epoch_size=len(dataset.train),
            conventions=conventions_of(folder) if request.resume else CURRENT,
            has_unused_parameters=is_user_part("model", options.model) or options.unfrozen > 0,
            is_finished=is_finished(request),
            resume_command=resume_command(request, options),
            dataset=dataset,
            spec=_spec(options, dataset, init.spec if init else backbone),
            backbone=backbone,
        )
        conf.start(session)

        # The network. labml builds a part at its first use, so the seed must come first.
        check_parts(options, len(dataset.class_names))
        SetSeed(options.seed)()
        network = conf.network
        if init:
            network.start_from(init.member.network)
        conf.classifier = Classifier(session.spec, [network]).to(device)
        conf.state = TrainingState(network, make_optimizer(network, options.optimizer, network.pretrained))
        if options.focus and not options.balance:
            conf.state.losses = torch.zeros(len(dataset.train))

        with run_opened(conf, replace(own_data, notes=dataset.notes), **_backbone_facts(session, network)):
            yield session


def _model_of_init(options: Options) -> Classifier | None:
    """Load the classifier that `init=` names, if any. Refuse an ensemble, or a different architecture."""
    if not options.init:
        return None
    init = open_classifier(options.init)
    if init.spec.members > 1 or (init.spec.network, init.spec.spectral_norm) != (options.model, options.spectral_norm):
        raise UserError(
            "init needs one network, with its own model and spectral_norm. Give a single run, and leave those out."
        )
    for name, value in init.spec.arguments.items():
        if name.startswith("model.") and options.own.get(name) != value:
            raise UserError(f"init needs its own network, which has {name}={value}. Leave {name} out.")
    return init


def _own_data(request: Request, options: Options, backbone: PretrainedModel | None, init: Classifier | None) -> Dataset:
    """Read the images of `dataset=`, without any that are replayed or synthetic."""
    if request.resume:
        return reopen_dataset(request.folder, request.data)
    if request.dataset:
        return request.dataset
    seen = SeenImages.of_init(options.init)
    preprocessing = backbone.preprocessing if backbone else None
    return open_dataset(
        options, request.data, preprocessing, init.spec if init else None, init_checksums=seen.fitted if seen else None
    )


def _spec(options: Options, dataset: Dataset, earlier: ModelSpec | PretrainedModel | None) -> ModelSpec:
    """Describe the model to build. A fine-tuned or pretrained network keeps its earlier normalisation."""
    if earlier:
        mean, deviation = earlier.mean, earlier.deviation
    elif options.normalise:
        mean, deviation = dataset.train.pixel_statistics()
    else:
        channels = 3 if len(dataset.preprocessing.shape) == 3 else 1
        mean, deviation = [0.0] * channels, [1.0] * channels
    return ModelSpec(
        network=options.model,
        evidence_function=options.outputs_to_evidence,
        mean=mean,
        deviation=deviation,
        class_names=dataset.class_names,
        preprocessing=dataset.preprocessing,
        has_own_network=is_user_part("model", options.model),
        arguments={name: value for name, value in options.own.items() if name.startswith(MODEL_ARGUMENTS)},
        **options.model_dump(include=MODEL_OPTIONS),
    )


def _backbone_facts(session: ClassifierSession, network: Network) -> dict[str, str]:
    """Return the checksum of a pretrained backbone, for `run.json`. Refuse to resume with another."""
    if not network.pretrained or session.folder.is_finished:
        return {}
    digest = network.pretrained.digest
    if session.folder.read_info().get("backbone", digest) != digest:
        raise UserError(f"{session.options.model} has changed since this run began. Restore it, or start a new run.")
    return {"backbone": digest}
