"""Choose the number of an image or a cell from its lines, and account for all the others. Nothing here needs torch."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from edl.apps.numbers.alphabet import GAP, OOD_SYMBOL, digits_of, is_in_figures, is_one_number, is_words
from edl.apps.numbers.decoding import Beliefs, best_text
from edl.apps.numbers.detection import detect_lines
from edl.apps.numbers.ink_checks import InkAlong
from edl.apps.numbers.inputs import in_grey
from edl.apps.numbers.recognition import MAX_LINES_READ, Networks, RecognizedLine, lines_in, read_line, with_views
from edl.apps.numbers.regions import Region, joined
from edl.apps.numbers.second_opinion import SecondOpinion
from edl.data.formats.streams import Pixels

OOD_IMAGE_UNCERTAINTY = 0.06  # the detector's mean u above which an image is not paper: a photo, for example
MAX_DOUBT_IN_PHOTO = 0.02  # a number in such an image is unknown if its doubt is higher
MAX_CONFLICT = 0.5  # between two recognizers; with more, the reading is unknown
BELIEF_IF_CUT_OFF = 0.7  # the share of its belief that a number keeps if it runs into the image's edge
MAX_ROWS_OF_WORDS = 4  # in one cell
GAP_ODDS, OOD_ODDS = 10, 2.5  # see `_caution`
SURELY_WORDS = 0.9  # with more belief that a line is no number, other views of it are not worth their time
# Relative to the height of the main number.
SMALL_PRINT = 0.55  # lower words are taken for the printed text of a form
FAR_WORDS = 3  # and so are words that are this far above or below
SPECK = 0.25  # a lower single digit is taken for dirt
PIECE_REACH = 1  # digits that are this near may be a piece of the number
FAINT_REACH = 2  # and so may a line that is this near, though it is probably blank
NEAR_SIGN = 1.3  # a sign that is further away belongs to the number only if nothing else can claim it


class Verdict(NamedTuple):
    line: RecognizedLine | None
    reason: str | None = None  # why it is unknown, whatever its doubt


class Room(NamedTuple):
    """The paper to the left of a number in which its sign may stand."""

    width: float = math.inf  # in digit heights
    is_its_own: bool = True  # false between the columns of a table that has no ruling lines there
    is_ruled: bool = False


class Recognizers(NamedTuple):
    networks: Networks
    looks_again: bool  # as in `ReaderRule`
    second_opinion: SecondOpinion | None


class ImageReader:
    """Reads the lines of one image."""

    def __init__(self, recognizers: Recognizers, pixels: Pixels, grey: Pixels) -> None:
        self.networks, self.looks_again, self.second_opinion = recognizers
        self.pixels, self.grey = pixels, grey

    def read(self, region: Region) -> RecognizedLine:
        return read_line(self.networks, self.grey, region)

    def reconsidered(self, line: RecognizedLine, ink: InkAlong | None = None) -> tuple[RecognizedLine, float]:
        """Return a line with its other views and any second opinion, and the conflict between the two opinions."""
        if self.looks_again and line.belief_in_words < SURELY_WORDS:
            line = with_views(self.networks, self.grey, line)
        beliefs, conflict = line.beliefs, 0.0
        if ink:
            beliefs = ink.weighed(beliefs, line.region)
        # A recognizer of text takes a 1 in a box for a 0, and is sure of it.
        if self.second_opinion and not (ink and ink.is_in_boxes(line.region, len(digits_of(line.written)))):
            beliefs, conflict = self.second_opinion.combined(beliefs, self.pixels, line.region)
        if ink:
            # Single digits are often cropped so closely that they touch the edge.
            is_cut_off = len(line.written) > 1 and ink.is_cut_off(line.region)
            beliefs = _scaled(beliefs, _caution(beliefs) * (BELIEF_IF_CUT_OFF if is_cut_off else 1))
        return line.believing(beliefs), conflict

    def main_among(
        self,
        lines: Sequence[RecognizedLine],
        length: int | None,
        mean_uncertainty: float = 0.0,
        room: Room | None = None,
        may_be_words: bool = False,
    ) -> Verdict:
        """Choose the main line from all the lines, which come largest first, and say if the others make it unknown."""
        room = room or Room()
        writing = [line for line in lines if line.is_writing]
        if not writing:
            signs = [line for line in lines if line.is_sign and not line.is_dash]
            is_unfamiliar = signs or mean_uncertainty > OOD_IMAGE_UNCERTAINTY
            return Verdict(signs[0] if signs else None, "unfamiliar" if is_unfamiliar else "blank")
        first = next((line for line in writing if line.is_number), writing[0])
        others = [line for line in lines if line is not first and not self._is_foreign(line, first)]
        ink = (
            InkAlong(self.grey, first.region, room.width, room.is_ruled)
            if self.looks_again and first.is_number
            else None
        )
        if ink:
            unread = [mark for mark in ink.strays() if not any(_overlap(mark, line.region) for line in others)]
            first, others = self._with_pieces(first, others + [self.read(mark) for mark in unread])
        if first.is_number and any(line.is_confident for line in others):
            return Verdict(first, "several")

        main, has_its_signs = self._with_signs(first, [line for line in others if line.is_sign], room)
        main, conflict = self.reconsidered(main, ink)
        explained = _belief_in_nothing_else(main, [line for line in others if line.is_blank])
        main = main.believing(_scaled(main.beliefs, explained), length)

        if may_be_words and main.is_words and conflict <= MAX_CONFLICT:
            return Verdict(main)
        has_words = any(line.is_writing and not _is_small_print(line, main) for line in others)
        is_photo = mean_uncertainty > OOD_IMAGE_UNCERTAINTY and main.decoded.doubt > MAX_DOUBT_IN_PHOTO
        if not main.is_number or len(writing) >= MAX_LINES_READ or has_words or is_photo:
            return Verdict(main, "unfamiliar")
        if conflict > MAX_CONFLICT or not (has_its_signs and main.decoded.fits_length):
            return Verdict(main, "ambiguous")
        return Verdict(main)

    def as_words(self, lines: Sequence[RecognizedLine]) -> RecognizedLine | None:
        """Read the writing of a cell as words, row by row. Return None unless the second opinion finds words in it."""
        rows: list[list[RecognizedLine]] = []
        for line in sorted(lines, key=lambda line: line.region.middle):
            if rows and rows[-1][0].region.is_level_with(line.region):
                rows[-1].append(line)
            else:
                rows.append([line])
        texts, belief = [], 1.0
        for row in rows[:MAX_ROWS_OF_WORDS]:
            regions = sorted((line.region for line in row), key=lambda region: -region.height)
            whole, conflict = self.reconsidered(row[0] if len(row) == 1 else self.read(joined(regions[0], regions)))
            if conflict > MAX_CONFLICT or OOD_SYMBOL in whole.written:
                return None
            texts.append(whole.written)
            belief *= 1 - whole.decoded.doubt
        text = GAP.join(texts)
        if len(rows) > MAX_ROWS_OF_WORDS or not is_words(text):
            return None
        return lines[0].believing({text: belief})

    def _is_foreign(self, line: RecognizedLine, main: RecognizedLine) -> bool:
        """Return whether a line is dirt, or a sliver of the row above or below that the image's edge has cut."""
        region = line.region
        if region.height < SPECK * main.region.height and len(digits_of(line.written)) < 2:
            return True
        is_cut = min(region.middle, len(self.grey) - region.middle) < main.region.height * 0.4
        return is_cut and main.is_number and not main.region.is_level_with(region)

    def _with_pieces(
        self, main: RecognizedLine, others: list[RecognizedLine]
    ) -> tuple[RecognizedLine, list[RecognizedLine]]:
        """Read a number again with any digits right beside it. The recognizer then says if a gap parts them."""
        region = main.region
        pieces = [line for line in others if line.is_confident and region.is_level_with(line.region)]
        pieces = [line for line in pieces if region.gap_to(line.region) < PIECE_REACH * region.height]
        if pieces:
            whole = self.read(joined(region, [line.region for line in pieces]))
            in_order = sorted([main, *pieces], key=lambda line: line.region.left)
            # The number may have been read with a piece already, since its crop reaches beyond its region.
            expected = digits_of("".join(line.written for line in in_order))
            if digits_of(whole.written) in (expected, digits_of(main.written)) and _has_ends(whole, in_order):
                return whole, [line for line in others if not any(line is piece for piece in pieces)]
        return main, others

    def _with_signs(self, main: RecognizedLine, signs: list[RecognizedLine], room: Room) -> tuple[RecognizedLine, bool]:
        """Read a number again together with any signs that stand apart from it. Also return whether they are its own.

        A dash after the number only closes it.
        """
        region = main.region
        level = [sign for sign in signs if region.is_level_with(sign.region)]
        level = [sign for sign in level if sign.region.left < region.left or not sign.is_dash]
        if not (level and main.is_number):
            return main, True
        whole = self.read(joined(region, [sign.region for sign in level]))
        if digits_of(whole.written) != digits_of(main.written):
            return main, False
        are_read = all(sign.written.strip(".,")[0] in whole.written[:2] + whole.written[-2:] for sign in level)
        are_near = all(region.gap_to(sign.region) < NEAR_SIGN * region.height for sign in level)
        return whole, are_read and (are_near or room.is_its_own)


