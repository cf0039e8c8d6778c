"""Bringing what was read to a model's form."""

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
BATCH_BLOCKS, BATCH_BYTES = 32, 1 << 21  # the most that is handed to another core at once
BlockInputs = tuple[Pixels, tuple[bool, ...]]  # a block's `inputs` and `may_be_several`


def preprocess(images: Inputs, preprocessing: Preprocessing, prepare: str = "auto") -> Pixels:
    """Read images from files or arrays, and return them as one array of a model's inputs."""
    blocks = prepared(ImageLoader(decoding=preprocessing.decoding()).read(images), preprocessing, prepare)
    return np.concatenate([np.empty((0, *preprocessing.shape), np.uint8), *(block.inputs for block in blocks)])


def prepared_batches(
    blocks: Iterable[Block], preprocessing: Preprocessing, prepare: str = "auto"
) -> Iterator[list[Block]]:
    """The blocks with their `inputs`, a few at a time and in order, made on every core."""
    if prepare not in (*PREPARE_MODES, LENIENT_CROP, ARRAYS_UNCHANGED):
        raise UserError(f"prepare cannot be {prepare!r}. Choose from: {', '.join(PREPARE_MODES)}.")
    spread = in_threads if preprocessing.name == "photo" else in_parallel  # a photo takes one long resize
    for batch, made in spread(partial(_made, preprocessing, prepare), _batched(blocks)):
        yield [
            replace(block, inputs=inputs, may_be_several=several)
            for block, (inputs, several) in zip(batch, made, strict=True)
        ]


def prepared(blocks: Iterable[Block], preprocessing: Preprocessing, prepare: str = "auto") -> Iterator[Block]:
    for batch in prepared_batches(blocks, preprocessing, prepare):
        yield from batch


def inputs_of(block: Block, preprocessing: Preprocessing, prepare: str = "auto") -> Pixels:
    return _made(preprocessing, prepare, [block])[0][0]


def _made(preprocessing: Preprocessing, prepare: str, blocks: list[Block]) -> list[BlockInputs]:
    made: list[BlockInputs] = []
    for block in blocks:
        is_array = block.first_row is not None
        if is_array and block.images.shape[1:] == preprocessing.shape and prepare != "always":
            made.append(_of_fitting_array(block.images, preprocessing, prepare))
            continue
        images = map(Image.fromarray, block.images)
        inputs = [
            preprocessing.apply(plain_image(each, preprocessing.decoding()) if is_array else each, prepare)
            for each in images
        ]
        made.append((np.stack([each.image for each in inputs]), tuple(each.may_be_several for each in inputs)))
    return made


def _of_fitting_array(images: Pixels, preprocessing: Preprocessing, prepare: str) -> BlockInputs:
    """An array of the form's shape is taken as it is, but for rows that the model would misread."""
    several = [False] * len(images)
    rows = np.flatnonzero(preprocessing.need_preparing(images)).tolist() if prepare == "auto" else []
    if rows:
        images = images.copy()
    for row in rows:
        images[row], several[row] = preprocessing.apply(Image.fromarray(images[row]))
    return images, tuple(several)


def _batched(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    batch: list[Block] = []
    for block in blocks:
        batch.append(block)
        if len(batch) == BATCH_BLOCKS or sum(each.images.nbytes for each in batch) > BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch
