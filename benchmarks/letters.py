"""Real handwritten letters in MNIST's format. Presets were tuned on the even rows, and the odd ones are held out."""

from pathlib import Path

import numpy as np

from edl.data.preprocessing.digit_cropping import to_mnist_layout

LOOKALIKES = list("OILSZGQB")  # these look like digits, in upper or lower case


def real_letters(path: Path, held_out: bool = True, lookalikes: bool = False) -> np.ndarray:
    """Load the letters, without those that look like digits unless `lookalikes` is set."""
    archive = np.load(path)
    images, labels = archive["images"][held_out::2], archive["labels"][held_out::2]
    chosen = images if lookalikes else images[~np.isin(labels, LOOKALIKES)]
    return np.stack([to_mnist_layout(letter.astype(np.float32) / 255) for letter in chosen])
