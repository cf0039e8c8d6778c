"""Find 100 wrong labels planted in 10,000 digits, with edl audit and cleanlab: python -m benchmarks.audit [DRAWS]

Needs: pip install cleanlab
"""

import csv
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier

import edl
from benchmarks.presets import spread
from benchmarks.processes import EDL, hardware, timed
from edl.data.images import loaded

IMAGES = 10_000
PLANTED = 100  # wrong labels, given to the first images
TOP = 130  # a wrong label counts as found if it ranks among this many


def main() -> None:
    train = edl.load_dataset().train
    metrics: dict[str, list[float]] = {}
    for draw in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        rng = np.random.default_rng([1, draw])
        chosen = rng.permutation(len(train))[:IMAGES]
        images, labels = loaded(train.images).numpy()[chosen], train.labels.numpy()[chosen]
        labels[:PLANTED] = (labels[:PLANTED] + rng.integers(1, 10, PLANTED)) % 10
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "set.npz")
            np.savez(path, images=images, labels=labels)
            started = time.perf_counter()
            command = [*EDL, "audit", f"dataset={path}", "--format", "csv"]
            rows = csv.DictReader(io.StringIO(subprocess.check_output(command, text=True)))
            seconds = time.perf_counter() - started
            fast = timed([*EDL, "train", "--config", "fast", "--out", str(Path(folder, "run"))]).seconds
        ours = np.array([int(row["source"].rpartition("[")[2][:-1]) for row in rows])  # the index in set.npz[INDEX]
        started = time.perf_counter()
        # cleanlab ranks a classifier's out-of-fold probabilities, and leaves the classifier to its user.
        peer = MLPClassifier(early_stopping=True, random_state=draw)
        probabilities = cross_val_predict(peer, images.reshape(IMAGES, -1) / 255, labels, method="predict_proba")
        theirs = get_label_quality_scores(labels, probabilities).argsort()
        for name, value in {
            f"edl audit, found in the first {TOP}": (ours[:TOP] < PLANTED).sum(),
            "edl audit, seconds": seconds,
            "edl audit, time relative to training fast": seconds / fast,
            f"cleanlab, found in the first {TOP}": (theirs[:TOP] < PLANTED).sum(),
            "cleanlab, seconds": time.perf_counter() - started,
        }.items():
            metrics.setdefault(name, []).append(float(value))
    print(*(f"{name}: {spread(values, '.1f')}" for name, values in metrics.items()), hardware(), sep="\n")


if __name__ == "__main__":
    main()
