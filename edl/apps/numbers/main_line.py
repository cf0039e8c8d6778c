"""Choose the number of an image or a cell from its lines, and account for all the others. Nothing here needs torch."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from edl.apps.numbers.alphabet import GAP, digits_of, is_one_number
from edl.apps.numbers.detection import detect_lines
from edl.apps.numbers.inputs import in_grey
from edl.apps.numbers.recognition import MAX_LINES_READ, Networks, RecognizedLine, lines_in, read_line
from edl.apps.numbers.regions import Region, joined
from edl.data.formats.streams import Pixels

OOD_IMAGE_UNCERTAINTY = 0.06  # the detector's mean u above which an image is not paper: a photo, for example
MAX_DOUBT_IN_PHOTO = 0.02  # a number in such an image is unknown if its doubt is higher
MAX_CONFLICT = 0.5  # between two recognizers; with more, the number is unknown
# Relative to the height of the main number.
SMALL_PRINT = 0.55  # lower words are taken for the printed text of a form
SPECK = 0.25  # a lower single digit is taken for dirt
FAINT_REACH = 2  # a line that is probably blank may be part of a number that is this near

# Takes an image and our reading of a line in it. Returns the combined reading, and the conflict between the two.
SecondOpinion = Callable[[Pixels, RecognizedLine], tuple[RecognizedLine, float]]


class Verdict(NamedTuple):
    line: RecognizedLine | None
    reason: str | None = None  # why it is unknown, whatever its doubt


class ImageReader:
    """Reads the lines of one image."""

    def __init__(self, networks: Networks, second_opinion: SecondOpinion | None, pixels: Pixels, grey: Pixels) -> None:
        self.networks, self.second_opinion, self.pixels, self.grey = networks, second_opinion, pixels, grey

    def read(self, region: Region) -> RecognizedLine:
        return read_line(self.networks, self.grey, region)

    def reconsidered(self, line: RecognizedLine) -> tuple[RecognizedLine, float]:
        """Return the line with any second opinion combined into it, and the conflict between the opinions."""
        return self.second_opinion(self.pixels, line) if self.second_opinion else (line, 0.0)

    def main_among(self, lines: list[RecognizedLine], length: int | None, mean_uncertainty: float = 0.0) -> Verdict:
        """Choose the main line from all the lines, which come largest first, and say if the others make it unknown."""
        writing = [line for line in lines if not (line.is_blank or line.is_sign)]
        if not writing:
            signs = [line for line in lines if line.is_sign and line.written.strip("-.,")]
            is_unfamiliar = signs or mean_uncertainty > OOD_IMAGE_UNCERTAINTY
            return Verdict(signs[0] if signs else None, "unfamiliar" if is_unfamiliar else "blank")
        first = next((line for line in writing if line.is_number), writing[0])
        others = [line for line in writing if line is not first and not _is_speck(line, first)]
        if first.is_number and any(line.is_confident for line in others):
            return Verdict(first, "several")

        main, has_its_signs = self._with_signs(first, [line for line in lines if line.is_sign])
        main, conflict = self.reconsidered(main)
        explained = _belief_in_nothing_else(main, [line for line in lines if line.is_blank])
        main = main.believing({text: explained * belief for text, belief in main.beliefs.items()}, length)

        has_words = any(line.region.height > SMALL_PRINT * main.region.height for line in others)
        is_photo = mean_uncertainty > OOD_IMAGE_UNCERTAINTY and main.decoded.doubt > MAX_DOUBT_IN_PHOTO
        if not main.is_number or len(writing) >= MAX_LINES_READ or has_words or is_photo:
            return Verdict(main, "unfamiliar")
        if conflict > MAX_CONFLICT or not (has_its_signs and main.decoded.fits_length):
            return Verdict(main, "ambiguous")
        return Verdict(main)

    def _with_signs(self, main: RecognizedLine, signs: list[RecognizedLine]) -> tuple[RecognizedLine, bool]:
        """Read a number again together with any signs that stand apart from it. Also return whether it has them all.

        A dash after the number only closes it.
        """
        level = [sign for sign in signs if main.region.is_level_with(sign.region)]
        level = [sign for sign in level if sign.written.strip("-.,") or sign.region.left < main.region.left]
        if not (level and main.is_number):
            return main, True
        whole = self.read(joined(main.region, [sign.region for sign in level]))
        if digits_of(whole.written) != digits_of(main.written):
            return main, False
        return whole, all(sign.written.strip(".,")[0] in whole.written[:2] + whole.written[-2:] for sign in level)


def one_number(networks: Networks, second_opinion: SecondOpinion | None, pixels: Pixels, length: int | None) -> Verdict:
    """Read an image that should hold one number."""
    grey = in_grey(pixels)
    found = detect_lines(networks.detect, grey)
    lines, count = [], 0
    for line in islice(lines_in(networks, grey, found.regions), 10 * MAX_LINES_READ):
        lines.append(line)
        count += not (line.is_blank or line.is_sign)
        if count == MAX_LINES_READ:
            break
    return ImageReader(networks, second_opinion, pixels, grey).main_among(lines, length, found.mean_uncertainty)


def fault_in(written: str) -> str | None:
    """Return the reason for which a text in figures is no answer, or None if it is one well-formed number."""
    if is_one_number(written):
        return None
    return "several" if GAP in written else "ambiguous"


def _belief_in_nothing_else(main: RecognizedLine, blanks: list[RecognizedLine]) -> float:
    """Return the belief that the faint marks beside a number are really blank, and not more of its digits."""
    belief, region = 1.0, main.region
    for blank in blanks:
        is_near = region.gap_to(blank.region) < FAINT_REACH * region.height and region.is_level_with(blank.region)
        if is_near and blank.region.height > SMALL_PRINT * region.height:
            belief *= 1 - blank.decoded.doubt
    return belief


def _is_speck(line: RecognizedLine, main: RecognizedLine) -> bool:
    return line.region.height < SPECK * main.region.height and len(digits_of(line.written)) < 2
