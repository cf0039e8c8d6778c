"""The form of a model's inputs, and how a picture is brought to it. Nothing here needs torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.errors import UserError
from edl.formats.pictures import Tones
from edl.formats.streams import MAX_UNPACKED_BYTES, Pixels

if TYPE_CHECKING:
    from edl.data.images import ImagesOnDisk

MNIST_SHAPE = (28, 28)
# Modes of `prepare`: "auto" as older runs had it, so that their checksums hold.
AS_VERSION_2, AS_VERSION_3 = "as version 2", "as version 3"


class Input(NamedTuple):
    image: Pixels
    may_be_several: bool = False  # whether the picture may show several things, where the model answers one


@dataclass(frozen=True)
class Form:
    """Any picture, resized. An application that makes its inputs otherwise has a subclass."""

    name: ClassVar[str] = "resize"  # in a model file
    shape: tuple[int, ...]  # (H, W) or (H, W, 3)
    white: int = 0  # in the training pictures, if they had over 8 bits

    @property
    def kind(self) -> str:
        return "colour" if len(self.shape) == 3 else "grey"

    @property
    def is_too_large(self) -> bool:
        """As only a damaged model file's can be."""
        return max(self.shape) > 256

    def tones(self) -> Tones:
        return Tones(self.white)

    def conform(self, picture: Image.Image, prepare: str = "auto") -> Input:
        """`picture` is in mode L or RGB. `prepare` forces or forbids whatever a subclass does beyond resizing."""
        resized = picture.resize((self.shape[1], self.shape[0]), Image.Resampling.LANCZOS)
        return Input(np.asarray(resized.convert("L" if len(self.shape) == 2 else "RGB")))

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
