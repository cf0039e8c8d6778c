"""Combine two recognizers' beliefs in whole texts by Dempster's rule (Shafer 1976). Nothing here needs torch.

Each belief is first discounted: a share of it becomes ignorance, which agrees with any text. The belief in a text is
then that both say it, or that one says it and the other is ignorant. The conflict is the belief that they differ.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edl.apps.numbers.alphabet import GAP, MARKS, OOD_SYMBOL, is_in_figures
from edl.apps.numbers.decoding import Beliefs, without_marks

SURE = 1e-4  # no recognizer counts as surer of its best text than 1 minus this
FAINT = 0.01  # a recognizer with less belief in some digits has no opinion on their marks
WRONG_LABELS = 0.01  # the share that fitting allows for
PRIOR_WEIGHT = 2  # of the squared distance from the earlier discounts, in fitting


class Discount(NamedTuple):
    """The share of its belief that a recognizer keeps. Its log odds are a line in those of the best text's belief.

    So the discount depends on the image: a recognizer of print is nearly certain of print, and less so of handwriting.
    """

    offset: float
    slope: float

    def kept(self, beliefs: Beliefs) -> float:
        best = min(max(*beliefs.values(), FAINT), 1 - SURE)
        return 1 / (1 + math.exp(-self.offset - self.slope * math.log(best / (1 - best))))


class Discounts(NamedTuple):
    ours: Discount
    theirs: Discount  # for the pretrained recognizer's digits
    their_words: Discount
    their_marks: Discount  # for its signs and separators, given the digits

    @classmethod
    def of(cls, values: list[float]) -> "Discounts":
        return cls(*(Discount(*values[start : start + 2]) for start in range(0, len(values), 2)))

    def values(self) -> list[float]:
        return [value for discount in self for value in discount]


def combined(ours: Beliefs, theirs: Beliefs, discounts: Discounts) -> tuple[Beliefs, float]:
    """Return the combined belief in each text, and the conflict.

    The rule is applied to the digits, and then to the marks among each reading's digits. Our OOD symbol stands for any
    text that is not in figures, so it agrees with any of their words.
    """
    our_groups, their_groups = _grouped(ours, _digits_key), _grouped(theirs, _digits_key)
    our_digits, their_digits = _totals(our_groups), _totals(their_groups)
    kept = discounts.ours.kept(our_digits)
    first = {key: kept * belief for key, belief in our_digits.items()}
    of_figures, of_words = discounts.theirs.kept(their_digits), discounts.their_words.kept(their_digits)
    second = {key: (of_figures if is_in_figures(key) else of_words) * each for key, each in their_digits.items()}
    first_ignorance, second_ignorance = max(1 - sum(first.values()), 0), max(1 - sum(second.values()), 0)
    in_any_words = sum(belief for key, belief in first.items() if OOD_SYMBOL in key)

    masses: Beliefs = {}
    for key in first | second:
        agreeing = first.get(key, 0) if is_in_figures(key) or not key else in_any_words
        masses[key] = first.get(key, 0) * second_ignorance + second.get(key, 0) * (agreeing + first_ignorance)
    agreement = max(sum(masses.values()) + first_ignorance * second_ignorance, 1e-12)

    beliefs: Beliefs = {}
    of_marks = discounts.their_marks.kept(theirs)
    for key, mass in masses.items():
        shares = _combined_marks(our_groups.get(key, {}), kept, their_groups.get(key, {}), of_marks)
        beliefs |= {text: share * mass / agreement for text, share in shares.items()}
    return beliefs, 1 - agreement


def _combined_marks(ours: Beliefs, our_share: float, theirs: Beliefs, their_share: float) -> Beliefs:
    """Return the share of each text among texts with the same digits. Their recognizer is not trusted on gaps."""
    first, second = _scaled(ours, our_share), _scaled(theirs, their_share)
    second_by_marks = _totals(_grouped(second, _marks_key))
    masses: Beliefs = defaultdict(float)
    for text, belief in first.items():
        masses[text] += belief * (second_by_marks.get(_marks_key(text), 0) + 1 - sum(second.values()))
    for text, belief in second.items():
        masses[text] += belief * (1 - sum(first.values()))
    total = sum(masses.values()) + 1e-30
    return {text: mass / total for text, mass in masses.items()}


def _scaled(beliefs: Beliefs, share: float) -> Beliefs:
    total = max(sum(beliefs.values()), FAINT)
    return {text: share * belief / total for text, belief in beliefs.items()}


def _digits_key(text: str) -> str:
    is_words = any(map(str.isalpha, text))
    return text if is_words else without_marks(text).replace(GAP, "")


def _marks_key(text: str) -> str:
    return text.replace(GAP, "").rstrip(MARKS)


def _grouped(beliefs: Beliefs, key: Callable[[str], str]) -> dict[str, Beliefs]:
    groups: dict[str, Beliefs] = defaultdict(dict)
    for text, belief in beliefs.items():
        groups[key(text)][text] = belief
    return groups


def _totals(groups: dict[str, Beliefs]) -> Beliefs:
    return {key: sum(group.values()) for key, group in groups.items()}


class LabelledOpinions(NamedTuple):
    ours: Beliefs
    theirs: Beliefs
    is_right: Callable[[str], bool]


def fitted_discounts(held_out: Sequence[LabelledOpinions], prior: Discounts) -> Discounts:
    """Maximise the likelihood of held-out labels. With few of them, the discounts stay near `prior`."""
    import numpy as np
    from scipy.optimize import minimize

    def loss(values: np.ndarray) -> float:
        discounts, total = Discounts.of(values.tolist()), 0.0
        for ours, theirs, is_right in held_out:
            beliefs, _ = combined(ours, theirs, discounts)
            total -= math.log(WRONG_LABELS + sum(belief for text, belief in beliefs.items() if is_right(text)))
        return total + PRIOR_WEIGHT * float(np.square(values - prior.values()).sum())

    found = minimize(loss, prior.values(), method="L-BFGS-B", bounds=[(-5, 5), (0, 2)] * len(prior), tol=1e-4)
    return Discounts.of(found.x.tolist())
