"""Render laid-out lines as ink, with the faults of a pen or a printer."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from edl.apps.numbers.regions import Region
from edl.apps.numbers.synthetic.glyphs import Glyph
from edl.apps.numbers.synthetic.lines import PlacedGlyph, Point, WrittenLine
from edl.apps.numbers.synthetic.sampler import GreyLevels, Sampler
from edl.data.formats.streams import Pixels

MAX_DISTORTION = 0.06  # the largest standard deviation of the elastic distortion, in digit heights
# Shares of printed sheets.
CORRUPTED_SHARE = 0.45  # whose hairlines are broken
DOTTED_SHARE = 0.25  # from a thermal or a dot-matrix printer
SUPERSAMPLING = 2  # strokes are drawn at this many times the final size
SUBPIXEL_BITS = 4  # fractional bits of the coordinates given to OpenCV


class InkLayer:
    """The ink of one sheet, all written with one pen."""

    def __init__(self, shape: tuple[int, int], height: float, thinness: float, sampler: Sampler) -> None:
        """`height` is a digit's height in pixels. `thinness` runs from 0, for the boldest pen, to 1."""
        self.glyphs = np.zeros(shape, np.uint8)
        self.strokes = np.zeros((SUPERSAMPLING * shape[0], SUPERSAMPLING * shape[1]), np.uint8)
        self.height, self.sampler = height, sampler
        self.ink_threshold = thinness * min(height / 22, 1)
        self.pen_width = max(1, round(SUPERSAMPLING * height * (0.15 - 0.14 * thinness) - 0.5))

    def write(self, line: WrittenLine, left: float, row: float, slope: float) -> Region:
        """Draw a line, and return its region. `left` and `row` locate the middle of its left end, in pixels."""
        transform = self.height * np.array([[1, slope], [0, 1]])
        corner = np.array([left, row])
        for placed in line.glyphs:
            if placed.glyph:
                x = self.height * (placed.left + placed.width / 2)
                self._stamp(placed.glyph, placed, (left + x, row + self.height * placed.middle + slope * x), slope)
        for stroke in line.strokes:
            level = self.sampler.randint(130, 255) if self.sampler.chance(0.15) else 255
            points = (SUPERSAMPLING * (stroke @ transform + corner) + 0.5).astype(np.int32)
            cv2.polylines(self.strokes, [points], False, level, max(self.pen_width - (level < 160), 1))
        for corners, level in line.polygons:
            fixed = SUPERSAMPLING * (corners @ transform + corner) * (1 << SUBPIXEL_BITS)
            cv2.fillConvexPoly(self.strokes, fixed.astype(np.int32), level, cv2.LINE_AA, SUBPIXEL_BITS)
        for x, y in line.dots:
            dot = [(x, y), (x + self.sampler.normal(0.035), y + self.sampler.normal(0.025))]
            dot_width = self.pen_width + self.sampler.randint(0, 3)
            draw_stroke(self.strokes, SUPERSAMPLING * (dot @ transform + corner), dot_width)
        middle, height = line.extent()
        width = self.height * line.width
        return Region(left, left + width, row + self.height * middle + slope * width / 2, self.height * height, slope)

    def erase(self, left: float, top: float, right: float, bottom: float) -> None:
        for layer, scale in ((self.glyphs, 1), (self.strokes, SUPERSAMPLING)):
            x, y, end_x, end_y = (max(round(scale * side), 0) for side in (left, top, right, bottom))
            layer[y:end_y, x:end_x] = 0

    def darkness(self, is_by_hand: bool) -> GreyLevels:
        """Return the ink's darkness from 0 to 1, with random effects of the pen or the printer."""
        sampler, strokes, glyphs = self.sampler, self.strokes, self.glyphs
        if (
            is_by_hand and self.pen_width > 2 and sampler.chance(0.25)
        ):  # a broad nib, whose horizontal strokes are hairlines
            strokes = np.asarray(cv2.erode(strokes, np.ones((self.pen_width - 1, 1), np.uint8)), np.uint8)
        levels = (np.arange(256) - 255 * self.ink_threshold) / (1 - self.ink_threshold) * sampler.uniform(1, 1.8)
        if not is_by_hand and sampler.chance(CORRUPTED_SHARE):
            strength = sampler.uniform(0.1, 0.3)
            noise = sampler.smooth_noise(glyphs.shape, max(2, self.height * sampler.uniform(0.1, 0.3)))
            glyphs = (glyphs * (1 + strength * noise)).clip(0, 255).astype(np.uint8)
        inked = cv2.LUT(glyphs, levels.clip(0, 255).astype(np.uint8))
        ink = np.maximum(inked, cv2.resize(strokes, glyphs.shape[::-1], interpolation=cv2.INTER_AREA))
        if is_by_hand and self.height > 16 and sampler.chance(0.7):
            ink = _distorted(ink, self.height, sampler)
        if is_by_hand and self.height > 16 and sampler.chance(0.12):  # a flexible nib, whose downstrokes swell
            ink = cv2.dilate(ink, np.ones((1, 2 + (self.height > 28 and sampler.chance(0.5))), np.uint8))
        if not is_by_hand and self.height > 15 and sampler.chance(DOTTED_SHARE):
            ink = _in_dots(ink, self.height, sampler)
        variation = 0.3 * sampler.random() ** 2
        pressure = 1 + variation * sampler.smooth_noise(ink.shape, max(4, self.height * sampler.uniform(0.15, 0.6)))
        return np.asarray(ink * pressure.clip(0.4, 1.1) / 255, np.float32)

    def _stamp(self, glyph: Glyph, placed: PlacedGlyph, centre: Point, slope: float) -> None:
        """Draw a glyph image about `centre`, scaled, slanted and tilted as it was placed."""
        across = self.height * placed.width / (glyph.right - glyph.left)
        down = self.height * placed.height / (glyph.bottom - glyph.top)
        shear, tilt = -across * glyph.lean - down * placed.slant, across * slope
        x, y = (glyph.left + glyph.right - 1) / 2, (glyph.top + glyph.bottom - 1) / 2
        reach = int(self.height * max(placed.width, placed.height)) + 2
        left, top = max(int(centre[0]) - reach, 0), max(int(centre[1]) - reach, 0)
        window = self.glyphs[top : max(int(centre[1]) + reach, 0), left : max(int(centre[0]) + reach, 0)]
        if window.size:
            right, below = centre[0] - 0.5 - left - across * x - shear * y, centre[1] - 0.5 - top - tilt * x - down * y
            transform = np.array([[across, shear, right], [tilt, down, below]])
            np.maximum(window, cv2.warpAffine(glyph.pixels, transform, window.shape[::-1]), out=window)


