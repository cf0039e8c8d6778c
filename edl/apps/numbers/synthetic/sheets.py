"""A synthetic sheet and its labels: ink, ruling lines, margins and stray marks. layouts.py decides what goes where."""

import math
import re
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from edl.apps.numbers.alphabet import OOD_SYMBOL
from edl.apps.numbers.regions import Region
from edl.apps.numbers.synthetic.authors import Author, Display, Writer
from edl.apps.numbers.synthetic.ink import InkLayer, draw_stroke
from edl.apps.numbers.synthetic.lines import WrittenLine
from edl.apps.numbers.synthetic.paper import scanned
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.apps.numbers.synthetic.texts import FAR, THIN_SPACE, label_of
from edl.data.formats.streams import Pixels

# Shares of the texts on a sheet.
CROSSED_OUT_SHARE = 0.025
UNDERLINED_SHARE = 0.07
FRAMED_SHARE = 0.05
CUT_OFF_SHARE = 0.03
# In digit heights.
MIN_VISIBLE = 0.5  # a text of which the edge leaves less does not count as writing
MAX_SIGN_DISTANCE = 1.3  # a sign that is further from its number is a line of its own to the detector


class Written(NamedTuple):
    region: Region
    text: str | None  # empty for a blank cell, and None if the sheet's edge cuts the text
    is_for_detector: bool = True


class Text(NamedTuple):
    characters: str
    line: WrittenLine
    far_sign: tuple[float, float] | None = None  # where a distant sign ends, and where its number starts
    boxes: list[tuple[float, float]] | None = None  # the left and right of the box around each digit; empty in a grid


