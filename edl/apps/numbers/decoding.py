"""Decode a recognizer's opinion on each column of a line into text. Nothing here needs torch.

A column's beliefs and its u sum to 1, so u is treated as one more character, the OOD symbol. A text's belief is summed
over all its alignments with the columns (CTC; Graves et al. 2006), so u in any column lowers the belief in every
number.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edl.apps.numbers.alphabet import GAP, MARKS, OOD_SYMBOL, digits_of

ColumnOpinions = NDArray[np.float32]  # [columns, symbols]; the first symbol is CTC's blank
Beliefs = dict[str, float]  # by text. What they lack of 1 is the belief in texts too unlikely to list
Starts = dict[str, list[int]]  # by text: the column at which each character starts

BEAMS = 16  # the width of the beam search
NEGLIGIBLE = 1e-3  # the search drops a symbol with less belief, and a beam this much weaker than the best
WRONG_LENGTH_ODDS = 0.05  # the odds that a number does not have the length that the user gave
OTHER_MARKS_WEIGHT = 0.5  # this share of the belief in the same digits with other marks counts as doubt
WITHOUT_MARKS = str.maketrans("", "", MARKS)


class Decoded(NamedTuple):
    written: str  # including any OOD symbols
    doubt: float
    fits_length: bool = True


def without_marks(text: str) -> str:
    return text.translate(WITHOUT_MARKS)


def likely_texts(columns: ColumnOpinions, symbols: Sequence[str]) -> tuple[Beliefs, Starts]:
    """Return the belief in each likely text. Spellings that mean the same are pooled."""
    beliefs: Beliefs = defaultdict(float)
    starts: Starts = {}
    for spelling, (belief, where) in _beam_search(columns, symbols).items():
        text, kept_starts = _tidied(spelling, where)
        beliefs[text] += belief
        starts.setdefault(text, kept_starts)
    return dict(beliefs), starts


def reweighted(beliefs: Beliefs, odds: Callable[[str], float]) -> Beliefs:
    """Multiply each text's odds by a factor, as Bayes' rule does. Texts too unlikely to be listed keep theirs."""
    weighted = {text: odds(text) * belief for text, belief in beliefs.items()}
    total = sum(weighted.values()) + max(1 - sum(beliefs.values()), 0)
    return {text: belief / total for text, belief in weighted.items()}


def best_text(beliefs: Beliefs, length: int | None = None) -> Decoded:
    """Return the likeliest digits, with their likeliest marks. `length` is the number of digits, if it is known."""
    by_digits: Beliefs = defaultdict(float)
    for text, belief in beliefs.items():
        by_digits[without_marks(text)] += belief
    fitting = [text for text in by_digits if len(digits_of(text)) == length]
    digits = max(fitting or by_digits, key=by_digits.__getitem__)
    written = max((text for text in beliefs if without_marks(text) == digits), key=beliefs.__getitem__)

    total = 1.0
    for text, belief in by_digits.items():
        if length and text not in fitting and OOD_SYMBOL not in text:
            total -= (1 - WRONG_LENGTH_ODDS) * belief
    with_same_marks = sum(belief for text, belief in beliefs.items() if text.rstrip(MARKS) == written.rstrip(MARKS))
    belief = (by_digits[digits] - OTHER_MARKS_WEIGHT * (by_digits[digits] - with_same_marks)) / total
    return Decoded(written, min(max(1 - belief, 0), 1), bool(fitting) or not length)


def _tidied(text: str, starts: list[int]) -> tuple[str, list[int]]:
    """Drop what means nothing: a trailing point or comma, and a gap beside a sign or a point."""
    if GAP in text:
        kept = [place for place, character in enumerate(text) if character != GAP or _separates(text, place)]
        text, starts = "".join(text[place] for place in kept), [starts[place] for place in kept]
    if not any(map(str.isalpha, text)):
        text = text.rstrip(".,")
    if text[:1] == "/" and text[1:2].isdecimal():  # no number starts with a slash, and a slanted 1 looks like one
        text = f"1{text[1:]}"
    return text, starts[: len(text)]


def _separates(text: str, place: int) -> bool:
    """Return whether the gap at this place stands between two numbers, or among words."""
    before, after = text[:place][-1:], text[place + 1 :][:1]
    if not before or after in ("", GAP):
        return False
    return any(map(str.isalpha, text)) or ((before.isdecimal() or before == ",") and after.isdecimal())


def _beam_search(columns: ColumnOpinions, symbols: Sequence[str]) -> dict[str, tuple[float, list[int]]]:
    """Return the likeliest texts, each with its belief and the columns at which its characters start."""
    likely: list[list[tuple[int, float]]] = [[] for _ in columns]
    places, classes = np.nonzero(columns > np.minimum(NEGLIGIBLE, columns.max(1, keepdims=True) / 2))
    for place, symbol, belief in zip(places.tolist(), classes.tolist(), columns[places, classes].tolist(), strict=True):
        likely[place].append((symbol, belief))

    beams = {("", 0): 1.0}  # keyed by the text so far and the last column's symbol
    starts: Starts = {"": []}
    strongest: Beliefs = {}  # for each text, the belief of the best path that starts its last character
    for place, column in enumerate(likely):
        cutoff = NEGLIGIBLE * max(beams.values()) * max(belief for _, belief in column)
        grown: dict[tuple[str, int], float] = defaultdict(float)
        for (text, last), so_far in beams.items():
            for symbol, belief in column:
                belief *= so_far
                if belief < cutoff:
                    continue
                longer, character = text, symbols[symbol]
                if symbol and symbol != last and not (character == OOD_SYMBOL and text.endswith(OOD_SYMBOL)):
                    longer += character
                    if belief >= strongest.get(longer, 0):
                        strongest[longer], starts[longer] = belief, starts[text] + [place] * len(character)
                grown[longer, symbol] += belief
        beams = grown if len(grown) <= BEAMS else dict(Counter(grown).most_common(BEAMS))
    totals: Beliefs = defaultdict(float)
    for (text, _), belief in beams.items():
        totals[text] += belief
    return {text: (belief, starts[text]) for text, belief in totals.items()}
