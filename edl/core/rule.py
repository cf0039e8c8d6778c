"""The one rule for "unknown", and what has been guaranteed of it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from edl.console import warn
from edl.core.prediction import Prediction

ASSUMPTION = "This holds for images that are drawn as those were: the same kinds of writer, form, scanner or camera."
WITHOUT_A_LIMIT = {
    "unfamiliar": "It finds no evidence for any class.",
    "ambiguous": "It has too much doubt about the best class.",
    "blank": "The image is blank, or has no mark to read.",
    "several": "The image has several marks, and the model answers one.",
}


# By kind, such as risk, coverage or sets: its `level`, the number of calibration `images`, and a `statement`.
Guarantees = dict[str, dict[str, Any]]


class UnknownCount(NamedTuple):
    """How many of the calibration images were unknown. A much larger share later means that the data has drifted."""

    unknown: int
    total: int


def statements_of(guarantees: Guarantees) -> list[str]:
    """Return each guarantee as a sentence, followed by the assumption that they all rest on."""
    if not guarantees:
        return []
    return [*(guarantee["statement"] for guarantee in guarantees.values()), ASSUMPTION]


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
    guarantees: Guarantees = field(default_factory=dict)
    calibration_unknowns: UnknownCount | None = None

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

    def with_threshold(self, threshold: float) -> "Rule":
        """On u alone. What was guaranteed of "unknown" ends with that."""
        kept = {kind: guarantee for kind, guarantee in self.guarantees.items() if kind not in ("risk", "coverage")}
        return replace(self, threshold=threshold, doubt_limits=None, calibration_unknowns=None, guarantees=kept)

    def under(self, prepare: str) -> "Rule":
        """Drop, with a warning, the guarantees that were calibrated under another `prepare` mode."""
        modes = {kind: guarantee.get("prepare", "auto") for kind, guarantee in self.guarantees.items()}
        for made in set(modes.values()) - {prepare}:
            warn(f"It was calibrated with --prepare {made}, so its guarantee does not hold with --prepare {prepare}.")
        return replace(self, guarantees={kind: self.guarantees[kind] for kind in modes if modes[kind] == prepare})
