"""Numbers put together from one writer's scanned digits, some touching."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

TOUCHING_SHARE = 0.25


def compose(scans: Sequence[Image.Image], rng: np.random.Generator) -> Image.Image:
    """Each scan is one dark digit on white. They keep their sizes, as that writer made them."""
    page, ink, right = np.full((200, 140 * len(scans) + 100), 255, np.uint8), np.zeros((200, 0), bool), 20
    for scan in scans:
        grey = np.asarray(
            Image.alpha_composite(Image.new("RGBA", scan.size, "white"), scan.convert("RGBA")).convert("L")
        )
        rows, columns = np.nonzero(grey[2:-2, 2:-2] < (int(grey.min()) + 2 * 255) / 3)
        digit = grey[rows.min() + 1 : rows.max() + 4, columns.min() + 1 : columns.max() + 4]
        top = 100 - len(digit) // 2 + int(rng.integers(-4, 5))
        left = right + int(rng.integers(3, 18))
        if ink.any() and rng.random() < TOUCHING_SHARE:  # slide it left until the strokes meet
            own = digit < 200
            left = (
                next(
                    (
                        x
                        for x in range(right, max(right - 15, 0), -1)
                        if (ink[top : top + len(digit), x : x + own.shape[1]] & own).any()
                    ),
                    right - 6,
                )
                - 1
            )
        window = page[top : top + len(digit), left : left + digit.shape[1]]
        np.minimum(window, digit, out=window)
        ink, right = page < 200, left + digit.shape[1]
    return Image.fromarray(page[35:165, : right + 20])
