"""Reading an image with a finder and a line reader. Nothing here needs torch."""

from collections.abc import Iterator
from itertools import compress, islice
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edl.apps.numbers.decoding import MARKS, OOD_SYMBOL, ColumnOpinions, Decoded, decode, digits_of
from edl.apps.numbers.detection import DetectorMap, detect_lines, overlapping
from edl.apps.numbers.regions import COLUMN, Region, cut_line
from edl.apps.numbers.results import MOST_DIGITS, CharacterView, Digit
from edl.data.formats.streams import Pixels

WIDTH_STEP = 32  # lines are padded to few widths, since a convolution is prepared anew for each
MOST_READ = 12  # lines of an image that should have one
OOD_IMAGE_UNCERTAINTY = 0.06  # the mean u of its places, above which an image without writing is not blank
SMALL_PRINT, SPECK = 0.55, 0.25  # of the number's height: lower words are the form's own, and a lower digit is dirt
BEYOND_DOUBT = 0.02  # as a number in such an image must be
SURE = 0.5  # the most doubt with which a second line counts as a number, or as nothing


class Networks(Protocol):
    def places(self, image: Pixels) -> DetectorMap: ...
    def columns(self, line: NDArray[np.float32]) -> ColumnOpinions: ...


class RecognizedLine(NamedTuple):
    region: Region
    pixels: NDArray[np.float32]
    columns: ColumnOpinions
    decoded: Decoded

    @property
    def uncertainty(self) -> float:
        return float(self.columns[:, -1].max())

    @property
    def is_number(self) -> bool:
        written = self.decoded.written
        return 0 < len(digits_of(written)) <= MOST_DIGITS and OOD_SYMBOL not in written

    @property
    def is_sure(self) -> bool:
        return self.is_number and self.decoded.doubt < SURE

    @property
    def is_nothing(self) -> bool:
        return not self.decoded.written.strip(MARKS) and self.decoded.doubt < SURE

    def characters(self, scale: float) -> list[tuple[Digit, CharacterView]]:
        """Each has the columns that are nearer to its own than to another's."""
        written, places, region = self.decoded.written, np.array(self.decoded.places) + 0.5, self.region
        edges = [0, *np.rint((places[1:] + places[:-1]) / 2).astype(int).tolist(), len(self.columns)]
        found = []
        for character, start, end in zip(written, edges, edges[1:], strict=False):
            start = min(start, len(self.columns) - 1)
            own = self.columns[start : max(end, start + 1)]
            left = min(max(region.column_at(start), region.left), region.right - 1)
            box = region.box(left, max(min(region.column_at(end), region.right), left + 1))
            digit = Digit(character, float(own[:, -1].max()), tuple(max(round(scale * side), 0) for side in box))
            seen = (64 * self.pixels[:, COLUMN * start : COLUMN * (start + len(own))] + 20).clip(0, 255)
            found.append((digit, CharacterView(seen.astype(np.uint8), own[own[:, 0].argmin(), :-1].tolist())))
        return found


def read_line(networks: Networks, image: Pixels, region: Region) -> RecognizedLine:
    cut = cut_line(image, region)
    padded = np.pad(cut, [(0, 0), (0, WIDTH_STEP - cut.shape[1] % WIDTH_STEP)])
    columns = networks.columns(padded)[: cut.shape[1] // COLUMN]
    return RecognizedLine(region, cut, columns, decode(columns))


def lines_in(networks: Networks, image: Pixels, regions: list[Region]) -> Iterator[RecognizedLine]:
    """Each line of writing once. The line reader has the last word on whether a region has any."""
    boxes, is_taken = np.array([region.box() for region in regions]), np.zeros(len(regions), bool)
    for place, region in enumerate(regions):
        if is_taken[place]:
            continue
        is_taken[place] = True
        line, is_within = read_line(networks, image, region), overlapping(region, boxes) & ~is_taken
        if line.is_nothing:
            continue
        if not line.is_sure and is_within.sum() > 1:  # at a coarse size, several lines may pass for one
            within = islice(lines_in(networks, image, list(compress(regions, is_within))), MOST_READ)
            if sum(each.is_sure and len(each.decoded.written) > 1 for each in within) > 1:
                continue
        is_taken |= is_within
        yield line


def one_number(networks: Networks, image: Pixels, length: int | None) -> tuple[RecognizedLine | None, str | None]:
    """The image's main line, if it has any, and what else makes it unknown, whatever that line's doubt."""
    found = detect_lines(networks.places, image)
    lines = list(islice(lines_in(networks, image, found.regions), MOST_READ))
    if not lines:
        return None, "unfamiliar" if found.mean_uncertainty > OOD_IMAGE_UNCERTAINTY else "blank"
    return main_among(lines, length, found.mean_uncertainty)


def main_among(
    lines: list[RecognizedLine], length: int | None, mean_uncertainty: float = 0.0
) -> tuple[RecognizedLine, str | None]:
    """`lines` are all that an image or a cell has, the largest first."""
    main = next((line for line in lines if line.is_number), lines[0])
    others = [line for line in lines if line is not main and not _is_speck(line, main)]
    if length:
        main = main._replace(decoded=decode(main.columns, length))
    if main.is_number and any(line.is_sure for line in others):
        return main, "several"
    has_words = any(line.region.height > SMALL_PRINT * main.region.height for line in others)
    is_photo = mean_uncertainty > OOD_IMAGE_UNCERTAINTY and main.decoded.doubt > BEYOND_DOUBT
    if not main.is_number or len(lines) >= MOST_READ or has_words or is_photo:
        return main, "unfamiliar"
    return main, None if main.decoded.fits_length else "ambiguous"


def _is_speck(line: RecognizedLine, main: RecognizedLine) -> bool:
    return line.region.height < SPECK * main.region.height and len(digits_of(line.decoded.written)) < 2
