"""From an opinion on each column of a line to its text. Nothing here needs torch.

A column's beliefs and its u sum to 1, so u is read as one more character: a stranger. A text's belief is the sum over
all the ways of spelling it along the columns (CTC; Graves et al. 2006), so u anywhere takes from every number's.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NOTHING, MARKS, OOD_SYMBOL = "_", "-.,/", "?"
ALPHABET = f"{NOTHING}0123456789{MARKS}"  # the classes
SYMBOLS = ALPHABET + OOD_SYMBOL
NUMBER = re.compile(rf"[{MARKS}]*\d[{MARKS}\d]*", re.ASCII)  # as a label
FIGURES = re.compile(rf"[{MARKS}\s'’]*[0-9][{MARKS}\s'’0-9]*")  # a label with what no reading has, too: 1 1/2, 5'10
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d*)?")  # 12 345 and 12'345
ColumnOpinions = NDArray[np.float32]  # [columns, symbols]

BEAMS, NEGLIGIBLE = 16, 1e-3
WRONG_LENGTH = 0.05  # the odds that a number is not of the length that the user gave
MARK_SLIP = 0.5  # of the belief in the same digits with other marks counts as doubt


class Decoded(NamedTuple):
    written: str  # with its strangers
    doubt: float
    places: list[int]  # the column of each of its characters
    fits_length: bool


def digits_of(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


def without_grouping(label: str) -> str:
    """Drop the spaces or apostrophes between thousands, which no reading has. Those of 1 1/2 or 5'10 mean something."""
    return re.sub(r"[\s'’]", "", label) if THOUSANDS.fullmatch(label) else label


def decode(columns: ColumnOpinions, length: int | None = None) -> Decoded:
    """The likeliest digits, with their likeliest marks. `length` is the number of digits, where that is known."""
    beliefs: dict[str, float] = defaultdict(float)
    places: dict[str, list[int]] = {}
    for text, (belief, where) in _spellings(columns).items():
        text = text.rstrip(".,")  # which after a number say nothing
        if text[:1] == "/" and text[1:2].isdecimal():  # no number starts with a slash, and a slanted 1 looks like one
            text = f"1{text[1:]}"
        beliefs[text] += belief
        places.setdefault(text, where[: len(text)])

    by_digits: dict[str, float] = defaultdict(float)
    for text, belief in beliefs.items():
        by_digits[_unmarked(text)] += belief
    odds = {
        text: WRONG_LENGTH if length and len(text) != length and OOD_SYMBOL not in text else 1 for text in by_digits
    }
    fitting = [text for text in by_digits if len(digits_of(text)) == length]
    digits = max(fitting or by_digits, key=by_digits.__getitem__)
    written = max((text for text in beliefs if _unmarked(text) == digits), key=beliefs.__getitem__)
    same = sum(belief for text, belief in beliefs.items() if text.rstrip(MARKS) == written.rstrip(MARKS))
    whole = 1 - sum((1 - odds[text]) * belief for text, belief in by_digits.items())
    belief = (by_digits[digits] - MARK_SLIP * (by_digits[digits] - same)) / whole
    return Decoded(written, min(max(1 - belief, 0), 1), places[written], bool(fitting) or not length)


def _unmarked(text: str) -> str:
    return "".join(character for character in text if character not in MARKS)


def _spellings(columns: ColumnOpinions) -> dict[str, tuple[float, list[int]]]:
    """The likeliest texts, by a beam search, each with its belief and the columns where its characters begin."""
    beams = {("", NOTHING): 1.0}  # by the text so far, and the last column's symbol
    places: dict[str, list[int]] = {"": []}
    strongest: dict[str, float] = {}  # of the ways in which each text's last character began
    for place, column in enumerate(columns.tolist()):
        likely = [(symbol, belief) for symbol, belief in zip(SYMBOLS, column, strict=True) if belief > NEGLIGIBLE]
        least = NEGLIGIBLE * max(beams.values()) * max(column)
        grown: dict[tuple[str, str], float] = defaultdict(float)
        for (text, last), so_far in beams.items():
            for symbol, belief in likely:
                belief *= so_far
                if belief <= least:
                    continue
                longer = text
                if symbol not in (NOTHING, last) and not (symbol == OOD_SYMBOL and text.endswith(OOD_SYMBOL)):
                    longer += symbol
                    if belief > strongest.get(longer, 0):
                        strongest[longer], places[longer] = belief, [*places[text], place]
                grown[longer, symbol] += belief
        beams = grown if len(grown) <= BEAMS else dict(Counter(grown).most_common(BEAMS))
    totals: dict[str, float] = defaultdict(float)
    for (text, _), belief in beams.items():
        totals[text] += belief
    return {text: (belief, places[text]) for text, belief in totals.items()}
