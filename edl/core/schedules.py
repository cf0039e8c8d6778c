"""Values that change over a run."""

from collections.abc import Sequence
from itertools import pairwise

Knots = Sequence[Sequence[float]]


def interpolate(knots: Knots, progress: float) -> float:
    """The piecewise-linear curve through (fraction of the run, value) knots, level beyond both ends."""
    if progress < knots[0][0]:
        return knots[0][1]
    for (start, low), (end, high) in pairwise(knots):
        if start <= progress < end:
            return low + (high - low) * (progress - start) / (end - start)
    return knots[-1][1]
