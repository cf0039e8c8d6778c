"""Lay out a text as print, handwriting or a seven-segment display. Lengths are in digit heights."""

import math
import re
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from edl.apps.numbers.synthetic.fonts import Font
from edl.apps.numbers.synthetic.glyphs import Glyph, Hands, PenPath, printed
from edl.apps.numbers.synthetic.lines import PlacedGlyph, WrittenLine
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.apps.numbers.synthetic.texts import DOUBLE_DASH, LONG_DASH, LOWERED, RAISED, THIN_SPACE, synthetic_text

DISPLAY_SHARE = 0.07  # of what is not handwritten
SCRIPT_SHARE = 0.14  # of handwriting is a font of handwriting, as its designer spaced it
# The sources of a writer's digits. A writer mixes a few of them.
SOURCES = ["mnist", "mnist", "pen", "pen", "pen", "font", "font"]
PLAIN_ONE_SHARE = 0.22  # of writers make their 1 as one straight stroke
MIN_ASPECT = 0.45  # width / height; a narrower 8 or 9 is a single stroke, like a 1
MAX_ASPECT = 1.15  # width / height of a glyph, before its writer's widening
PEN_PATH_SLANT = 0.1  # the slant that pen paths already have, as a shift per unit of height
# The height and the middle of the signs that are smaller than a digit.
SMALL_SIGNS = {"°": (0.4, -0.4), "*": (0.5, -0.25), "^": (0.45, -0.3)} | dict.fromkeys("+<>×÷~", (0.62, 0.05))
BEZIER = np.array([[(1 - t) ** 2, 2 * t * (1 - t), t**2] for t in np.linspace(0, 1, 7)])
# A display's segments are a to g. Each has two ends, as shares of a digit's width and height.
SEGMENTS = {"a": (0, 0, 1, 0), "b": (1, 0, 1, 0.5), "c": (1, 0.5, 1, 1), "d": (0, 1, 1, 1), "e": (0, 0.5, 0, 1)}
SEGMENTS |= {"f": (0, 0, 0, 0.5), "g": (0, 0.5, 1, 0.5)}
LIT = {"0": "abcdef", "1": "bc", "2": "abdeg", "3": "abcdg", "4": "bcfg", "5": "acdfg", "8": "abcdefg", "-": "g"}
LIT |= {"E": "adefg", "F": "aefg", "H": "bcefg", "L": "def", "P": "abefg", "A": "abcefg", "C": "adef", " ": ""}


class Author(ABC):
    """Lays out texts in one random style."""

    is_by_hand = False
    spacing: float  # between characters
    thinness: float  # from 0, for the boldest pen, to 1

    def __init__(self, hands: Hands, sampler: Sampler) -> None:
        self.hands, self.sampler = hands, sampler

    def text(self) -> str:
        """Return a random text that this author can lay out."""
        return synthetic_text(self.sampler, not self.is_by_hand, self.hands.fonts.foreign_digits)

    def lay_out(self, text: str) -> WrittenLine:
        """Lay out a text, whose last characters may be raised or lowered digits."""
        main = text.rstrip(RAISED + LOWERED)
        line, small = self._lay_out(main), text[len(main) :]
        if small:
            scale = self.sampler.uniform(0.45, 0.66)
            down = (0.5 - scale / 2 + self.sampler.uniform(0.02, 0.28)) * (-1 if small[0] in RAISED else 1.15)
            digits = small.translate(str.maketrans(RAISED + LOWERED, 2 * "0123456789"))
            line.add(self._lay_out(digits), line.width + self.sampler.uniform(0, 0.15), down, scale)
        return line

    @abstractmethod
    def _lay_out(self, text: str) -> WrittenLine: ...


