"""Real handwriting that no recipe was chosen on: python -m benchmarks.handwriting FOLDER RUN... [--adapt]

FOLDER has the files that docs/results.md lists. `--split tuning` takes the other writers and halves instead.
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

ADAPTING_IMAGES = 200


def figures_of(run: str, sets: dict[str, Labelled], letters: np.ndarray) -> dict[str, float]:
    model = edl.load(run)
    figures: dict[str, float] = {}
    for name, (images, truths) in sets.items():
        answers = model.predict(images)
        said, unknown = [model.class_names[label] for label in answers.label], answers.unknown.numpy()
        wrong = np.array(said) != np.array(truths)
        figures |= {f"{name}, right": 1 - wrong.mean(), f"{name}, unknown": unknown.mean()}
        figures[f"{name}, wrong among answered"] = wrong[~unknown].mean()
    return figures | {"Letters unlike digits, unknown": float(model.predict(letters).unknown.double().mean())}


def adapted(run: str, digits: Labelled, draw: int) -> dict[str, float]:
    """To some of these digits, and scored on the rest."""
    images, labels = edl.prepare(digits[0]), np.array(digits[1], int)
    given, rest = np.split(np.random.default_rng(draw).permutation(len(labels)), [ADAPTING_IMAGES])
    mnist = edl.load_dataset().test
    with tempfile.TemporaryDirectory() as folder:
        np.savez(few := Path(folder, "few.npz"), images=images[given], labels=labels[given])
        np.savez(Path(folder, "mnist.npz"), images=loaded(mnist.images), labels=mnist.labels)
        seconds = timed([*EDL, "train", f"init={run}", f"dataset={few}", "--out", f"{folder}/run"]).seconds
        errors = [
            (edl.load(each).predict(images[rest]).label.numpy() != labels[rest]).mean()
            for each in (run, f"{folder}/run")
        ]
        results = edl.evaluate(f"{folder}/run", test=Path(folder, "mnist.npz"), quick=True)
    kept = {
        "MNIST right": results["test"]["accuracy"],
        "Fashion-MNIST AUROC": results["unfamiliar"]["fashion_mnist"]["auroc"],
    }
    return {"Wrong before": errors[0], "Wrong after": errors[1], **kept, "Seconds": seconds / 100}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--split", choices=("tuning", "held-out"), default="held-out")
    parser.add_argument("--adapt", action="store_true", help="adapt each run to 200 of the Swiss digits instead")
    arguments = parser.parse_args()
    is_held_out = arguments.split == "held-out"
    sets, letters = (
        digit_sets(arguments.folder, is_held_out),
        real_letters(arguments.folder / "letters.npz", is_held_out),
    )
    by_run = [
        adapted(run, sets["Swiss digits"], draw) if arguments.adapt else figures_of(run, sets, letters)
        for draw, run in enumerate(arguments.runs)
    ]
    for name in by_run[0]:
        print(f"{name}: {spread([100 * each[name] for each in by_run], '.2f')}")
    cv2.setNumThreads(1)
    scans, started = [scan.convert("RGB") for scan in sets["Swiss digits"][0]], time.perf_counter()
    for scan in scans:
        crop_digit(scan)
    print(f"Preparation: {1000 * (time.perf_counter() - started) / len(scans):.1f} ms a scan on one core\n{hardware()}")


if __name__ == "__main__":
    main()
