"""A picture as one mark in MNIST's form. Nothing here needs torch."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.apps.handwriting.mnist_form import LIT, border, is_centred_mark, is_set_already
from edl.data.form import AS_VERSION_2, MNIST_SHAPE, Form, Input
from edl.formats.streams import Pixels

MID_GREY = 128
PAPER_SHARE = 0.85  # of an image's border is light, if it is on paper. Half is, in noise


@dataclass(frozen=True)
class DigitForm(Form):
    name: ClassVar[str] = "digit"
    is_dark_on_light: bool = False  # as the training arrays were, which earlier releases left so

    @property
    def kind(self) -> str:
        return "digits"

    def conform(self, picture: Image.Image, prepare: str = "auto") -> Input:
        """`prepare` forces or forbids cutting a digit out of the picture."""
        if prepare == "never":
            return super().conform(picture)
        if prepare != "always" and picture.size == MNIST_SHAPE:
            grey = np.asarray(picture.convert("L"))
            if np.median(border(grey)) < LIT and is_set_already(grey):
                return Input(grey)
            if is_centred_mark(255 - grey[None])[0] and is_set_already(255 - grey):
                return Input(255 - grey)
        from edl.apps.handwriting.marks import cut_out_digit  # OpenCV loads only when a picture needs it

        return cut_out_digit(picture, as_version_2=prepare == AS_VERSION_2)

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
