"""MNIST's form: one light mark on black, its longer side 20 pixels, its centre of mass in the middle of 28 × 28."""

import math

import numpy as np
from numpy.typing import NDArray

SIDE = 28
LIT = 16  # grey level
MOST_LIT, MOST_LIT_BORDER = 0.4, 0.03  # of the pixels
SMALLEST, LARGEST = 14, 24  # pixels on a mark's longer side
CENTRED, NEARLY_CENTRED = 1.5, 1.6  # pixels from the middle


def is_centred_mark(images: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which of the images [N, 28, 28] look as MNIST's do: a sparse mark on black, its mass in the middle."""
    mass = images.sum((1, 2), dtype=np.float64).clip(min=1)
    offsets = [images.sum(axis, dtype=np.float64) @ np.arange(SIDE) / mass - SIDE / 2 for axis in (1, 2)]
    sparse = ((images > LIT).mean((1, 2)) < MOST_LIT) & ((border(images) > LIT).mean(-1) < MOST_LIT_BORDER)
    return np.asarray(sparse & (np.hypot(*offsets) < CENTRED))


def is_set_already(image: NDArray[np.uint8]) -> bool:
    """Whether a light mark has the size and place of MNIST's or EMNIST's: not small, not in a corner, not too large."""
    rows, columns = np.nonzero(image > image.max() // 4)
    if not len(rows) or not SMALLEST <= max(np.ptp(rows), np.ptp(columns)) + 1 <= LARGEST:
        return False
    by_mass = math.hypot(*(np.average(axis, weights=image[rows, columns]) - SIDE / 2 for axis in (rows, columns)))
    by_box = math.hypot(*((axis.min() + axis.max() + 1) / 2 - SIDE / 2 for axis in (rows, columns)))
    return bool(min(by_mass, by_box) < NEARLY_CENTRED)


def border(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.concatenate([images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]], axis=-1)
