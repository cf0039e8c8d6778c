"""Lay out a text as handwriting or print, and render it as ink.

Unless stated otherwise, lengths are in digit heights, measured rightward and down from the line's middle.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from edl.apps.numbers.regions import Region
from edl.apps.numbers.synthetic.glyphs import FONTS, Glyph, Hands, printed
from edl.apps.numbers.synthetic.sampler import GreyLevels, Sampler
from edl.data.formats.streams import Pixels

Point = tuple[float, float]
REAL_SHARES = (0, 0, 0.3, 0.5, 0.5, 1)  # choices for the share of a writer's digits that are MNIST's, not synthetic
MIN_ASPECT = 0.45  # width / height; a narrower 8 or 9 is a single stroke, like a 1
MAX_ASPECT = 1.15  # width / height of a glyph, before its writer's widening
PEN_PATH_SLANT = 0.1  # the slant that pen paths already have, as a shift per unit of height
MAX_DISTORTION = 0.05  # the largest standard deviation of the elastic distortion, in digit heights
CORRUPTED_SHARE = 0.5  # share of printed sheets whose hairlines are broken
SUPERSAMPLING = 2  # strokes are drawn at this many times the final size
SUBPIXEL_BITS = 4  # fractional bits of the coordinates given to OpenCV
BEZIER = np.array([[(1 - t) ** 2, 2 * t * (1 - t), t**2] for t in np.linspace(0, 1, 7)])


class PlacedGlyph(NamedTuple):
    glyph: Glyph | None  # None for a pen path, which is in the line's `strokes`
    left: float
    middle: float
    width: float
    height: float
    slant: float


@dataclass
class WrittenLine:
    """A text that has been laid out but not yet rendered."""

    width: float = 0.0
    glyphs: list[PlacedGlyph] = field(default_factory=list)
    strokes: list[ArrayLike] = field(default_factory=list)
    dots: list[Point] = field(default_factory=list)

    def extent(self) -> tuple[float, float]:
        """Return the line's middle and height, halfway between those of its average glyph and of its bounding box."""
        tops = [each.middle - each.height / 2 for each in self.glyphs] or [-0.5]
        bottoms = [each.middle + each.height / 2 for each in self.glyphs] or [0.5]
        top, bottom = (min(tops) + sum(tops) / len(tops)) / 2, (max(bottoms) + sum(bottoms) / len(bottoms)) / 2
        return (top + bottom) / 2, bottom - top


