"""Photos: where the backbone comes from, and what is left out because it is so slow."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from edl.apps.application import Application
from edl.apps.photos.backbones import Backbone, Published
from edl.apps.photos.form import PhotoForm
from edl.apps.photos.hub import UnreachableError, fetch_backbone
from edl.console import say
from edl.core.prediction import Prediction
from edl.data.catalogue import DATASETS
from edl.data.dataset import Dataset
from edl.data.form import Form
from edl.data.images import ImageSet
from edl.errors import UserError
from edl.evaluation.assessment import Assessment
from edl.evaluation.studies import Shifts, shift_study
from edl.evaluation.unfamiliar import Sets, noise_set
from edl.files import cache_folder, make_folder, write_atomically
from edl.models.classifier import Classifier
from edl.models.networks import Network, PretrainedModel
from edl.models.spec import ModelSpec
from edl.options import Options
from edl.runs.export import Graph
from edl.runs.facts import take_spec
from edl.runs.folder import RunFolder
from edl.runs.legacy import conventions_of
from edl.runs.model_files import take_backbone
from edl.runs.tensor_files import read_tensors

NOISE_PHOTOS, ALTERED_PHOTOS = 24, 32  # a backbone is a thousand times slower than a small network
OF_A_LOGISTIC_HEAD: dict[str, tuple[object, ...]] = {
    "loss_func": ("max_likelihood_loss",),
    "outputs_to_evidence": ("exp",),
    "density": ("neighbours", "none"),
    "calibrate": (False,),
    "mc_samples": (0,),
}


class Photos(Application):
    unexplained = "The likely cause is labels that do not match the images, or a difference that needs unfrozen=2."

    def pretrained_model(self, options: Options, own: RunFolder | None, config_run: Path | None) -> PretrainedModel:
        """From a run that holds it, or else from the hub."""
        if options.dataset in DATASETS or options.preparation == "digit":
            raise UserError(
                "A pretrained backbone is for your own photos. Give dataset=PATH, without preparation=digit."
            )
        trained = _held(own.path if own else None, options) or _held(options.init, options)
        found = trained or _held(config_run, options, as_published=True) or _fetched(options)
        assert isinstance(found.layers, Published) and isinstance(found.form, PhotoForm)
        form = found.form.with_side(options.image_size) if options.image_size else found.form
        if not (trained or (own and conventions_of(own).crops_photos)):
            form = replace(form, resized=form.shape[:2])  # what a crop hides could be the very thing that matters
        return found._replace(layers=replace(found.layers, unfrozen=options.unfrozen), form=form)

    def network(self, spec: ModelSpec, description: dict[str, Any], weights: dict[str, Tensor]) -> Network:
        return Network(Published(spec.network, description, weights), spec)

    def graph(self, classifier: Classifier) -> Graph:
        for layers in classifier.pretrained_layers():
            assert isinstance(layers, Backbone)
            layers.build()
        return super().graph(classifier)

    def unused_options(self, options: Options) -> list[str]:
        if options.unfrozen:
            return ["outliers", "folds"]
        # Fitting the head again would undo another method, and a sweep over those would compare nothing.
        is_logistic = all(getattr(options, name) in values for name, values in OF_A_LOGISTIC_HEAD.items())
        return ["outliers", "augment", "wear", *([] if is_logistic else ["folds"])]

    def fit(self, classifier: Classifier, dataset: Dataset, options: Options) -> Prediction:
        from edl.apps.photos.head import fit_by_folds  # which loads scipy

        answers = fit_by_folds(classifier, dataset, options, [options.seed]) if options.folds else None
        if answers is None:
            return super().fit(classifier, dataset, options)
        say(f"The head was fitted again, in {options.folds} folds. folds=0 keeps the trained one.")
        return answers

    def fit_ensemble(self, ensemble: Classifier, dataset: Dataset, options: Options, seeds: list[int]) -> Prediction:
        """Heads that were fitted by folds have seen the validation photos, so those are held out fold by fold again."""
        from edl.apps.photos.head import fit_by_folds

        if options.folds and len(seeds) != len(ensemble.members):
            raise UserError("An ensemble of photos runs cannot be pooled again. Give the runs that it was made of.")
        answers = fit_by_folds(ensemble, dataset, options, seeds) if options.folds else None
        return super().fit_ensemble(ensemble, dataset, options, seeds) if answers is None else answers

    def after_run(self, folder: RunFolder, options: Options) -> None:
        """So that the next run needs neither the network nor the hub's cache."""
        if _is_as_published(options):
            write_atomically(_note_of_last_run(options), str(folder.path.resolve()))

    def unfamiliar_sets(self, trained_on: str, form: Form, data: Path | None) -> Sets:
        """Small grey pictures say nothing of a model of photos."""
        return {"noise": noise_set(form, NOISE_PHOTOS)}, {}

    def study(self, classifier: Classifier, assessment: Assessment) -> None:
        """A turned photo is no stranger, and an attack would take an hour."""

    def shifts(self, classifier: Classifier, test: ImageSet) -> Shifts:
        def through_the_cache(images: Tensor) -> Prediction:
            pixels = (255 * images).round().byte().permute(0, 2, 3, 1).numpy()
            spooled = PhotoForm(classifier.form.shape).gather([pixels])
            return classifier.predict(spooled)

        return shift_study(through_the_cache, test, ALTERED_PHOTOS, coarse=True)


def _fetched(options: Options) -> PretrainedModel:
    try:
        return fetch_backbone(options.model)
    except UnreachableError:
        note = _note_of_last_run(options)
        if note.exists() and (found := _held(note.read_text("utf-8"), options, as_published=True)):
            return found
        raise


def _held(run: Path | str | None, options: Options, as_published: bool = False) -> PretrainedModel | None:
    if not run:
        return None
    with suppress(UserError):
        theirs = RunFolder.existing(run).read_options()
        if theirs.model == options.model and (_is_as_published(theirs) or not as_published):
            tensors, facts = read_tensors(RunFolder(run).model, "model")
            spec = take_spec(facts)
            layers = Published(spec.network, facts["backbone"], take_backbone(tensors, 0))
            return PretrainedModel(layers, spec.form, spec.mean, spec.deviation)
    return None


def _is_as_published(options: Options) -> bool:
    return not (options.unfrozen or options.init or options.image_size)


def _note_of_last_run(options: Options) -> Path:
    return make_folder(cache_folder() / "backbones") / hashlib.sha256(ascii(options.model).encode()).hexdigest()[:32]
