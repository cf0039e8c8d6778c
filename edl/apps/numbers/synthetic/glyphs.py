"""The glyphs from which synthetic writing is composed: MNIST digits, pen paths and printed characters."""

import string
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from edl.apps.numbers.synthetic.fonts import DIGIT_PIXELS, Font, Fonts
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.data.formats.streams import Pixels
from edl.data.images import ImageSet, loaded
from edl.data.synthetic.digit_outliers import DigitOutliers
from edl.data.synthetic.shapes import ANGULAR, CURSIVE, DIGITS, LETTERS
from edl.data.synthetic.strokes import draw_shapes, pen_paths

PRINTED_HEIGHT = 30  # pixels; of a digit in a printed glyph's image
HANDWRITTEN_SIDE, HANDWRITTEN_HEIGHT = 36, 24  # pixels; of the image of a font's character as handwriting, and its ink
PEN_WIDTH = 0.1  # in character heights; a thinner font is thickened to this
MIN_GLYPH_HEIGHT = 15  # pixels; a flatter glyph counts as this high, so that it is not stretched
SLANT_SHARE = 0.6  # share of a glyph's measured lean that is taken for its writer's slant, and replaced


class Glyph(NamedTuple):
    """An image of one character, with its bounding box.

    The box is measured after removing the slant: each row is shifted back by `lean` columns per row from the middle.
    """

    pixels: Pixels
    left: float
    top: float
    right: float
    bottom: float
    lean: float = 0.0

    @property
    def width(self) -> float:
        """The aspect ratio: width divided by height."""
        return (self.right - self.left) / max(self.bottom - self.top, MIN_GLYPH_HEIGHT)


class GlyphImages:
    """A set of handwritten glyph images.

    Their strokes are brightest along the centre line, so a higher threshold gives a thinner pen.
    """

    def __init__(self, images: Pixels) -> None:
        """`images` are in MNIST's format: light on dark, as bytes."""
        side = images.shape[-1]
        smooth = cv2.GaussianBlur(images.reshape(-1, side), (5, 5), 0.7)  # all in one tall image
        peaks = cv2.blur(cv2.dilate(smooth, np.ones((3, 3), np.uint8)), (3, 3))
        self.pixels = cv2.divide(smooth, np.maximum(peaks, 110), scale=245).reshape(-1, side, side)
        self.extents = _extents(self.pixels > 150)

    def __getitem__(self, row: int) -> Glyph:
        return Glyph(self.pixels[row], *self.extents[row].tolist())

    def pick(self, sampler: Sampler) -> Glyph:
        return self[sampler.randrange(len(self.pixels))]


class PenPath(NamedTuple):
    """A pen path of height 1, with its origin at the middle of its left side."""

    strokes: list[NDArray[np.float32]]
    width: float


class PenPaths:
    """A set of `count` random pen paths of the given shapes."""

    def __init__(self, shapes: Sequence[str], count: int) -> None:
        points, is_down = (part.numpy() for part in pen_paths(shapes, count))
        # Points where the pen is up do not count towards the bounding box.
        shown = np.where(np.pad(is_down, [(0, 0), (1, 0)])[..., None], points, np.nan)
        low, high = np.nanmin(shown, 1, keepdims=True), np.nanmax(shown, 1, keepdims=True)
        self.points = (points - low) / (high - low)[..., 1:] - np.array([0, 0.5], np.float32)
        self.changes = np.diff(is_down, prepend=False, append=False)
        self.widths = (high - low)[:, 0, 0] / (high - low)[:, 0, 1]

    def pick(self, sampler: Sampler) -> PenPath:
        row = sampler.randrange(len(self.points))
        changes = self.changes[row].nonzero()[0].tolist()  # where the pen comes down and lifts, in turn
        strokes = [self.points[row, start : end + 1] for start, end in zip(changes[::2], changes[1::2], strict=True)]
        return PenPath(strokes, float(self.widths[row]))


