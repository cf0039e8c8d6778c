"""A synthetic sheet and its labels: a cell, a list or a table, with ruling lines, margins and stray marks."""

import math
import re
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from edl.apps.numbers.decoding import OOD_SYMBOL
from edl.apps.numbers.regions import Region
from edl.apps.numbers.synthetic.glyphs import Hands
from edl.apps.numbers.synthetic.paper import scanned
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.apps.numbers.synthetic.texts import synthetic_text
from edl.apps.numbers.synthetic.writing import InkLayer, Printer, Writer, WrittenLine, draw_stroke
from edl.data.formats.streams import Pixels

# Shares of the texts on a sheet.
EMPTY_SHARE = 0.12
CROSSED_OUT_SHARE = 0.025
UNDERLINED_SHARE = 0.08
BOXED_SHARE = 0.06

MIN_VISIBLE = 0.5  # digit heights; a text of which the edge leaves less does not count as writing


class Written(NamedTuple):
    region: Region
    text: str | None  # empty for a blank cell, and None if the sheet's edge cuts the text


class Sheet:
    """A sheet under construction. Call one `fill_as_` method, then `image`; `written` has the labels."""

    def __init__(
        self, shape: tuple[int, int], height: float, hands: Hands, sampler: Sampler, printed_share: float = 0.25
    ) -> None:
        """`height` is a digit's height in pixels."""
        self.shape, self.height, self.sampler = shape, height, sampler
        self.author = Printer(sampler) if sampler.chance(printed_share) else Writer(hands, sampler)
        self.ink = InkLayer(shape, height, self.author.thinness, sampler)
        self.ruling = np.zeros(shape, np.uint8)
        self.ruling_darkness = sampler.randint(40, 230)
        self.ruling_width = max(1, int(height * sampler.log_uniform(0.02, 0.1)))
        self.empty_share = EMPTY_SHARE
        self.written: list[Written] = []
        self.ruling_lines: list[tuple[int, ...]] = []  # x and y of one end, then of the other

    def image(self) -> Pixels:
        for _ in range(self.sampler.choice([0, 0, 0, 1, 3, 12])):  # specks, smaller than a decimal point
            x, y = self.sampler.uniform(0, self.shape[1]), self.sampler.uniform(0, self.shape[0])
            draw_stroke(self.ruling, [(x, y), (x + self.sampler.random(), y)], 1, self.sampler.randint(10, 4 * 22))
        return scanned(
            self.ink.darkness(isinstance(self.author, Writer)),
            self.ruling * np.float32(1 / 255),
            self.height,
            self.sampler,
        )

    def fill_as_cell(self) -> None:
        """Write one text, anywhere between the margins."""
        sampler, (rows, columns), height = self.sampler, self.shape, self.height
        left, right = 0.0, float(columns)
        if columns > 3 * height:
            left = self._margin(at_left=True) if sampler.chance(0.3) else left
            right = self._margin(at_left=False) if sampler.chance(0.25) else right
        text, line = self._text_within((right - left) / height)
        room = max(rows - 1.1 * height, 0)
        slope = sampler.normal(0.035) if sampler.chance(0.8) else sampler.normal(0.14)
        slope = float(np.clip(slope * line.width * height, -room, room)) / (line.width * height)
        rise = slope * line.width * height
        row = rows / 2 + sampler.uniform(-0.5, 0.5) * (room - abs(rise))
        start = sampler.uniform(left, max(right - line.width * height, left))
        self._write(text, line, start, row - rise / 2, slope)
        for down, share in (
            (sampler.gauss(0.6, 0.15), 0.3),
            (sampler.gauss(-0.8, 0.15), 0.15),
            (sampler.normal(2), 0.2),
        ):
            if sampler.chance(share):
                y = row + down * height
                self._draw_ruling((0, y), (columns, y + columns * sampler.normal(0.012)))
        if sampler.chance(0.15):  # a neighbouring cell's text intrudes
            other = self.author.lay_out(synthetic_text(sampler))
            reach = height * sampler.uniform(0.1, 0.35)
            if sampler.chance(0.5) and start + line.width * height < columns - 1.2 * height:
                self.ink.write(other, columns - reach, sampler.uniform(0, rows), 0)
            else:
                edge = sampler.choice([reach - height / 2, rows - reach + height / 2])
                if abs(edge - row) > 1.3 * height:
                    self.ink.write(other, sampler.uniform(-height, columns), edge, 0)

    def fill_as_list(self) -> None:
        """Write as many texts as fit, by several writers who share a pen."""
        sampler, (rows, columns), height = self.sampler, self.shape, self.height
        self.empty_share, count = 0, int(rows / height / 1.5)
        for row in ((np.arange(count) + 0.5) * rows / count).tolist():
            left = height * sampler.uniform(0.1, 0.5)
            if isinstance(self.author, Writer):
                self.author = Writer(self.author.hands, sampler)
            while columns - left > 1.5 * height:
                text, line = self._text_within((columns - left) / height, tries=2)
                slope = sampler.normal(0.1 / max(line.width, 2))
                self._write(text, line, left, row - slope * line.width * height / 2, slope)
                left += height * (line.width + sampler.uniform(1, 1.4))
            if sampler.chance(0.2):
                down = row + height * sampler.gauss(0.58, 0.12)
                self._draw_ruling((0, down), (columns, down + columns * sampler.normal(0.008)))

    def fill_as_table(self) -> None:
        sampler, (rows, columns), height = self.sampler, self.shape, self.height
        is_printed = isinstance(self.author, Printer)
        pitch = height * (sampler.log_uniform(1.3, 2.4) if is_printed else sampler.log_uniform(1.4, 3))
        has_verticals = sampler.chance(0.7)
        has_horizontals = sampler.chance(0.6)
        slope = sampler.normal(sampler.choice([0.02, 0.08]))
        self.empty_share = sampler.choice([0.03, 0.12, 0.4])
        gap = sampler.uniform(0.85, 1.6) if is_printed else sampler.uniform(1.5, 2.2)
        if has_verticals:
            gap = sampler.uniform(0.2, 0.9)
        edges, top = [height * sampler.uniform(-1, 1)], pitch * sampler.uniform(-0.4, 0.3)
        while edges[-1] < columns:
            edges.append(edges[-1] + height * (gap + sampler.uniform(1.8, 6)))
        middles = np.arange(top - pitch / 2, rows + pitch, pitch) - slope * columns / 2
        for left, right in pairwise(edges):
            if has_verticals:
                self._draw_ruling((left + slope * rows / 2, 0), (left - slope * rows / 2, rows))
            tries = sampler.choice([1, 4])
            for row in middles.tolist():
                text, line = self._text_within((right - left) / height - gap, tries)
                spare = max(right - left - height * (gap + line.width), 0)
                start = left + height * gap / 2 + spare * sampler.random() + slope * (rows / 2 - row)
                wobble = 0 if is_printed else sampler.normal(0.1) * (pitch - height)
                line_slope = slope + sampler.normal(0.025) * (not is_printed)
                self._write(text, line, start, row + slope * start + wobble, line_slope)
        for row in (middles + pitch / 2).tolist() if has_horizontals else []:
            self._draw_ruling((0, row), (columns, row + slope * columns))

    def _text_within(self, width: float, tries: int = 1) -> tuple[str, WrittenLine]:
        """Lay out the longest of `tries` random texts, shortened to fit `width` digit heights."""
        texts = [synthetic_text(self.sampler, isinstance(self.author, Printer)) for _ in range(tries)]
        text = max(texts, key=len)[: int(1.7 * width) + 1]
        while True:
            has_characters = re.search(r"[^ .,/=_-]", text)
            text = text.strip() if has_characters else self.sampler.choice("147")
            line = self.author.lay_out(text)
            if line.width <= width or len(text) == 1:
                return text, line
            text = text[: min(int(len(text) * width / line.width) + 1, len(text) - 1)].rstrip("/")

    def _write(self, text: str, line: WrittenLine, left: float, row: float, slope: float) -> None:
        """Draw a line and record its label. At random it is left out, crossed out, underlined or boxed."""
        sampler, height = self.sampler, self.height
        label = re.sub(r"[^\d.,/-]+", OOD_SYMBOL, re.sub("[=_]", "-", text).replace(" ", "")).replace("?.", OOD_SYMBOL)
        if sampler.chance(self.empty_share):
            label, line = "", WrittenLine(line.width)
        elif sampler.chance(CROSSED_OUT_SHARE) and isinstance(self.author, Writer):
            label = OOD_SYMBOL
            line.strokes += _crossing_out(line.width, sampler)
        if sampler.chance(UNDERLINED_SHARE):
            down, bow = sampler.uniform(0.62, 1.05), sampler.uniform(-0.15, 0.05)
            start, end = sampler.gauss(-0.2, 0.2), line.width + sampler.gauss(0.1, 0.25)
            line.strokes.append([(start, down), ((start + end) / 2, down + bow), (end, down + sampler.normal(0.1))])
        region = self.ink.write(line, left, row, slope)
        if sampler.chance(BOXED_SHARE + 0.3 * (self.author.spacing > 0.3 and label.isdecimal())):
            self._box_in(line, region, is_divided=label.isdecimal() and self.author.spacing > 0.2)
        shown = min(region.right, self.shape[1]) - max(region.left, 0)
        inside = min(region.middle, self.shape[0] - region.middle)
        if shown > region.right - region.left - 0.15 * height and inside > 0.38 * height:
            self.written.append(Written(region, label))
        elif label and shown > MIN_VISIBLE * height and inside > (MIN_VISIBLE - 0.5) * height:
            self.written.append(Written(region, None))

    def _box_in(self, line: WrittenLine, region: Region, is_divided: bool) -> None:
        """Draw a frame around a line, with a box for each digit if `is_divided`."""
        reach, side = self.height * self.sampler.uniform(0.55, 0.95), self.height * self.sampler.uniform(0.12, 0.45)
        edges = [region.left - side, region.right + side]
        if is_divided:
            edges += [region.left + self.height * (each.left - self.author.spacing / 2) for each in line.glyphs[1:]]
        top = self.sampler.choice([-reach, -reach, reach / 3])  # the last gives a comb field's short ticks
        for edge in edges:
            self._draw_ruling((edge, region.middle_at(edge) + top), (edge, region.middle_at(edge) + reach))
        for down in {reach, -reach if top < 0 else reach}:
            self._draw_ruling(*((edge, region.middle_at(edge) + down) for edge in edges[:2]))

    def _margin(self, at_left: bool) -> float:
        """Draw vertical ruling lines at one side, and perhaps the dark background beyond the page.

        Return the column at which the room for writing ends.
        """
        sampler, (rows, columns) = self.sampler, self.shape
        depth, lean = sampler.uniform(0.02, 0.33) * columns, rows * sampler.normal(0.015)

        def column(inward: float) -> float:
            return inward if at_left else columns - inward

        for inward in [depth, *(depth - self.height * sampler.uniform(0.1, 1) for _ in range(sampler.randint(0, 2)))]:
            self._draw_ruling((column(inward), 0), (column(inward) + lean, rows))
        if sampler.chance(0.6):
            ragged = sampler.choice([0, 0, 1.5]) * sampler.smooth_noise((rows, 1), 4)[:, 0]
            edge = column(depth - self.height * sampler.uniform(0, 0.6)) + np.linspace(0, lean, rows) + ragged
            outline = [(column(0), 0), *zip(edge, range(rows), strict=True), (column(0), rows)]
            cv2.fillPoly(self.ruling, [np.array(outline, np.int32)], sampler.randint(120, 250))
        return column(depth + abs(lean) + 0.1 * self.height)

    def _draw_ruling(self, *ends: tuple[float, float]) -> None:
        """Draw and record a ruling line: usually solid, sometimes dotted or broken."""
        sampler = self.sampler
        width = self.ruling_width + (sampler.randint(1, 3) if sampler.chance(0.08) else 0)
        level = int(self.ruling_darkness * sampler.uniform(0.7, 1.1))
        is_shown, first, last = cv2.clipLine((0, 0, *self.shape[::-1]), *np.rint(ends).astype(int).tolist())
        if is_shown:
            self.ruling_lines.append((*first, *last))
        if sampler.chance(0.85):
            draw_stroke(self.ruling, ends, width, level)
            return
        step = max(self.height * sampler.log_uniform(0.15, 2), 4)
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
