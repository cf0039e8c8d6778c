"""The confidence interval of a proportion that was measured on a sample."""

import math

Z_95 = 1.959964  # standard deviations on each side of the mean that hold 95% of a normal distribution


def wilson_interval(hits: int, count: int) -> tuple[float, float]:
    """Return Wilson's 95% score interval, which holds for few images and for proportions of 0 and 1.

    scipy.stats has it too, but every training run ends with this, and that import takes most of a second.
    """
    centre, total = hits + Z_95**2 / 2, count + Z_95**2
    spread = Z_95 * math.sqrt(hits * (count - hits) / max(count, 1) + Z_95**2 / 4)
    return max(0.0, (centre - spread) / total), min(1.0, (centre + spread) / total)
