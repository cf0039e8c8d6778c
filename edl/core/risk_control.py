"""Limits on a score that keep a guarantee for future images, if those are drawn as these were."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

ScoreArray = NDArray[np.float64]

STARTS = (0.1, 0.25, 0.5, 0.7, 0.85)  # as shares of the images
STEPS = 400  # limits that are tried
MARGIN = 1 + 1e-4  # above the rounding of other runtimes and batch sizes
# The share of unknowns has drifted once it has grown by half, or by 15 points if that is less, but at least by 2.
DRIFT_FACTOR, LARGE_DRIFT, SMALLEST_DRIFT = 1.5, 0.15, 0.02
FEWEST_UNKNOWNS, DRIFT_P_VALUE = 5, 1e-4
SUDDEN_P_VALUE = 1e-7  # for a few recent images, which are tested again and again


def images_needed(risk: float, confidence: float) -> int:
    """So many must be answered even if none is wrong."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-risk))


def risk_limit(scores: ScoreArray, wrong: NDArray[np.bool_], risk: float, confidence: float) -> float | None:
    """The highest limit under which at most `risk` of the images are wrong, with this confidence; or None.

    Learn then Test (Angelopoulos et al. 2021): limits are tested from strict to lenient, by an exact binomial test.
    The chance of error that the confidence allows is shared among a few starts. A limit that passes hands its share
    on to the next, and one that fails loses it.
    """
    from scipy.special import bdtr

    order = np.argsort(scores)
    ordered = np.append(scores[order], np.inf)
    errors = np.cumsum(wrong[order])
    limit, allowance = None, 0.0
    for answered, share in _tests(ordered, risk, confidence):
        allowance += share
        if allowance and bdtr(errors[answered - 1], answered, risk) <= allowance:
            limit = float(ordered[answered - 1] + ordered[answered]) / 2
        else:
            allowance = 0.0
    return limit


def _tests(ordered: ScoreArray, risk: float, confidence: float) -> Iterator[tuple[int, float]]:
    """How many images each limit answers, and its own share. Chosen without the labels, and never within a tie."""
    count = len(ordered) - 1
    cuts = np.flatnonzero(np.diff(ordered) > 0) + 1
    if count < images_needed(risk, confidence):
        return
    starts = [share * count for share in STARTS]
    while starts and starts[0] < images_needed(risk, 1 - (1 - confidence) / len(starts)):
        starts.pop(0)  # it would fail for want of images
    starts = starts or [images_needed(risk, confidence)]
    first = cuts[np.searchsorted(cuts, starts)].tolist()
    later = cuts[np.searchsorted(cuts, np.linspace(starts[0], count, STEPS))].tolist()
    for answered in sorted({*first, *later}):
        yield answered, first.count(answered) * (1 - confidence) / len(first)


def lowest_risk(scores: ScoreArray, wrong: NDArray[np.bool_], confidence: float) -> float | None:
    """That these images can vouch for, to two digits."""
    for power in range(7, 1, -1):
        for digits in range(10, 100):
            if risk_limit(scores, wrong, digits / 10**power, confidence) is not None:
                return float(digits / 10**power)
    return None


def conformal_limit(scores: ScoreArray, share: float) -> float | None:
    """A new score is at or under the ⌈(n + 1) · share⌉-th smallest with at least that chance. None for too few."""
    rank = math.ceil((len(scores) + 1) * share - 1e-9)
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else None


def has_drifted(unknown: int, count: int, unknown_before: int, count_before: int, is_sudden: bool = False) -> bool:
    """Whether the share of unknowns has risen by enough to matter, and beyond chance by Fisher's exact test."""
    before = unknown_before / count_before
    if is_sudden:
        drifted, p_value = before + LARGE_DRIFT, SUDDEN_P_VALUE
    else:
        drifted = max(min(DRIFT_FACTOR * before, before + LARGE_DRIFT), before + SMALLEST_DRIFT)
        p_value = DRIFT_P_VALUE
    if unknown < max(FEWEST_UNKNOWNS, count * drifted):
        return False
    from scipy.stats import hypergeom

    return bool(hypergeom.sf(unknown - 1, count + count_before, unknown + unknown_before, count) < p_value)
