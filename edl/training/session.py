"""What a run works with: its options, data, folder and device."""

import importlib.util
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from edl.apps.photos.hub import Published
from edl.apps.photos.sources import backbone_for
from edl.console import say
from edl.data.catalogue import DATASETS
from edl.data.imageset import Dataset
from edl.errors import UserError, missing_extra
from edl.hardware import choose_device, denormals_flushed
from edl.loading.datasets import open_dataset
from edl.models.classifier import Classifier
from edl.models.spec import ModelSpec
from edl.options import Options, is_pretrained
from edl.runs.contents import known_to, open_model, reopen_dataset
from edl.runs.folder import RunFolder
from edl.runs.request import Request
from edl.training.material import with_material
from edl.training.ranks import Ranks, joined_ranks

FEWEST_STEPS = 400
LOPSIDED = 3  # times as many images in one class as in another


@dataclass(frozen=True)
class Session:
    options: Options
    dataset: Dataset = field(repr=False)
    found: Dataset = field(repr=False)  # without what is drawn or replayed
    folder: RunFolder
    device: torch.device
    ranks: Ranks
    backbone: Published | None = field(default=None, repr=False)

    @cached_property
    def first(self) -> Classifier | None:
        """The model of `init`."""
        if not self.options.init:
            return None
        first, options = open_model(self.options.init), self.options
        if (first.spec.network, first.spec.spectral_norm, first.spec.members) != (
            options.model,
            options.spectral_norm,
            1,
        ):
            raise UserError(
                "init needs one network, with its own model and spectral_norm. Give a single run, and leave those out."
            )
        return first

    @cached_property
    def spec(self) -> ModelSpec:
        options, dataset = self.options, self.dataset
        mean, deviation = self.backbone[2:] if self.backbone else dataset.train.pixel_statistics()
        if not (options.normalise or self.backbone):
            mean, deviation = [0.0] * len(mean), [1.0] * len(mean)
        if self.first:
            mean, deviation = self.first.spec.mean, self.first.spec.deviation
        return ModelSpec(
            network=options.model,
            evidence_function=options.outputs_to_evidence,
            mean=mean,
            deviation=deviation,
            class_names=dataset.class_names,
            image_shape=list(dataset.form.shape),
            preparation=dataset.form.preparation,
            white=dataset.form.white,
            resized=list(dataset.form.resized),
            resampling=dataset.form.resampling,
            **options.model_dump(include={"prior", "dropout", "spectral_norm", "density", "uncertainty", "mc_samples"}),
        )


@contextmanager
def opened_session(request: Request, options: Options) -> Iterator[Session]:
    """Writes nothing, so that a refusal leaves no folder behind."""
    device = choose_device(options.device)
    if options.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise missing_extra("tensorboard=true", "tensorboard")
    with denormals_flushed(), joined_ranks(device) as ranks:
        if options.train_batch_size < 2 * ranks.size:
            raise UserError(f"train_batch_size is shared by {ranks.size} ranks. Make it {2 * ranks.size} or more.")
        backbone = backbone_for(options, request.folder if request.resume else None, request.lender)
        if request.resume:
            found = reopen_dataset(request.folder, request.data)
        else:
            known, form = known_to(options.init) if options.init else None, backbone.form if backbone else None
            found = request.dataset or open_dataset(options, request.data, known=known, form=form)
        dataset = with_material(found, options, request.data or request.folder.saved_data())
        options = _suited(options, request, dataset)
        yield Session(options, dataset, replace(found, notes=dataset.notes), request.folder, device, ranks, backbone)


def _suited(options: Options, request: Request, dataset: Dataset) -> Options:
    """What nobody chose for the user's own data is made to suit it."""
    if options.dataset in DATASETS:
        return options
    epochs = math.ceil(FEWEST_STEPS / math.ceil(len(dataset.train) / options.train_batch_size))
    if options.epochs == request.inherited_epochs and epochs > options.epochs and not options.unfrozen:
        say(f"The data is small: {epochs} epochs make {FEWEST_STEPS} steps. Set epochs to change that.")
        options = options.changed({"epochs": epochs})
    counts = dataset.train.labels.bincount()
    is_lopsided = counts.max() > LOPSIDED * counts[counts > 0].min()
    if is_lopsided and "balance" not in request.overrides and not options.balance:
        say("The classes are uneven, so rare ones are drawn as often as common ones. balance=false stops that.")
        options = options.changed({"balance": True})
    unused = [name for name in ["outliers", *["augment"] * (not options.unfrozen)] if getattr(options, name)]
    if is_pretrained(options.model) and unused:
        say(f"This backbone is trained without {' and '.join(unused)}.")
        options = options.changed(dict.fromkeys(unused, 0))
    return options
