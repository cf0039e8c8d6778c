"""Accuracy and the share called unknown on simulated phone photos: python -m benchmarks.photos RUN..."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import edl
from benchmarks.photo_simulator import simulate_photo
from benchmarks.presets import spread
from edl.data.form import ImageForm
from edl.formats.sources import Reader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--split", choices=("valid", "test"), default="test", help="tune on valid, report on test")
    arguments = parser.parse_args()
    digits = getattr(edl.load_dataset(), arguments.split)[: arguments.count]
    images = [*digits.images.numpy(), *np.zeros((arguments.count // 10, 28, 28), np.uint8)]
    rng = np.random.default_rng(["valid", "test"].index(arguments.split))
    with tempfile.TemporaryDirectory() as folder:
        for index, image in enumerate(images):
            Path(folder, f"{index:06}.jpg").write_bytes(simulate_photo(image, rng))
        prepared = np.concatenate([ImageForm((28, 28), "digit").of(block) for block in Reader().read(folder)])
    answers, count = [edl.load(run).predict(prepared) for run in arguments.runs], len(digits)
    for name, outcomes in {
        f"Right, of {count} digits": [each.label[:count] == digits.labels for each in answers],
        "Digits called unknown": [each.unknown[:count] for each in answers],
        f"Blank pages called unknown, of {len(images) - count}": [each.unknown[count:] for each in answers],
    }.items():
        print(f"{name}: {spread([100 * float(each.float().mean()) for each in outcomes], '.1f')}%")


if __name__ == "__main__":
    main()