def one_number(recognizers: Recognizers, pixels: Pixels, length: int | None) -> Verdict:
    """Read an image that should hold one number."""
    grey, networks = in_grey(pixels), recognizers.networks
    found = detect_lines(networks.detect, grey)
    lines, count = [], 0
    for line in islice(lines_in(networks, grey, found.regions), 10 * MAX_LINES_READ):
        lines.append(line)
        count += line.is_writing
        if count == MAX_LINES_READ:
            break
    return ImageReader(recognizers, pixels, grey).main_among(lines, length, found.mean_uncertainty)


def fault_in(written: str) -> str | None:
    """Return the reason for which a text in figures is no answer, or None if it is one well-formed number."""
    if is_one_number(written):
        return None
    return "several" if GAP in written else "ambiguous"


def _caution(beliefs: Beliefs) -> float:
    """Return the share of its belief that a number keeps, once a gap or a foreign sign in it is made likelier.

    Both are commoner in use than in training, and change the number entirely. A date is not two numbers.
    """
    added = 0.0
    for text, belief in beliefs.items():
        if OOD_SYMBOL in text or any(map(str.isalpha, text)):
            added += (OOD_ODDS - 1) * belief
        elif GAP in text and text.count("/") + text.count("-") < 2:
            added += (GAP_ODDS - 1) * belief
    best = best_text(beliefs).written
    return 1 / (1 + added) if is_in_figures(best) and GAP not in best else 1


