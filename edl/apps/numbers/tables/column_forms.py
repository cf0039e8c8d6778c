"""Use the form that a column's confident cells share, such as three decimals, as evidence on each of its cells."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edl.apps.numbers.alphabet import MARKS, is_one_number, number_text
from edl.apps.numbers.decoding import best_text, reweighted
from edl.apps.numbers.recognition import RecognizedLine

CONFIDENT_DOUBT = 0.2  # a cell with less doubt shows its column's form
CLEAR_DOUBT = 0.3  # a cell with less keeps its text, whatever its column says
MIN_CELLS = 5  # other confident cells, for a column to have a form
MIN_SHARE = 0.85  # of those, that share it
MIN_ODDS = 0.02  # against breaking a form, however many cells share it
FORMLESS_ODDS = (
    2  # a factor on the odds of an error in a cell that no form checks; among hundreds it would go unnoticed
)


class SharedForm(NamedTuple):
    aspect: Callable[[str], str]
    form: str
    odds: float  # of breaking it


def _ending(text: str) -> str:
    """Return the form of all that follows the first digits: `.999` for 29.821, and nothing for a whole number."""
    return re.sub(r"\d", "9", number_text(text).lstrip("-").rstrip(MARKS).lstrip("0123456789"))


def _leading_digits(text: str) -> str:
    """Return the form of the first digits: `99` for 29.821."""
    return "9" * len(re.split(r"\D", number_text(text).lstrip("-"))[0])


ASPECTS: tuple[Callable[[str], str], ...] = (_ending, _leading_digits)


def with_column_evidence(
    lines: Sequence[RecognizedLine], length: int | None, may_help: bool, is_wary: bool
) -> list[RecognizedLine]:
    """Return a column's numbers with the doubt that the others leave them.

    Without `may_help`, doubt only rises. If it `is_wary`, a column without a form raises the doubt of all its cells.
    """
    is_confident = [line.decoded.doubt < CONFIDENT_DOUBT and is_one_number(line.written) for line in lines]
    confident = [line.written for line, counts in zip(lines, is_confident, strict=True) if counts]
    forms = [Counter(map(aspect, confident)) for aspect in ASPECTS]
    weighed = []
    for line, counts in zip(lines, is_confident, strict=True):
        others = [each - Counter([aspect(line.written)] * counts) for aspect, each in zip(ASPECTS, forms, strict=True)]
        shared = _shared_forms(others)
        if shared:
            weighed.append(_weighed(line, shared, length, may_help))
        else:
            weighed.append(with_odds_of_error(line, FORMLESS_ODDS if is_wary else 1))
    return weighed


def _shared_forms(forms: list[Counter[str]]) -> list[SharedForm]:
    shared = []
    for aspect, counts in zip(ASPECTS, forms, strict=True):
        total = counts.total()
        if total >= MIN_CELLS and counts.most_common(1)[0][1] >= MIN_SHARE * total:
            form, count = counts.most_common(1)[0]
            shared.append(SharedForm(aspect, form, max((total - count + 1) / (count + 1), MIN_ODDS)))
    return shared


def _weighed(line: RecognizedLine, shared: list[SharedForm], length: int | None, may_help: bool) -> RecognizedLine:
    def odds(text: str) -> float:
        """Return the factor on a text's odds. What is no number keeps its odds, since a form cannot explain it."""
        broken = [factor for aspect, form, factor in shared if aspect(text) != form] if is_one_number(text) else []
        return min(broken, default=1.0)

    beliefs, own = reweighted(line.beliefs, odds), line.decoded
    together = best_text(beliefs, length)
    if may_help and odds(together.written) == 1 and (together.written == own.written or own.doubt > CLEAR_DOUBT):
        return line.believing(beliefs, length)
    # A text that breaks the form stays, but its doubt grows by the odds against it. Strong evidence outweighs them.
    return with_odds_of_error(line, 1 / odds(own.written))


def with_odds_of_error(line: RecognizedLine, factor: float) -> RecognizedLine:
    doubt = line.decoded.doubt
    return line._replace(decoded=line.decoded._replace(doubt=factor * doubt / (factor * doubt + 1 - doubt)))
