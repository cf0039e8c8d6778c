"""The form of a model's inputs, and how an image is brought to it. Nothing here needs torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.data.formats.image_files import DecodeSettings
from edl.data.formats.streams import MAX_UNPACKED_BYTES, Pixels
from edl.errors import UserError

if TYPE_CHECKING:
    from edl.data.images import ImagesOnDisk

MNIST_SHAPE = (28, 28)
# Modes of `prepare` that only stored runs ask for. Under both, an array of the right shape is never inverted.
# The lenient crop also assumes white paper, and takes a page's edge or a ruling line for a digit.
ARRAYS_UNCHANGED, LENIENT_CROP = "arrays_unchanged", "lenient_crop"


class ModelInput(NamedTuple):
    image: Pixels
    may_be_several: bool = False  # whether the image may show several things, where the model answers one


@dataclass(frozen=True)
class Preprocessing:
    """Any image, resized. An application that makes its inputs otherwise has a subclass."""

    name: ClassVar[str] = "resize"  # in a model file
    shape: tuple[int, ...]  # (H, W) or (H, W, 3)
    white: int = 0  # in the training images, if they had over 8 bits

    @property
    def kind(self) -> str:
        return "colour" if len(self.shape) == 3 else "grey"

    @property
    def is_too_large(self) -> bool:
        """As only a damaged model file's can be."""
        return max(self.shape) > 256

    def decoding(self) -> DecodeSettings:
        return DecodeSettings(self.white)

    def apply(self, image: Image.Image, prepare: str = "auto") -> ModelInput:
        """`image` is in mode L or RGB. `prepare` forces or forbids whatever a subclass does beyond resizing."""
        resized = image.resize((self.shape[1], self.shape[0]), Image.Resampling.LANCZOS)
        return ModelInput(np.asarray(resized.convert("L" if len(self.shape) == 2 else "RGB")))

    def recognises(self, images: Pixels) -> NDArray[np.bool_]:
        """Which of these images are in this form already."""
        return np.full(len(images), images.shape[1:] == self.shape)

    def need_preparing(self, images: Pixels) -> NDArray[np.bool_]:
        """Which of these arrays, though of the right shape, the model would misread as they are."""
        return np.zeros(len(images), bool)

    def gather(self, parts: Iterable[Pixels]) -> "Pixels | ImagesOnDisk":
        """Inputs that come a few at a time, as one whole."""
        gathered = [np.empty((0, *self.shape), np.uint8)]
        size = 0
        for part in parts:
            gathered.append(part)
            size += part.nbytes
            check_memory(size)
        return np.concatenate(gathered)


def check_memory(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise UserError(f"The images pass {MAX_UNPACKED_BYTES >> 30} GiB in memory, the limit. Lower image_size.")
