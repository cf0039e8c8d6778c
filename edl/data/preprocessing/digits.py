"""Preprocessing an image into one character in MNIST's layout. This module does not import torch."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.data.formats.streams import Pixels
from edl.data.preprocessing.mnist_layout import INK_LEVEL, border, has_mnist_size_and_position, is_centred_mark
from edl.data.preprocessing.resize import LENIENT_CROP, MNIST_SHAPE, ModelInput, Preprocessing

MID_GREY = 128
PAPER_SHARE = 0.85  # an image is on paper if more than this share of its border is light; noise has half


@dataclass(frozen=True)
class DigitPreprocessing(Preprocessing):
    name: ClassVar[str] = "digit"
    is_dark_on_light: bool = False  # true if an earlier release trained the model on uninverted arrays

    @property
    def kind(self) -> str:
        return "digits"

    def apply(self, image: Image.Image, prepare: str = "auto") -> ModelInput:
        """Crop the digit, unless the image is in MNIST's layout already. `prepare` can force or forbid the crop."""
        if prepare == "never":
            return super().apply(image)
        if prepare != "always" and image.size == MNIST_SHAPE:
            grey = np.asarray(image.convert("L"))
            if np.median(border(grey)) < INK_LEVEL and has_mnist_size_and_position(grey):
                return ModelInput(grey)
            if is_centred_mark(255 - grey[None])[0] and has_mnist_size_and_position(255 - grey):
                return ModelInput(255 - grey)
        from edl.data.preprocessing.digit_cropping import crop_digit  # OpenCV loads only when an image needs it

        return crop_digit(image, is_lenient=prepare == LENIENT_CROP)

    def needs_preprocessing(self, images: Pixels) -> NDArray[np.bool_]:
        """Return a mask of the images with dark ink on light paper, since the model expects light on black."""
        if self.is_dark_on_light:
            return np.zeros(len(images), bool)
        edges = border(images)
        is_on_paper = np.asarray((edges > MID_GREY).mean(-1) > PAPER_SHARE)
        light = images[is_on_paper]
        paper = np.median(edges[is_on_paper], -1)
        # A light digit in haze has a light border too, so require the ink to be darker than the paper.
        is_on_paper[is_on_paper] = paper - light.min((1, 2)) > 2 * (light.max((1, 2)) - paper)
        return is_on_paper
