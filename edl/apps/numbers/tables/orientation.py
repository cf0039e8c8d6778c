"""Read all the lines of a page, in the rotation in which it is upright."""

from typing import NamedTuple

import numpy as np

from edl.apps.numbers.detection import Detection, detect_lines
from edl.apps.numbers.recognition import Networks, RecognizedLine, lines_in
from edl.apps.numbers.regions import LINE_ROWS, Region
from edl.data.formats.streams import Pixels

MAX_RELATIVE_HEIGHT = 2  # times the page's median line; a taller line must be a confident number to be kept
SPECK_HEIGHT = 0.4  # times that line; a lower single character is dirt
CLEAR_DOUBT = 0.2  # a number with less doubt is a sign that the page is upright
UPRIGHT_CLEAR_SHARE = 0.6  # if fewer of a page's lines are such numbers, all four rotations are tried
MIN_CLEAR_LINES = 5  # some rotation must have this many for the page to be rotated
LENGTH_MARGIN = 1.5  # a rotation is sideways if another has lines this many times as long
CLEAR_MARGIN = 1.3  # a rotation must have this many times the given page's clear share to replace it
SAMPLED_REGIONS = 60  # are read in each of the other rotations


class PageText(NamedTuple):
    """Everything that was read on a page in one rotation."""

    rotation: int
    grey: Pixels
    found: Detection
    lines: list[RecognizedLine]  # of writing
    marks: list[RecognizedLine]  # lone signs, and what is probably blank
    oversized: list[Region]
    specks: list[Region]

    @property
    def left_out(self) -> list[Region]:
        return self.oversized + self.specks

    @property
    def n_clear(self) -> int:
        return sum(line.is_number and line.decoded.doubt < CLEAR_DOUBT for line in self.lines)

    @property
    def clear_share(self) -> float:
        return self.n_clear / max(len(self.lines), 1)

    @property
    def line_length(self) -> float:
        """The mean length of a line, in line heights. On a sideways page, lines fall apart into single characters."""
        return float(np.mean([line.pixels.shape[1] / LINE_ROWS for line in self.lines] or [0]))


def upright_text(networks: Networks, grey: Pixels) -> PageText:
    """Read a page in the rotation that is upright. Only the whole page can tell: an inverted 6 is a confident 9."""
    given = _writing_in(networks, 0, grey, detect_lines(networks.detect, grey))
    if given.clear_share >= UPRIGHT_CLEAR_SHARE or not given.lines:
        return given
    rotations = [given]
    for rotation in (90, 180, 270):
        rotated = np.ascontiguousarray(np.rot90(grey, rotation // 90))
        rotations.append(
            _writing_in(networks, rotation, rotated, detect_lines(networks.detect, rotated), SAMPLED_REGIONS)
        )
    if max(each.n_clear for each in rotations) < MIN_CLEAR_LINES:
        return given
    longest = max(each.line_length for each in rotations)
    horizontal = [each for each in rotations if LENGTH_MARGIN * each.line_length >= longest]
    best = max(horizontal, key=lambda each: each.clear_share)
    if best is given or (horizontal[0] is given and best.clear_share <= CLEAR_MARGIN * given.clear_share):
        return given
    return _writing_in(networks, best.rotation, best.grey, best.found)


def _writing_in(networks: Networks, rotation: int, grey: Pixels, found: Detection, most: int = 0) -> PageText:
    """Read a page's lines, or an even sample of at `most` about so many."""
    text = PageText(rotation, grey, found, [], [], [], [])
    # At a coarse scale, part of a table may pass for a large letter. So lines of the usual height are read first.
    tallest = MAX_RELATIVE_HEIGHT * np.median([region.height for region in found.regions] or [0])
    regions = sorted(found.regions, key=lambda region: bool(region.height > tallest))
    for line in lines_in(networks, grey, regions[:: len(regions) // most + 1 if most else 1]):
        if not line.is_writing:
            text.marks.append(line)
        elif line.region.height <= tallest or line.is_confident:
            text.lines.append(line)
        else:
            text.oversized.append(line.region)
    lowest = SPECK_HEIGHT * np.median([line.region.height for line in text.lines] or [0])
    text.specks.extend(line.region for line in text.lines if line.region.height < lowest and len(line.written) < 2)
    return text._replace(lines=[line for line in text.lines if line.region not in text.specks])
