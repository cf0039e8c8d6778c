"""The one rule for "unknown", and what has been promised of it."""

from dataclasses import dataclass, field, replace
from typing import Any

from edl.core.prediction import Prediction

ASSUMPTION = "This holds for images that are drawn as those were: the same kinds of writer, form, scanner or camera."


@dataclass(frozen=True)
class Rule:
    threshold: float = 1.0  # on u, which finds the unfamiliar
    doubt_limits: list[float] | None = None  # on 1 − p of the best class, which finds the ambiguous; one for each class
    candidate_limit: float | None = None  # on 1 − p of any class
    # By kind (risk, coverage or sets): its `level`, the number of `images` that it rests on, and its `statement`.
    promises: dict[str, dict[str, Any]] = field(default_factory=dict)
    calibration_unknowns: list[int] | None = None  # so many of so many

    def applied(self, answers: Prediction) -> Prediction:
        """`answers` are unknown already where they have no evidence."""
        unknown = answers.unknown | (answers.uncertainty > self.threshold)
        if self.doubt_limits is not None:
            unknown = unknown | (answers.doubt > answers.uncertainty.new_tensor(self.doubt_limits)[answers.label])
        candidates = None if self.candidate_limit is None else answers.doubts <= self.candidate_limit
        return replace(answers, unknown=unknown, candidates=candidates)

    def with_threshold(self, threshold: float) -> "Rule":
        """On u alone. What was promised of "unknown" ends with that."""
        kept = {kind: promise for kind, promise in self.promises.items() if kind == "sets"}
        return Rule(threshold, None, self.candidate_limit, kept)

    @property
    def statements(self) -> list[str]:
        return [promise["statement"] for promise in self.promises.values()] + [ASSUMPTION] * bool(self.promises)
