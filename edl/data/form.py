"""The form that a model's images have, and bringing any picture to it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.pictures import plain_picture
from edl.formats.streams import Pixels
from edl.handwriting.mnist_form import MNIST_SHAPE, border, is_centred_mark, is_set_already

PREPARATIONS = ("auto", "digit", "resize")
PREPARE_MODES = ("auto", "always", "never")
INVERTED = "These arrays are dark on light, and the model reads light digits on black. Add --prepare always."


def check_prepare_mode(prepare: str) -> str:
    if prepare not in PREPARE_MODES:
        raise UserError(f"prepare cannot be {prepare!r}. Choose from: {', '.join(PREPARE_MODES)}.")
    return prepare


@dataclass(frozen=True)
class ImageForm:
    shape: tuple[int, ...]  # (H, W) or (H, W, 3)
    preparation: str  # "digit": one light mark, centred on black as in MNIST. "resize": any picture.
    white: int = 0  # in the training pictures, if they had over 8 bits

    def of(self, block: Block, prepare: str = "auto") -> Pixels:
        if block.first_row is not None and block.images.shape[1:] == self.shape and prepare != "always":
            return block.images
        return np.stack([self.conform(plain_picture(Image.fromarray(image)), prepare) for image in block.images])

    def looks_inverted(self, images: Pixels) -> bool:
        """Whether images in this form are dark digits on white, which only arrays taken as they are can be."""
        return self.preparation == "digit" and bool(np.median(border(images)) > 128)

    def conform(self, picture: Image.Image, prepare: str = "auto") -> Pixels:
        """`picture` is in mode L or RGB. `prepare` forces or forbids cutting a digit out of it."""
        if self.preparation == "resize" or prepare == "never":
            resized = picture.resize((self.shape[1], self.shape[0]), Image.Resampling.LANCZOS)
            return np.asarray(resized.convert("L" if len(self.shape) == 2 else "RGB"))
        if prepare == "auto" and picture.size == MNIST_SHAPE:
            grey = np.asarray(picture.convert("L"))
            if np.median(border(grey)) < 16 and is_set_already(grey):
                return grey
            if is_centred_mark(255 - grey[None])[0]:
                return np.asarray(255 - grey)
        from edl.handwriting.marks import cut_out_digit  # scipy loads only when a photo needs it

        return cut_out_digit(picture)
