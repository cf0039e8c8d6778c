"""Classify real handwritten digits: python -m benchmarks.handwriting FOLDER RUN... [--adapt]

FOLDER has the files that docs/results.md lists. By default this scores the held-out part of each set, on which no
preset was tuned. `--split tuning` scores the other part.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import edl
from benchmarks.letters import real_letters
from benchmarks.presets import spread
from benchmarks.processes import EDL, hardware, timed
from benchmarks.real_sets import Labelled, digit_sets
from edl.data.images import loaded
from edl.data.preprocessing.digit_cropping import crop_digit

FINE_TUNING_IMAGES = 200


def metrics_of(run: str, sets: dict[str, Labelled], letters: np.ndarray) -> dict[str, float]:
    model = edl.load(run)
    metrics: dict[str, float] = {}
    for name, (images, truths) in sets.items():
        answers = model.predict(images)
        predicted, unknown = [model.class_names[label] for label in answers.label], answers.unknown.numpy()
        wrong = np.array(predicted) != np.array(truths)
        metrics |= {f"{name}, accuracy %": 1 - wrong.mean(), f"{name}, unknown %": unknown.mean()}
        metrics[f"{name}, selective error %"] = wrong[~unknown].mean()
    return metrics | {"Letters unlike digits, unknown %": float(model.predict(letters).unknown.double().mean())}


def fine_tuned_metrics(run: str, digits: Labelled, draw: int) -> dict[str, float]:
    """Fine-tune the run on a random sample of `digits`, and score it on the rest and on MNIST."""
    images, labels = edl.prepare(digits[0]), np.array(digits[1], int)
    given, rest = np.split(np.random.default_rng(draw).permutation(len(labels)), [FINE_TUNING_IMAGES])
    mnist = edl.load_dataset().test
    with tempfile.TemporaryDirectory() as folder:
        few = Path(folder, "few.npz")
        np.savez(few, images=images[given], labels=labels[given])
        np.savez(Path(folder, "mnist.npz"), images=loaded(mnist.images), labels=mnist.labels)
        seconds = timed([*EDL, "train", f"init={run}", f"dataset={few}", "--out", f"{folder}/run"]).seconds
        errors = [
            (edl.load(each).predict(images[rest]).label.numpy() != labels[rest]).mean()
            for each in (run, f"{folder}/run")
        ]
        results = edl.evaluate(f"{folder}/run", test=Path(folder, "mnist.npz"), quick=True)
    return {
        "Error before fine-tuning %": errors[0],
        "Error after fine-tuning %": errors[1],
        "MNIST accuracy %": results["test"]["accuracy"],
        "Fashion-MNIST AUROC": results["unfamiliar"]["fashion_mnist"]["auroc"],
        "Seconds": seconds / 100,  # `main` prints every value times 100
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--split", choices=("tuning", "held-out"), default="held-out")
    parser.add_argument("--adapt", action="store_true", help="fine-tune each run on 200 of the Swiss digits instead")
    arguments = parser.parse_args()
    is_held_out = arguments.split == "held-out"
    sets = digit_sets(arguments.folder, is_held_out)
    letters = real_letters(arguments.folder / "letters.npz", is_held_out)
    by_run = [
        fine_tuned_metrics(run, sets["Swiss digits"], draw) if arguments.adapt else metrics_of(run, sets, letters)
        for draw, run in enumerate(arguments.runs)
    ]
    for name in by_run[0]:
        print(f"{name}: {spread([100 * each[name] for each in by_run], '.2f')}")
    cv2.setNumThreads(1)
    scans = [scan.convert("RGB") for scan in sets["Swiss digits"][0]]
    started = time.perf_counter()
    for scan in scans:
        crop_digit(scan)
    print(
        f"Preprocessing: {1000 * (time.perf_counter() - started) / len(scans):.1f} ms a scan on one core\n{hardware()}"
    )


if __name__ == "__main__":
    main()
