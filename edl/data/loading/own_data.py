"""A user's labelled images, read once and brought to one form."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from edl.console import warn
from edl.data.catalogue import SMALLEST_SIDE
from edl.data.conventions import CURRENT, Conventions
from edl.data.dataset import Dataset
from edl.data.formats.blocks import Block
from edl.data.formats.earlier_loaders import FILE_LOADERS
from edl.data.formats.entries import UnreadableError
from edl.data.formats.image_files import DecodeSettings
from edl.data.formats.labelled import LabelledLoader
from edl.data.formats.streams import Pixels
from edl.data.images import ImageSet
from edl.data.loading.class_names import in_order, warn_of_tags, with_spellings_merged
from edl.data.preprocessing.batches import inputs_of, prepared
from edl.data.preprocessing.digits import DigitPreprocessing
from edl.data.preprocessing.mnist_layout import border
from edl.data.preprocessing.resize import MNIST_SHAPE, Preprocessing, check_memory
from edl.data.stored_split import SplitLoader, StoredSplit
from edl.errors import UserError

# Of a form that is chosen to suit the images, in pixels.
USUAL_SIDE, LARGEST_SIDE = 28, 64
LOOKED_AT = 200  # images of each block, to choose it
DIGITS_SHARE = 0.9  # of them in MNIST's form make a set of digits
BLACK = 16  # the grey level below which a border counts as black
PHOTOS_HINT = "If these are photos, --config photos does far better than a small network from scratch."


def labelled_loader(
    decoding: DecodeSettings, expected: Collection[str], conventions: Conventions = CURRENT
) -> LabelledLoader:
    """One that leaves unreadable images out, and names each."""

    def leave_out(error: UserError) -> None:
        if not isinstance(error, UnreadableError):
            raise error
        reader.skipped.add("unreadable", error.name)
        warn(f"{error} It is left out.")

    reader = FILE_LOADERS[conventions.file_loader](leave_out, decoding, files={}, expected=expected)
    return reader


def read_own(
    path: Path,
    preprocessing: Preprocessing | None,
    expected: Collection[str] = (),
    image_size: int = 0,
    may_be_digits: bool = True,
    prepare: str | None = None,
    conventions: Conventions = CURRENT,
    is_for_scoring: bool = False,
) -> Dataset:
    """Unsplit, in `preprocessing`, or without one in the form that suits the images. `expected` are class names."""
    reader = labelled_loader(preprocessing.decoding() if preprocessing else DecodeSettings(), expected, conventions)
    reader.includes_unfiled = is_for_scoring
    notes = []
    if preprocessing:
        mode = conventions.prepare if prepare is None else prepare
        images = image_set(prepared(reader.read_labelled(path), preprocessing, mode), preprocessing)
    else:
        blocks, shapes = _held_small(reader.read_labelled(path), image_size)
        preprocessing = _preprocessing_for(blocks, shapes, image_size, may_be_digits)
        blocks = [
            replace(block, inputs=inputs_of(block, preprocessing, _prepare_mode(block, conventions)))
            for block in blocks
        ]
        images = image_set(blocks, preprocessing)
        if len(preprocessing.shape) == 3 or max(map(min, shapes)) > LARGEST_SIDE:
            notes.append(PHOTOS_HINT)
    if conventions.merges_spellings and not reader.choices.declared:
        images, on_spellings = with_spellings_merged(images)
        notes = on_spellings + notes
    if reader.skipped.names:
        notes.insert(0, reader.skipped.line())
    class_names = in_order(images.truths, reader.choices.declared)
    warn_of_tags([name for name in class_names if name not in expected])
    found = Dataset.unsplit(images, class_names, replace(preprocessing, white=reader.decoding.white), notes)
    return replace(found, files=reader.files or {})


def read_stored_split(path: Path, split: StoredSplit, image_size: int | None) -> Dataset:
    """Read a run's own images again. `image_size` is the option, for a run whose images chose their own form."""
    reader = SplitLoader(lambda error: None, split.preprocessing.decoding())  # what is missing then is named
    blocks: Iterable[Block] = reader.read_split(path, split)
    if image_size is not None:  # they were reduced in two steps
        blocks = _held_small(blocks, image_size)[0]
    images = image_set(prepared(blocks, split.preprocessing), split.preprocessing)
    return replace(split.applied_to(images, reader.present_names), changed_files=reader.changed)


def image_set(blocks: Iterable[Block], preprocessing: Preprocessing) -> ImageSet:
    """Of blocks that have their `inputs`. The images as they were given are let go as they come."""
    truths, sources, splits = [], [], []

    def inputs() -> Iterator[Pixels]:
        for block in blocks:
            truths.extend(block.labels or [""] * len(block.images))
            sources.extend(block.names())
            splits.extend([block.split] * len(block.images))
            yield block.inputs

    images = preprocessing.gather(inputs())
    return ImageSet.of(images, None, truths, sources, splits)


def _prepare_mode(block: Block, conventions: Conventions) -> str:
    if conventions.keeps_small_images_on_black:
        grey = np.atleast_3d(block.images[0])[..., 0]
        if grey.shape == MNIST_SHAPE and np.median(border(grey)) < BLACK:
            return "never"
    return conventions.prepare


def _held_small(blocks: Iterable[Block], image_size: int) -> tuple[list[Block], list[tuple[int, ...]]]:
    """Each block at the largest size that can still be chosen, and the height and width that it had."""
    side = image_size or LARGEST_SIDE
    held, shapes = [], []
    size = 0
    for block in blocks:
        shapes.append(block.images.shape[1:3])
        if image_size or max(shapes[-1]) > LARGEST_SIDE:
            shape = (side, side, 3) if block.images.ndim == 4 else (side, side)
            block = replace(block, images=inputs_of(block, Preprocessing(shape)))
        held.append(block)
        size += block.images.nbytes
        check_memory(size)
    return held, shapes


def _preprocessing_for(
    blocks: list[Block], shapes: list[tuple[int, ...]], image_size: int, may_be_digits: bool
) -> Preprocessing:
    digits = DigitPreprocessing(MNIST_SHAPE)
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
    return Preprocessing((*shape, 3) if is_colour else shape)
