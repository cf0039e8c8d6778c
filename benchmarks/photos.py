"""Compare the photos preset with a logistic head on the same features: python -m benchmarks.photos PHOTOS

PHOTOS is a labelled set. Options may follow it, as key=value.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import edl
from benchmarks.presets import spread
from benchmarks.processes import EDL, hardware, timed
from edl.console import quiet
from edl.data.images import Images, loaded
from edl.evaluation.metrics import auroc, expected_calibration_error
from edl.evaluation.reports.tables import Table
from edl.runs.folder import RunFolder
from edl.runs.model_files import open_classifier
from edl.runs.run_data import reopen_dataset

SEEDS = 3
SHOTS = 10  # training images of each class, in the few-shot runs
PEER = "Logistic head"
BARE_PASS = """
import sys, time, torch
from edl.data.images import to_unit
from edl.runs.model_files import open_classifier
model, count = open_classifier(sys.argv[1]), int(sys.argv[2])
images, started = to_unit(torch.randint(256, (8, *model.preprocessing.shape), dtype=torch.uint8)), time.perf_counter()
with torch.no_grad():
    for _ in range(25):
        model.member.network(images)
print((time.perf_counter() - started) * count / 200)
"""
Metrics = dict[str, list[float]]


def score(run: Path, metrics: dict[str, Metrics], suffix: str = "") -> None:
    """Add the run's and the logistic head's results to `metrics`: OOD AUROC if a class was left out, else the rest."""
    model, dataset = open_classifier(run), reopen_dataset(RunFolder(run), None)

    def features(images: Images) -> np.ndarray:
        return loaded(model.member.network.inputs_of(images)).numpy()

    known = [dataset.train, dataset.valid]
    peer = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(0, 4, 9)}, cv=4, scoring="neg_log_loss")
    peer.fit(np.concatenate([features(part.images) for part in known]), torch.cat([part.labels for part in known]))
    theirs = torch.from_numpy(peer.predict_proba(features(dataset.test.images)))
    ours = model.predict(dataset.test.images)
    found: dict[str, dict[str, float]] = {}
    if len(dataset.left_out):
        ood, title = dataset.left_out.images, "OOD AUROC, left-out class"
        found["photos"] = {title: auroc(ours.score, model.predict(ood).score)}
        found[PEER] = {title: auroc(-theirs.amax(1), -torch.from_numpy(peer.predict_proba(features(ood))).amax(1))}
    else:
        # The logistic head answers its most confident images, at the run's coverage.
        peer_answered = theirs.amax(1) >= theirs.amax(1).sort(descending=True).values[int((~ours.unknown).sum()) - 1]
        for name, probabilities, answered in (
            ("photos", ours.probabilities, ~ours.unknown),
            (PEER, theirs, peer_answered),
        ):
            correct = probabilities.argmax(1) == dataset.test.labels
            found[name] = {
                "Accuracy %": float(correct.double().mean()),
                "ECE %": expected_calibration_error(probabilities.amax(1), correct),
                "Coverage %": float(answered.double().mean()),
                "Selective error %": 1 - float(correct[answered].double().mean()),
            }
    for name, own in found.items():
        for title, value in own.items():
            metrics.setdefault(name, {}).setdefault(title + suffix, []).append(100 * value)


def write_few_shot_set(run: Path, draw: int, path: Path) -> Path:
    """Write a set with SHOTS of the run's training images in each class, and its whole test set."""
    dataset, rng = reopen_dataset(RunFolder(run), None), np.random.default_rng(draw)
    labels = dataset.train.labels.numpy()
    few = dataset.train[
        torch.tensor(
            [rng.permutation(np.flatnonzero(labels == each))[:SHOTS].tolist() for each in set(labels)]
        ).flatten()
    ]
    train, test = (loaded(part.images).numpy() for part in (few, dataset.test))
    np.savez(path, x_train=train, y_train=few.labels, x_test=test, y_test=dataset.test.labels)
    return path


def main() -> None:
    photos, *assignments = sys.argv[1:]
    options: dict[str, object] = {"dataset": photos, **dict(each.split("=", 1) for each in assignments)}
    metrics: dict[str, Metrics] = {}
    with tempfile.TemporaryDirectory() as scratch, quiet():
        os.environ.setdefault("HF_HOME", str(Path("~/.cache/huggingface").expanduser()))
        os.environ["XDG_CACHE_HOME"] = scratch  # no features are cached yet
        runs = [Path(scratch, f"seed-{seed}") for seed in range(SEEDS)]
        command = [*EDL, "train", "--config", "photos", f"dataset={photos}", *assignments]
        first = timed([*command, "--out", str(runs[0])])
        dataset = reopen_dataset(RunFolder(runs[0]), None)
        count = len(dataset.train) + len(dataset.valid) + len(dataset.test)
        bare = float(subprocess.check_output([sys.executable, "-c", BARE_PASS, str(runs[0]), str(count)]))
        later = [timed([*command, f"seed={seed}", "--out", str(runs[seed])]).seconds for seed in range(1, SEEDS)]
        fast = timed([*EDL, "train", "--config", "fast", "--out", f"{scratch}/fast"]).seconds
        for run in runs:
            score(run, metrics)
        for number, left_out in enumerate(dataset.class_names):
            classes = [name for name in dataset.class_names if name != left_out]
            score(
                edl.train(options | {"classes": classes}, config="photos", out=Path(scratch, f"out-{number}")),
                metrics,
            )
        for draw in range(SEEDS):
            few = {"dataset": write_few_shot_set(runs[0], draw, Path(scratch, f"few-{draw}.npz"))}
            score(
                edl.train(options | few, config="photos", out=Path(scratch, f"few-{draw}")),
                metrics,
                f", {SHOTS}-shot",
            )
    titles = next(iter(metrics.values()))
    print(
        Table(
            ["", *metrics], [[title, *(spread(own[title], ".1f") for own in metrics.values())] for title in titles]
        ).as_markdown()
    )
    print(
        f"\nThe first run: {first.seconds:.0f} s, {first.seconds / bare:.2f} times the network's forward pass alone; "
        f"{first.peak_megabytes:.0f} MB."
    )
    print(f"A later run: {spread(later, '.1f')} s, and one of fast: {fast:.1f} s.\n{hardware()}")


if __name__ == "__main__":
    main()