def random_author(hands: Hands, sampler: Sampler, printed_share: float) -> Author:
    if sampler.chance(printed_share):
        if sampler.chance(DISPLAY_SHARE):
            return Display(hands, sampler)
        return Printer(hands, sampler, sampler.choice(hands.fonts.print))
    if hands.fonts.handwriting and sampler.chance(SCRIPT_SHARE):
        return Printer(hands, sampler, sampler.choice(hands.fonts.handwriting), is_by_hand=True)
    return Writer(hands, sampler)


class Printer(Author):
    def __init__(self, hands: Hands, sampler: Sampler, font: Font, is_by_hand: bool = False) -> None:
        super().__init__(hands, sampler)
        self.font, self.is_by_hand = font, is_by_hand
        self.widening = sampler.log_uniform(0.8, 1.15) if sampler.chance(0.7) else sampler.log_uniform(0.6, 1.7)
        self.widening = max(self.widening, 0.48 / font.advance("8"))
        self.spacing = sampler.uniform(-0.05, 0.06) if sampler.chance(0.8) else sampler.uniform(0.06, 0.22)
        self.point_height = sampler.uniform(0.3, 0.6) if sampler.chance(0.12) else 0  # older print raises the point
        self.thinness = sampler.uniform(0, 0.36)
        self.slant = sampler.normal(0.14 if is_by_hand else 0.03) + 0.2 * sampler.chance(0.06)
        # The width, height and darkness of a point that is not the font's: a till's is tall, and a worn one is faint.
        tall = sampler.uniform(0.09, 0.15), sampler.uniform(0.17, 0.25), 255
        faint = sampler.uniform(0.05, 0.1), sampler.uniform(0.05, 0.13), sampler.randint(110, 255)
        self.point = sampler.choices([None, tall, faint], [6, 2, 2])[0]
        self.wobble = 0.05 if is_by_hand else 0.012

    def _lay_out(self, text: str) -> WrittenLine:
        line, sampler = WrittenLine(), self.sampler
        for character in text.replace(DOUBLE_DASH, "-").replace(LONG_DASH, "-"):
            if character == " ":
                line.width += max(self.widening * self.font.advance(" "), 0.26 + self.is_by_hand * 0.04)
                line.width += sampler.uniform(0, 0.2) * sampler.chance(0.5) + max(self.spacing, 0)
                continue
            if character == THIN_SPACE:
                line.width += sampler.uniform(0.15, 0.4) if f".{THIN_SPACE}" in text else 0.03
                continue
            font = self.font if self.font.has(character) else sampler.choice(self.hands.fonts.having(character))
            glyph, height = printed(character, font), 1 + sampler.normal(self.wobble)
            width = height * self.widening * (glyph.right - glyph.left) / (glyph.bottom - glyph.top)
            if character == "-" and width < 0.6:  # a hyphen or a minus
                width *= sampler.uniform(1, 2)
            middle = sampler.normal(self.wobble) - self.point_height * (character == ".")
            if character == "." and self.point:
                corners = self.point[:2] * np.array([[0, 0], [1, 0], [1, -1], [0, -1]])
                foot = line.width + sampler.uniform(0.2, 0.4) * width, 0.5
                line.polygons.append((np.add(corners, foot), self.point[2]))
                glyph = printed(" ", self.font)
            line.glyphs.append(PlacedGlyph(glyph, line.width, middle, width, height, self.slant))
            line.width += width + self.spacing
        line.width -= self.spacing
        return line


