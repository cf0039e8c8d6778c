"""Bringing what was read to a model's form."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from edl.data.form import AS_VERSION_2, AS_VERSION_3, Form
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.pictures import plain_picture
from edl.formats.streams import Pixels
from edl.parallel import in_parallel, in_threads

PREPARE_MODES = ("auto", "always", "never")
BATCH_BLOCKS, BATCH_BYTES = 32, 1 << 21  # the most that is handed to another core at once
Made = tuple[Pixels, tuple[bool, ...]]  # a block's `inputs` and `may_be_several`


def prepared_batches(blocks: Iterable[Block], form: Form, prepare: str = "auto") -> Iterator[list[Block]]:
    """The blocks with their `inputs`, a few at a time and in order, made on every core."""
    if prepare not in (*PREPARE_MODES, AS_VERSION_2, AS_VERSION_3):
        raise UserError(f"prepare cannot be {prepare!r}. Choose from: {', '.join(PREPARE_MODES)}.")
    spread = in_threads if form.name == "photo" else in_parallel  # a photo takes one long resize
    for batch, made in spread(partial(_made, form, prepare), _batched(blocks)):
        yield [
            replace(block, inputs=inputs, may_be_several=several)
            for block, (inputs, several) in zip(batch, made, strict=True)
        ]


def prepared(blocks: Iterable[Block], form: Form, prepare: str = "auto") -> Iterator[Block]:
    for batch in prepared_batches(blocks, form, prepare):
        yield from batch


def inputs_of(block: Block, form: Form, prepare: str = "auto") -> Pixels:
    return _made(form, prepare, [block])[0][0]


def _made(form: Form, prepare: str, blocks: list[Block]) -> list[Made]:
    made: list[Made] = []
    for block in blocks:
        is_array = block.first_row is not None
        if is_array and block.images.shape[1:] == form.shape and prepare != "always":
            made.append(_of_fitting_array(block.images, form, prepare))
            continue
        pictures = map(Image.fromarray, block.images)
        inputs = [form.conform(plain_picture(each, form.tones()) if is_array else each, prepare) for each in pictures]
        made.append((np.stack([each.image for each in inputs]), tuple(each.may_be_several for each in inputs)))
    return made


def _of_fitting_array(images: Pixels, form: Form, prepare: str) -> Made:
    """An array of the form's shape is taken as it is, but for rows that the model would misread."""
    several = [False] * len(images)
    rows = np.flatnonzero(form.need_preparing(images)).tolist() if prepare == "auto" else []
    if rows:
        images = images.copy()
    for row in rows:
        images[row], several[row] = form.conform(Image.fromarray(images[row]))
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
