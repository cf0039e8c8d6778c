"""Separating ink from paper. A pixel's darkness is the share of the paper's light that it absorbs."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.data.preprocessing.mnist_layout import border
from edl.data.preprocessing.ruling_lines import Plane, kernel, without_ruling

FAINTEST_INK, CLEAR_INK = 0.035, 0.3  # darkness
# The paper's own darkness is the first quantile. Its spread, which measures the grain, is the gap to the second.
PAPER_QUANTILE, LIGHT_QUANTILE = 0.3, 0.05
NOISE_SPREADS = 5  # ink must be darker than the paper by this many spreads
BLACK = 12  # the grey level below which a border is black
PAPER = 170  # an image whose median grey level is above this is on light paper
MARGIN_CONTRAST = 80  # grey levels between the left and right edges, if one is a dark margin
CHANNEL_CONTRAST = 2  # one colour channel replaces the grey image if it has this many times the contrast
MIN_CHALK_SHARE = 0.001  # of the pixels, for light writing on a dark background
CROP_SIDE = 160  # an image up to this many pixels on its shorter side is a crop. Larger ones may show shadows or a desk
TINY_SIDE = 40  # an image up to this many pixels on its shorter side is too small to blur


class Ink(NamedTuple):
    """An ink map: each pixel's darkness, and the thresholds for reading it."""

    darkness: Plane
    noise_floor: float  # the lowest darkness that stands out from the paper's grain
    min_core: float  # the darkness that a mark's core must reach
    is_crop: bool  # a small part of a page, rather than a whole photo or scan
    has_dark_margin: bool  # the left or right edge is far darker than the other, as when a scan overruns the page


def extract_ink(image: Image.Image, allows_coloured_paper: bool = True) -> Ink:
    """Return the ink map of an image in mode L or RGB, whether its writing is dark on light or light on dark."""
    colours = np.asarray(image)
    grey = grey_of(colours, allows_coloured_paper) if colours.ndim == 3 else colours
    if _is_light_on_dark(grey):
        # Chalk stands out clearly. A fainter light mark is the bright side of a shadow's edge.
        chalk = _dark_ink(255 - np.atleast_3d(colours).max(2), min_core=CLEAR_INK)
        if (chalk.darkness > CLEAR_INK).sum() > MIN_CHALK_SHARE * grey.size or _has_black_margin(grey):
            return chalk
    return _dark_ink(grey, min_core=0)


def quantile(values: NDArray[Any], share: float) -> float:
    """Return a quantile without `np.quantile`'s overhead, which exceeds the work itself on a small scan."""
    return float(np.sort(values, axis=None)[int(share * (values.size - 1))])


def grey_of(colours: NDArray[Any], allows_coloured_paper: bool = True) -> NDArray[Any]:
    """Convert RGB to a grey in which coloured ink stays dark.

    Coloured ink is darkest in the channel that it lacks, so blend in each pixel's darkest channel. On coloured paper,
    the ink may show only in the paper's brightest channel, which is then used alone.
    """
    channels = cv2.split(colours)
    grey = cv2.addWeighted(np.minimum.reduce(channels), 0.5, cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY), 0.5, 0)
    paper_channel = max(channels, key=np.mean)
    if allows_coloured_paper and paper_channel.std() > CHANNEL_CONTRAST * grey.std():
        return paper_channel
    return grey


