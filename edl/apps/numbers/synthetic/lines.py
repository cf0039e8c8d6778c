"""A text that has been laid out but not yet rendered.

Lengths are in digit heights, measured rightward and down from the middle of the line's left end.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edl.apps.numbers.synthetic.glyphs import Glyph
from edl.data.formats.streams import Array

Point = tuple[float, float]


class PlacedGlyph(NamedTuple):
    glyph: Glyph | None  # None for one that is drawn by the line's `strokes` or `polygons`
    left: float
    middle: float
    width: float
    height: float
    slant: float


@dataclass
class WrittenLine:
    width: float = 0.0
    glyphs: list[PlacedGlyph] = field(default_factory=list)
    strokes: list[ArrayLike] = field(default_factory=list)
    dots: list[Point] = field(default_factory=list)
    polygons: list[tuple[Array, int]] = field(default_factory=list)  # each with its darkness, up to 255

    def extent(self) -> tuple[float, float]:
        """Return the line's middle and height, halfway between those of its average glyph and of its bounding box."""
        tops = [each.middle - each.height / 2 for each in self.glyphs] or [-0.5]
        bottoms = [each.middle + each.height / 2 for each in self.glyphs] or [0.5]
        top, bottom = (min(tops) + sum(tops) / len(tops)) / 2, (max(bottoms) + sum(bottoms) / len(bottoms)) / 2
        return (top + bottom) / 2, bottom - top

    def add(self, other: "WrittenLine", left: float, down: float = 0.0, scale: float = 1.0) -> None:
        """Append another line, scaled and then moved to start at `left`."""
        corner = np.array([left, down])
        for glyph, start, middle, width, height, slant in other.glyphs:
            place = left + scale * start, down + scale * middle
            self.glyphs.append(PlacedGlyph(glyph, *place, scale * width, scale * height, slant))
        self.strokes += [scale * np.asarray(stroke) + corner for stroke in other.strokes]
        self.dots += [(left + scale * x, down + scale * y) for x, y in other.dots]
        self.polygons += [(scale * corners + corner, level) for corners, level in other.polygons]
        self.width = left + scale * other.width
