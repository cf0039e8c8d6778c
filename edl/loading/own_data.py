"""A user's labelled images, read once and brought to one form."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from edl.applications import form_class
from edl.console import warn
from edl.data.conventions import CURRENT, Conventions
from edl.data.dataset import Dataset
from edl.data.form import MNIST_SHAPE, Form, check_memory
from edl.data.images import ImageSet
from edl.data.stored_split import SplitReader, StoredSplit
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.entries import UnreadableError
from edl.formats.labelled import LabelledReader
from edl.formats.pictures import Tones
from edl.formats.streams import Pixels
from edl.loading.class_names import in_order, warn_of_tags, with_slips_mended
from edl.loading.preparing import inputs_of, prepared
from edl.options import SMALLEST_SIDE

# Of a form that is chosen to suit the images, in pixels.
USUAL_SIDE, LARGEST_SIDE = 28, 64
LOOKED_AT = 200  # images of each block, to choose it
DIGITS_SHARE = 0.9  # of them in MNIST's form make a set of digits
PHOTOS_HINT = "If these are photos, --config photos does far better than a small network from scratch."


def labelled_reader(
    form: Form | None, expected: Collection[str], kind: type[LabelledReader] = LabelledReader
) -> LabelledReader:
    """One that leaves unreadable pictures out, and names each."""

    def leave_out(error: UserError) -> None:
        if not isinstance(error, UnreadableError):
            raise error
        reader.skipped.add("unreadable", error.name)
        warn(f"{error} It is left out.")

    reader = kind(leave_out, form.tones() if form else Tones(), files={}, expected=expected)
    return reader


def read_own(
    path: Path,
    form: Form | None,
    expected: Collection[str] = (),
    image_size: int = 0,
    may_be_digits: bool = True,
    prepare: str | None = None,
    conventions: Conventions = CURRENT,
    is_for_scoring: bool = False,
) -> Dataset:
    """Unsplit, in `form`, or without one in the form that suits the images. `expected` are class names."""
    reader = labelled_reader(form, expected, conventions.reader)
    reader.includes_unfiled = is_for_scoring
    notes = []
    if form:
        mode = conventions.prepare if prepare is None else prepare
        images = image_set(prepared(reader.read_labelled(path), form, mode), form)
    else:
        blocks, shapes = _held_small(reader.read_labelled(path), image_size)
        form = _form_for(blocks, shapes, image_size, may_be_digits)
        blocks = [replace(block, inputs=inputs_of(block, form, conventions.prepare_mode(block))) for block in blocks]
        images = image_set(blocks, form)
        if len(form.shape) == 3 or max(map(min, shapes)) > LARGEST_SIDE:
            notes.append(PHOTOS_HINT)
    if conventions.mends_spellings and not reader.choices.declared:
        images, on_spellings = with_slips_mended(images)
        notes = on_spellings + notes
    if reader.skipped.names:
        notes.insert(0, reader.skipped.line())
    class_names = in_order(images.truths, reader.choices.declared)
    warn_of_tags([name for name in class_names if name not in expected])
    found = Dataset.unsplit(images, class_names, replace(form, white=reader.tones.white), notes)
    return replace(found, files=reader.files or {})


def read_stored_split(path: Path, split: StoredSplit, image_size: int | None) -> Dataset:
    """Read a run's own images again. `image_size` is the option, for a run whose images chose their own form."""
    reader = SplitReader(lambda error: None, split.form.tones())  # what is missing then is named
    blocks: Iterable[Block] = reader.read_split(path, split)
    if image_size is not None:  # they were reduced in two steps
        blocks = _held_small(blocks, image_size)[0]
    images = image_set(prepared(blocks, split.form), split.form)
    return replace(split.applied_to(images, reader.present_names), changed_files=reader.changed)


def image_set(blocks: Iterable[Block], form: Form) -> ImageSet:
    """Of blocks that have their `inputs`. The pictures as they were given are let go as they come."""
    truths, sources, splits = [], [], []

    def inputs() -> Iterator[Pixels]:
        for block in blocks:
            truths.extend(block.labels or [""] * len(block.images))
            sources.extend(block.names())
            splits.extend([block.split] * len(block.images))
            yield block.inputs

    images = form.gather(inputs())
    return ImageSet.of(images, None, truths, sources, splits)


def _held_small(blocks: Iterable[Block], image_size: int) -> tuple[list[Block], list[tuple[int, ...]]]:
    """Each block at the largest size that can still be chosen, and the height and width that it had."""
    side = image_size or LARGEST_SIDE
    held, shapes = [], []
    size = 0
    for block in blocks:
        shapes.append(block.images.shape[1:3])
        if image_size or max(shapes[-1]) > LARGEST_SIDE:
            shape = (side, side, 3) if block.images.ndim == 4 else (side, side)
            block = replace(block, images=inputs_of(block, Form(shape)))
        held.append(block)
        size += block.images.nbytes
        check_memory(size)
    return held, shapes


def _form_for(blocks: list[Block], shapes: list[tuple[int, ...]], image_size: int, may_be_digits: bool) -> Form:
    digits = form_class("digit")(MNIST_SHAPE)
    is_digit: list[bool] = []
    is_colour = False
    for block, shape in zip(blocks, shapes, strict=True):
        images = block.images[:LOOKED_AT]
        if images.ndim == 4:
            is_colour = is_colour or bool(np.ptp(images[..., :3], axis=-1).any())
            images = images[..., 0]
        is_digit += digits.recognises(images).tolist() if shape == images.shape[1:] == MNIST_SHAPE else [False]
    if may_be_digits and not is_colour and np.mean(is_digit) > DIGITS_SHARE:
        return digits
    shape = shapes[0]
    if image_size or len(set(shapes)) > 1 or not SMALLEST_SIDE <= min(shape) <= max(shape) <= LARGEST_SIDE:
        side = image_size or int(np.clip(np.median([max(each) for each in shapes]), USUAL_SIDE, LARGEST_SIDE))
        shape = (side, side)
    return Form((*shape, 3) if is_colour else shape)