def _dark_ink(grey: NDArray[Any], min_core: float) -> Ink:
    """Return the ink map of dark writing on lighter paper."""
    is_crop = min(grey.shape) <= CROP_SIDE
    levels = grey.astype(np.float32)
    if min(grey.shape) > TINY_SIDE:
        levels = np.asarray(cv2.GaussianBlur(levels, (3, 3) if is_crop else (5, 5), 0.7))
    paper = _crop_paper(levels) if is_crop else _page_paper(levels, _closing_radius(levels))
    darkness = _darkness(levels, paper)
    sample = darkness[::3, ::3]
    paper_darkness = quantile(sample, PAPER_QUANTILE)
    noise = NOISE_SPREADS * (paper_darkness - quantile(sample, LIGHT_QUANTILE))
    if is_crop:
        noise_floor = min(max(FAINTEST_INK, noise), CLEAR_INK)
        core = 1.2 * noise_floor
    else:
        noise_floor = min(max(2 * FAINTEST_INK, noise), 1)
        core = 1.5 * noise_floor
    left, right = quantile(grey[:, 0], 0.5), quantile(grey[:, -1], 0.5)
    has_dark_margin = min(grey.shape) > TINY_SIDE and abs(left - right) > MARGIN_CONTRAST
    darkness = without_ruling(darkness - paper_darkness, noise_floor, is_crop)
    return Ink(darkness, noise_floor, max(min_core, core), is_crop, has_dark_margin)


def _darkness(levels: Plane, paper: NDArray[Any]) -> Plane:
    floor = 0.4 * paper.max() + 1  # keeps the grain of a dark desk from passing for ink
    return np.asarray((paper - levels) / np.maximum(paper, floor))


def _page_paper(levels: Plane, radius: int) -> Plane:
    """Estimate a page's background by a closing wider than the strokes, which keeps the edges of shadows in place."""
    smooth = cv2.blur(levels, (3, 3)).astype(np.uint8)
    padded = cv2.copyMakeBorder(smooth, radius, radius, radius, radius, cv2.BORDER_REPLICATE)
    paper = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, kernel(2 * radius + 1))
    return paper[radius:-radius, radius:-radius].astype(np.float32)


def _crop_paper(levels: Plane) -> NDArray[Any]:
    """Estimate a crop's background, which is even enough to compute at a third of the size.

    Unlike on a page, the border is not replicated, so whatever lies along an edge counts as ink.
    """
    side = min(levels.shape)
    coarse = cv2.resize(cv2.blur(levels, (3, 3)), None, fx=1 / 3, fy=1 / 3) if side > TINY_SIDE else levels
    radius = max(3, side // 3) * len(coarse) // len(levels)
    return cv2.resize(cv2.morphologyEx(coarse, cv2.MORPH_CLOSE, kernel(2 * radius + 1)), levels.shape[::-1])


def _closing_radius(levels: Plane) -> int:
    """Return the smallest radius that captures most sharp-edged ink. A larger one would capture narrow shadows too."""
    widest = int(max(min(levels.shape) // 6, max(levels.shape) // 10))
    radii = [max(2, widest // 4), widest // 2, widest]
    half = levels[::2, ::2]
    down, across = np.gradient(half)
    sharpness = down**2 + across**2
    ink_amounts = [(_darkness(half, _page_paper(half, max(1, radius // 3))) ** 2 * sharpness).sum() for radius in radii]
    enough = 0.85 * ink_amounts[-1]
    return next(radius for radius, amount in zip(radii, ink_amounts, strict=True) if amount >= enough)


def _is_light_on_dark(grey: NDArray[Any]) -> bool:
    """Return whether the writing is lighter than its background."""
    if quantile(grey[::2, ::2], 0.5) > PAPER:
        return False
    if _has_black_margin(grey):
        return True
    if min(grey.shape) <= TINY_SIDE:  # a bold digit may cover most of a tight crop, but not its corners
        corners = grey[np.ix_([0, -1], [0, -1])]
        return bool(np.median(corners) < (int(grey.min()) + int(grey.max())) / 2)
    # Pixels differ most from their surroundings in the ink's direction, so the residual's skew gives the answer.
    surroundings = cv2.medianBlur(cv2.resize(grey, (40, 40), interpolation=cv2.INTER_AREA), 13)
    residual = grey.astype(np.float32) - cv2.resize(surroundings, grey.shape[::-1])
    return bool((residual * residual * residual).sum() > 0)


def _has_black_margin(grey: NDArray[Any]) -> bool:
    return quantile(border(grey), 0.8) < BLACK