def _distorted(image: Pixels, height: float, sampler: Sampler) -> Pixels:
    """Apply an elastic distortion scaled to digits of this height, so that no digit is seen twice."""
    rows, columns = (np.arange(side, dtype=np.float32) for side in image.shape)
    reach = height * sampler.uniform(0, MAX_DISTORTION)
    across, down = (reach * sampler.smooth_noise(image.shape, height / 2) for _ in range(2))
    moved = cv2.remap(image, across + columns, down + rows[:, None], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.uint8)


def _in_dots(ink: Pixels, height: float, sampler: Sampler) -> Pixels:
    """Print ink again as a coarse matrix of dots, of which some fail, singly or in whole columns."""
    pitch = height / sampler.uniform(10, min(height, 22))
    coarse = cv2.resize(ink, None, fx=1 / pitch, fy=1 / pitch, interpolation=cv2.INTER_AREA)
    dots = np.clip((coarse / max(int(coarse.max()), 1) - sampler.uniform(0.1, 0.3)) * sampler.uniform(3, 8), 0, 1)
    dots *= sampler.arrays.random(dots.shape) > sampler.choice([0, 0.05, 0.15])
    dots *= 1 - 0.85 * (sampler.arrays.random(dots.shape[1]) < sampler.choice([0, 0, 0.04, 0.12]))
    resampling = sampler.choice([cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR])
    printed = cv2.resize((255 * dots).astype(np.uint8), ink.shape[::-1], interpolation=resampling)
    if pitch > 2 and sampler.chance(0.4):  # the rows of pins leave gaps between them
        printed = printed * (0.65 - 0.35 * np.cos(2 * np.pi * np.arange(len(ink)) * len(dots) / len(ink)))[:, None]
    return np.asarray(printed, np.uint8)


def draw_stroke(layer: Pixels, points: ArrayLike, width: int, level: int = 255) -> None:
    """Draw an anti-aliased polyline with subpixel precision."""
    fixed = (np.array(points) * (1 << SUBPIXEL_BITS)).astype(np.int32)
    cv2.polylines(layer, [fixed], False, level, width, cv2.LINE_AA, SUBPIXEL_BITS)
