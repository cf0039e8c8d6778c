"""MNIST's form: one light mark on black, its longer side 20 pixels, its centre of mass in the middle of 28 × 28."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MNIST_SHAPE = (28, 28)


class Mark(NamedTuple):
    image: NDArray[np.uint8]  # black where there is no mark, or plainly several
    may_be_several: bool = False


def is_centred_mark(images: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which of the images [N, 28, 28] look as MNIST's do: a sparse mark on black, its mass in the middle."""
    mass = images.sum((1, 2), dtype=np.float64).clip(min=1)
    offsets = [images.sum(axis, dtype=np.float64) @ np.arange(28) / mass - 14 for axis in (1, 2)]
    sparse = ((images > 16).mean((1, 2)) < 0.4) & ((border(images) > 16).mean(-1) < 0.03)
    return np.asarray(sparse & (np.hypot(*offsets) < 1.5))


def is_set_already(image: NDArray[np.uint8]) -> bool:
    """Whether a light mark has the size and place of MNIST's or EMNIST's: not small, not in a corner, not too large."""
    rows, columns = np.nonzero(image > image.max() // 4)
    if not len(rows) or not 14 <= max(np.ptp(rows), np.ptp(columns)) + 1 <= 24:
        return False
    by_mass = math.hypot(*(np.average(axis, weights=image[rows, columns]) - 14 for axis in (rows, columns)))
    by_box = math.hypot(*((axis.min() + axis.max()) / 2 - 13.5 for axis in (rows, columns)))
    return bool(min(by_mass, by_box) < 1.6)


def border(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.concatenate([images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]], axis=-1)
