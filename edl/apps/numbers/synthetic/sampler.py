"""Random sampling for synthetic data."""

import math
import random

import cv2
import numpy as np
from numpy.typing import NDArray

GreyLevels = NDArray[np.float32]  # an image, from 0 to 1


class Sampler(random.Random):
    """A seeded generator. Scalars come from Python's `random`, which is faster than numpy for single values."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def normal(self, deviation: float) -> float:
        """Sample a normal distribution with mean 0."""
        return self.gauss(0, deviation)

    def smooth_noise(self, shape: tuple[int, ...], size: float) -> GreyLevels:
        """Return zero-mean smooth noise, with a standard deviation near 1 and features `size` pixels across."""
        coarse = self.arrays.standard_normal((int(shape[0] / size) + 2, int(shape[1] / size) + 2), np.float32)
        return np.asarray(cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC), np.float32)
