"""Reading a user's labelled images in one pass, and choosing a preprocessing for them."""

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
from edl.data.loading.class_names import in_order, warn_if_multi_label, with_spellings_merged
from edl.data.preprocessing.batches import inputs_of, prepared
from edl.data.preprocessing.digits import DigitPreprocessing
from edl.data.preprocessing.mnist_layout import border, is_centred_mark
from edl.data.preprocessing.resize import MNIST_SHAPE, Preprocessing, check_memory
from edl.data.stored_split import SplitLoader, StoredSplit
from edl.errors import UserError

# Limits on an input size that is chosen from the images, in pixels.
DEFAULT_SIDE = 28
LARGEST_SIDE = 64
SAMPLE_SIZE = 200  # images of each block that are inspected to choose the preprocessing
DIGITS_SHARE = 0.9  # a set is treated as digits if more than this share of the sample is laid out like MNIST
BLACK = 16  # the grey level below which a border counts as black
PHOTOS_HINT = "If these are photos, --config photos does far better than a small network from scratch."


def labelled_loader(
    decoding: DecodeSettings, expected: Collection[str], conventions: Conventions = CURRENT
) -> LabelledLoader:
    """Return a loader that skips unreadable images, with a warning for each."""

    def leave_out(error: UserError) -> None:
        if not isinstance(error, UnreadableError):
            raise error
        loader.skipped.add("unreadable", error.name)
        warn(f"{error} It is left out.")

    loader = FILE_LOADERS[conventions.file_loader](leave_out, decoding, files={}, expected=expected)
    return loader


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
    """Read a user's labelled images as an unsplit data set.

    Without `preprocessing`, choose one that suits the images. `expected` lists class names that are already known.
    """
    loader = labelled_loader(preprocessing.decoding() if preprocessing else DecodeSettings(), expected, conventions)
    loader.includes_unfiled = is_for_scoring
    notes = []
    if preprocessing:
        mode = conventions.prepare if prepare is None else prepare
        images = image_set(prepared(loader.read_labelled(path), preprocessing, mode), preprocessing)
    else:
        blocks, shapes = _downscaled(loader.read_labelled(path), image_size)
        preprocessing = _choose_preprocessing(blocks, shapes, image_size, may_be_digits)
        blocks = [
            replace(block, inputs=inputs_of(block, preprocessing, _prepare_mode(block, conventions)))
            for block in blocks
        ]
        images = image_set(blocks, preprocessing)
        if len(preprocessing.shape) == 3 or max(map(min, shapes)) > LARGEST_SIDE:
            notes.append(PHOTOS_HINT)
    if conventions.merges_spellings and not loader.choices.declared:
        images, spelling_notes = with_spellings_merged(images)
        notes = spelling_notes + notes
    if loader.skipped.names:
        notes.insert(0, loader.skipped.line())
    class_names = in_order(images.truths, loader.choices.declared)
    warn_if_multi_label([name for name in class_names if name not in expected])
    found = Dataset.unsplit(images, class_names, replace(preprocessing, white=loader.decoding.white), notes)
    return replace(found, files=loader.files or {})


def read_stored_split(path: Path, split: StoredSplit, image_size: int | None) -> Dataset:
    """Reload a run's own images with their stored labels and split.

    `image_size` is the run's option if its preprocessing was chosen from the images, and None otherwise.
    """
    loader = SplitLoader(lambda error: None, split.preprocessing.decoding())  # `applied_to` reports missing images
    blocks: Iterable[Block] = loader.read_split(path, split)
    if image_size is not None:  # resize in two steps, as `read_own` did
        blocks = _downscaled(blocks, image_size)[0]
    images = image_set(prepared(blocks, split.preprocessing), split.preprocessing)
    return replace(split.applied_to(images, loader.present_names), changed_files=loader.changed)


def image_set(blocks: Iterable[Block], preprocessing: Preprocessing) -> ImageSet:
    """Collect preprocessed blocks into a set, without keeping their original images in memory."""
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


def _downscaled(blocks: Iterable[Block], image_size: int) -> tuple[list[Block], list[tuple[int, ...]]]:
    """Shrink each block to the largest input size that may be chosen. Also return each one's original (H, W)."""
    side = image_size or LARGEST_SIDE
    kept, shapes = [], []
    n_bytes = 0
    for block in blocks:
        shapes.append(block.images.shape[1:3])
        if image_size or max(shapes[-1]) > LARGEST_SIDE:
            shape = (side, side, 3) if block.images.ndim == 4 else (side, side)
            block = replace(block, images=inputs_of(block, Preprocessing(shape)))
        kept.append(block)
        n_bytes += block.images.nbytes
        check_memory(n_bytes)
    return kept, shapes


def _choose_preprocessing(
    blocks: list[Block], shapes: list[tuple[int, ...]], image_size: int, may_be_digits: bool
) -> Preprocessing:
    """Choose digit preprocessing for images laid out like MNIST, and otherwise a size and a colour mode."""
    is_digit: list[bool] = []
    is_colour = False
    for block, shape in zip(blocks, shapes, strict=True):
        images = block.images[:SAMPLE_SIZE]
        if images.ndim == 4:
            is_colour = is_colour or bool(np.ptp(images[..., :3], axis=-1).any())
            images = images[..., 0]
        if shape == images.shape[1:] == MNIST_SHAPE:
            is_digit += is_centred_mark(images).tolist()
        else:
            is_digit.append(False)
    if may_be_digits and not is_colour and np.mean(is_digit) > DIGITS_SHARE:
        return DigitPreprocessing(MNIST_SHAPE)
    shape = shapes[0]
    if image_size or len(set(shapes)) > 1 or not SMALLEST_SIDE <= min(shape) <= max(shape) <= LARGEST_SIDE:
        side = image_size or int(np.clip(np.median([max(each) for each in shapes]), DEFAULT_SIDE, LARGEST_SIDE))
        shape = (side, side)
    return Preprocessing((*shape, 3) if is_colour else shape)
