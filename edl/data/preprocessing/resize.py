"""The base preprocessing, which resizes an image to a model's input shape. This module does not import torch."""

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
MAX_SIDE = 256  # of a model's input, unless it has a pretrained backbone
# Modes of `prepare` that only stored runs ask for. Under both, an array of the right shape is never inverted.
# The lenient crop also assumes white paper, and may mistake a page's edge or a ruling line for a digit.
ARRAYS_UNCHANGED = "arrays_unchanged"
LENIENT_CROP = "lenient_crop"


class ModelInput(NamedTuple):
    image: Pixels
    may_be_several: bool = False  # whether the original may show several digits, though the model predicts one


@dataclass(frozen=True)
class Preprocessing:
    """Resizing to a fixed shape. Subclasses preprocess digits and photos."""

    name: ClassVar[str] = "resize"  # as recorded in a model file
    shape: tuple[int, ...]  # (H, W) or (H, W, 3)
    white: int = 0  # the value of white in the training images, if they had more than 8 bits

    @property
    def kind(self) -> str:
        return "colour" if len(self.shape) == 3 else "grey"

    @property
    def is_too_large(self) -> bool:
        """Whether the shape is so large that the model file must be damaged."""
        return max(self.shape) > MAX_SIDE

    def decoding(self) -> DecodeSettings:
        return DecodeSettings(self.white)

    def apply(self, image: Image.Image, prepare: str = "auto") -> ModelInput:
        """Resize an image in mode L or RGB. `prepare` forces or forbids any further step in a subclass."""
        resized = image.resize((self.shape[1], self.shape[0]), Image.Resampling.LANCZOS)
        return ModelInput(np.asarray(resized.convert("L" if len(self.shape) == 2 else "RGB")))

    def needs_preprocessing(self, images: Pixels) -> NDArray[np.bool_]:
        """Return a mask of the images that the model would misread as they are, though their shape is right."""
        return np.zeros(len(images), bool)

    def gather(self, parts: Iterable[Pixels]) -> "Pixels | ImagesOnDisk":
        """Concatenate batches of inputs, and refuse more than the memory limit."""
        gathered = [np.empty((0, *self.shape), np.uint8)]
        size = 0
        for part in parts:
            gathered.append(part)
            size += part.nbytes
            check_memory(size)
        return np.concatenate(gathered)


def check_memory(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise UserError(
            f"The images take more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB in memory. Lower image_size."
        )
