"""Find and read an image's lines with the detector and the line recognizer. Nothing here needs torch."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, compress, islice, pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edl.apps.numbers.alphabet import OOD_SYMBOL, SIGNS, digits_of, is_in_figures, is_words
from edl.apps.numbers.decoding import Beliefs, ColumnOpinions, Decoded, Starts, best_text, likely_texts
from edl.apps.numbers.detection import DetectorMap, overlapping
from edl.apps.numbers.regions import COLUMN_WIDTH, LINE_ROWS, Region, cut_line
from edl.apps.numbers.results import MOST_DIGITS, CharacterView, Digit
from edl.data.formats.streams import Pixels

WIDTH_STEP = 32  # pixels; lines are padded to a multiple, since convolutions are prepared anew for each width
MAX_LINES_READ = 12  # in an image that should hold only one
CONFIDENT_DOUBT = 0.5  # with less doubt, a line counts as a number, a sign or a blank
SURE_DOUBT = 0.06  # with less, other views of it are not worth their time
LEAST_INK = 0.2  # that a character has, as the sum of its pixel columns' means
MIDWAY_PULL = 0.04  # the ink that a parting of two characters will cross to come one column nearer to midway
CROP_GAP = 16  # pixels between crops that are read together
# The other views of a line: the factor on its height, its widening, and a shift to the left in digit heights.
VIEWS = [(1.05, 1.38, 0.09), (0.89, 1.0, 0.09)]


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
        """Whether it is read as words, which takes a pretrained recognizer."""
        return is_words(self.written)

    @property
    def belief_in_words(self) -> float:
        return sum(belief for text, belief in self.beliefs.items() if OOD_SYMBOL in text)

    @property
    def is_sign(self) -> bool:
        """Whether it is only a dash, a currency sign or the like, which may belong to a number some way off."""
        signs = self.written.strip(".,")
        return bool(signs) and not signs.strip(SIGNS) and self.decoded.doubt < CONFIDENT_DOUBT

    @property
    def is_blank(self) -> bool:
        return not self.written.strip(".,:") and self.decoded.doubt < CONFIDENT_DOUBT

    @property
    def is_dash(self) -> bool:
        return self.is_sign and not self.written.strip("-.,")

    @property
    def is_writing(self) -> bool:
        return not (self.is_blank or self.is_sign)

    def believing(self, beliefs: Beliefs, length: int | None = None) -> "RecognizedLine":
        """Return the line with other beliefs. `length` is the number of digits, if it is known."""
        return self._replace(beliefs=beliefs, decoded=best_text(beliefs, length))

    def character_starts(self) -> list[int]:
        """Return the column at which each character starts. For a text from elsewhere, that is an estimate."""
        count = len(self.written)
        alike = [starts for text, starts in self.starts.items() if len(text) == count]
        evenly = np.linspace(0, len(self.columns), count + 2)[1:-1].astype(int).tolist()
        return self.starts.get(self.written) or next(iter(alike), evenly)

    def _edges(self) -> list[int]:
        """Return the columns that part the characters: between two starts, where there is least ink, or else midway."""
        ink = self.pixels.clip(0).mean(0)
        edges = [0]
        for first, second in pairwise(self.character_starts()):
            columns = np.arange(first + 1, max(first + 1, second) + 1)
            cost = ink.take(COLUMN_WIDTH * columns, mode="clip") + MIDWAY_PULL * abs(columns - columns.mean())
            # A narrow character may start before its ink does.
            cost += [ink[COLUMN_WIDTH * edges[-1] : COLUMN_WIDTH * end].sum() < LEAST_INK for end in columns]
            edges.append(int(columns[cost.argmin()]))
        return [*edges, len(self.columns)]

    def characters(self, scale: float) -> list[tuple[Digit, CharacterView]]:
        """Return each character's box, u and view."""
        region, edges = self.region, self._edges()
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
    (columns,) = _opinions_on(networks, [crop])
    beliefs, starts = likely_texts(columns, networks.alphabet + OOD_SYMBOL)
    return RecognizedLine(region, crop, columns, starts, beliefs, best_text(beliefs))


def with_views(networks: Networks, image: Pixels, line: RecognizedLine) -> RecognizedLine:
    """Average a doubtful line's beliefs over several crops of it: test-time augmentation."""
    if line.decoded.doubt < SURE_DOUBT:
        return line
    region, crops = line.region, []
    for scale, widening, shift in VIEWS:
        view = region._replace(height=scale * region.height, left=region.left - shift * region.height)
        crops.append(cut_line(image, view, widening))
    beliefs: Beliefs = defaultdict(float)
    others = [likely_texts(columns, networks.alphabet + OOD_SYMBOL)[0] for columns in _opinions_on(networks, crops)]
    for view_beliefs in [line.beliefs, *others]:
        for text, belief in view_beliefs.items():
            beliefs[text] += belief / (1 + len(others))
    return line.believing(dict(beliefs))


def _opinions_on(networks: Networks, crops: list[NDArray[np.float32]]) -> list[ColumnOpinions]:
    """Run the recognizer once on crops laid end to end, as it was trained."""
    starts = [0, *accumulate(crop.shape[1] + CROP_GAP for crop in crops)]
    strip = np.zeros((LINE_ROWS, WIDTH_STEP * ((starts[-1] - CROP_GAP) // WIDTH_STEP + 1)), np.float32)
    for crop, start in zip(crops, starts, strict=False):
        strip[:, start : start + crop.shape[1]] = crop
    columns = networks.recognize(strip)
    return [columns[start // COLUMN_WIDTH : (end - CROP_GAP) // COLUMN_WIDTH] for start, end in pairwise(starts)]


def lines_in(networks: Networks, image: Pixels, regions: list[Region]) -> Iterator[RecognizedLine]:
    """Read the regions in order, and yield each line once. Some turn out to be blank."""
    boxes, is_taken = np.array([region.box() for region in regions]), np.zeros(len(regions), bool)
    for index, region in enumerate(regions):
        if is_taken[index]:
            continue
        is_taken[index] = True
        line = read_line(networks, image, region)
        is_within = overlapping(region, boxes) & ~is_taken
        if not line.is_writing:  # at a coarse scale, a line of small writing may pass for a dash
            if not is_within.any():
                yield line
            continue
        if not line.is_confident and is_within.sum() > 1:  # and several lines may pass for one
            within = islice(lines_in(networks, image, list(compress(regions, is_within))), MAX_LINES_READ)
            if sum(each.is_confident and len(each.written) > 1 for each in within) > 1:
                continue
        is_taken |= is_within
        yield line
