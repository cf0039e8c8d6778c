"""Interpret an array's shape and values: whether it is one image or many, and which value is white."""

import math
from collections.abc import Iterator

import numpy as np

from edl.data.formats.selector import Selector
from edl.data.formats.streams import Array, Pixels
from edl.errors import FOR_FEATURES, UserError

SMALLEST_SIDE = 8  # pixels: the smallest side of an image that is stored as a flat row
MNIST_PIXELS = 28 * 28
WHITE_LEVELS = (0xFF, 0x3FF, 0xFFF, 0x3FFF, 0xFFFF)  # cameras put 10, 12 or 14 bits in 16
OVERSHOOT = 0.12  # how far resampling may take a float beyond black or white, as a fraction of the white level
DARKEST_WHITE = 16  # fractional values that all stay below this are not on a scale of 0 to 255
NEIGHBOUR_RATIO = 0.9  # in an image, neighbouring pixels differ by less than this fraction of what distant ones do


def is_one_image(start: Array, has_labels: bool, choices: Selector) -> bool:
    """Return whether an array is one image rather than many, judging by its first rows.

    A 2-D array holds one image per row if, with each row folded into a square, vertical neighbours are similar.
    Labelled rows that do not look like images are refused.
    """
    if start.ndim != 2 or start.dtype.kind not in "biuf":
        return start.ndim == 1 or (start.ndim == 3 and start.shape[2] in (1, 3, 4))
    height, width = start.shape
    square = square_shape(width)
    if choices.named(["picture"]) or not (square or has_labels):
        return True
    if square:
        values = start[:200].astype(np.float32)
        line = width // square[0]  # values per line of the folded image
        # The mean difference from the next value, from the one a line below, and from one half a line away.
        with np.errstate(all="ignore"):
            beside, below, far = (np.abs(values[:, gap:] - values[:, :-gap]).mean() for gap in (1, line, line // 2))
        is_like_mnist = width == MNIST_PIXELS and (has_labels or not beside < NEIGHBOUR_RATIO * far)
        if choices.named(["rows"]) or below < NEIGHBOUR_RATIO * far or is_like_mnist or height < 2 * SMALLEST_SIDE:
            if width != MNIST_PIXELS:
                choices.tell(f"Rows of {width:,} values are read as images of {square[0]} × {square[0]}.")
            return False
    cure = choices.cure("rows", "If each row is an image, choose that layout")
    if has_labels:
        advice = cure if square else "Give square images, or arrays [N, H, W]"
        fault = f"its rows of {width:,} values look like features, not the pixels of an image"
        raise UserError(f"{fault}. {advice}; {FOR_FEATURES}")
    choices.tell(f"An array {width:,} wide is read as one image. {cure}.")
    return True


def as_images(blocks: Iterator[Array]) -> Iterator[Pixels]:
    """Convert the blocks of one array to uint8 [N, H, W] or [N, H, W, C].

    The values may span 0 to 255, 0 to 1, or 10 to 16 bits of a uint16.
    """
    white = 0
    for block in map(_shaped, blocks):
        if block.dtype == np.uint8:
            yield block
            continue
        if block.dtype.kind not in "biuf":
            raise UserError(f"its pixels are of type {block.dtype}, not numbers. Save them as uint8")
        low, high = (float(block.min()), float(block.max())) if block.size else (0, 0)
        if not white and high > 0:  # the first block that is not all black sets the white level
            if spans_0_to_1(block):
                white = 1
            elif block.dtype.type is np.uint16:
                white = white_level_for(high)
            else:
                white = 255
        margin = OVERSHOOT * white if block.dtype.kind == "f" and (white == 1 or high > DARKEST_WHITE) else 0
        if not -margin <= low <= high <= white + margin:
            raise _scale_error(block)
        yield (block.astype(np.float32) * (255 / max(white, 1))).round().clip(0, 255).astype(np.uint8)


def spans_0_to_1(values: Array) -> bool:
    """Return whether the values are on a scale of 0 to 1. Refuse fractions that fit neither that nor 0 to 255."""
    peak = float(values.max())
    if 1 + OVERSHOOT < peak < DARKEST_WHITE and (values % 1).any():
        raise _scale_error(values)
    return peak <= 1 + OVERSHOOT


def white_level_for(peak: float) -> int:
    """Return the lowest usual white level that is at least `peak`, or `peak` rounded up if there is none."""
    return next((white for white in WHITE_LEVELS if peak <= white), math.ceil(peak))


def square_shape(length: int) -> tuple[int, ...] | None:
    """Return the shape of the square grey or RGB image that a flat row of this length holds, or None."""
    for channels in (1, 3):
        side = math.isqrt(length // channels)
        if side >= SMALLEST_SIDE and side * side * channels == length:
            return (side, side) if channels == 1 else (side, side, 3)
    return None


def _scale_error(values: Array) -> UserError:
    span = f"{float(values.min()):g} to {float(values.max()):g}"
    cure = f"Give values from 0 to 255 or from 0 to 1, not normalised; {FOR_FEATURES}"
    return UserError(f"its pixels run from {span}. {cure}")


def _shaped(block: Array) -> Array:
    """Reshape a block to [N, H, W] or [N, H, W, C], from flat rows or channels first. Refuse any other shape."""
    shape = square_shape(block.shape[1]) if block.ndim == 2 else None
    if shape:
        return block.reshape(-1, *shape)
    if block.ndim == 4 and block.shape[3] not in (1, 3, 4) and block.shape[1] in (1, 3):
        block = block.transpose(0, 2, 3, 1)
    if block.ndim == 4 and block.shape[3] == 1:
        block = block[..., 0]
    is_colour = block.ndim == 4 and block.shape[3] in (3, 4)
    if 0 in block.shape[1:] or not (block.ndim == 3 or is_colour):
        raise UserError(f"its entries have shape {[*block.shape[1:]]}, not an image's. Give [N, H, W] or [N, H, W, 3]")
    return block
