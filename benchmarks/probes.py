"""Near-OOD sets, and digits from other writers and fonts: python -m benchmarks.probes RUN...

Runs are grouped by their options. With --split valid no test set is used, so the results may be used for tuning.
"""

import argparse
import string

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits

import edl
from benchmarks.glyphs import FONTS, PROBES, render
from benchmarks.presets import spread
from edl.data.catalogue import IDX_SETS
from edl.data.loading.fetch import read_split
from edl.data.preprocessing.digit_cropping import to_mnist_layout
from edl.evaluation.metrics import auroc
from edl.evaluation.reports.comparison import Comparison
from edl.evaluation.reports.seed_groups import ComparedRun
from edl.evaluation.reports.tables import Table
from edl.evaluation.results import classification_metrics
from edl.runs.folder import find_runs

COUNT = 1000  # images in each rendered set


def scanned_digits() -> tuple[np.ndarray, np.ndarray]:
    """Return UCI's optical digits (Alpaydin and Kaynak), which scikit-learn ships at 8 × 8, in MNIST's format."""
    digits = load_digits()
    large = (Image.fromarray(image / np.float32(16)).resize((64, 64)) for image in digits.images.astype(np.float32))
    return np.stack([to_mnist_layout((2 * np.asarray(image) - 0.55).clip(0, 1)) for image in large]), digits.target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    arguments = parser.parse_args()
    rng = np.random.default_rng(["valid", "test"].index(arguments.split))
    in_distribution = getattr(edl.load_dataset(), arguments.split)
    ood_sets = {name: render(characters, fonts, COUNT, rng)[0] for name, (characters, fonts) in PROBES.items()}
    if arguments.split == "valid":
        ood_sets["Fashion-MNIST, training"] = read_split(IDX_SETS["fashion_mnist"], "train", None)[0][: 3 * COUNT]
    digits = {"font digits": render(string.digits, FONTS, COUNT, rng), "UCI digits": scanned_digits()}

    runs = [ComparedRun(folder, folder.read_options(), folder.read_results()) for folder in find_runs(arguments.runs)]
    comparison, rows = Comparison(runs), []
    for group in comparison.groups:
        by_seed = []
        for folder in group.folders:
            predict = edl.load(folder.path).predict
            known = predict(in_distribution.images)
            metrics = classification_metrics(known, in_distribution.labels)
            by_seed.append([metrics["accuracy"], metrics["ece"]])
            by_seed[-1] += [auroc(known.score, predict(images).score) for images in ood_sets.values()]
            by_seed[-1] += [
                float((predict(x).label == torch.from_numpy(y)).double().mean()) for x, y in digits.values()
            ]
        columns = [spread([100 * value for value in column], ".2f") for column in zip(*by_seed, strict=True)]
        rows.append([comparison.name_of(group), str(len(by_seed)), *columns])
    header = ["Runs", "Seeds", "Accuracy %", "ECE %", *(f"AUROC, {name}" for name in ood_sets)]
    print(Table([*header, *(f"Accuracy %, {name}" for name in digits)], rows).as_markdown())


if __name__ == "__main__":
    main()
