"""Imbalanced classes: python -m benchmarks.lopsided [DRAWS]

Train on 600 of Fashion-MNIST's T-shirts and 12 of its shirts, sampled anew for each draw.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import edl
from benchmarks.presets import spread
from edl.data.catalogue import IDX_SETS
from edl.data.loading.fetch import read_split

CLASSES = {"T-shirt": (0, 600), "shirt": (6, 12)}  # the label in Fashion-MNIST, and the number of training images


def main() -> None:
    images, labels = read_split(IDX_SETS["fashion_mnist"], "train", None)
    test_images, test_labels = read_split(IDX_SETS["fashion_mnist"], "test", None)
    shares: dict[str, list[float]] = {name: [] for name in CLASSES}
    for draw in range(int(sys.argv[1]) if sys.argv[1:] else 5):
        rng = np.random.default_rng([1, draw])
        sampled = [rng.permutation(images[labels == label])[:count] for label, count in CLASSES.values()]
        with tempfile.TemporaryDirectory() as folder:
            np.savez(
                Path(folder, "set.npz"), x=np.concatenate(sampled), y=np.repeat(list(CLASSES), list(map(len, sampled)))
            )
            model = edl.load(edl.train({"dataset": Path(folder, "set.npz")}, config="fast", out=Path(folder, "run")))
        for name, (label, _) in CLASSES.items():
            answers = model.predict(test_images[test_labels == label])
            as_majority = (answers.label == model.class_names.index("T-shirt")) & ~answers.unknown
            shares[name].append(100 * float(as_majority.double().mean()))
    for name, values in shares.items():
        print(
            f"Test {name}s answered as T-shirts: {spread(values, '.1f')}%, from {min(values):.1f} to {max(values):.1f}"
        )


if __name__ == "__main__":
    main()
