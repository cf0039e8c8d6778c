"""Limits on a score that carry a guarantee for future images from the same distribution, and a test for drift."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

ScoreArray = NDArray[np.float64]

START_COVERAGES = (0.1, 0.25, 0.5, 0.7, 0.85)  # where the sequences of tests in `risk_limit` start
STEPS = 400  # how many limits are tested
MARGIN = 1 + 1e-4  # a factor on a limit, so that it covers the rounding of other runtimes and batch sizes
# The unknown rate has drifted once it has grown by half, or by 15 points if that is less, but at least by 2 points.
DRIFT_FACTOR = 1.5
LARGE_DRIFT = 0.15
SMALLEST_DRIFT = 0.02
MIN_UNKNOWNS = 5  # fewer unknown inputs never count as drift
DRIFT_P_VALUE = 1e-4
SUDDEN_P_VALUE = 1e-7  # stricter, because the short windows of recent images are tested again and again


def images_needed(risk: float, confidence: float) -> int:
    """Return how many images must be answered to guarantee this risk, even if no answer is wrong."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-risk))


def risk_limit(scores: ScoreArray, wrong: NDArray[np.bool_], risk: float, confidence: float) -> float | None:
    """Return the highest score limit whose selective error is at most `risk` with this confidence, or None.

    Learn then Test (Angelopoulos et al. 2021): limits are tested from strict to lenient, by an exact binomial test. The
    error budget, 1 − confidence, is divided among a few starting points. A limit that passes hands its budget on to the
    next, and one that fails loses it.
    """
    from scipy.special import bdtr

    order = np.argsort(scores)
    ordered = np.append(scores[order], np.inf)
    errors = np.cumsum(wrong[order])
    limit = None
    error_budget = 0.0
    for answered, own_budget in _planned_tests(ordered, risk, confidence):
        error_budget += own_budget
        if error_budget and bdtr(errors[answered - 1], answered, risk) <= error_budget:
            limit = float(ordered[answered - 1] + ordered[answered]) / 2
        else:
            error_budget = 0.0
    return limit


def _planned_tests(ordered: ScoreArray, risk: float, confidence: float) -> Iterator[tuple[int, float]]:
    """Yield, for each limit to test, how many images it answers and the error budget that starts there.

    The limits are chosen without the labels, and never split tied scores. `ordered` is sorted, and ends in infinity.
    """
    count = len(ordered) - 1
    cuts = np.flatnonzero(np.diff(ordered) > 0) + 1
    if count < images_needed(risk, confidence):
        return
    starts = [coverage * count for coverage in START_COVERAGES]
    while starts and starts[0] < images_needed(risk, 1 - (1 - confidence) / len(starts)):
        starts.pop(0)  # it answers too few images to pass, even with no errors
    starts = starts or [images_needed(risk, confidence)]
    first = cuts[np.searchsorted(cuts, starts)].tolist()
    later = cuts[np.searchsorted(cuts, np.linspace(starts[0], count, STEPS))].tolist()
    for answered in sorted({*first, *later}):
        yield answered, first.count(answered) * (1 - confidence) / len(first)


def lowest_risk(scores: ScoreArray, wrong: NDArray[np.bool_], confidence: float) -> float | None:
    """Return the lowest risk that these images can guarantee, to two significant digits, or None."""
    for power in range(7, 1, -1):
        for digits in range(10, 100):
            if risk_limit(scores, wrong, digits / 10**power, confidence) is not None:
                return float(digits / 10**power)
    return None


def risk_bound(wrong: int, count: int, confidence: float) -> float:
    """Return the lowest risk that the binomial test of `risk_limit` passes on one sample (Clopper and Pearson 1934)."""
    from scipy.special import bdtri

    return float(bdtri(wrong, count, 1 - confidence)) if wrong < count else 1.0


def conformal_limit(scores: ScoreArray, share: float) -> float | None:
    """Return the ⌈(n + 1) · share⌉-th smallest of n scores, or None if there are too few.

    A new score is at or under this limit with a probability of at least `share`.
    """
    rank = math.ceil((len(scores) + 1) * share - 1e-9)
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else None


def has_drifted(unknown: int, count: int, unknown_before: int, count_before: int, is_sudden: bool = False) -> bool:
    """Return whether the unknown rate has risen by enough to matter, and beyond chance by Fisher's exact test."""
    rate_before = unknown_before / count_before
    if is_sudden:
        drifted_rate = rate_before + LARGE_DRIFT
        p_value = SUDDEN_P_VALUE
    else:
        drifted_rate = min(DRIFT_FACTOR * rate_before, rate_before + LARGE_DRIFT)
        drifted_rate = max(drifted_rate, rate_before + SMALLEST_DRIFT)
        p_value = DRIFT_P_VALUE
    if unknown < max(MIN_UNKNOWNS, count * drifted_rate):
        return False
    from scipy.stats import hypergeom

    return bool(hypergeom.sf(unknown - 1, count + count_before, unknown + unknown_before, count) < p_value)
