"""The form that a model's images have, and bringing any picture to it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

PREPARATIONS = ("auto", "digit", "resize")
PREPARE_MODES = ("auto", "always", "never")
MNIST_SHAPE = (28, 28)


@dataclass(frozen=True)
class ImageForm:
    shape: tuple[int, ...]  # (H, W) or (H, W, 3)
    preparation: str  # "digit": one light mark, centred on black as in MNIST. "resize": any picture.

    def conform(self, picture: Image.Image, prepare: str = "auto") -> NDArray[np.uint8]:
        """`picture` is in mode L or RGB. `prepare` forces or forbids cutting a digit out of it."""
        if self.preparation == "resize" or prepare == "never":
            resized = picture.resize((self.shape[1], self.shape[0]), Image.Resampling.LANCZOS)
            return np.asarray(resized.convert("L" if len(self.shape) == 2 else "RGB"))
        if prepare == "auto" and picture.size == MNIST_SHAPE:
            grey = np.asarray(picture.convert("L"))
            if np.median(_border(grey)) < 16:
                return grey
            if is_centred_mark(255 - grey[None])[0]:
                return np.asarray(255 - grey)
        from edl.data.photos import cut_out_digit  # scipy loads only when a photo needs it

        return cut_out_digit(picture)


def is_centred_mark(images: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which of the images [N, 28, 28] look as MNIST's do: a sparse mark on black, its mass in the middle."""
    mass = images.sum((1, 2), dtype=np.float64).clip(min=1)
    offsets = [images.sum(axis, dtype=np.float64) @ np.arange(28) / mass - 14 for axis in (1, 2)]
    sparse = ((images > 16).mean((1, 2)) < 0.4) & ((_border(images) > 16).mean(-1) < 0.03)
    return np.asarray(sparse & (np.hypot(*offsets) < 1.5))


def _border(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.concatenate([images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]], axis=-1)
