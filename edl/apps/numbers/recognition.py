"""Find and read an image's lines with the detector and the line recognizer. Nothing here needs torch."""

from collections.abc import Iterator
from itertools import compress, islice
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edl.apps.numbers.alphabet import OOD_SYMBOL, SIGNS, digits_of, is_in_figures
from edl.apps.numbers.decoding import Beliefs, ColumnOpinions, Decoded, Starts, best_text, likely_texts
from edl.apps.numbers.detection import DetectorMap, overlapping
from edl.apps.numbers.regions import COLUMN_WIDTH, Region, cut_line
from edl.apps.numbers.results import MOST_DIGITS, CharacterView, Digit
from edl.data.formats.streams import Pixels

WIDTH_STEP = 32  # pixels; lines are padded to a multiple, since convolutions are prepared anew for each width
MAX_LINES_READ = 12  # in an image that should hold only one
CONFIDENT_DOUBT = 0.5  # with less doubt, a line counts as a number, a sign or a blank


class Networks(Protocol):
    """The detector and the line recognizer, in torch or in ONNX."""

    alphabet: str

    def detect(self, image: Pixels) -> DetectorMap: ...
    def recognize(self, line: NDArray[np.float32]) -> ColumnOpinions: ...


class RecognizedLine(NamedTuple):
    region: Region
    pixels: NDArray[np.float32]
    columns: ColumnOpinions
    starts: Starts
    beliefs: Beliefs
    decoded: Decoded

    @property
    def written(self) -> str:
        return self.decoded.written

    @property
    def uncertainty(self) -> float:
        return float(self.columns[:, -1].max())

    @property
    def is_number(self) -> bool:
        """Whether it is all in figures. It may still be two numbers, or a malformed one."""
        return is_in_figures(self.written) and len(digits_of(self.written)) <= MOST_DIGITS

    @property
    def is_confident(self) -> bool:
        return self.is_number and self.decoded.doubt < CONFIDENT_DOUBT

    @property
    def is_words(self) -> bool:
        """Whether it has letters, which only a pretrained recognizer can read."""
        return any(map(str.isalpha, self.written))

    @property
    def is_sign(self) -> bool:
        """Whether it is only a dash, a currency sign or the like, which may belong to a number some way off."""
        signs = self.written.strip(".,")
        return bool(signs) and not signs.strip(SIGNS) and self.decoded.doubt < CONFIDENT_DOUBT

    @property
    def is_blank(self) -> bool:
        return not self.written.strip(".,:") and self.decoded.doubt < CONFIDENT_DOUBT

    def believing(self, beliefs: Beliefs, length: int | None = None) -> "RecognizedLine":
        """Return the line with other beliefs. `length` is the number of digits, if it is known."""
        return self._replace(beliefs=beliefs, decoded=best_text(beliefs, length))

    def character_starts(self) -> list[int]:
        """Return the column at which each character starts. For a text from elsewhere, that is an estimate."""
        count = len(self.written)
        alike = [starts for text, starts in self.starts.items() if len(text) == count]
        evenly = np.linspace(0, len(self.columns), count + 2)[1:-1].astype(int).tolist()
        return self.starts.get(self.written) or next(iter(alike), evenly)

    def characters(self, scale: float) -> list[tuple[Digit, CharacterView]]:
        """Return each character's box, u and view. A column belongs to the character that starts nearest to it."""
        starts, region = np.array(self.character_starts()) + 0.5, self.region
        edges = [0, *np.rint((starts[1:] + starts[:-1]) / 2).astype(int).tolist(), len(self.columns)]
        grey = (64 * self.pixels + 20).clip(0, 255).astype(np.uint8)
        found = []
        for character, start, end in zip(self.written, edges, edges[1:], strict=False):
            start = min(start, len(self.columns) - 1)
            columns = self.columns[start : max(end, start + 1)]
            left = min(max(region.column_at(start), region.left), region.right - 1)
            box = region.box(left, max(min(region.column_at(end), region.right), left + 1))
            digit = Digit(character, float(columns[:, -1].max()), tuple(max(round(scale * side), 0) for side in box))
            crop = grey[:, COLUMN_WIDTH * start : COLUMN_WIDTH * (start + len(columns))]
            least_blank = columns[columns[:, 0].argmin()]
            found.append((digit, CharacterView(crop, least_blank[:-1].tolist())))
        return found


def read_line(networks: Networks, image: Pixels, region: Region) -> RecognizedLine:
    crop = cut_line(image, region)
    padded = np.zeros((len(crop), WIDTH_STEP * (crop.shape[1] // WIDTH_STEP + 1)), np.float32)
    padded[:, : crop.shape[1]] = crop
    columns = networks.recognize(padded)[: crop.shape[1] // COLUMN_WIDTH]
    beliefs, starts = likely_texts(columns, networks.alphabet + OOD_SYMBOL)
    return RecognizedLine(region, crop, columns, starts, beliefs, best_text(beliefs))


def lines_in(networks: Networks, image: Pixels, regions: list[Region]) -> Iterator[RecognizedLine]:
    """Read the regions in order, and yield each line once. Some turn out to be blank."""
    boxes, is_taken = np.array([region.box() for region in regions]), np.zeros(len(regions), bool)
    for index, region in enumerate(regions):
        if is_taken[index]:
            continue
        is_taken[index] = True
        line = read_line(networks, image, region)
        is_within = overlapping(region, boxes) & ~is_taken
        if line.is_blank or line.is_sign:  # at a coarse scale, a line of small writing may pass for a dash
            if not is_within.any():
                yield line
            continue
        if not line.is_confident and is_within.sum() > 1:  # and several lines may pass for one
            within = islice(lines_in(networks, image, list(compress(regions, is_within))), MAX_LINES_READ)
            if sum(each.is_confident and len(each.written) > 1 for each in within) > 1:
                continue
        is_taken |= is_within
        yield line
