"""All that is no writing: paper, patterns, margins, and what a scanner or a camera adds."""

import math
from typing import Any

import cv2
import numpy as np

from edl.apps.numbers.made_up.dice import Dice, Levels
from edl.formats.streams import Pixels

PATTERNED_SHARE, INVERTED_SHARE = 0.35, 0.05


def scanned(ink: Levels, ruling: Levels, height: float, dice: Dice) -> Pixels:
    """`ink` and `ruling` are darknesses, and `height` is a digit's."""
    shape, contrast = ink.shape, dice.uniform(0.45, 1) if dice.chance(0.8) else dice.uniform(0.18, 0.45)
    light: np.ndarray = (1 - contrast * ink) * (1 - ruling)
    if dice.chance(PATTERNED_SHARE):
        for _ in range(dice.randint(1, 2)):
            light *= 1 - contrast * dice.uniform(0.05, 0.42) * _pattern(shape, height, dice)
    if dice.chance(0.08):  # the other side shows through
        light *= 1 - contrast * dice.uniform(0.04, 0.16) * cv2.blur(cv2.flip(ink, 1), (3, 3))
    if dice.chance(0.5):
        light *= 1 + contrast * dice.uniform(0, 0.11) * dice.clouds(shape, height * dice.ratio(1, 6))
    if dice.chance(0.7):
        light = cv2.GaussianBlur(light, (5, 5), dice.uniform(0.3, 0.35 + min(height, 40) / 40))
    if dice.chance(0.75):
        light += contrast * dice.ratio(0.005, 0.07) * dice.clouds(shape, dice.uniform(1.2, 2.5))
    grey: Any = (light * dice.uniform(120, 255 + 25 * contrast)).clip(0, 255).astype(np.uint8)
    if height > 18 and contrast > 0.6 and dice.chance(0.05):  # a scan in black and white
        grey = cv2.threshold(grey, float(np.median(grey)) * (1 - 0.4 * contrast), 255, cv2.THRESH_BINARY)[1]
    if contrast > 0.4 and dice.chance(0.3):
        grey = cv2.imdecode(cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, dice.randint(35, 90)])[1], 0)
    return np.asarray(255 - grey if dice.chance(INVERTED_SHARE) else grey, np.uint8)


def _pattern(shape: tuple[int, ...], height: float, dice: Dice) -> Levels:
    """Fine waves or dots, as on a cheque, or the lines of squared paper."""
    rows, columns = (np.arange(side, dtype=np.float32) for side in shape)
    is_squared = dice.chance(0.2)
    period = max(3, height * (dice.uniform(0.5, 1.3) if is_squared else dice.ratio(0.08, 0.4)))
    angle = dice.around(0.02) if is_squared else dice.choice([dice.around(0.2), dice.uniform(0, math.pi)])
    along = (rows[:, None] * math.cos(angle) + columns * math.sin(angle)) / period + dice.random()
    if not is_squared:
        along += dice.uniform(0, 1.5) * dice.clouds(shape, period * dice.uniform(5, 16))
    width = dice.uniform(0.8, 1.5) / period
    lines = (1 - np.abs(along - np.rint(along)) / width).clip(0)
    if is_squared or dice.chance(0.25):
        across = (columns * math.cos(angle) - rows[:, None] * math.sin(angle)) / period + dice.random()
        others = (1 - np.abs(across - np.rint(across)) / width).clip(0)
        lines = np.maximum(lines, others) if is_squared or dice.chance(0.5) else 1.5 * lines * others
    return np.asarray(lines, np.float32)


def no_paper(shape: tuple[int, int], dice: Dice) -> Pixels:
    """Something like a photo: patches at several sizes, each with a texture, that hide each other."""
    picture = dice.clouds(shape, dice.ratio(15, 80))
    for _ in range(dice.randint(2, 5)):
        size = dice.ratio(5, 60)
        patches = dice.clouds(shape, size) + 0.3 * dice.clouds(shape, size / 3) - dice.uniform(0, 1.3)
        if dice.chance(0.3):  # stalks and branches
            patches = 0.2 - np.abs(patches)
        texture = dice.around(1.3) + dice.uniform(0.1, 0.8) * dice.clouds(shape, dice.ratio(2, 25))
        picture += (patches * dice.ratio(3, 30)).clip(0, 1) * (texture - picture)
    return np.asarray(dice.uniform(80, 170) + dice.uniform(25, 60) * picture).clip(0, 255).astype(np.uint8)
