"""Decode the recognizer's opinion on each column of a line into text. Nothing here needs torch.

A column's beliefs and its u sum to 1, so u is treated as one more character, the OOD symbol. A text's belief is summed
over all its alignments with the columns (CTC; Graves et al. 2006), so u in any column lowers the belief in every
number.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BLANK = "_"  # CTC's blank: a column that holds no character
MARKS = "-.,/"  # the sign and the separators
OOD_SYMBOL = "?"
ALPHABET = f"{BLANK}0123456789{MARKS}"  # the classes
SYMBOLS = ALPHABET + OOD_SYMBOL
NUMBER = re.compile(rf"[{MARKS}]*\d[{MARKS}\d]*", re.ASCII)  # a label that the alphabet can spell
FIGURES = re.compile(rf"[{MARKS}\s'’]*[0-9][{MARKS}\s'’0-9]*")  # also allows spaces and apostrophes: 1 1/2, 5'10
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d*)?")  # 12 345 and 12'345
ColumnOpinions = NDArray[np.float32]  # [columns, symbols]

BEAMS = 16  # the width of the beam search
NEGLIGIBLE = 1e-3  # the search drops a symbol with less belief, and a beam this much weaker than the best
WRONG_LENGTH_ODDS = 0.05  # the odds that a number does not have the length that the user gave
OTHER_MARKS_WEIGHT = 0.5  # this share of the belief in the same digits with other marks counts as doubt


class Decoded(NamedTuple):
    written: str  # including any OOD symbols
    doubt: float
    starts: list[int]  # the column at which each character starts
    fits_length: bool


def digits_of(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


def without_grouping(label: str) -> str:
    """Drop spaces or apostrophes between thousands, which no reading has. Keep those of 1 1/2 and 5'10."""
    return re.sub(r"[\s'’]", "", label) if THOUSANDS.fullmatch(label) else label


def decode(columns: ColumnOpinions, length: int | None = None) -> Decoded:
    """Return the likeliest digits, with their likeliest marks. `length` is the number of digits, if it is known."""
    beliefs: dict[str, float] = defaultdict(float)
    starts: dict[str, list[int]] = {}
    for text, (belief, where) in _beam_search(columns).items():
        text = text.rstrip(".,")  # a trailing point or comma means nothing
        if text[:1] == "/" and text[1:2].isdecimal():  # no number starts with a slash, and a slanted 1 looks like one
            text = f"1{text[1:]}"
        beliefs[text] += belief
        starts.setdefault(text, where[: len(text)])

    by_digits: dict[str, float] = defaultdict(float)
    for text, belief in beliefs.items():
        by_digits[_without_marks(text)] += belief
    odds = {
        text: WRONG_LENGTH_ODDS if length and len(text) != length and OOD_SYMBOL not in text else 1
        for text in by_digits
    }
    fitting = [text for text in by_digits if len(digits_of(text)) == length]
    digits = max(fitting or by_digits, key=by_digits.__getitem__)
    written = max((text for text in beliefs if _without_marks(text) == digits), key=beliefs.__getitem__)
    with_same_marks = sum(belief for text, belief in beliefs.items() if text.rstrip(MARKS) == written.rstrip(MARKS))
    total = 1 - sum((1 - odds[text]) * belief for text, belief in by_digits.items())
    belief = (by_digits[digits] - OTHER_MARKS_WEIGHT * (by_digits[digits] - with_same_marks)) / total
    return Decoded(written, min(max(1 - belief, 0), 1), starts[written], bool(fitting) or not length)


def _without_marks(text: str) -> str:
    return "".join(character for character in text if character not in MARKS)


def _beam_search(columns: ColumnOpinions) -> dict[str, tuple[float, list[int]]]:
    """Return the likeliest texts, each with its belief and the columns at which its characters start."""
    beams = {("", BLANK): 1.0}  # keyed by the text so far and the last column's symbol
    starts: dict[str, list[int]] = {"": []}
    strongest: dict[str, float] = {}  # for each text, the belief of the best path that starts its last character
    for place, column in enumerate(columns.tolist()):
        likely = [(symbol, belief) for symbol, belief in zip(SYMBOLS, column, strict=True) if belief > NEGLIGIBLE]
        cutoff = NEGLIGIBLE * max(beams.values()) * max(column)
        grown: dict[tuple[str, str], float] = defaultdict(float)
        for (text, last), so_far in beams.items():
            for symbol, belief in likely:
                belief *= so_far
                if belief <= cutoff:
                    continue
                longer = text
                if symbol not in (BLANK, last) and not (symbol == OOD_SYMBOL and text.endswith(OOD_SYMBOL)):
                    longer += symbol
                    if belief > strongest.get(longer, 0):
                        strongest[longer], starts[longer] = belief, [*starts[text], place]
                grown[longer, symbol] += belief
        beams = grown if len(grown) <= BEAMS else dict(Counter(grown).most_common(BEAMS))
    totals: dict[str, float] = defaultdict(float)
    for (text, _), belief in beams.items():
        totals[text] += belief
    return {text: (belief, starts[text]) for text, belief in totals.items()}
