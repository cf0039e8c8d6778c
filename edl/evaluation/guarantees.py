"""From a model's answers on labelled images to a rule that keeps a guarantee."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from edl.core.prediction import Prediction
from edl.core.risk_control import MARGIN, ScoreArray, conformal_limit, images_needed, lowest_risk, risk_limit
from edl.core.rule import Rule, UnknownCount
from edl.errors import UserError

# Under a guaranteed risk, u refuses only what is stranger than this share of the run's validation images.
LENIENT_COVERAGE = 0.99


@dataclass(frozen=True)
class GuaranteeLevels:
    """What is to be guaranteed."""

    risk: float | None
    confidence: float
    coverage: float | None
    sets: float | None
    things: str = "images"  # what the guarantees are about

    def __post_init__(self) -> None:
        for name in ("risk", "confidence", "coverage", "sets"):
            level = getattr(self, name)
            if level is not None and not (isinstance(level, int | float) and 0 < level < 1):
                usual = 0.001 if name == "risk" else 0.95
                raise UserError(f"--{name} is {level!r}, but it must be a share above 0 and below 1, such as {usual}.")
        if self.risk and self.coverage:
            raise UserError('--risk and --coverage each set what is "unknown". Give one of them.')
        if not (self.risk or self.coverage or self.sets):
            raise UserError("Say what to guarantee: --risk 0.001, --coverage 0.95 or --sets 0.99.")

    def kept_by(self, rule: Rule, lenient_threshold: float, answers: Prediction, labels: Tensor) -> Rule:
        """`answers` are under no rule, for images that set nothing else. A label of -1 is of none of the classes."""
        known, true = answers[labels >= 0], labels[labels >= 0]
        of_its_classes = f"of the {self.things} of its classes, on average"
        if self.risk:
            rule = rule.with_threshold(lenient_threshold)
            familiar = ~rule.applied(answers).unknown
            doubts, wrong = answers.doubt[familiar].double().numpy(), (answers.label != labels)[familiar].numpy()
            limits = [self.risk_limit(doubts, wrong, len(labels))] * answers.probabilities.shape[1]
            rule = self._recorded(replace(rule, doubt_limits=limits), "risk", self.of_risk("its answers"), len(labels))
        if self.coverage:
            limit = self.coverage_limit(known.uncertainty.double().masked_fill(known.unknown, math.inf).numpy())
            statement = f"It answers {percent(self.coverage)} {of_its_classes}"
            rule = self._recorded(rule.with_threshold(limit), "coverage", statement, len(known))
        if self.sets:
            limit = self._conformal_limit("sets", known.doubts.gather(1, true.unsqueeze(1))[:, 0].double().numpy())
            # The margin is on p where that is the smaller number.
            rule = replace(rule, candidate_limit=min(limit * MARGIN, 1 - (1 - limit) / MARGIN))
            statement = f"The true class is among the candidates for {percent(self.sets)} {of_its_classes}"
            rule = self._recorded(rule, "sets", statement, len(known))
        return replace(rule, calibration_unknowns=UnknownCount(int(rule.applied(answers).unknown.sum()), len(labels)))

    def of_risk(self, answers: str) -> str:
        return f"At most {percent(self.risk or 0)} of {answers} are wrong, with {percent(self.confidence)} confidence"

    def guarantee(self, kind: str, statement: str, count: int) -> dict[str, Any]:
        """Return the record of a guarantee of `kind` risk, coverage or sets, calibrated on `count` images."""
        record: dict[str, Any] = {"level": getattr(self, kind)}
        if kind == "risk":
            record["confidence"] = self.confidence
        return record | {"images": count, "statement": f"{statement}, as calibrated on {count:,} {self.things}."}

    def _recorded(self, rule: Rule, kind: str, statement: str, count: int) -> Rule:
        return replace(rule, guarantees=rule.guarantees | {kind: self.guarantee(kind, statement, count)})

    def coverage_limit(self, scores: ScoreArray) -> float:
        """A score of infinity is never answered."""
        limit = self._conformal_limit("coverage", scores)
        if limit == math.inf:
            most = math.floor(1000 * int(np.isfinite(scores).sum()) / (len(scores) + 1)) / 1000
            raise UserError(
                f"Too many of these {self.things} get no evidence at all. The highest coverage they allow is {most:g}."
            )
        return limit * MARGIN

    def risk_limit(self, doubts: ScoreArray, wrong: NDArray[np.bool_], count: int) -> float:
        """Of `count` images, these are the ones that u lets through."""
        risk, confidence, things = self.risk or 0, self.confidence, self.things
        limit = risk_limit(doubts, wrong, risk, confidence)
        if limit is not None:
            return min(limit, 1.0)
        needed, lowest = images_needed(risk, confidence), lowest_risk(doubts, wrong, confidence)
        offer = "They can guarantee nothing."
        if lowest:
            offer = f"The lowest risk that these {things} can guarantee is {lowest:g}."
        if len(doubts) < needed:
            raise UserError(
                f"Too few {things}: a risk of {risk:g} at {percent(confidence)} confidence needs {needed:,} answered "
                f"even if none is wrong, and {len(doubts):,} of these {count:,} can be. Give more. {offer}"
            )
        raise UserError(
            f"A risk of {risk:g} cannot be guaranteed: too many of the surest answers are wrong. {offer} "
            f"For less, give more {things}, check their labels, or train on {things} like them."
        )

    def _conformal_limit(self, kind: str, scores: ScoreArray) -> float:
        share = getattr(self, kind)
        limit = conformal_limit(scores, share)
        if limit is None:
            needed = math.ceil(share / (1 - share) - 1e-6)
            raise UserError(
                f"Too few {self.things}: --{kind} {share:g} needs {needed:,} that the model can answer, "
                f"not {len(scores):,}. Give more."
            )
        return limit


def percent(share: float) -> str:
    return f"{100 * share:g}%"
