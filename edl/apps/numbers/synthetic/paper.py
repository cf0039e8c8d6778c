"""Everything in a synthetic image but the writing: paper, background patterns, and scanner or camera noise."""

import math
from typing import Any

import cv2
import numpy as np

from edl.apps.numbers.synthetic.sampler import GreyLevels, Sampler
from edl.data.formats.streams import Pixels

PATTERNED_SHARE = 0.35  # share of handwritten sheets with a background pattern
INVERTED_SHARE = 0.05  # share of sheets with light ink on dark paper
UNFOCUSED_SHARE = 0.2  # share of sheets that are out of focus, or have few pixels


def scanned(ink: GreyLevels, ruling: GreyLevels, height: float, sampler: Sampler, is_by_hand: bool) -> Pixels:
    """Put ink and ruling lines on paper, and corrupt the result as a scanner or a camera would.

    `ink` and `ruling` are darkness from 0 to 1, and `height` is a digit's height in pixels.
    """
    shape = ink.shape
    contrast = sampler.uniform(0.45, 1) if sampler.chance(0.8) else sampler.uniform(0.18, 0.45)
    light: np.ndarray = (1 - contrast * ink) * (1 - ruling)
    if sampler.chance(PATTERNED_SHARE if is_by_hand else PATTERNED_SHARE / 3):
        for _ in range(sampler.randint(1, 2)):
            light *= 1 - contrast * sampler.uniform(0.05, 0.42) * _pattern(shape, height, sampler)
    if sampler.chance(0.08):  # the other side shows through
        light *= 1 - contrast * sampler.uniform(0.04, 0.16) * cv2.blur(cv2.flip(ink, 1), (3, 3))
    if sampler.chance(0.5):
        shading = contrast * sampler.uniform(0, 0.11)
        light *= 1 + shading * sampler.smooth_noise(shape, height * sampler.log_uniform(1, 6))
    is_unfocused = height > 12 and sampler.chance(UNFOCUSED_SHARE)
    if is_unfocused:
        light = _unfocused(light, height, sampler, is_by_hand)
    elif sampler.chance(0.7):
        light = cv2.GaussianBlur(light, (5, 5), sampler.uniform(0.3, 0.35 + min(height, 40) / 40))
    if sampler.chance(0.12):  # sharpening leaves a light halo
        light += sampler.uniform(0.5, 1.5) * (light - cv2.GaussianBlur(light, (0, 0), max(height / 14, 0.8)))
    if sampler.chance(0.75):
        light += contrast * sampler.log_uniform(0.005, 0.07) * sampler.smooth_noise(shape, sampler.uniform(1.2, 2.5))
    grey: Any = (light * sampler.uniform(120, 255 + 25 * contrast)).clip(0, 255).astype(np.uint8)
    if height > 18 and contrast > 0.6 and not is_unfocused and sampler.chance(0.05):  # a scan in black and white
        grey = cv2.threshold(grey, float(np.median(grey)) * (1 - 0.4 * contrast), 255, cv2.THRESH_BINARY)[1]
    if contrast > 0.4 and sampler.chance(0.3):
        grey = cv2.imdecode(cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, sampler.randint(35, 90)])[1], 0)
    return np.asarray(255 - grey if sampler.chance(INVERTED_SHARE) else grey, np.uint8)


def _unfocused(light: np.ndarray, height: float, sampler: Sampler, is_by_hand: bool) -> np.ndarray:
    """Blur an image, or enlarge it from a few pixels. Print stays legible under more of either than handwriting."""
    if sampler.chance(0.5):
        return cv2.GaussianBlur(light, (0, 0), height * sampler.uniform(0.04, 0.075 if is_by_hand else 0.125))
    scale = min(sampler.uniform(9.5 if is_by_hand else 7.5, 14) / height, 1)
    size = max(round(scale * light.shape[1]), 1), max(round(scale * light.shape[0]), 1)
    reduced = cv2.resize(light, size, interpolation=cv2.INTER_AREA)
    return cv2.resize(reduced, light.shape[::-1], interpolation=sampler.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC]))


def _pattern(shape: tuple[int, ...], height: float, sampler: Sampler) -> GreyLevels:
    """Return a background pattern: fine waves or dots, as on a cheque, or the lines of squared paper."""
    rows, columns = (np.arange(side, dtype=np.float32) for side in shape)
    is_squared = sampler.chance(0.2)
    period = max(3, height * (sampler.uniform(0.5, 1.3) if is_squared else sampler.log_uniform(0.08, 0.4)))
    angle = sampler.normal(0.02) if is_squared else sampler.choice([sampler.normal(0.2), sampler.uniform(0, math.pi)])
    along = (rows[:, None] * math.cos(angle) + columns * math.sin(angle)) / period + sampler.random()
    if not is_squared:
        along += sampler.uniform(0, 1.5) * sampler.smooth_noise(shape, period * sampler.uniform(5, 16))
    width = sampler.uniform(0.8, 1.5) / period
    lines = (1 - np.abs(along - np.rint(along)) / width).clip(0)
    if is_squared or sampler.chance(0.25):
        across = (columns * math.cos(angle) - rows[:, None] * math.sin(angle)) / period + sampler.random()
        others = (1 - np.abs(across - np.rint(across)) / width).clip(0)
        lines = np.maximum(lines, others) if is_squared or sampler.chance(0.5) else 1.5 * lines * others
    return np.asarray(lines, np.float32)


def synthetic_photo(shape: tuple[int, int], sampler: Sampler) -> Pixels:
    """Return an OOD image that resembles a photo: overlapping textured patches of several sizes."""
    image = sampler.smooth_noise(shape, sampler.log_uniform(15, 80))
    for _ in range(sampler.randint(2, 5)):
        size = sampler.log_uniform(5, 60)
        patches = sampler.smooth_noise(shape, size) + 0.3 * sampler.smooth_noise(shape, size / 3)
        patches = patches - sampler.uniform(0, 1.3)
        if sampler.chance(0.3):  # stalks and branches
            patches = 0.2 - np.abs(patches)
        brightness, roughness = sampler.normal(1.3), sampler.uniform(0.1, 0.8)
        texture = brightness + roughness * sampler.smooth_noise(shape, sampler.log_uniform(2, 25))
        image += (patches * sampler.log_uniform(3, 30)).clip(0, 1) * (texture - image)
    return np.asarray(sampler.uniform(80, 170) + sampler.uniform(25, 60) * image).clip(0, 255).astype(np.uint8)