class Sheet:
    """A sheet under construction. Write on it, then call `image`; `written` has the labels."""

    def __init__(self, shape: tuple[int, int], height: float, author: Author) -> None:
        """`height` is a digit's height in pixels."""
        self.shape, self.height, self.author, self.sampler = shape, height, author, author.sampler
        self.ink = InkLayer(shape, height, author.thinness, self.sampler)
        self.ruling = np.zeros(shape, np.uint8)
        self.ruling_darkness = self.sampler.randint(40, 230)
        self.ruling_width = max(1, int(height * self.sampler.log_uniform(0.02, 0.11)))
        self.empty_share = 0.0
        self.written: list[Written] = []
        self.ruling_lines: list[tuple[int, ...]] = []  # x and y of one end, then of the other

    def image(self) -> Pixels:
        sampler, is_by_hand = self.sampler, self.author.is_by_hand
        for _ in range(sampler.choice([0, 0, 0, 1, 3, 12])):  # specks, smaller than a decimal point
            x, y = sampler.uniform(0, self.shape[1]), sampler.uniform(0, self.shape[0])
            draw_stroke(self.ruling, [(x, y), (x + sampler.random(), y)], 1, sampler.randint(10, 90))
        ruling = self.ruling.astype(np.float32) / np.float32(255)
        image = scanned(self.ink.darkness(is_by_hand), ruling, self.height, sampler, is_by_hand)
        return 255 - image if isinstance(self.author, Display) and sampler.chance(0.4) else image

    def text_within(self, width: float, tries: int = 1) -> Text:
        """Lay out the longest of `tries` random texts."""
        return self.laid_out(max((self.author.text() for _ in range(tries)), key=len), width)

    def laid_out(self, characters: str, width: float) -> Text:
        """Lay out a text, shortened to fit `width` digit heights."""
        characters = characters[: int(1.9 * width) + 1]
        sign, is_far, number = characters.partition(FAR)
        if is_far and number.strip(".,/-") and width > 2.5:
            line, rest = self.author.lay_out(sign), self.author.lay_out(number)
            sign_end, room = line.width, width - line.width - rest.width
            if room > 0.4:
                line.add(rest, sign_end + self.sampler.uniform(0.4, min(room, 4)))
                return Text(characters, line, (sign_end, line.width - rest.width))
        characters = characters.replace(FAR, "")
        while True:
            line = self.author.lay_out(characters := characters.strip(f" {THIN_SPACE}") or "1")
            if line.width <= width or len(characters) == 1:
                break
            shorter = min(int(len(characters) * width / line.width) + 1, len(characters) - 1)
            characters = characters[:shorter].rstrip("/:")
        is_mutilated = characters.isalpha() and characters.isascii() and not re.search("[^bgiloqszBGIJOSZ]", characters)
        if is_mutilated or not characters.strip(".,/:()'"):  # what is left would pass for a digit, or for dirt
            return Text("1", self.author.lay_out("1"))
        return Text(characters, line)

    def boxed_within(self, width: float) -> Text:
        """Lay out a number with each digit in a box of its own. The boxes touch, or stand a little apart."""
        sampler, line = self.sampler, WrittenLine()
        if isinstance(self.author, Writer):
            self.author.write_in_boxes()
        side, space = sampler.uniform(1, 1.9), sampler.choice([0, sampler.uniform(0.1, 0.45)])
        count = max(min(int((width + space) / (side + space)), sampler.randint(2, 7)), 1)
        digits = "".join(sampler.choices("01123456789", k=count))
        offsets = []
        for place, digit in enumerate(digits):
            own = self.author.lay_out(digit)
            scale = min(0.85 * side / own.width, 1)
            margin = (side - scale * own.width) * min(max(sampler.gauss(0.5, 0.17), 0.1), 0.9)
            offsets.append(place * (side + space) + margin)
            line.add(own, offsets[-1] - offsets[0], sampler.normal(0.05), scale)
        lefts = [place * (side + space) - offsets[0] for place in range(count)]
        return Text(digits, line, boxes=[(left, left + side) for left in lefts])

    def write(self, text: Text, left: float, row: float, slope: float, may_be_cut: bool = False) -> None:
        """Draw a text and record its label. At random it is left out, crossed out, underlined or framed."""
        sampler, height, line = self.sampler, self.height, text.line
        label, is_plain = label_of(text.characters), text.boxes is None and not text.far_sign
        if sampler.chance(self.empty_share):
            label, line = "", WrittenLine(line.width)
        elif sampler.chance(CROSSED_OUT_SHARE) and self.author.is_by_hand and is_plain and line.glyphs:
            label = OOD_SYMBOL
            line.strokes += _crossing_out(line.width, sampler)
        if sampler.chance(UNDERLINED_SHARE) and is_plain and len(line.glyphs) > 0:
            down, bow = sampler.uniform(0.62, 1.05), sampler.uniform(-0.15, 0.05)
            start, end = sampler.gauss(-0.2, 0.2), line.width + sampler.gauss(0.1, 0.25)
            line.strokes.append([(start, down), ((start + end) / 2, down + bow), (end, down + sampler.normal(0.1))])
        region = self.ink.write(line, left, row, slope)
        if text.boxes:
            self._draw_boxes(text.boxes, region)
        elif may_be_cut and is_plain and re.fullmatch(r"\d[\d.,]*\d", label) and sampler.chance(CUT_OFF_SHARE):
            region, label = self._cut_off(line, region, label)
        elif is_plain and sampler.chance(FRAMED_SHARE):
            side = sampler.uniform(0.12, 0.5)
            self._draw_boxes([(-side, line.width + side)], region)

        shown = min(region.right, self.shape[1]) - max(region.left, 0)
        inside = min(region.middle, self.shape[0] - region.middle)
        if shown <= region.right - region.left - 0.15 * height or inside <= 0.38 * height:
            if label and shown > MIN_VISIBLE * height and inside > (MIN_VISIBLE - 0.5) * height:
                self.written.append(Written(region, None))
        elif label and text.far_sign and text.far_sign[1] - text.far_sign[0] > MAX_SIGN_DISTANCE:
            sign_end, number_start = (left + height * each for each in text.far_sign)
            self.written.append(Written(region.between(left, sign_end), label[0]))
            self.written.append(Written(region.between(number_start, region.right), label[1:]))
            self.written.append(Written(region, label, is_for_detector=False))
        else:
            self.written.append(Written(region, label))

    def _cut_off(self, line: WrittenLine, region: Region, label: str) -> tuple[Region, str]:
        """Take away part of a number, as an image's edge or a book's gutter does. Return what is left."""
        sampler, height, start = self.sampler, self.height, region.left
        left, top, right, bottom = np.add(region.box(), np.array([-0.4, -0.4, 0.4, 0.4]) * height).tolist()
        side = sampler.choice(["left", "left", "right", "above", "below"])
        if side in ("above", "below"):
            edge = region.middle + region.height * sampler.uniform(-0.1, 0.1)
            self.ink.erase(left, top if side == "above" else edge, right, edge if side == "above" else bottom)
            return region, OOD_SYMBOL
        is_left, is_gutter = side == "left", sampler.chance(0.45)
        glyph = line.glyphs[0 if is_left else -1]
        if not is_gutter and label[0 if is_left else -1] == "1":  # half a 1 is a 1, or nothing
            return region, label
        lost = sampler.uniform(0.4, 1 if is_gutter else 0.75)
        edge = start + height * (glyph.left + glyph.width * (lost if is_left else 1 - lost))
        self.ink.erase(left if is_left else edge, top, edge if is_left else right, bottom)
        if is_gutter:
            self.shade(edge, is_left, (int(top), int(bottom) + 1), reach=0.9)
        if is_left:
            return region.between(edge, region.right), OOD_SYMBOL + label[1:].lstrip(".")
        return region.between(start, edge), label[:-1] + OOD_SYMBOL

    def shade(self, edge: float, is_left: bool, rows: tuple[int, int], reach: float) -> None:
        """Draw the shadow of a book's gutter, which is darkest at `edge`, and goes on for `reach` heights beyond it."""
        inward = (np.arange(self.shape[1]) - edge) * (1 if is_left else -1) / self.height
        shadow = self.sampler.randint(70, 220) * np.exp(-np.abs(inward) / self.sampler.uniform(0.2, 0.7))
        band = self.ruling[max(rows[0], 0) : max(rows[1], 0)]
        np.maximum(band, (shadow * (inward > -reach)).astype(np.uint8), out=band)

    def _draw_boxes(self, boxes: list[tuple[float, float]], region: Region) -> None:
        """Draw boxes along a line. They are closed, or have the short ticks of a comb field."""
        sampler, height = self.sampler, self.height
        reach = height * sampler.uniform(0.58, 1)
        top = sampler.choice([-reach, -reach, -reach, reach / 3])
        has_guides = len(boxes) > 1 and sampler.chance(0.25)
        for left, right in np.add(region.left, height * np.array(boxes)).tolist():
            for x in (left, right):
                self.draw_ruling((x, region.middle_at(x) + top), (x, region.middle_at(x) + reach), is_solid=True)
            for down in {reach, -reach if top < 0 else reach}:
                self.draw_ruling(*((x, region.middle_at(x) + down) for x in (left, right)), is_solid=True)
            if has_guides:  # a faint 8, to be traced over
                x, y = (left + right) / 2, region.middle_at((left + right) / 2)
                eight = np.array([(-3, 0), (3, 0), (3, -5), (-3, -5), (-3, 5), (3, 5), (3, 0)]) * height / 10 + (x, y)
                draw_stroke(self.ruling, eight, 1, self.ruling_darkness // 9)

    def margin(self, at_left: bool) -> float:
        """Draw vertical ruling lines at one side, and perhaps a gutter or the dark background beyond the page.

        Return the column at which the room for writing ends.
        """
        sampler, (rows, columns) = self.sampler, self.shape
        depth, lean = sampler.uniform(0.02, 0.33) * columns, rows * sampler.normal(0.015)

        def column(inward: float) -> float:
            return inward if at_left else columns - inward

        if sampler.chance(0.1):
            self.shade(column(depth - 0.6 * self.height), at_left, (0, rows), reach=math.inf)
            return column(depth)
        for inward in [depth, *(depth - self.height * sampler.uniform(0.1, 1) for _ in range(sampler.randint(0, 2)))]:
            self.draw_ruling((column(inward), 0), (column(inward) + lean, rows))
        if sampler.chance(0.6):
            ragged = sampler.choice([0, 0, 1.5]) * sampler.smooth_noise((rows, 1), 4)[:, 0]
            edge = column(depth - self.height * sampler.uniform(0, 0.6)) + np.linspace(0, lean, rows) + ragged
            outline = [(column(0), 0), *zip(edge, range(rows), strict=True), (column(0), rows)]
            cv2.fillPoly(self.ruling, [np.array(outline, np.int32)], sampler.randint(120, 250))
        return column(depth + abs(lean) + 0.1 * self.height)

    def draw_ruling(
        self, *ends: tuple[float, float], is_solid: bool = False, is_dotted: bool = False, is_bold: bool = False
    ) -> None:
        """Draw and record a ruling line. Unless told, it is usually solid, and sometimes dotted, broken or bold."""
        sampler = self.sampler
        width, level = self.ruling_width, int(self.ruling_darkness * sampler.uniform(0.7, 1.1))
        if is_bold or (not is_solid and sampler.chance(0.08)):
            width, level = width + sampler.randint(1, 3), max(level, sampler.randint(60, 250))
        is_shown, first, last = cv2.clipLine((0, 0, *self.shape[::-1]), *np.rint(ends).astype(int).tolist())
        if is_shown:
            self.ruling_lines.append((*first, *last))
        if is_solid or not (is_dotted or sampler.chance(0.15)):
            draw_stroke(self.ruling, ends, width, level)
            return
        step = max(self.height * sampler.log_uniform(0.12, 0.3 if is_dotted else 2), 4)
        points = np.linspace(ends[0], ends[1], int(math.dist(*ends) / step) + 2)
        share = sampler.uniform(0.1, 0.6) if step < self.height / 2 else 0.9
        for start, end in pairwise(points):
            draw_stroke(self.ruling, [start, start + share * (end - start)], self.ruling_width, level)


def _crossing_out(width: float, sampler: Sampler) -> list[list[tuple[float, float]]]:
    """Return strokes that cross out a text of this width."""
    left, right = -sampler.uniform(0.1, 0.4), width + sampler.uniform(0.1, 0.4)
    if sampler.chance(0.3):  # a zigzag
        turns = np.linspace(left, right, int((right - left) * sampler.uniform(3, 7)) + 3).tolist()
        return [[(x + sampler.normal(0.1), (-1) ** turn * sampler.uniform(0.25, 0.55)) for turn, x in enumerate(turns)]]
    if sampler.chance(0.25):  # a cross
        return [
            [(left, side * sampler.uniform(0.3, 0.6)), (right, -side * sampler.uniform(0.3, 0.6))] for side in (1, -1)
        ]
    count = sampler.choice([1, 1, 2, 3]) + (width < 1)  # one stroke through one digit may be a 7's bar
    return [[(left, sampler.gauss(0.05, 0.15)), (right, sampler.gauss(-0.05, 0.15))] for _ in range(count)]
