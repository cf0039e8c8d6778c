"""An image as a map of ink. A pixel's darkness is the share of the paper's light that it takes away."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.data.preprocessing.mnist_layout import border
from edl.data.preprocessing.ruling_lines import Plane, kernel, without_ruling

FAINTEST_INK, CLEAR_INK = 0.035, 0.3  # darkness
GRAIN = 5  # spreads of the paper's own darkness, by which ink stands out
GROUND, LIGHTEST = 0.3, 0.05  # quantiles of darkness: the paper's own, and one spread below it
BLACK, PAPER, MARGIN_CONTRAST = 12, 170, 80  # grey levels
HIDDEN_CONTRAST = 2  # times the grey image's, in one colour alone
LEAST_CHALK = 0.001  # of the pixels
CROP_SIDE = 160  # pixels on the shorter side of a crop of a page. A larger image may show shadows and the table too
TINY_SIDE = 40  # pixels on the shorter side of an image too small to blur


class Ink(NamedTuple):
    darkness: Plane
    faint: float  # the weakest ink that stands out from the paper's grain
    least: float  # that a mark's core must have
    is_crop: bool
    has_margin: bool  # the left or right side is far darker than the other, as where a scan passes the page's edge


def ink_of(image: Image.Image, sees_coloured_paper: bool = True) -> Ink:
    """`image` is in mode L or RGB."""
    colours = np.asarray(image)
    grey = grey_of(colours, sees_coloured_paper) if colours.ndim == 3 else colours
    if _is_light_on_dark(grey):
        # Chalk stands out clearly. A fainter light mark is the bright side of a shadow's edge.
        chalk = _dark_ink(255 - np.atleast_3d(colours).max(2), least=CLEAR_INK)
        if (chalk.darkness > CLEAR_INK).sum() > LEAST_CHALK * grey.size or _has_black_margin(grey):
            return chalk
    return _dark_ink(grey, least=0)


def quantile(values: NDArray[Any], share: float) -> float:
    """Without `np.quantile`'s overhead, which is more than the work on a small scan."""
    return float(np.sort(values, axis=None)[int(share * (values.size - 1))])


def grey_of(colours: NDArray[Any], sees_coloured_paper: bool = True) -> NDArray[Any]:
    """A coloured pen is darkest in the colour that it lacks. On coloured paper, only the paper's own may show it."""
    channels = cv2.split(colours)
    grey = cv2.addWeighted(np.minimum.reduce(channels), 0.5, cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY), 0.5, 0)
    own = max(channels, key=np.mean)
    return own if sees_coloured_paper and own.std() > HIDDEN_CONTRAST * grey.std() else grey


def _dark_ink(grey: NDArray[Any], least: float) -> Ink:
    is_crop = min(grey.shape) <= CROP_SIDE
    levels = grey.astype(np.float32)
    if min(grey.shape) > TINY_SIDE:
        levels = np.asarray(cv2.GaussianBlur(levels, (3, 3) if is_crop else (5, 5), 0.7))
    darkness = _darkness(levels, _crop_paper(levels) if is_crop else _page_paper(levels, _stroke_reach(levels)))
    sample = darkness[::3, ::3]
    ground = quantile(sample, GROUND)
    grain = GRAIN * (ground - quantile(sample, LIGHTEST))
    if is_crop:
        faint = min(max(FAINTEST_INK, grain), CLEAR_INK)
        core = 1.2 * faint
    else:
        faint = min(max(2 * FAINTEST_INK, grain), 1)
        core = 1.5 * faint
    left, right = quantile(grey[:, 0], 0.5), quantile(grey[:, -1], 0.5)
    has_margin = min(grey.shape) > TINY_SIDE and abs(left - right) > MARGIN_CONTRAST
    return Ink(without_ruling(darkness - ground, faint, is_crop), faint, max(least, core), is_crop, has_margin)


def _darkness(levels: Plane, paper: NDArray[Any]) -> Plane:
    floor = 0.4 * paper.max() + 1  # keeps the grain of a dark table from passing for ink
    return np.asarray((paper - levels) / np.maximum(paper, floor))


def _page_paper(levels: Plane, reach: int) -> Plane:
    """A closing wider than the strokes leaves the paper, with the edges of shadows and of the table in place."""
    smooth = cv2.blur(levels, (3, 3)).astype(np.uint8)
    padded = cv2.copyMakeBorder(smooth, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
    paper = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, kernel(2 * reach + 1))
    return paper[reach:-reach, reach:-reach].astype(np.float32)


def _crop_paper(levels: Plane) -> NDArray[Any]:
    """What lies along a crop's edge is ink too, and its paper is even enough to find at a third of the size."""
    side = min(levels.shape)
    coarse = cv2.resize(cv2.blur(levels, (3, 3)), None, fx=1 / 3, fy=1 / 3) if side > TINY_SIDE else levels
    reach = max(3, side // 3) * len(coarse) // len(levels)
    return cv2.resize(cv2.morphologyEx(coarse, cv2.MORPH_CLOSE, kernel(2 * reach + 1)), levels.shape[::-1])


def _stroke_reach(levels: Plane) -> int:
    """The least reach that takes in most of the sharp-edged ink. A wider one would take in narrow shadows too."""
    widest = int(max(min(levels.shape) // 6, max(levels.shape) // 10))
    reaches = [max(2, widest // 4), widest // 2, widest]
    half = levels[::2, ::2]
    down, across = np.gradient(half)
    sharpness = down**2 + across**2
    found = [(_darkness(half, _page_paper(half, max(1, reach // 3))) ** 2 * sharpness).sum() for reach in reaches]
    enough = 0.85 * found[-1]
    return next(reach for reach, amount in zip(reaches, found, strict=True) if amount >= enough)


def _is_light_on_dark(grey: NDArray[Any]) -> bool:
    """Ink is the side on which pixels stray furthest from their surroundings."""
    if quantile(grey[::2, ::2], 0.5) > PAPER:
        return False
    if _has_black_margin(grey):
        return True
    if min(grey.shape) <= TINY_SIDE:  # a bold digit may cover most of a tight crop, but not its corners
        corners = grey[np.ix_([0, -1], [0, -1])]
        return bool(np.median(corners) < (int(grey.min()) + int(grey.max())) / 2)
    surroundings = cv2.medianBlur(cv2.resize(grey, (40, 40), interpolation=cv2.INTER_AREA), 13)
    straying = grey.astype(np.float32) - cv2.resize(surroundings, grey.shape[::-1])
    return bool((straying * straying * straying).sum() > 0)


def _has_black_margin(grey: NDArray[Any]) -> bool:
    return quantile(border(grey), 0.8) < BLACK
