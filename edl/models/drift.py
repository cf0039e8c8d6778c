"""Detecting that the inputs have drifted from the calibration images, so that a guarantee may not hold."""

from edl.console import warn
from edl.core.risk_control import has_drifted
from edl.core.rule import UnknownCount

HISTORY = 2000  # how many of the latest inputs are kept, to detect a slow change
SUDDEN_WINDOWS = (480, 240, 120, 60, 30)  # numbers of latest inputs that are tested for a sudden change


class DriftWatch:
    """Warns once when far more inputs are unknown than at calibration."""

    def __init__(self, at_calibration: UnknownCount | None) -> None:
        self.at_calibration = at_calibration
        self.recent = bytearray()  # 1 for each unknown input, 0 for each answered one

    def record(self, unknown: list[bool]) -> None:
        """Record whether each input of a batch was unknown."""
        self.recent.extend(unknown)

    def check(self) -> None:
        """Test for drift. Call this only after a whole input: a folder sorted by class may start with its hardest."""
        for window in (len(self.recent), *SUDDEN_WINDOWS):
            before = self.at_calibration
            last = self.recent[-window:]
            is_sudden = window < len(self.recent)
            if before and has_drifted(last.count(1), len(last), before.unknown, before.total, is_sudden):
                warn(
                    f"{last.count(1):,} of {len(last):,} images are unknown, against "
                    f"{before.unknown / before.total:.1%} at calibration. The data has changed, so the guarantee may "
                    "not hold. Calibrate on images like these."
                )
                self.at_calibration = None  # so that it warns only once
        del self.recent[:-HISTORY]