class Hands:
    """The glyphs of synthetic writing: real digits from MNIST, synthetic digits, OOD characters, and fonts."""

    def __init__(self, mnist: ImageSet, seed: int, fonts: Fonts) -> None:
        images, count, self.fonts = loaded(mnist.images), len(mnist), fonts
        self.real = {name: GlyphImages(images[mnist.labels == int(name)].numpy()) for name in string.digits}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.synthetic = {name: PenPaths(DIGITS[name] + CURSIVE[name], count // 5) for name in string.digits}
            self.angular = {name: PenPaths(ANGULAR[name], count // 50) for name in string.digits}
            self.letters = PenPaths(LETTERS, count // 2)
            outliers = DigitOutliers(images, mnist.labels, has_synthetic_digits=True, with_letters=True)
            marks = [outliers.scribbles(count // 50), outliers.sideways(count // 30), outliers.mirrored(count // 100)]
            ood_images = torch.cat([draw_shapes(LETTERS, count // 10), torch.cat(marks)[:, 0]])
            self.ood = GlyphImages((255 * ood_images).byte().numpy())

    def pick(self, character: str, source: str, font: Font, sampler: Sampler) -> Glyph | PenPath:
        """Return a character from a source: "mnist", "pen", "angular" or "font".

        Only a font has particular letters and signs. For a Latin letter, the others give a random OOD glyph.
        """
        if source == "font" or character not in string.digits + string.ascii_letters:
            return handwritten(character, font if font.has(character) else sampler.choice(self.fonts.having(character)))
        if source == "mnist":
            return self.real.get(character, self.ood).pick(sampler)
        return (self.angular if source == "angular" else self.synthetic).get(character, self.letters).pick(sampler)


@cache
def printed(character: str, font: Font) -> Glyph:
    """Render a character in a font. Its box is as wide as its advance, and as high as the font's digits."""
    pixels = cv2.convertScaleAbs(_softened(font.render(character)), alpha=_gain_of(font))
    left = PRINTED_HEIGHT / 2
    right = left + PRINTED_HEIGHT * max(font.advance(character), 0.1)
    return Glyph(np.asarray(pixels, np.uint8), left, PRINTED_HEIGHT, right, 2 * PRINTED_HEIGHT)


def _softened(rendered: Pixels) -> Pixels:
    """Reduce and blur a rendered character, so that a threshold can make it bolder or thinner."""
    reduced = cv2.resize(rendered, (3 * PRINTED_HEIGHT,) * 2, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.GaussianBlur(reduced, (5, 5), 0.7), np.uint8)


@cache
def _gain_of(font: Font) -> float:
    """Return the factor that brings a thin font's strokes to full darkness."""
    return 255 / max(int(_softened(font.render("8")).max()), 64)


@cache
def handwritten(character: str, font: Font) -> Glyph:
    """Render a font's character as a pen would write it, to be sized and slanted like a digit from MNIST."""
    pixels = font.render(character)
    _, _, width, height = cv2.boundingRect(pixels)
    size = max(height, width * HANDWRITTEN_HEIGHT / (HANDWRITTEN_SIDE - 2), DIGIT_PIXELS / 3)
    outline = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    stroke_width = 3.6 * pixels.sum() / outline.sum()
    thickening = max(round(PEN_WIDTH * size - stroke_width), 0) + 1
    thickened = cv2.dilate(pixels, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (thickening, thickening)))
    left, top, width, height = cv2.boundingRect(thickened)
    side = round((size + thickening) * HANDWRITTEN_SIDE / HANDWRITTEN_HEIGHT)
    square = cv2.getRectSubPix(thickened, (side, side), (left + width / 2, top + height / 2))
    reduced = cv2.resize(square, (HANDWRITTEN_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    return GlyphImages(np.asarray(reduced, np.uint8)[None])[0]


def _extents(is_ink: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return [N, 5]: the left, top, right, bottom and lean of each ink mask, as `Glyph` defines them."""
    side = is_ink.shape[-1]
    places, has_ink = np.arange(side, dtype=np.float32), np.asarray(is_ink.any(2))
    top, bottom = has_ink.argmax(1), side - has_ink[:, ::-1].argmax(1)
    firsts, lasts = is_ink.argmax(2), side - is_ink[..., ::-1].argmax(2)
    rows = (places + 0.5 - (top + bottom)[:, None] / 2) * has_ink
    rows_about_mean = (rows - rows.sum(1, keepdims=True) / has_ink.sum(1, keepdims=True).clip(1)) * has_ink
    lean = SLANT_SHARE * (rows_about_mean * (firsts + lasts) / 2).sum(1) / np.square(rows_about_mean).sum(1).clip(1)
    left = np.where(has_ink, firsts - lean[:, None] * rows, side - 1).min(1)
    right = np.where(has_ink, lasts - lean[:, None] * rows, 0).max(1)
    return np.stack([left, top, np.maximum(right, left + 1), bottom, lean], 1).astype(np.float32)