class Display(Author):
    """A seven-segment display, whose unlit segments may show faintly."""

    def __init__(self, hands: Hands, sampler: Sampler) -> None:
        super().__init__(hands, sampler)
        self.width, self.spacing = sampler.uniform(0.42, 0.65), sampler.uniform(0.1, 0.35)
        self.thickness, self.joint = sampler.log_uniform(0.05, 0.17), sampler.uniform(0, 0.04)
        self.slant, self.thinness = sampler.choice([0, sampler.uniform(0.05, 0.2)]), 0.3
        self.unlit = sampler.choice([0, 0, sampler.randint(10, 50)])
        self.lit = LIT | {"6": sampler.choice(["acdefg"] * 3 + ["cdefg"]), "7": sampler.choice(["abc", "abcf"])}
        self.lit["9"] = sampler.choice(["abcdfg"] * 3 + ["abcfg"])
        self.point_room = sampler.choice([0, 0, 0.15])

    def text(self) -> str:
        if self.sampler.chance(0.06):
            return "".join(self.sampler.choices("EFHLPAC", k=self.sampler.randint(1, 3)))
        while True:
            text = super().text()
            if re.fullmatch(r"-?[0-9]+([.:][0-9]+)*", text):
                return text

    def _lay_out(self, text: str) -> WrittenLine:
        line, half = WrittenLine(), self.thickness / 2
        for character in text:
            if character in ".:":
                room = self.point_room + 0.15 * (character == ":") + max(1.6 * self.thickness - self.spacing, 0)
                x, reach = line.width + (room - self.spacing) / 2, max(half, 0.045)
                for y in [0.5 - half] if character == "." else [-0.2, 0.2]:
                    square = reach * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) + (x, y)
                    line.polygons.append((square @ [[1, 0], [-self.slant, 1]], 255))
                line.width += room
                continue
            for name, ends in SEGMENTS.items():
                level = 255 if name in self.lit[character] else self.unlit
                if level:
                    inner = np.reshape(ends, (2, 2)) * (self.width - 2 * half, 1 - 2 * half)
                    start, end = np.add(inner, (line.width + half, half - 0.5))
                    line.polygons.append((self._segment(start, end) @ [[1, 0], [-self.slant, 1]], level))
            line.glyphs.append(PlacedGlyph(None, line.width, 0, self.width, 1, self.slant))
            line.width += self.width + self.spacing
        line.width -= self.spacing
        if text[:1] != "1":
            return line
        # A 1 lights only the right of its place, and the line starts there.
        shifted = WrittenLine()
        shifted.add(line, 2 * self.thickness - self.width)
        return shifted

    def _segment(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Return the corners of a bar with pointed ends."""
        along = (end - start) / math.dist(start, end)
        start, end = start + self.joint * along, end - self.joint * along
        ahead, aside = along * self.thickness / 2, along[::-1] * self.thickness / 2
        corners = [start, start + ahead + aside, end - ahead + aside, end, end - ahead - aside, start + ahead - aside]
        return np.array(corners)


class Writer(Author):
    is_by_hand = True

    def __init__(self, hands: Hands, sampler: Sampler) -> None:
        super().__init__(hands, sampler)
        has_fonts = bool(hands.fonts.handwriting)
        self.sources = sampler.choices([each for each in SOURCES if has_fonts or each != "font"], k=3)
        self.slant = sampler.gauss(0.1, 0.17) if sampler.chance(0.72) else sampler.uniform(0.3, 0.8)
        self.widening = sampler.log_uniform(0.7, 1.9)
        self.spacing = sampler.uniform(-0.05, 0.2) if sampler.chance(0.8) else sampler.uniform(0.2, 0.6)
        self.unevenness = sampler.uniform(0.3, 1.4)
        self.zero_height = sampler.uniform(0.5, 0.85) if sampler.chance(0.4) else 1
        self.tails = sampler.uniform(0.15, 0.5) if sampler.chance(0.25) else 0  # how far some digits descend
        self.descenders = sampler.choice(["479", "479", "79", "34579"])
        self.joining = sampler.choice([0, 0, 0, 0.1, 0.25])
        self.thinness = sampler.uniform(0.3, 0.8)
        self.has_plain_ones = False
        if sampler.chance(PLAIN_ONE_SHARE):
            self.write_plain_ones()

    def write_plain_ones(self) -> None:
        self.has_plain_ones = True
        if self.sampler.chance(0.6):
            self.slant = self.sampler.normal(0.04)

    def write_in_boxes(self) -> None:
        """Change to the upright, separate digits that a form with boxes asks for."""
        self.slant, self.tails, self.zero_height = self.sampler.gauss(0.04, 0.08), 0, 1
        self.widening, self.has_plain_ones = self.sampler.log_uniform(0.8, 1.3), self.sampler.chance(0.6)
        if self.sampler.chance(0.45):
            self.sources = ["angular", "angular", "angular", self.sources[0]]

    def _lay_out(self, text: str) -> WrittenLine:
        line, sampler = WrittenLine(), self.sampler
        shrinking = sampler.uniform(0, 0.08) if sampler.chance(0.3) and len(text) < 8 else 0
        lifted = None  # where the pen left the last glyph
        for place, character in enumerate(text):
            pair = text[place - 1 : place + 1]
            if place:
                gap = max(self.spacing + sampler.normal(0.07 * self.unevenness) - 0.06 * (pair == "00"), -0.12)
                gap += sampler.uniform(0.08, 0.35) * (self.has_plain_ones and "1" in pair)
                is_overlapping = sampler.chance(0.04) and pair.isdecimal() and "1" not in pair
                line.width += -min(0.3 * line.glyphs[-1].width, sampler.uniform(0.1, 0.25)) if is_overlapping else gap
            if character in f" .,-/:()'\"={DOUBLE_DASH}{LONG_DASH}{THIN_SPACE}":
                self._add_mark(line, character)
                lifted = None
                continue
            size = 1 - shrinking * place
            if not place and sampler.chance(0.3 if character == "1" else 0.1):
                size *= sampler.uniform(1.1, 1.45)
            start, end = self._add_glyph(line, character, size, is_in_word=character.islower() and place > 0)
            if lifted is not None and sampler.chance(self.joining + 0.4 * (pair == "00" or pair.isalpha())):
                control = (lifted + start) / 2 + (sampler.normal(0.1), sampler.gauss(0.1, 0.1))
                line.strokes.append(_curve(lifted, control, start))
            lifted = end
        return line

    def _glyph(self, character: str) -> Glyph | PenPath:
        sampler, fonts = self.sampler, self.hands.fonts
        if character == "1" and self.has_plain_ones:
            lean, bow = PEN_PATH_SLANT / 2, sampler.normal(0.03) * sampler.chance(0.7)
            return PenPath([_curve((0.02 + lean, -0.5), (0.02 + bow, 0), (0.02 - lean, 0.5))], 0.04)
        font = sampler.choice(fonts.handwriting or fonts.print)
        return self.hands.pick(character, sampler.choice(self.sources), font, sampler)

    def _add_glyph(self, line: WrittenLine, character: str, size: float, is_in_word: bool) -> np.ndarray:
        """Append a character to the line. Return the points where the pen comes down and where it lifts."""
        sampler = self.sampler
        glyph = self._glyph(character)
        height = size * math.exp(sampler.normal(0.09 * self.unevenness))
        width = height * self.widening * min(glyph.width, MAX_ASPECT) * math.exp(sampler.normal(0.12))
        if character != "1":
            width = max(width, MIN_ASPECT * height)
        middle, slant = sampler.normal(0.06 * self.unevenness), self.slant + sampler.normal(0.07)
        if character == "0" or is_in_word:
            share = sampler.choice([0.55, 0.6, 1]) if is_in_word else self.zero_height * sampler.uniform(0.9, 1.05)
            middle += height * (1 - share) * sampler.uniform(0, 0.5)
            height, width = share * height, share**0.5 * width
        elif character in SMALL_SIGNS:
            share, middle = SMALL_SIGNS[character]
            height, width = share * height, share * width
        elif character in self.descenders:
            height, middle = height + self.tails, middle + self.tails / 2
        left, line.width = line.width, line.width + width
        if isinstance(glyph, Glyph):
            line.glyphs.append(PlacedGlyph(glyph, left, middle, width, height, slant))
            ends = np.array([[0.35, -0.38], [0.7, -0.42 if character in "0589" else 0.42]])
            return np.asarray(ends @ [[width, 0], [-slant * height, height]] + (left, middle))
        line.glyphs.append(PlacedGlyph(None, left, middle, width, height, slant))
        pen_width = 0.08  # which the path's own extent does not include
        stretch = max(width - pen_width, 0) / glyph.width if glyph.width > pen_width else 1
        shape = np.array([[stretch, 0], [(PEN_PATH_SLANT - slant) * height, height - pen_width]])
        strokes = [stroke @ shape + (left + pen_width / 2, middle) for stroke in glyph.strokes]
        line.strokes += strokes
        return np.array([strokes[0][0], strokes[-1][-1]])

    def _add_mark(self, line: WrittenLine, mark: str) -> None:
        """Append a space, or a mark of one or two strokes or dots, to the line."""
        sampler, left = self.sampler, line.width + self.sampler.uniform(0.02, 0.15)
        if mark == THIN_SPACE:
            width = max(sampler.uniform(0, 0.2) - self.spacing, -self.spacing)
        elif mark == " ":
            width = sampler.uniform(0.3, 0.9)
        elif mark == ":":
            width = sampler.uniform(0.1, 0.3)
            for down in (sampler.gauss(-0.2, 0.07), sampler.gauss(0.28, 0.08)):
                line.dots.append((left + 0.06 - self.slant * down + sampler.normal(0.025), down))
        elif mark in "()":
            width, reach = sampler.uniform(0.22, 0.42), sampler.uniform(0.58, 0.78)
            ends, bulge = (left + width, left - width) if mark == "(" else (left, left + 2 * width)
            lean = self.slant * reach
            line.strokes.append(_curve((ends + lean, -reach), (bulge, sampler.normal(0.1)), (ends - lean, reach)))
        elif mark in "'\"":
            width = 0.12 if mark == "'" else 0.3
            for x in [left + 0.1 + self.slant / 2, left + 0.27 + self.slant / 2][: 1 + (mark == '"')]:
                line.strokes.append([(x, sampler.gauss(-0.62, 0.05)), (x - 0.08, sampler.gauss(-0.3, 0.04))])
        elif mark == ".":
            width = sampler.uniform(0.08, 0.25)
            down = sampler.gauss(0.42, 0.08) if sampler.chance(0.9) else sampler.normal(0.15)
            line.dots.append((left + 0.04 - self.slant * down, down))
        elif mark == ",":
            width, top, length = sampler.uniform(0.03, 0.35), sampler.gauss(0.36, 0.08), sampler.uniform(0.24, 0.6)
            x, back = left + 0.1 - self.slant * top, length * sampler.uniform(0, 0.7)
            line.strokes.append(
                [(x, top), (x - back * sampler.uniform(0, 0.5), top + length / 2), (x - back, top + length)]
            )
        elif mark == "/":
            reach, width = sampler.uniform(0.6, 0.9), sampler.uniform(0.4, 0.85)
            lean = width * sampler.uniform(0.2, 0.5) + max(self.slant, 0) * reach
            line.strokes.append([(left + width / 2 + lean, -reach), (left + width / 2 - lean, reach)])
        else:
            width = sampler.uniform(0.8, 2) if mark == LONG_DASH else sampler.uniform(0.3, 0.75)
            down, rise = sampler.gauss(0.03, 0.12 if mark == "-" else 0.22), width * sampler.gauss(0.03, 0.09)
            dashes = []
            for row in (down - sampler.uniform(0.07, 0.16), down + 0.12) if mark in ("=", DOUBLE_DASH) else (down,):
                dashes.append([(left, row), (left + width / 2, row + sampler.normal(0.02)), (left + width, row - rise)])
            line.strokes += [np.concatenate(dashes)] if sampler.chance(0.35) else dashes  # the pen may stay down
        line.width = left + width


def _curve(start: ArrayLike, control: ArrayLike, end: ArrayLike) -> np.ndarray:
    """Return points along a quadratic Bézier curve."""
    return np.asarray(BEZIER @ np.array([start, control, end]))
