"""The decision rule of a number reader: when a reading is "unknown"."""

from dataclasses import dataclass, field
from typing import Self

from edl.core.rule import Guarantees, UnknownCount
from edl.migrations import Facts


@dataclass(frozen=True)
class ReaderRule:
    most_uncertainty: float  # a reading is unknown if u exceeds this anywhere along its line
    most_doubt: float  # or if the doubt about the whole number exceeds this
    threshold: float = 1.0  # the u above which a single character is shown as out-of-distribution
    guarantees: Guarantees = field(default_factory=dict)  # of the kind number_risk or number_coverage
    calibration_unknowns: UnknownCount | None = None
    # Whether the limits were set on readings that average a doubtful line's views, and check the ink at its ends.
    looks_again: bool = False

    def reason_for(self, uncertainty: float, doubt: float) -> str | None:
        """Return why a reading is unknown, or None if it is answered."""
        if uncertainty > self.most_uncertainty or doubt == 1:
            return "unfamiliar"
        if doubt > self.most_doubt:
            return "ambiguous"
        return None

    def as_facts(self) -> Facts:
        """Return the rule as a model file and an ONNX file record it."""
        return {
            "number_limits": [self.most_uncertainty, self.most_doubt],
            "threshold": self.threshold,
            "promises": self.guarantees,
            "number_unknowns": self.calibration_unknowns,
            "looks_again": self.looks_again,
        }

    @classmethod
    def of_facts(cls, facts: Facts) -> Self:
        most_uncertainty, most_doubt = facts["number_limits"]
        unknowns = UnknownCount(*facts["number_unknowns"]) if facts.get("number_unknowns") else None
        return cls(
            most_uncertainty,
            most_doubt,
            facts["threshold"],
            facts["promises"],
            unknowns,
            facts.get("looks_again", False),
        )
