"""The form that a model's images have, and bringing any picture to it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from edl.apps.handwriting.mnist_form import MNIST_SHAPE, Mark, border, is_centred_mark, is_set_already
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.pictures import plain_picture
from edl.formats.streams import Pixels
from edl.parallel import in_parallel

PREPARATIONS = ("auto", "digit", "resize")
PREPARE_MODES = ("auto", "always", "never")
INVERTED = "These arrays are dark on light, and the model reads light digits on black. Add --prepare always."
STRETCH_BLOCKS, STRETCH_BYTES = 32, 1 << 21


class Stretch(NamedTuple):
    """Some inputs as they were given, and in a model's form."""

    blocks: list[Block]
    images: Pixels
    may_be_several: list[bool]  # digits, in one picture

    def prepared(self) -> Iterator[Block]:
        start = 0
        for block in self.blocks:
            yield replace(block, images=self.images[start : (start := start + len(block.images))])


def check_prepare_mode(prepare: str) -> str:
    if prepare not in PREPARE_MODES:
        raise UserError(f"prepare cannot be {prepare!r}. Choose from: {', '.join(PREPARE_MODES)}.")
    return prepare


@dataclass(frozen=True)
class ImageForm:
    shape: tuple[int, ...]  # (H, W) or (H, W, 3)
    # "digit": one light mark, centred on black as in MNIST. "resize": any picture. "photo": as a backbone takes it.
    preparation: str
    white: int = 0  # in the training pictures, if they had over 8 bits
    resized: tuple[int, ...] = ()  # a photo's shorter side, or height and width, before its middle is cropped
    resampling: int = Image.Resampling.LANCZOS.value

    def with_side(self, side: int) -> "ImageForm":
        """The same part of a photo, at another size."""
        resized = tuple(round(each * side / own) for each, own in zip(self.resized, self.shape, strict=False))
        return replace(self, shape=(side, side, 3), resized=resized)

    def stream(self, blocks: Iterable[Block], prepare: str = "auto") -> Iterator[Stretch]:
        """In order, on every core."""
        return (Stretch(some, *made) for some, made in in_parallel(partial(self._made, prepare), _gathered(blocks)))

    def of(self, block: Block, prepare: str = "auto") -> Pixels:
        return self._made(prepare, [block])[0]

    def looks_inverted(self, images: Pixels) -> bool:
        """Whether images in this form are dark digits on white, which only arrays taken as they are can be."""
        return self.preparation == "digit" and bool(np.median(border(images)) > 128)

    def conform(self, picture: Image.Image, prepare: str = "auto") -> Mark:
        """`picture` is in mode L or RGB. `prepare` forces or forbids cutting a digit out of it."""
        if self.preparation == "photo":
            return Mark(np.asarray(self._middle_of(picture).convert("RGB")))
        if self.preparation == "resize" or prepare == "never":
            resized = picture.resize((self.shape[1], self.shape[0]), Image.Resampling.LANCZOS)
            return Mark(np.asarray(resized.convert("L" if len(self.shape) == 2 else "RGB")))
        if prepare == "auto" and picture.size == MNIST_SHAPE:
            grey = np.asarray(picture.convert("L"))
            if np.median(border(grey)) < 16 and is_set_already(grey):
                return Mark(grey)
            if is_centred_mark(255 - grey[None])[0] and is_set_already(255 - grey):
                return Mark(255 - grey)
        from edl.apps.handwriting.marks import cut_out_digit  # OpenCV loads only when a picture needs it

        return cut_out_digit(picture)

    def _middle_of(self, picture: Image.Image) -> Image.Image:
        """Resizing and cropping in one step, so that a long strip is never enlarged whole."""
        sides, wanted = np.array(picture.size), np.array(self.shape[1::-1])
        resized = self.resized[0] * sides // sides.min() if len(self.resized) == 1 else np.array(self.resized[::-1])
        corner = ((resized - wanted) // 2).clip(min=0)
        left, top, right, bottom = (np.array([corner, np.minimum(corner + wanted, resized)]) * sides / resized).flat
        return picture.resize((self.shape[1], self.shape[0]), self.resampling, (left, top, right, bottom))

    def _made(self, prepare: str, blocks: list[Block]) -> tuple[Pixels, list[bool]]:
        parts, several = [], list[bool]()
        for block in blocks:
            if block.first_row is not None and block.images.shape[1:] == self.shape and prepare != "always":
                parts.append(block.images)
                several += [False] * len(block.images)
                continue
            pictures = map(Image.fromarray, block.images)
            marks = [
                self.conform(each if block.first_row is None else plain_picture(each), prepare) for each in pictures
            ]
            parts.append(np.stack([mark.image for mark in marks]))
            several += [mark.may_be_several for mark in marks]
        return np.concatenate(parts), several


def _gathered(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    some: list[Block] = []
    for block in blocks:
        some.append(block)
        if len(some) == STRETCH_BLOCKS or sum(each.images.nbytes for each in some) > STRETCH_BYTES:
            yield some
            some = []
    if some:
        yield some
