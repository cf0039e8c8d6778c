"""600 of Fashion-MNIST's T-shirts and 12 of its shirts, drawn several times: python -m benchmarks.lopsided [DRAWS]"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import edl
from benchmarks.presets import spread
from edl.data.catalogue import DATASETS
from edl.data.loading.fetch import read_split

KINDS = {"T-shirt": (0, 600), "shirt": (6, 12)}


def main() -> None:
    (images, labels), (new, truths) = (
        read_split(DATASETS["fashion_mnist"], split, None) for split in ("train", "test")
    )
    shares: dict[str, list[float]] = {name: [] for name in KINDS}
    for draw in range(int(sys.argv[1]) if sys.argv[1:] else 5):
        rng = np.random.default_rng([1, draw])
        drawn = [rng.permutation(images[labels == label])[:count] for label, count in KINDS.values()]
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "set.npz"), x=np.concatenate(drawn), y=np.repeat(list(KINDS), list(map(len, drawn))))
            model = edl.load(edl.train({"dataset": Path(folder, "set.npz")}, config="fast", out=Path(folder, "run")))
        for name, (label, _) in KINDS.items():
            answers = model.predict(new[truths == label])
            as_common = (answers.label == model.class_names.index("T-shirt")) & ~answers.unknown
            shares[name].append(100 * float(as_common.double().mean()))
    for name, values in shares.items():
        print(
            f"New {name}s answered as T-shirts: {spread(values, '.1f')}%, from {min(values):.1f} to {max(values):.1f}"
        )


if __name__ == "__main__":
    main()
