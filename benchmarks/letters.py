"""Real handwritten letters in MNIST's form. Recipes were chosen on the even rows, so the odd ones are reported."""

from pathlib import Path

import numpy as np

from edl.data.preprocessing.digit_cropping import set_as_mnist

LOOKALIKES = list("OILSZGQB")  # of digits, in one case or the other


def real_letters(path: Path, held_out: bool = True, lookalikes: bool = False) -> np.ndarray:
    archive = np.load(path)
    images, labels = archive["images"][held_out::2], archive["labels"][held_out::2]
    chosen = images if lookalikes else images[~np.isin(labels, LOOKALIKES)]
    return np.stack([set_as_mnist(letter.astype(np.float32) / 255) for letter in chosen])
