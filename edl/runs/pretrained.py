"""Finding a run's pretrained backbone: in a run that holds it, or else on the hub."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edl.data.catalogue import DATASETS
from edl.data.preprocessing.photos import PhotoPreprocessing
from edl.errors import UserError
from edl.files import cache_folder, make_folder, write_atomically
from edl.models.facts import take_spec
from edl.models.networks import PretrainedModel
from edl.models.pretrained.backbones import BackboneSource
from edl.models.pretrained.hub import UnreachableError, fetch_backbone
from edl.runs.folder import RunFolder
from edl.runs.model_files import take_backbone
from edl.runs.options import Options, is_pretrained
from edl.runs.stored_splits import conventions_of
from edl.runs.tensor_files import read_tensors


def backbone_for(options: Options, run: RunFolder | None, config_run: Path | None) -> PretrainedModel | None:
    """Return the backbone that `model=` names, or None for a network that is trained from scratch.

    `run` is the stored run that these options belong to, and `config_run` a run that they were copied from.
    """
    if not is_pretrained(options.model):
        return None
    if options.dataset in DATASETS or options.preparation == "digit":
        raise UserError("A pretrained backbone is for your own photos. Give dataset=PATH, without preparation=digit.")
    trained = _stored_in(run.path if run else None, options) or _stored_in(options.init, options)
    found = trained or _stored_in(config_run, options, as_published=True) or _fetched(options)
    assert isinstance(found.layers, BackboneSource) and isinstance(found.preprocessing, PhotoPreprocessing)
    preprocessing = found.preprocessing.with_side(options.image_size) if options.image_size else found.preprocessing
    if not (trained or (run and conventions_of(run).crops_photos)):
        # Resize the whole photo: a centre crop could hide what tells the classes apart.
        preprocessing = replace(preprocessing, resized=preprocessing.shape[:2])
    return found._replace(layers=replace(found.layers, unfrozen=options.unfrozen), preprocessing=preprocessing)


def remember_backbone(folder: RunFolder, options: Options) -> None:
    """Record that this run holds its backbone, so that a later run can work offline without the hub's cache."""
    if is_pretrained(options.model) and _is_as_published(options):
        write_atomically(_last_run_pointer(options), str(folder.path.resolve()))


def _fetched(options: Options) -> PretrainedModel:
    """Fetch the backbone from the hub. If that is unreachable, take it from the last run that used it."""
    try:
        return fetch_backbone(options.model)
    except UnreachableError:
        pointer = _last_run_pointer(options)
        last_run = pointer.read_text("utf-8") if pointer.exists() else None
        found = _stored_in(last_run, options, as_published=True)
        if not found:
            raise
        return found


def _stored_in(run: Path | str | None, options: Options, as_published: bool = False) -> PretrainedModel | None:
    """Return the backbone in a run's model file, if it is `options.model`. With `as_published`, only unmodified."""
    if not run:
        return None
    with suppress(UserError):
        run_options = RunFolder.existing(run).read_options()
        if run_options.model == options.model and (_is_as_published(run_options) or not as_published):
            tensors, facts = read_tensors(RunFolder(run).model, "model")
            spec = take_spec(facts)
            layers = BackboneSource(spec.network, facts["backbone"], take_backbone(tensors, 0))
            return PretrainedModel(layers, spec.preprocessing, spec.mean, spec.deviation)
    return None


def _is_as_published(options: Options) -> bool:
    """Return whether a run with these options keeps the backbone's published weights and image size."""
    return not (options.unfrozen or options.init or options.image_size)


def _last_run_pointer(options: Options) -> Path:
    """Return the cache file that holds the path of the last run with this backbone."""
    return make_folder(cache_folder() / "backbones") / hashlib.sha256(ascii(options.model).encode()).hexdigest()[:32]
