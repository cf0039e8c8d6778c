"""A picture as a map of ink: the share of the paper's light that each pixel takes away."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.apps.handwriting.ruling import Plane, without_ruling

FAINTEST_INK, CLEAR_INK = 0.035, 0.3
# Up to this shorter side a picture is a cutting of a page. A larger one may show shadows and the table too.
CUTTING_SIDE = 160


class Ink(NamedTuple):
    darkness: Plane
    faint: float  # the weakest ink that stands out from the paper's grain
    least: float  # that a mark's core must have
    is_cutting: bool


def ink_of(picture: Image.Image) -> Ink:
    """`picture` is in mode L or RGB."""
    colours = np.asarray(picture)
    grey: NDArray[Any] = colours
    if colours.ndim == 3:  # a coloured pen is darkest in the colour that it lacks
        darkest = np.minimum.reduce(cv2.split(colours))
        grey = cv2.addWeighted(darkest, 0.5, cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY), 0.5, 0)
    if _is_light_on_dark(grey):
        # Chalk stands out clearly. A fainter light mark is the bright side of a shadow's edge.
        chalk = _dark_ink(255 - (colours.max(2) if colours.ndim == 3 else grey), CLEAR_INK)
        if (chalk.darkness > CLEAR_INK).sum() > 0.001 * grey.size or _margin_level(grey) < 12:
            return chalk
    return _dark_ink(grey, 0)


def quantiles(values: NDArray[Any], *shares: float) -> list[float]:
    """Without `np.quantile`'s overhead, which is more than the work on a small scan."""
    ordered = np.sort(values, axis=None)
    return [float(ordered[int(share * (len(ordered) - 1))]) for share in shares]


def _dark_ink(grey: NDArray[Any], least: float) -> Ink:
    is_cutting, levels = min(grey.shape) <= CUTTING_SIDE, grey.astype(np.float32)
    if min(grey.shape) > 40:
        levels = np.asarray(cv2.GaussianBlur(levels, (3, 3) if is_cutting else (5, 5), 0.7))
    reach = max(3, min(grey.shape) // 3) if is_cutting else _stroke_reach(levels)
    darkness = _darkening(levels, reach, is_cutting)
    low, ground = quantiles(darkness[::3, ::3], 0.05, 0.3)
    darkness -= ground
    faint = min(
        max(FAINTEST_INK if is_cutting else 2 * FAINTEST_INK, 5 * (ground - low)), CLEAR_INK if is_cutting else 1
    )
    return Ink(
        without_ruling(darkness, faint, is_cutting), faint, max(least, (1.2 if is_cutting else 1.5) * faint), is_cutting
    )


def _darkening(levels: Plane, reach: int, is_cutting: bool = False) -> Plane:
    """A closing wider than the strokes leaves the paper, with the edges of shadows and of the table in place."""
    if is_cutting:  # what lies along its edge is ink too; its paper is even enough to find at a third of the size
        coarse = cv2.resize(cv2.blur(levels, (3, 3)), None, fx=1 / 3, fy=1 / 3) if min(levels.shape) > 40 else levels
        square = np.ones((2 * (reach * len(coarse) // len(levels)) + 1,) * 2, np.uint8)
        light = cv2.resize(cv2.morphologyEx(coarse, cv2.MORPH_CLOSE, square), levels.shape[::-1])
    else:
        padded = cv2.copyMakeBorder(
            cv2.blur(levels, (3, 3)).astype(np.uint8), reach, reach, reach, reach, cv2.BORDER_REPLICATE
        )
        paper = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((2 * reach + 1,) * 2, np.uint8))
        light = paper[reach:-reach, reach:-reach].astype(np.float32)
    # The floor keeps the grain of a dark table from passing for ink.
    return np.asarray((light - levels) / np.maximum(light, 0.4 * light.max() + 1))


def _stroke_reach(levels: Plane) -> int:
    """The least reach that takes in the sharp-edged ink. A wider one would take in narrow shadows too."""
    widest, half = int(max(min(levels.shape) // 6, max(levels.shape) // 10)), levels[::2, ::2]
    down, across = np.gradient(half)
    sharpness, reaches = down**2 + across**2, [max(2, widest // 4), widest // 2, widest]
    found = [(_darkening(half, max(1, reach // 3)) ** 2 * sharpness).sum() for reach in reaches]
    return next(reach for reach, amount in zip(reaches, found, strict=True) if amount >= 0.85 * found[-1])


def _is_light_on_dark(grey: NDArray[Any]) -> bool:
    """Ink is the side on which pixels stray furthest from their surroundings."""
    (middle,) = quantiles(grey[::2, ::2], 0.5)
    if middle > 170 or _margin_level(grey) < 12:
        return middle <= 170
    coarse = cv2.medianBlur(cv2.resize(grey, (40, 40), interpolation=cv2.INTER_AREA), 13)
    if min(grey.shape) <= 40:  # a bold digit may cover most of a tight crop, but not its corners
        return bool(
            np.median(grey[:: len(grey) - 1 or 1, :: grey.shape[1] - 1 or 1]) < (int(grey.min()) + int(grey.max())) / 2
        )
    straying = grey.astype(np.float32) - cv2.resize(coarse, grey.shape[::-1])
    return bool((straying * straying * straying).sum() > 0)


def _margin_level(grey: NDArray[Any]) -> float:
    return quantiles(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]), 0.8)[0]
