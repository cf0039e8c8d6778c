"""MNIST's layout: one light mark on black, 20 pixels on its longer side, centred by mass in 28 × 28."""

import math

import numpy as np
from numpy.typing import NDArray

SIDE = 28
INK_LEVEL = 16  # the grey level above which a pixel counts as ink
MAX_INK_SHARE = 0.4  # of all pixels
MAX_BORDER_INK_SHARE = 0.03  # of the border's pixels
MIN_MARK_SIZE, MAX_MARK_SIZE = 14, 24  # pixels on the longer side
# Distances from the image's centre, in pixels.
MAX_MASS_OFFSET = 1.5
MAX_MASS_OR_BOX_OFFSET = 1.6


def is_centred_mark(images: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return a mask of the images [N, 28, 28] that look like MNIST's: a sparse mark on black, centred by mass."""
    mass = images.sum((1, 2), dtype=np.float64).clip(min=1)
    offsets = [images.sum(axis, dtype=np.float64) @ np.arange(SIDE) / mass - SIDE / 2 for axis in (1, 2)]
    is_sparse = (images > INK_LEVEL).mean((1, 2)) < MAX_INK_SHARE
    has_black_border = (border(images) > INK_LEVEL).mean(-1) < MAX_BORDER_INK_SHARE
    return np.asarray(is_sparse & has_black_border & (np.hypot(*offsets) < MAX_MASS_OFFSET))


def has_mnist_size_and_position(image: NDArray[np.uint8]) -> bool:
    """Return whether a light mark has the size of MNIST's or EMNIST's, and is centred by mass or by bounding box."""
    rows, columns = np.nonzero(image > image.max() // 4)
    if not len(rows) or not MIN_MARK_SIZE <= max(np.ptp(rows), np.ptp(columns)) + 1 <= MAX_MARK_SIZE:
        return False
    mass_offset = math.hypot(*(np.average(axis, weights=image[rows, columns]) - SIDE / 2 for axis in (rows, columns)))
    box_offset = math.hypot(*((axis.min() + axis.max() + 1) / 2 - SIDE / 2 for axis in (rows, columns)))
    return bool(min(mass_offset, box_offset) < MAX_MASS_OR_BOX_OFFSET)


def border(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the pixels along the four edges of each image."""
    return np.concatenate([images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]], axis=-1)
