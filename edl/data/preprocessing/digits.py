"""An image as one mark in MNIST's form. Nothing here needs torch."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.data.formats.streams import Pixels
from edl.data.preprocessing.mnist_layout import LIT, border, is_centred_mark, is_set_already
from edl.data.preprocessing.resize import LENIENT_CROP, MNIST_SHAPE, ModelInput, Preprocessing

MID_GREY = 128
PAPER_SHARE = 0.85  # of an image's border is light, if it is on paper. Half is, in noise


@dataclass(frozen=True)
class DigitPreprocessing(Preprocessing):
    name: ClassVar[str] = "digit"
    is_dark_on_light: bool = False  # as the training arrays were, which earlier releases left so

    @property
    def kind(self) -> str:
        return "digits"

    def apply(self, image: Image.Image, prepare: str = "auto") -> ModelInput:
        """`prepare` forces or forbids cutting a digit out of the image."""
        if prepare == "never":
            return super().apply(image)
        if prepare != "always" and image.size == MNIST_SHAPE:
            grey = np.asarray(image.convert("L"))
            if np.median(border(grey)) < LIT and is_set_already(grey):
                return ModelInput(grey)
            if is_centred_mark(255 - grey[None])[0] and is_set_already(255 - grey):
                return ModelInput(255 - grey)
        from edl.data.preprocessing.digit_cropping import crop_digit  # OpenCV loads only when an image needs it

        return crop_digit(image, is_lenient=prepare == LENIENT_CROP)

    def recognises(self, images: Pixels) -> NDArray[np.bool_]:
        return is_centred_mark(images)

    def need_preparing(self, images: Pixels) -> NDArray[np.bool_]:
        """Those with dark ink on light paper, since the model reads light digits on black."""
        if self.is_dark_on_light:
            return np.zeros(len(images), bool)
        edges = border(images)
        chosen = np.asarray((edges > MID_GREY).mean(-1) > PAPER_SHARE)
        light, paper = images[chosen], np.median(edges[chosen], -1)
        chosen[chosen] = paper - light.min((1, 2)) > 2 * (light.max((1, 2)) - paper)  # not a light digit in haze
        return chosen
