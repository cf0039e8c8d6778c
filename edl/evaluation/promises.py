"""From a model's answers on labelled images to a rule that keeps a promise."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from edl.console import warn
from edl.core.guarantees import MARGIN, Scores, conformal_limit, images_needed, lowest_risk, risk_limit
from edl.core.prediction import Prediction
from edl.core.rule import Rule
from edl.errors import UserError


@dataclass(frozen=True)
class Levels:
    """What is to be promised."""

    risk: float | None
    confidence: float
    coverage: float | None
    sets: float | None

    def __post_init__(self) -> None:
        for name, level in vars(self).items():
            if level is not None and not (isinstance(level, int | float) and 0 < level < 1):
                usual = 0.001 if name == "risk" else 0.95
                raise UserError(f"--{name} is {level!r}, but it must be a share above 0 and below 1, such as {usual}.")
        if self.risk and self.coverage:
            raise UserError('--risk and --coverage each set what is "unknown". Give one of them.')
        if not (self.risk or self.coverage or self.sets):
            raise UserError("Say what to promise: --risk 0.001, --coverage 0.95 or --sets 0.99.")


def promise_risk(rule: Rule, answers: Prediction, labels: Tensor, risk: float, confidence: float) -> Rule:
    """`rule` is on u alone, and was set without these images. A label of -1 is wrong whatever is answered."""
    familiar = ~rule.applied(answers).unknown
    doubts = answers.doubt[familiar].double().numpy()
    wrong = (answers.label != labels)[familiar].numpy()
    limit = limit_for_risk(doubts, wrong, len(labels), risk, confidence)
    statement = f"At most {percent(risk)} of its answers are wrong, with {percent(confidence)} confidence"
    limited = replace(rule, doubt_limits=[limit] * answers.probabilities.shape[1])
    return with_promise(limited, "risk", risk, statement, len(labels), confidence=confidence)


def limit_for_coverage(scores: Scores, coverage: float) -> float:
    """A score of infinity is never answered."""
    limit = conformal_limit(scores, coverage)
    if limit is None:
        raise _too_few("--coverage", coverage, len(scores))
    if limit == math.inf:
        most = math.floor(1000 * int(np.isfinite(scores).sum()) / (len(scores) + 1)) / 1000
        raise UserError(
            f"Too many of these images get no evidence at all. The highest coverage they allow is {most:g}."
        )
    return limit * MARGIN


def limit_for_risk(doubts: Scores, wrong: NDArray[np.bool_], count: int, risk: float, confidence: float) -> float:
    """Of `count` images, these are the ones that u lets through."""
    limit = risk_limit(doubts, wrong, risk, confidence)
    if limit is not None:
        return min(limit, 1.0)
    needed, lowest = images_needed(risk, confidence), lowest_risk(doubts, wrong, confidence)
    offer = f"The lowest risk that these images can promise is {lowest:g}." if lowest else "They can promise nothing."
    if len(doubts) < needed:
        raise UserError(
            f"Too few images: a risk of {risk:g} at {percent(confidence)} confidence needs {needed:,} answered "
            f"even if none is wrong, and {len(doubts):,} of these {count:,} can be. Give more. {offer}"
        )
    raise UserError(
        f"A risk of {risk:g} cannot be promised: too many of the surest answers are wrong. {offer} "
        "For less, give more images, check their labels with edl audit, or train on images like them."
    )


def promise_coverage(rule: Rule, answers: Prediction, coverage: float) -> Rule:
    """`answers` are for images of the model's classes."""
    scores = answers.uncertainty.double().masked_fill(answers.unknown, math.inf).numpy()
    statement = f"It answers {percent(coverage)} of the images of its classes, on average"
    limited = rule.with_threshold(limit_for_coverage(scores, coverage))
    return with_promise(limited, "coverage", coverage, statement, len(answers))


def promise_sets(rule: Rule, answers: Prediction, labels: Tensor, share: float) -> Rule:
    scores = answers.doubts.gather(1, labels.unsqueeze(1))[:, 0].double().numpy()
    limit = conformal_limit(scores, share)
    if limit is None:
        raise _too_few("--sets", share, len(labels))
    statement = f"The true class is among the candidates for {percent(share)} of the images of its classes, on average"
    # The margin is on p where that is the smaller number.
    limited = replace(rule, candidate_limit=min(limit * MARGIN, 1 - (1 - limit) / MARGIN))
    return with_promise(limited, "sets", share, statement, len(labels))


def promises_under(rule: Rule, prepare: str) -> Rule:
    """Without the promises that were made for images that were prepared otherwise, and with a warning of those."""
    kept = {kind: promise for kind, promise in rule.promises.items() if promise.get("prepare", "auto") == prepare}
    for made in {promise.get("prepare", "auto") for promise in rule.promises.values()} - {prepare}:
        warn(f"It was calibrated with --prepare {made}, so its promise does not hold with --prepare {prepare}.")
    return replace(rule, promises=kept)


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def with_promise(rule: Rule, kind: str, level: float, statement: str, count: int, **facts: Any) -> Rule:
    statement = f"{statement}, as calibrated on {count:,} images."
    promise = {"level": level, **facts, "images": count, "statement": statement}
    return replace(rule, promises=rule.promises | {kind: promise})


def _too_few(flag: str, share: float, count: int) -> UserError:
    needed = math.ceil(share / (1 - share) - 1e-6)
    return UserError(
        f"Too few images: {flag} {share:g} needs {needed:,} that the model can answer, not {count:,}. Give more."
    )
