"""Check the ink at and beyond the ends of a number, for what the networks are apt to miss. Nothing here needs torch.

A distant minus and a plain 1 are thin, and look like pieces of a ruling line. Half a digit can look like a whole one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from edl.apps.numbers.decoding import Beliefs, reweighted
from edl.apps.numbers.regions import Region, paper_around, sampled
from edl.data.formats.streams import Pixels

ROWS_PER_HEIGHT = 16  # of the band that is searched
INK_SHARE = 0.35  # of the contrast of the number's own ink
# In digit heights.
BAND = 0.95  # how far the band reaches above and below the line's middle; a ruling line crosses all of it
MAX_MINUS_DISTANCE = 12
MAX_ONE_DISTANCE = 1.2
MINUS_WIDTHS, MAX_MINUS_HEIGHT, MAX_MINUS_OFFSET = (0.25, 1.5), 0.3, 0.25
ONE_HEIGHTS, MAX_ONE_WIDTH = (0.65, 1.5), 0.45
BOX_HEIGHT, BOX_PITCH = 1.15, 1.45  # the least height of a digit's box, and the least step from one box to the next
DIRT = 0.45  # any other mark that is smaller both ways is passed over
MIN_MARGIN = 0.25  # an image with less paper at both ends of its number was cropped to it, and has cut nothing off
MIN_BELIEF_IN_ONE = 0.05  # with less, a stroke at the end of a number is some other narrow digit
ODDS_WITHOUT_STROKE = 0.03  # a factor on the odds of a text that leaves out a stroke that is no ruling line


class Mark(NamedTuple):
    """A connected piece of ink along a line."""

    region: Region  # at the height of the line
    tall: float  # its own height, in digit heights
    is_endless: bool  # whether it leaves the band or the image, above or below

    @property
    def wide(self) -> float:
        return (self.region.right - self.region.left) / self.region.height

    @property
    def is_stroke(self) -> bool:
        return ONE_HEIGHTS[0] < self.tall < ONE_HEIGHTS[1] and self.wide < MAX_ONE_WIDTH and not self.is_endless

    @property
    def is_dirt(self) -> bool:
        return max(self.wide, self.tall) < DIRT


class InkAlong:
    """The marks along a line, from `reach` digit heights before it to a little after."""

    def __init__(
        self, image: Pixels, region: Region, reach: float = MAX_MINUS_DISTANCE, is_ruled: bool = False
    ) -> None:
        """In a cell that `is_ruled`, an upright stroke is too often a faint ruling line to count for a 1."""
        self.is_ruled = is_ruled
        self.region, self.columns = region, image.shape[1]
        self.marks = sorted(_marks_along(image, region, min(reach, MAX_MINUS_DISTANCE)))

    def strays(self) -> Iterator[Region]:
        """Yield the region of a minus or a 1 beside the line. The search ends at any other ink."""
        line = self.region
        before = [mark for mark in reversed(self.marks) if mark.region.left + mark.region.right < 2 * line.left]
        after = [mark for mark in self.marks if mark.region.left + mark.region.right > 2 * line.right]
        for side in (before, after):
            for mark in side:
                region = mark.region
                is_centred = abs(region.middle - line.middle_at(region.left)) < MAX_MINUS_OFFSET * line.height
                is_dash = MINUS_WIDTHS[0] < mark.wide < MINUS_WIDTHS[1] and mark.tall < min(MAX_MINUS_HEIGHT, mark.wide)
                is_one = mark.is_stroke and line.gap_to(region) < MAX_ONE_DISTANCE * line.height
                if (is_dash and is_centred and side is before) or (is_one and not self.is_ruled):
                    yield line.between(region.left - 1, region.right + 1)
                elif mark.is_dirt:
                    continue
                break

    def weighed(self, beliefs: Beliefs, line: Region) -> Beliefs:
        """Adjust the beliefs in the readings of `line` by what its ink shows."""
        own = [mark for mark in self.marks if line.gap_to(mark.region) < line.height / 2 and not mark.is_dirt]
        shortened, likely = set(), [text for text in beliefs if beliefs[text] > MIN_BELIEF_IN_ONE and not self.is_ruled]
        if own and own[0].is_stroke:
            shortened |= {text[1:] for text in likely if text.startswith("1") and not text.startswith("11")}
        if own and own[-1].is_stroke:
            shortened |= {text[:-1] for text in likely if text.endswith("1") and not text.endswith("11")}
        return reweighted(beliefs, lambda text: ODDS_WITHOUT_STROKE if text in shortened else 1)

    def is_in_boxes(self, line: Region, digits: int) -> bool:
        """Return whether the line's digits stand far apart, with ink between them that is taller than they are."""
        length = line.right - line.left
        tall = [mark for mark in self.marks if mark.tall > BOX_HEIGHT and line.gap_to(mark.region) < 0]
        return digits > 1 and length > BOX_PITCH * line.height * (digits - 1) and bool(tall)

    def is_cut_off(self, line: Region) -> bool:
        """Return whether the line's ink runs into one side of the image, with paper to spare at the other."""
        own = [mark.region for mark in self.marks if line.gap_to(mark.region) < line.height / 4 and not mark.is_endless]
        if not own:
            return False
        narrow, wide = sorted([own[0].left, self.columns - max(region.right for region in own)])
        return narrow < line.height / ROWS_PER_HEIGHT / 2 and wide > MIN_MARGIN * line.height


def _marks_along(image: Pixels, line: Region, reach: float) -> Iterator[Mark]:
    height, step = line.height, line.height / ROWS_PER_HEIGHT
    left = min(max(line.left - max(reach, 0.5) * height, 0), line.left)
    right = max(min(line.right + 2 * height, image.shape[1]), line.right)
    size = round((right - left) / step) + 1, round(2 * BAND * ROWS_PER_HEIGHT)
    (paper,) = paper_around(image, line)
    band = sampled(image, (left, line.middle_at(left) - BAND * height), (step, step, line.slope), size, paper)
    own = slice(int((line.left - left) / step), int((line.right - left) / step) + 1)
    if band[:, own].mean() > paper:  # light ink
        band = 255 - band
    ink = cv2.morphologyEx(band, cv2.MORPH_BLACKHAT, np.ones((ROWS_PER_HEIGHT // 2 - 1,) * 2, np.uint8))
    _, _, boxes, _ = cv2.connectedComponentsWithStats((ink > INK_SHARE * ink[:, own].max()).astype(np.uint8))
    for x, y, width, rows, _ in boxes[1:].tolist():
        start, end, half = left + step * x, left + step * (x + width), step * rows / 2
        middle = line.middle_at((start + end) / 2) + step * y + half - BAND * height
        is_endless = y == 0 or y + rows == size[1] or not half + 1 < middle < len(image) - half - 1
        region = Region(start, end, middle, height)
        if line.is_level_with(region):
            yield Mark(region, rows / ROWS_PER_HEIGHT, is_endless)
