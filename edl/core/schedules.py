"""Values that change over a run."""

from collections.abc import Sequence

import numpy as np

Knots = Sequence[Sequence[float]]


def interpolate(knots: Knots, progress: float) -> float:
    """Evaluate the piecewise-linear curve through (fraction of the run, value) knots. It is level beyond both ends."""
    fractions, values = zip(*knots, strict=True)
    return float(np.interp(progress, fractions, values))
