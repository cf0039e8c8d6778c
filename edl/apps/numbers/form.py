"""The form of a reader's inputs: any picture, whole."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from edl.apps.handwriting.ink import grey_of
from edl.data.form import Form, Input
from edl.errors import UserError
from edl.formats.pictures import Tones
from edl.formats.streams import Pixels

LARGEST_SIDE = 2560  # pixels: writing is found down to about 1 / 250 of a larger picture's side
IS_NO_CLASSIFIER = "This model reads whole numbers, and has no classes. Use edl read, or `digits` for single digits."


@dataclass(frozen=True)
class NumberForm(Form):
    """Its shape is that of the pages that it trains on."""

    name: ClassVar[str] = "number"

    def tones(self) -> Tones:
        return Tones(self.white, side=LARGEST_SIDE)

    def conform(self, picture: Image.Image, prepare: str = "auto") -> Input:
        raise UserError(IS_NO_CLASSIFIER)


def in_grey(picture: Image.Image) -> Pixels:
    """Of one in mode L or RGB."""
    pixels = np.asarray(picture)
    return pixels if pixels.ndim == 2 else grey_of(pixels)
