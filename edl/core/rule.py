"""The one rule for "unknown", and what has been promised of it."""

from dataclasses import dataclass, field, replace
from typing import Any

from edl.core.prediction import Prediction

NUMBER_DOUBT = 0.1  # the limit for a whole number, unless a promise sets another
ASSUMPTION = "This holds for images that are drawn as those were: the same kinds of writer, form, scanner or camera."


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
        unknown = answers.unknown | (answers.uncertainty > self.threshold)
        if self.doubt_limits is not None:
            unknown = unknown | (answers.doubt > answers.uncertainty.new_tensor(self.doubt_limits)[answers.label])
        candidates = None if self.candidate_limit is None else answers.doubts <= self.candidate_limit
        return replace(answers, unknown=unknown, candidates=candidates)

    def refuses_number(self, u: float, doubt: float, has_unknown_digit: bool) -> bool:
        """`u` is the largest of its digits'. A promise on numbers asks less of each digit, and limits the doubt."""
        if self.number_limits is None:
            return has_unknown_digit or doubt > NUMBER_DOUBT
        most_u, most_doubt = self.number_limits
        return u > most_u or doubt > most_doubt or doubt == 1

    def with_threshold(self, threshold: float) -> "Rule":
        """On u alone. What was promised of "unknown" ends with that."""
        kept = {kind: promise for kind, promise in self.promises.items() if kind not in ("risk", "coverage")}
        return replace(self, threshold=threshold, doubt_limits=None, calibration_unknowns=None, promises=kept)

    @property
    def statements(self) -> list[str]:
        if not self.promises:
            return []
        return [*(promise["statement"] for promise in self.promises.values()), ASSUMPTION]
