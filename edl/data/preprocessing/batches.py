"""Preprocessing blocks of images in parallel."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from edl.data.formats.blocks import Block
from edl.data.formats.image_files import plain_image
from edl.data.formats.sources import ImageLoader, Inputs
from edl.data.formats.streams import Pixels
from edl.data.preprocessing.resize import ARRAYS_UNCHANGED, LENIENT_CROP, Preprocessing
from edl.errors import UserError
from edl.parallel import in_parallel, in_threads

PREPARE_MODES = ("auto", "always", "never")
# A batch is handed to a worker once it reaches either limit.
BATCH_BLOCKS = 32
BATCH_BYTES = 1 << 21
BlockInputs = tuple[Pixels, tuple[bool, ...]]  # a block's `inputs` and `may_be_several`


def preprocess(images: Inputs, preprocessing: Preprocessing, prepare: str = "auto") -> Pixels:
    """Read images from files or arrays, and return them as one array of a model's inputs."""
    blocks = prepared(ImageLoader(decoding=preprocessing.decoding()).read(images), preprocessing, prepare)
    return np.concatenate([np.empty((0, *preprocessing.shape), np.uint8), *(block.inputs for block in blocks)])


def prepared_batches(
    blocks: Iterable[Block], preprocessing: Preprocessing, prepare: str = "auto"
) -> Iterator[list[Block]]:
    """Preprocess blocks on every core, and yield them in order, a few at a time, with their `inputs` set."""
    if prepare not in (*PREPARE_MODES, LENIENT_CROP, ARRAYS_UNCHANGED):
        raise UserError(f"prepare cannot be {prepare!r}. Choose from: {', '.join(PREPARE_MODES)}.")
    # Threads are enough for photos, whose time goes into one long resize.
    parallel_map = in_threads if preprocessing.name == "photo" else in_parallel
    for batch, results in parallel_map(partial(_preprocess_blocks, preprocessing, prepare), _batched(blocks)):
        yield [
            replace(block, inputs=inputs, may_be_several=may_be_several)
            for block, (inputs, may_be_several) in zip(batch, results, strict=True)
        ]


def prepared(blocks: Iterable[Block], preprocessing: Preprocessing, prepare: str = "auto") -> Iterator[Block]:
    """Yield the blocks of `prepared_batches` one at a time."""
    for batch in prepared_batches(blocks, preprocessing, prepare):
        yield from batch


def inputs_of(block: Block, preprocessing: Preprocessing, prepare: str = "auto") -> Pixels:
    """Preprocess one block in this thread."""
    return _preprocess_blocks(preprocessing, prepare, [block])[0][0]


def _preprocess_blocks(preprocessing: Preprocessing, prepare: str, blocks: list[Block]) -> list[BlockInputs]:
    results: list[BlockInputs] = []
    for block in blocks:
        is_array = block.first_row is not None
        if is_array and block.images.shape[1:] == preprocessing.shape and prepare != "always":
            results.append(_preprocess_matching_array(block.images, preprocessing, prepare))
            continue
        images = map(Image.fromarray, block.images)
        inputs = [
            preprocessing.apply(plain_image(each, preprocessing.decoding()) if is_array else each, prepare)
            for each in images
        ]
        results.append((np.stack([each.image for each in inputs]), tuple(each.may_be_several for each in inputs)))
    return results


def _preprocess_matching_array(images: Pixels, preprocessing: Preprocessing, prepare: str) -> BlockInputs:
    """Keep an array that already has the input shape, and preprocess only the rows that the model would misread."""
    may_be_several = [False] * len(images)
    rows = np.flatnonzero(preprocessing.needs_preprocessing(images)).tolist() if prepare == "auto" else []
    if rows:
        images = images.copy()
    for row in rows:
        images[row], may_be_several[row] = preprocessing.apply(Image.fromarray(images[row]))
    return images, tuple(may_be_several)


def _batched(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    batch: list[Block] = []
    for block in blocks:
        batch.append(block)
        if len(batch) == BATCH_BLOCKS or sum(each.images.nbytes for each in batch) > BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch
