"""The one rule for "unknown", and what has been promised of it."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from edl.console import warn
from edl.core.prediction import Prediction

NUMBER_DOUBT = 0.1  # the limit for a whole number, unless a promise sets another
ASSUMPTION = "This holds for images that are drawn as those were: the same kinds of writer, form, scanner or camera."
WITHOUT_A_LIMIT = {
    "unfamiliar": "It finds no evidence for any class.",
    "ambiguous": "It has too much doubt about the best class.",
    "blank": "The picture is blank, or has no mark to read.",
    "several": "The picture has several marks, and the model answers one.",
}


def threshold_for(coverage: float, held_out: list[float]) -> float:
    """Between two of the sorted u of held-out images, so that this share of them is answered."""
    if coverage == 1:
        return 1.0
    ordered = [*held_out, 1.0]
    answered = max(1, math.ceil(coverage * len(held_out) - 1e-9))
    return (ordered[answered - 1] + ordered[answered]) / 2 * (1 + 1e-7)  # above float32's rounding


@dataclass(frozen=True)
class Rule:
    threshold: float = 1.0  # on u, which finds the unfamiliar
    doubt_limits: list[float] | None = None  # on 1 − p of the best class, which finds the ambiguous; one for each class
    candidate_limit: float | None = None  # on 1 − p of any class
    # By kind (risk, coverage, sets, number_risk or number_coverage): its `level`, `images` and `statement`.
    promises: dict[str, dict[str, Any]] = field(default_factory=dict)
    number_limits: list[float] | None = None  # on the u of a number's digits, and on the doubt about the whole
    calibration_unknowns: list[int] | None = None  # so many of so many
    number_unknowns: list[int] | None = None

    def applied(self, answers: Prediction) -> Prediction:
        """`answers` are unknown already where they have no evidence."""
        answers = answers.refusing(~answers.unknown & (answers.uncertainty > self.threshold), "unfamiliar")
        if self.doubt_limits is not None:
            limits = answers.column_of(self.doubt_limits)[answers.label]
            answers = answers.refusing(~answers.unknown & (answers.doubt > limits), "ambiguous")
        candidates = None if self.candidate_limit is None else answers.doubts <= self.candidate_limit
        return replace(answers, candidates=candidates)

    def explanations(self, answers: Prediction) -> Iterator[dict[str, Any]]:
        """For each answer: the `limit` that applied, if any did, and an `explanation` in words."""
        columns = (answers.label.tolist(), answers.uncertainty.tolist(), answers.doubt.tolist())
        for reason, label, u, doubt in zip(answers.reason, *columns, strict=True):
            most_doubt = self.doubt_limits[label] if self.doubt_limits else 1.0
            of_u = f"u = {u:.3g} is {'above' if u > self.threshold else 'within'} the threshold of {self.threshold:.3g}"
            of_doubt = f"the doubt of {doubt:.3g} about the best class"
            limit: float | None = self.threshold
            if reason == "ambiguous" and self.doubt_limits:
                limit, words = most_doubt, f"{of_u}, but {of_doubt} is above the limit of {most_doubt:.3g}."
            elif reason and (reason != "unfamiliar" or not u > self.threshold):
                limit, words = None, WITHOUT_A_LIMIT[reason]
            elif reason or most_doubt == 1:
                words = f"{of_u}."
            else:
                words = f"{of_u}, and {of_doubt} within the limit of {most_doubt:.3g}."
            yield {"limit": limit, "explanation": words}

    def number_reason(self, u: float, doubt: float, of_digits: Collection[str | None] = ()) -> str | None:
        """`u` is the largest of its digits'. A promise on numbers asks less of each digit, and limits the doubt."""
        if self.number_limits is None:
            is_strange, is_doubtful = "unfamiliar" in of_digits, any(of_digits) or doubt > NUMBER_DOUBT
        else:
            is_strange, is_doubtful = u > self.number_limits[0], doubt > self.number_limits[1]
        if is_strange or doubt == 1:
            return "unfamiliar"
        return "ambiguous" if is_doubtful else None

    def with_threshold(self, threshold: float) -> "Rule":
        """On u alone. What was promised of "unknown" ends with that."""
        kept = {kind: promise for kind, promise in self.promises.items() if kind not in ("risk", "coverage")}
        return replace(self, threshold=threshold, doubt_limits=None, calibration_unknowns=None, promises=kept)

    def under(self, prepare: str) -> "Rule":
        """Without the promises that were made for images that were prepared otherwise, and with a warning of those."""
        modes = {kind: promise.get("prepare", "auto") for kind, promise in self.promises.items()}
        for made in set(modes.values()) - {prepare}:
            warn(f"It was calibrated with --prepare {made}, so its promise does not hold with --prepare {prepare}.")
        return replace(self, promises={kind: self.promises[kind] for kind in modes if modes[kind] == prepare})

    @property
    def statements(self) -> list[str]:
        if not self.promises:
            return []
        return [*(promise["statement"] for promise in self.promises.values()), ASSUMPTION]
