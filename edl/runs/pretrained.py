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


def backbone_for(options: Options, own: RunFolder | None, config_run: Path | None) -> PretrainedModel | None:
    """Return the backbone that `model=` names, or None for a network that is trained from scratch.

    `own` is the run that these options are of, and `config_run` one that they were copied from.
    """
    if not is_pretrained(options.model):
        return None
    if options.dataset in DATASETS or options.preparation == "digit":
        raise UserError("A pretrained backbone is for your own photos. Give dataset=PATH, without preparation=digit.")
    trained = _held(own.path if own else None, options) or _held(options.init, options)
    found = trained or _held(config_run, options, as_published=True) or _fetched(options)
    assert isinstance(found.layers, BackboneSource) and isinstance(found.preprocessing, PhotoPreprocessing)
    preprocessing = found.preprocessing.with_side(options.image_size) if options.image_size else found.preprocessing
    if not (trained or (own and conventions_of(own).crops_photos)):
        preprocessing = replace(
            preprocessing, resized=preprocessing.shape[:2]
        )  # a centre crop could hide what tells the classes apart
    return found._replace(layers=replace(found.layers, unfrozen=options.unfrozen), preprocessing=preprocessing)


def remember_backbone(folder: RunFolder, options: Options) -> None:
    """Note that this run holds its backbone, so that the next run needs neither the network nor the hub's cache."""
    if is_pretrained(options.model) and _is_as_published(options):
        write_atomically(_note_of_last_run(options), str(folder.path.resolve()))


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
            layers = BackboneSource(spec.network, facts["backbone"], take_backbone(tensors, 0))
            return PretrainedModel(layers, spec.preprocessing, spec.mean, spec.deviation)
    return None


def _is_as_published(options: Options) -> bool:
    return not (options.unfrozen or options.init or options.image_size)


def _note_of_last_run(options: Options) -> Path:
    return make_folder(cache_folder() / "backbones") / hashlib.sha256(ascii(options.model).encode()).hexdigest()[:32]
