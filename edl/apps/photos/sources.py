"""Where a run gets its pretrained backbone: from a run that holds it, or else from the hub."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edl.apps.photos.hub import Published, UnreachableError, fetch_backbone
from edl.data.catalogue import DATASETS
from edl.errors import UserError
from edl.files import cache_folder, make_folder, write_atomically
from edl.options import Options, is_pretrained
from edl.runs.folder import RunFolder
from edl.runs.storage import stored_backbone


def backbone_for(options: Options, own: RunFolder | None = None, lender: Path | None = None) -> Published | None:
    """`own` is the run that these options are of, and `lender` one that they were copied from."""
    if not is_pretrained(options.model):
        return None
    if options.dataset in DATASETS or options.preparation == "digit":
        raise UserError("A pretrained backbone is for your own photos. Give dataset=PATH, without preparation=digit.")
    found = (
        _held(own.path if own else None, options)
        or _held(options.init, options)
        or _held(lender, options, as_published=True)
    )
    try:
        found = found or fetch_backbone(options.model)
    except UnreachableError:
        last = _note_of(options).read_text("utf-8") if _note_of(options).exists() else None
        if not (found := _held(last, options, as_published=True)):
            raise
    form = found.form.with_side(options.image_size) if options.image_size else found.form
    return found._replace(network=replace(found.network, unfrozen=options.unfrozen), form=form)


def remember_holder(folder: RunFolder, options: Options) -> None:
    """So that the next run needs neither the network nor the hub's cache."""
    if is_pretrained(options.model) and _is_as_published(options):
        write_atomically(_note_of(options), str(folder.path.resolve()))


def _held(run: Path | str | None, options: Options, as_published: bool = False) -> Published | None:
    with suppress(UserError):
        theirs = RunFolder.existing(run).read_options() if run else None
        if run and theirs and theirs.model == options.model and (not as_published or _is_as_published(theirs)):
            return stored_backbone(RunFolder(run).model)
    return None


def _is_as_published(options: Options) -> bool:
    return not (options.unfrozen or options.init or options.image_size)


def _note_of(options: Options) -> Path:
    return make_folder(cache_folder() / "backbones") / hashlib.sha256(ascii(options.model).encode()).hexdigest()[:32]
