"""The decision rule for "unknown", and its guarantees."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from edl.console import warn
from edl.core.prediction import Prediction

ASSUMPTION = (
    "This holds for images from the same distribution as the calibration images: the same kinds of writer, form, "
    "scanner or camera."
)
# By reason: the explanation of an unknown input that exceeded none of the rule's limits.
FIXED_EXPLANATIONS = {
    "unfamiliar": "The model finds no evidence for any class.",
    "ambiguous": "The model has too much doubt about the best class.",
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
    """Return the threshold on u that gives this coverage of held-out images. `held_out` is their sorted u."""
    if coverage == 1:
        return 1.0
    ordered = [*held_out, 1.0]
    answered = max(1, math.ceil(coverage * len(held_out) - 1e-9))
    return (ordered[answered - 1] + ordered[answered]) / 2 * (1 + 1e-7)  # above float32's rounding


@dataclass(frozen=True)
class Rule:
    """The limits above which an input is unknown, and the guarantees that they were calibrated for."""

    threshold: float = 1.0  # on u; an input above it is "unfamiliar" (OOD)
    doubt_limits: list[float] | None = None  # on 1 − p of the best class, one per class; above it is "ambiguous"
    candidate_limit: float | None = None  # on 1 − p of any class; the classes within it form the conformal set
    guarantees: Guarantees = field(default_factory=dict)
    calibration_unknowns: UnknownCount | None = None

    def apply(self, answers: Prediction) -> Prediction:
        """Apply the limits to a prediction. An input that is unknown already, as for no evidence, keeps its reason."""
        answers = answers.with_unknown(~answers.unknown & (answers.uncertainty > self.threshold), "unfamiliar")
        if self.doubt_limits is not None:
            limits = answers.column_of(self.doubt_limits)[answers.label]
            answers = answers.with_unknown(~answers.unknown & (answers.doubt > limits), "ambiguous")
        candidates = None if self.candidate_limit is None else answers.doubts <= self.candidate_limit
        return replace(answers, candidates=candidates)

    def explanations(self, answers: Prediction) -> Iterator[dict[str, Any]]:
        """Yield, for each input, the `limit` that decided its answer (or None) and an `explanation` in words."""
        columns = (answers.label.tolist(), answers.uncertainty.tolist(), answers.doubt.tolist())
        for reason, label, u, doubt in zip(answers.reason, *columns, strict=True):
            limit, explanation = self._explain(reason, label, u, doubt)
            yield {"limit": limit, "explanation": explanation}

    def _explain(self, reason: str | None, label: int, u: float, doubt: float) -> tuple[float | None, str]:
        doubt_limit = self.doubt_limits[label] if self.doubt_limits else 1.0
        is_above = u > self.threshold
        u_phrase = f"u = {u:.3g} is {'above' if is_above else 'within'} the threshold of {self.threshold:.3g}"
        doubt_phrase = f"the doubt of {doubt:.3g} about the best class"
        if reason == "ambiguous" and self.doubt_limits:
            return doubt_limit, f"{u_phrase}, but {doubt_phrase} is above the limit of {doubt_limit:.3g}."
        if reason == "unfamiliar" and is_above:
            return self.threshold, f"{u_phrase}."
        if reason:
            return None, FIXED_EXPLANATIONS[reason]
        if doubt_limit == 1:
            return self.threshold, f"{u_phrase}."
        return self.threshold, f"{u_phrase}, and {doubt_phrase} within the limit of {doubt_limit:.3g}."

    def with_threshold(self, threshold: float) -> "Rule":
        """Return a rule that decides by this threshold on u alone, and so guarantees neither risk nor coverage."""
        kept = {kind: guarantee for kind, guarantee in self.guarantees.items() if kind not in ("risk", "coverage")}
        return replace(self, threshold=threshold, doubt_limits=None, calibration_unknowns=None, guarantees=kept)

    def for_prepare_mode(self, prepare: str) -> "Rule":
        """Drop, with a warning, the guarantees that were calibrated under another `prepare` mode."""
        modes = {kind: guarantee.get("prepare", "auto") for kind, guarantee in self.guarantees.items()}
        for mode in set(modes.values()) - {prepare}:
            warn(
                f"The model was calibrated with --prepare {mode}, so its guarantee does not hold with "
                f"--prepare {prepare}."
            )
        return replace(self, guarantees={kind: self.guarantees[kind] for kind in modes if modes[kind] == prepare})