class Printer:
    """Lays out texts in one random font and style."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.font = sampler, sampler.choice(FONTS)
        self.widening = sampler.log_uniform(0.75, 1.2)
        self.spacing = sampler.uniform(-0.06, 0.12)
        self.point_height = sampler.uniform(0.3, 0.6) if sampler.chance(0.3) else 0  # older print raises the point
        self.thinness = sampler.uniform(0, 0.36)
        self.slant = sampler.normal(0.05)

    def lay_out(self, text: str) -> WrittenLine:
        line = WrittenLine()
        for character in text.replace("=", "-").replace("_", "-"):
            glyph = printed(character.replace("°", "o"), self.font)
            height = 0.6 if character == "°" else 1
            width = height * self.widening * (glyph.right - glyph.left) / (glyph.bottom - glyph.top)
            if character == "-":  # a hyphen or a minus
                width *= self.sampler.uniform(1, 1.9)
            middle = self.sampler.normal(0.015) - {".": self.point_height, "°": 0.4}.get(character, 0)
            line.glyphs.append(PlacedGlyph(glyph, line.width, middle, width, height, self.slant))
            line.width += width + self.spacing
        line.width -= self.spacing
        return line


class Writer:
    """Lays out texts in one random style of handwriting."""

    def __init__(self, hands: Hands, sampler: Sampler) -> None:
        self.hands, self.sampler = hands, sampler
        self.real_share = sampler.choice(REAL_SHARES)
        self.slant = sampler.gauss(0.1, 0.17) if sampler.chance(0.72) else sampler.uniform(0.3, 0.8)
        self.widening = sampler.log_uniform(0.75, 2)
        self.spacing = sampler.uniform(-0.05, 0.2) if sampler.chance(0.8) else sampler.uniform(0.2, 0.6)
        self.unevenness = sampler.uniform(0.3, 1.4)
        self.zero_height = sampler.uniform(0.5, 0.85) if sampler.chance(0.4) else 1
        self.tails = sampler.uniform(0.15, 0.5) if sampler.chance(0.25) else 0  # how far 4, 7 and 9 descend
        self.joining = sampler.choice([0, 0, 0, 0.1, 0.25])
        self.thinness = sampler.uniform(0.35, 0.76)

    def lay_out(self, text: str) -> WrittenLine:
        line, sampler = WrittenLine(), self.sampler
        shrinking = sampler.uniform(0, 0.08) if sampler.chance(0.3) and len(text) < 8 else 0
        lifted = None  # where the pen left the last glyph
        for place, character in enumerate(text):
            is_zero_again = text[place - 1 : place + 1] == "00"
            if place:
                gap = max(self.spacing + sampler.normal(0.07 * self.unevenness) - 0.06 * is_zero_again, -0.12)
                is_overlapping = sampler.chance(0.04) and text[place - 1 : place + 1].isdecimal()
                line.width += -min(0.3 * line.glyphs[-1].width, sampler.uniform(0.1, 0.25)) if is_overlapping else gap
            if character in " .,-=_/":
                self._add_mark(line, character)
                lifted = None
                continue
            size = 1 - shrinking * place
            if not place and sampler.chance(0.3 if character == "1" else 0.1):
                size *= sampler.uniform(1.1, 1.45)
            start, end = self._add_glyph(line, character, size, is_in_word=text.isalpha() and place > 0)
            if lifted is not None and sampler.chance(self.joining + 0.4 * (is_zero_again or text.isalpha())):
                control = (lifted + start) / 2 + (sampler.normal(0.1), sampler.gauss(0.1, 0.1))
                line.strokes.append(_curve(lifted, control, start))
            lifted = end
        return line

    def _add_glyph(self, line: WrittenLine, character: str, size: float, is_in_word: bool) -> np.ndarray:
        """Append a character to the line. Return the points where the pen comes down and where it lifts."""
        sampler = self.sampler
        glyph = self.hands.pick(character, sampler.chance(self.real_share), sampler)
        height = size * math.exp(sampler.normal(0.09 * self.unevenness))
        width = height * self.widening * min(glyph.width, MAX_ASPECT) * math.exp(sampler.normal(0.12))
        if character != "1":
            width = max(width, MIN_ASPECT * height)
        middle, slant = sampler.normal(0.06 * self.unevenness), self.slant + sampler.normal(0.07)
        if character == "0" or is_in_word:
            share = sampler.choice([0.55, 0.6, 1]) if is_in_word else self.zero_height * sampler.uniform(0.9, 1.05)
            middle += height * (1 - share) * sampler.uniform(0, 0.5)
            height, width = share * height, share**0.5 * width
        elif character in "479":
            height, middle = height + self.tails, middle + self.tails / 2
        left, line.width = line.width, line.width + width
        if isinstance(glyph, Glyph):
            line.glyphs.append(PlacedGlyph(glyph, left, middle, width, height, slant))
            ends = np.array([[0.35, -0.38], [0.7, -0.42 if character in "0589" else 0.42]])
            return np.asarray(ends @ [[width, 0], [-slant * height, height]] + (left, middle))
        line.glyphs.append(PlacedGlyph(None, left, middle, width, height, slant))
        pen_width = 0.08  # which the path's own extent does not include
        stretch = max(width - pen_width, 0) / glyph.width
        shape = np.array([[stretch, 0], [(PEN_PATH_SLANT - slant) * height, height - pen_width]])
        strokes = [stroke @ shape + (left + pen_width / 2, middle) for stroke in glyph.strokes]
        line.strokes += strokes
        return np.array([strokes[0][0], strokes[-1][-1]])

    def _add_mark(self, line: WrittenLine, mark: str) -> None:
        """Append a space, point, comma, slash or dash to the line."""
        sampler, left = self.sampler, line.width + self.sampler.uniform(0.02, 0.15)
        if mark == " ":
            width = sampler.uniform(0.1, 0.35)
        elif mark == ".":
            width = sampler.uniform(0.08, 0.25)
            down = sampler.gauss(0.42, 0.08) if sampler.chance(0.9) else sampler.normal(0.15)
            line.dots.append((left + 0.04 - self.slant * down, down))
        elif mark == ",":
            width, top, length = sampler.uniform(0.1, 0.35), sampler.gauss(0.36, 0.07), sampler.uniform(0.24, 0.5)
            x, back = left + 0.1 - self.slant * top, length * sampler.uniform(0, 0.7)
            line.strokes.append(
                [(x, top), (x - back * sampler.uniform(0, 0.5), top + length / 2), (x - back, top + length)]
            )
        elif mark == "/":
            reach, width = sampler.uniform(0.6, 0.9), sampler.uniform(0.4, 0.85)
            lean = width * sampler.uniform(0.2, 0.5) + max(self.slant, 0) * reach
            line.strokes.append([(left + width / 2 + lean, -reach), (left + width / 2 - lean, reach)])
        else:
            width = sampler.uniform(0.8, 2) if mark == "_" else sampler.uniform(0.3, 0.75)
            down, rise = sampler.gauss(0.03, 0.12 if mark == "-" else 0.22), width * sampler.gauss(0.03, 0.09)
            dashes = []
            for row in (down - sampler.uniform(0.07, 0.16), down + 0.12) if mark == "=" else (down,):
                dashes.append([(left, row), (left + width / 2, row + sampler.normal(0.02)), (left + width, row - rise)])
            line.strokes += [np.concatenate(dashes)] if sampler.chance(0.35) else dashes  # the pen may stay down
        line.width = left + width


def _curve(start: ArrayLike, control: ArrayLike, end: ArrayLike) -> np.ndarray:
    """Return points along a quadratic Bézier curve."""
    return np.asarray(BEZIER @ np.array([start, control, end]))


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
        for x, y in line.dots:
            dot = [(x, y), (x + self.sampler.normal(0.035), y + self.sampler.normal(0.025))]
            dot_width = self.pen_width + self.sampler.randint(0, 3)
            draw_stroke(self.strokes, SUPERSAMPLING * (dot @ transform + corner), dot_width)
        middle, height = line.extent()
        width = self.height * line.width
        return Region(left, left + width, row + self.height * middle + slope * width / 2, self.height * height, slope)

    def darkness(self, is_by_hand: bool) -> GreyLevels:
        """Return the ink's darkness from 0 to 1, with random effects of the pen or the printer."""
        sampler, strokes, glyphs = self.sampler, self.strokes, self.glyphs
        if self.pen_width > 2 and sampler.chance(0.2):  # a broad nib, whose horizontal strokes are hairlines
            strokes = np.asarray(cv2.erode(strokes, np.ones((self.pen_width - 1, 1), np.uint8)), np.uint8)
        levels = (np.arange(256) - 255 * self.ink_threshold) / (1 - self.ink_threshold) * sampler.uniform(1, 1.8)
        if not is_by_hand and sampler.chance(CORRUPTED_SHARE):
            strength = sampler.uniform(0.1, 0.3)
            noise = sampler.smooth_noise(glyphs.shape, max(2, self.height * sampler.uniform(0.1, 0.3)))
            glyphs = (glyphs * (1 + strength * noise)).clip(0, 255).astype(np.uint8)
        inked = cv2.LUT(glyphs, levels.clip(0, 255).astype(np.uint8))
        ink = np.maximum(inked, cv2.resize(strokes, glyphs.shape[::-1], interpolation=cv2.INTER_AREA))
        if is_by_hand and self.height > 16 and sampler.chance(0.5):
            ink = _distorted(ink, self.height, sampler)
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


def draw_stroke(layer: Pixels, points: ArrayLike, width: int, level: int = 255) -> None:
    """Draw an anti-aliased polyline with subpixel precision."""
    fixed = (np.array(points) * (1 << SUBPIXEL_BITS)).astype(np.int32)
    cv2.polylines(layer, [fixed], False, level, width, cv2.LINE_AA, SUBPIXEL_BITS)
