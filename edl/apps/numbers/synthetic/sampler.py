"""Random numbers, one at a time, for which Python's own are the quickest."""

import math
import random

import cv2
import numpy as np
from numpy.typing import NDArray

GreyLevels = NDArray[np.float32]  # an image, from 0 to 1


class Sampler(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)

    def chance(self, share: float) -> bool:
        return self.random() < share

    def ratio(self, low: float, high: float) -> float:
        """Even on a logarithmic scale."""
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def around(self, deviation: float) -> float:
        return self.gauss(0, deviation)

    def clouds(self, shape: tuple[int, ...], size: float) -> GreyLevels:
        """Smooth noise about 0, with a deviation near 1 and patches of so many pixels."""
        coarse = self.arrays.standard_normal((int(shape[0] / size) + 2, int(shape[1] / size) + 2), np.float32)
        return np.asarray(cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC), np.float32)
