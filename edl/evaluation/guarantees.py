"""Calibrate a decision rule on labelled images, so that it guarantees a risk, a coverage or conformal sets."""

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

# With a guaranteed risk, the threshold on u only rejects OOD inputs: it accepts this share of the validation images.
LENIENT_COVERAGE = 0.99


@dataclass(frozen=True)
class GuaranteeLevels:
    """The guarantees that the user asked for. None means that one was not asked for."""

    risk: float | None  # the highest selective error
    confidence: float  # the probability with which the risk holds
    coverage: float | None  # the share of inputs that is answered
    sets: float | None  # the share of conformal sets that hold the true class
    things: str = "images"  # what messages call the inputs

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

    def calibrate(self, rule: Rule, lenient_threshold: float, answers: Prediction, labels: Tensor) -> Rule:
        """Return `rule` with its limits calibrated to keep these guarantees.

        `answers` are predictions with no decision rule applied, for images that were used for nothing else. A label of
        -1 marks an image of none of the classes. `lenient_threshold` is the threshold on u under a guaranteed risk.
        """
        in_class, true_labels = answers[labels >= 0], labels[labels >= 0]
        of_its_classes = f"of the {self.things} of its classes, on average"
        if self.risk:
            rule = rule.with_threshold(lenient_threshold)
            accepted = ~rule.apply(answers).unknown
            doubts, wrong = answers.doubt[accepted].double().numpy(), (answers.label != labels)[accepted].numpy()
            limits = [self.risk_limit(doubts, wrong, len(labels))] * answers.probabilities.shape[1]
            rule = self._with_guarantee(
                replace(rule, doubt_limits=limits), "risk", self.risk_statement("its answers"), len(labels)
            )
        if self.coverage:
            scores = in_class.uncertainty.double().masked_fill(in_class.unknown, math.inf)
            limit = self.coverage_limit(scores.numpy())
            statement = f"It answers {percent(self.coverage)} {of_its_classes}"
            rule = self._with_guarantee(rule.with_threshold(limit), "coverage", statement, len(in_class))
        if self.sets:
            true_class_doubts = in_class.doubts.gather(1, true_labels.unsqueeze(1))[:, 0]
            limit = self._conformal_limit("sets", true_class_doubts.double().numpy())
            # The limit is on 1 − p. Apply the relative margin to p or to 1 − p, whichever is smaller.
            rule = replace(rule, candidate_limit=min(limit * MARGIN, 1 - (1 - limit) / MARGIN))
            statement = f"The true class is among the candidates for {percent(self.sets)} {of_its_classes}"
            rule = self._with_guarantee(rule, "sets", statement, len(in_class))
        unknown = int(rule.apply(answers).unknown.sum())
        return replace(rule, calibration_unknowns=UnknownCount(unknown, len(labels)))

    def risk_statement(self, answers: str) -> str:
        """State the risk guarantee in words. `answers` names what it covers, such as "its answers"."""
        return f"At most {percent(self.risk or 0)} of {answers} are wrong, with {percent(self.confidence)} confidence"

    def guarantee(self, kind: str, statement: str, count: int) -> dict[str, Any]:
        """Return the record of a guarantee of `kind` risk, coverage or sets, calibrated on `count` images."""
        record: dict[str, Any] = {"level": getattr(self, kind)}
        if kind == "risk":
            record["confidence"] = self.confidence
        return record | {"images": count, "statement": f"{statement}, as calibrated on {count:,} {self.things}."}

    def _with_guarantee(self, rule: Rule, kind: str, statement: str, count: int) -> Rule:
        return replace(rule, guarantees=rule.guarantees | {kind: self.guarantee(kind, statement, count)})

    def coverage_limit(self, scores: ScoreArray) -> float:
        """Return the threshold on `scores` that guarantees the coverage. An infinite score is never answered."""
        limit = self._conformal_limit("coverage", scores)
        if limit == math.inf:
            highest = math.floor(1000 * int(np.isfinite(scores).sum()) / (len(scores) + 1)) / 1000
            raise UserError(
                f"Too many of these {self.things} get no evidence at all. "
                f"The highest coverage they allow is {highest:g}."
            )
        return limit * MARGIN

    def risk_limit(self, doubts: ScoreArray, wrong: NDArray[np.bool_], count: int) -> float:
        """Return the limit on doubt (1 − p of the top class) that guarantees the risk, or say why none does.

        `doubts` and `wrong` cover only the inputs that the threshold on u accepts, out of `count` in all.
        """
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
            f"A risk of {risk:g} cannot be guaranteed: too many of the most confident answers are wrong. {offer} "
            f"For a lower risk, give more {things}, check their labels, or train on {things} like them."
        )

    def _conformal_limit(self, kind: str, scores: ScoreArray) -> float:
        """Return the conformal quantile of `scores` for `kind`, "coverage" or "sets", or refuse too few scores."""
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
