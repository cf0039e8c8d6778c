"""From a model's answers on labelled images to a rule that keeps a promise."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from edl.core.guarantees import MARGIN, Scores, conformal_limit, images_needed, lowest_risk, risk_limit
from edl.core.prediction import Prediction
from edl.core.rule import Rule
from edl.errors import UserError

if TYPE_CHECKING:
    from edl.apps.numbers.assessment import NumberAssessment

# Under a promised risk, u refuses only what is stranger than this share of the run's validation images.
FAMILIAR_SHARE = 0.99


def promise_risk(rule: Rule, answers: Prediction, labels: Tensor, risk: float, confidence: float) -> Rule:
    """`rule` is on u alone, and was set without these images. A label of -1 is wrong whatever is answered."""
    familiar = ~rule.applied(answers).unknown
    doubts, wrong = answers.doubt[familiar].double().numpy(), (answers.label != labels)[familiar].numpy()
    limit = _risk_limit(doubts, wrong, len(labels), risk, confidence)
    statement = f"At most {percent(risk)} of its answers are wrong, with {percent(confidence)} confidence"
    limited = replace(rule, doubt_limits=[limit] * answers.probabilities.shape[1])
    return _with_promise(limited, "risk", risk, statement, len(labels), confidence=confidence)


def promise_number_risk(
    rule: Rule, numbers: "NumberAssessment", threshold: float, risk: float, confidence: float
) -> Rule:
    """`threshold` is on each digit's u, and was set without these pictures."""
    doubts, u = (np.array([getattr(each, name) for each in numbers.readings]) for name in ("doubt", "uncertainty"))
    familiar = (u <= threshold) & (doubts < 1)
    limit = _risk_limit(doubts[familiar], np.array(numbers.wrong)[familiar], len(u), risk, confidence)
    statement = (
        f"At most {percent(risk)} of the numbers that it answers are wrong, with {percent(confidence)} confidence"
    )
    limited = _for_numbers(rule, [threshold, limit])
    return _with_promise(limited, "number_risk", risk, statement, len(u), confidence=confidence)


def promise_number_coverage(rule: Rule, numbers: "NumberAssessment", coverage: float) -> Rule:
    doubts = np.array([each.doubt if each.doubt < 1 else math.inf for each in numbers.readings])
    limited = _for_numbers(rule, [1.0, _coverage_limit(doubts, coverage)])
    return _with_promise(
        limited, "number_coverage", coverage, f"It answers {percent(coverage)} of the numbers, on average", len(doubts)
    )


def _for_numbers(rule: Rule, limits: list[float]) -> Rule:
    kept = {kind: promise for kind, promise in rule.promises.items() if not kind.startswith("number")}
    return replace(rule, number_limits=limits, promises=kept)


def _coverage_limit(scores: Scores, coverage: float) -> float:
    """A score of infinity is never answered."""
    if (limit := conformal_limit(scores, coverage)) is None:
        raise _too_few("--coverage", coverage, len(scores))
    if limit == math.inf:
        most = math.floor(1000 * int(np.isfinite(scores).sum()) / (len(scores) + 1)) / 1000
        raise UserError(
            f"Too many of these images get no evidence at all. The highest coverage they allow is {most:g}."
        )
    return limit * MARGIN


def _risk_limit(doubts: Scores, wrong: NDArray[np.bool_], count: int, risk: float, confidence: float) -> float:
    """Of `count` images, these are the ones that u lets through."""
    if (limit := risk_limit(doubts, wrong, risk, confidence)) is None:
        needed, lowest = images_needed(risk, confidence), lowest_risk(doubts, wrong, confidence)
        offer = (
            f"The lowest risk that these images can promise is {lowest:g}." if lowest else "They can promise nothing."
        )
        if len(doubts) < needed:
            raise UserError(
                f"Too few images: a risk of {risk:g} at {percent(confidence)} confidence needs {needed:,} answered "
                f"even if none is wrong, and {len(doubts):,} of these {count:,} can be. Give more. {offer}"
            )
        raise UserError(
            f"A risk of {risk:g} cannot be promised: too many of the surest answers are wrong. {offer} "
            "For less, give more images, check their labels with edl audit, or train on images like them."
        )
    return min(limit, 1.0)


def promise_coverage(rule: Rule, answers: Prediction, coverage: float) -> Rule:
    """`answers` are for images of the model's classes."""
    scores = answers.uncertainty.double().masked_fill(answers.unknown, math.inf).numpy()
    statement = f"It answers {percent(coverage)} of the images of its classes, on average"
    return _with_promise(
        rule.with_threshold(_coverage_limit(scores, coverage)), "coverage", coverage, statement, len(answers)
    )


def promise_sets(rule: Rule, answers: Prediction, labels: Tensor, share: float) -> Rule:
    scores = answers.doubts.gather(1, labels.unsqueeze(1))[:, 0].double().numpy()
    if (limit := conformal_limit(scores, share)) is None:
        raise _too_few("--sets", share, len(labels))
    statement = f"The true class is among the candidates for {percent(share)} of the images of its classes, on average"
    # The margin is on p where that is the smaller number.
    limited = replace(rule, candidate_limit=min(limit * MARGIN, 1 - (1 - limit) / MARGIN))
    return _with_promise(limited, "sets", share, statement, len(labels))


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def _with_promise(rule: Rule, kind: str, level: float, statement: str, count: int, **facts: Any) -> Rule:
    promise = {
        "level": level,
        **facts,
        "images": count,
        "statement": f"{statement}, as calibrated on {count:,} images.",
    }
    return replace(rule, promises=rule.promises | {kind: promise})


def _too_few(flag: str, share: float, count: int) -> UserError:
    needed = math.ceil(share / (1 - share) - 1e-6)
    return UserError(
        f"Too few images: {flag} {share:g} needs {needed:,} that the model can answer, not {count:,}. Give more."
    )