def _scaled(beliefs: Beliefs, share: float) -> Beliefs:
    return {text: share * belief for text, belief in beliefs.items()}


def _has_ends(whole: RecognizedLine, pieces: list[RecognizedLine]) -> bool:
    first, last, digits = (digits_of(line.written) for line in (pieces[0], pieces[-1], whole))
    return len(digits) > 1 and digits.startswith(first) and digits.endswith(last)


def _overlap(mark: Region, other: Region) -> bool:
    return mark.is_level_with(other) and mark.gap_to(other) < 0


def _is_small_print(line: RecognizedLine, main: RecognizedLine) -> bool:
    height = main.region.height
    return (
        line.region.height <= SMALL_PRINT * height or abs(line.region.middle - main.region.middle) > FAR_WORDS * height
    )


def _belief_in_nothing_else(main: RecognizedLine, blanks: list[RecognizedLine]) -> float:
    """Return the belief that the faint marks beside a number are really blank, and not more of its digits."""
    belief, region = 1.0, main.region
    for blank in blanks:
        is_near = region.gap_to(blank.region) < FAINT_REACH * region.height and region.is_level_with(blank.region)
        if is_near and blank.region.height > SMALL_PRINT * region.height:
            belief *= 1 - blank.decoded.doubt
    return belief
