"""Read an image with the detector and the line recognizer. Nothing here needs torch."""

from collections.abc import Iterator
from itertools import compress, islice
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edl.apps.numbers.decoding import MARKS, OOD_SYMBOL, ColumnOpinions, Decoded, decode, digits_of
from edl.apps.numbers.detection import DetectorMap, detect_lines, overlapping
from edl.apps.numbers.regions import COLUMN_WIDTH, Region, cut_line
from edl.apps.numbers.results import MOST_DIGITS, CharacterView, Digit
from edl.data.formats.streams import Pixels

WIDTH_STEP = 32  # pixels; lines are padded to a multiple, since convolutions are prepared anew for each width
MAX_LINES_READ = 12  # in an image that should hold only one
OOD_IMAGE_UNCERTAINTY = 0.06  # the detector's mean u above which an image is not paper: a photo, for example
MAX_DOUBT_IN_PHOTO = 0.02  # a number in such an image is unknown if its doubt is higher
CONFIDENT_DOUBT = 0.5  # with less doubt, a line counts as a number, or as blank
# Heights, relative to that of the main number.
SMALL_PRINT = 0.55  # lower words are taken for the printed text of a form
SPECK = 0.25  # a lower single digit is taken for dirt


class Networks(Protocol):
    """The detector and the line recognizer, in torch or in ONNX."""

    def detect(self, image: Pixels) -> DetectorMap: ...
    def recognize(self, line: NDArray[np.float32]) -> ColumnOpinions: ...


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
    def is_confident(self) -> bool:
        return self.is_number and self.decoded.doubt < CONFIDENT_DOUBT

    @property
    def is_blank(self) -> bool:
        return not self.decoded.written.strip(MARKS) and self.decoded.doubt < CONFIDENT_DOUBT

    def characters(self, scale: float) -> list[tuple[Digit, CharacterView]]:
        """Return each character's box, u and view. A column belongs to the character that starts nearest to it."""
        written, starts, region = self.decoded.written, np.array(self.decoded.starts) + 0.5, self.region
        edges = [0, *np.rint((starts[1:] + starts[:-1]) / 2).astype(int).tolist(), len(self.columns)]
        found = []
        for character, start, end in zip(written, edges, edges[1:], strict=False):
            start = min(start, len(self.columns) - 1)
            columns = self.columns[start : max(end, start + 1)]
            left = min(max(region.column_at(start), region.left), region.right - 1)
            box = region.box(left, max(min(region.column_at(end), region.right), left + 1))
            digit = Digit(character, float(columns[:, -1].max()), tuple(max(round(scale * side), 0) for side in box))
            crop = self.pixels[:, COLUMN_WIDTH * start : COLUMN_WIDTH * (start + len(columns))]
            grey = (64 * crop + 20).clip(0, 255).astype(np.uint8)
            least_blank = columns[columns[:, 0].argmin()]
            found.append((digit, CharacterView(grey, least_blank[:-1].tolist())))
        return found


def read_line(networks: Networks, image: Pixels, region: Region) -> RecognizedLine:
    crop = cut_line(image, region)
    padded = np.pad(crop, [(0, 0), (0, WIDTH_STEP - crop.shape[1] % WIDTH_STEP)])
    columns = networks.recognize(padded)[: crop.shape[1] // COLUMN_WIDTH]
    return RecognizedLine(region, crop, columns, decode(columns))


def lines_in(networks: Networks, image: Pixels, regions: list[Region]) -> Iterator[RecognizedLine]:
    """Read the regions in order, and yield each line of writing once. Skip those that the recognizer finds blank."""
    boxes, is_taken = np.array([region.box() for region in regions]), np.zeros(len(regions), bool)
    for index, region in enumerate(regions):
        if is_taken[index]:
            continue
        is_taken[index] = True
        line = read_line(networks, image, region)
        is_within = overlapping(region, boxes) & ~is_taken
        if line.is_blank:
            continue
        if not line.is_confident and is_within.sum() > 1:  # at a coarse scale, several lines may pass for one
            within = islice(lines_in(networks, image, list(compress(regions, is_within))), MAX_LINES_READ)
            if sum(each.is_confident and len(each.decoded.written) > 1 for each in within) > 1:
                continue
        is_taken |= is_within
        yield line


def one_number(networks: Networks, image: Pixels, length: int | None) -> tuple[RecognizedLine | None, str | None]:
    """Read an image that should hold one number.

    Return its main line, if any, and any reason that makes it unknown whatever that line's doubt.
    """
    found = detect_lines(networks.detect, image)
    lines = list(islice(lines_in(networks, image, found.regions), MAX_LINES_READ))
    if not lines:
        return None, "unfamiliar" if found.mean_uncertainty > OOD_IMAGE_UNCERTAINTY else "blank"
    return main_among(lines, length, found.mean_uncertainty)


def main_among(
    lines: list[RecognizedLine], length: int | None, mean_uncertainty: float = 0.0
) -> tuple[RecognizedLine, str | None]:
    """Choose the main line of an image or a cell from all its lines, which come largest first.

    Also return any reason that makes it unknown whatever its doubt.
    """
    main = next((line for line in lines if line.is_number), lines[0])
    others = [line for line in lines if line is not main and not _is_speck(line, main)]
    if length:
        main = main._replace(decoded=decode(main.columns, length))
    if main.is_number and any(line.is_confident for line in others):
        return main, "several"
    has_words = any(line.region.height > SMALL_PRINT * main.region.height for line in others)
    is_photo = mean_uncertainty > OOD_IMAGE_UNCERTAINTY and main.decoded.doubt > MAX_DOUBT_IN_PHOTO
    if not main.is_number or len(lines) >= MAX_LINES_READ or has_words or is_photo:
        return main, "unfamiliar"
    return main, None if main.decoded.fits_length else "ambiguous"


def _is_speck(line: RecognizedLine, main: RecognizedLine) -> bool:
    return line.region.height < SPECK * main.region.height and len(digits_of(line.decoded.written)) < 2
