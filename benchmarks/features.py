"""Time each feature through each interface, on a small input and one ten times as large.

    python -m benchmarks.features FOLDER [--cifar FILE] [--only WORD]

FOLDER has the real sets that docs/results.md lists. A command is timed as a whole process, and a Python call after its
first use has imported what it needs.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import urlopen

from benchmarks.processes import EDL, hardware, seconds_of, served, timed
from edl.console import quiet

# The small input of each kind. Images are MNIST's test images, scans are the Swiss digits, and pages are sudoku.
SIZES = {"images": 1000, "scans": 100, "cheques": 100, "pages": 2, "photos": 50, "runs": 2, "network": 1}
# Each runs in the folder of one size of input. {count} is that size, and {seeds} are as many seeds.
COMMANDS = [
    ("train --config fast", "images", "dataset=images.npz --out out"),
    ("train --config cifar10", "images", "dataset={cifar} train_samples={count} epochs=1 --out out"),
    ("train --config photos", "photos", "dataset=photos --out out"),
    ("train init=numbers", "cheques", "dataset=cheques --out out"),
    ("predict", "images", "../run0 images.npz --format csv"),
    ("predict digits", "scans", "scans --format csv"),
    ("read numbers", "cheques", "cheques --format csv"),
    ("read numbers --table", "pages", "pages --out out/pages.xlsx"),
    ("evaluate", "images", "../run0 --test images.npz --out out"),
    ("evaluate --quick", "images", "../run0 --test images.npz --out out"),
    ("evaluate numbers", "cheques", "--test cheques --out out"),
    ("calibrate", "images", "../run0 images.npz --risk 0.05 --out out"),
    ("audit --config fast", "images", "dataset=images.npz"),
    ("compare", "runs", "{runs}"),
    ("compare --test", "images", "images.npz ../run0 ../run1"),
    ("sweep --config fast", "runs", "dataset=../1/images.npz seed={seeds} --out out"),
    ("export", "network", "{model} --onnx out/model.onnx"),
]


class Row(NamedTuple):
    title: str
    kind: str
    seconds: list[float]
    megabytes: str = "–"


def sizes(scratch: Path, factors: Sequence[int] = (1, 10)) -> Iterator[int]:
    """Yield each factor, while in the folder of the inputs that are that many times the small ones."""
    for factor in factors:
        with chdir(scratch / str(factor)):
            shutil.rmtree("out", ignore_errors=True)
            Path("out").mkdir()
            yield factor


def time_command(scratch: Path, command: str, kind: str, arguments: str, cifar: str) -> Row:
    costs = []
    for factor in sizes(scratch):
        count = factor * SIZES[kind]
        runs, seeds = [f"runs/{place}" for place in range(count)], ",".join(map(str, range(count)))
        filled = arguments.format(count=count, cifar=cifar, runs=" ".join(runs), seeds=seeds, model="../run0")
        if "{model}" in arguments and factor > 1:  # an ensemble of ten is ten times the model
            timed([*EDL, "ensemble", *runs, "--out", "out/ensemble"])
            filled = filled.replace("../run0", "out/ensemble")
        words = [*EDL, *command.split(), *filled.split()]
        if kind == "photos":  # fills the cache of features
            timed([*words[:-1], "out/first"])
            shutil.rmtree("out/first")
        costs.append(timed(words))
    return Row(f"`edl {command}`", kind, [cost.seconds for cost in costs], f"{costs[-1].peak_megabytes:.0f}")


def python_calls() -> dict[str, tuple[str, Callable[[], object]]]:
    """Return the kind of input and the call for each title. A call finds its input in the working folder."""
    import numpy as np
    import torch
    from torch import nn

    import edl

    def arrays() -> tuple[Any, Any]:
        with np.load("images.npz") as file:
            return file["images"], file["labels"]

    def wrap() -> None:
        images, labels = map(torch.from_numpy, arrays())
        network = nn.Sequential(nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Flatten(), nn.Linear(2304, 10))
        edl.wrap(network, torch.utils.data.TensorDataset(images[:, None] / 255, labels), out="out")

    def estimator() -> None:
        images, labels = arrays()
        rows = images.reshape(len(images), -1)
        edl.EvidentialClassifier(random_state=0).fit(rows, labels).predict(rows)

    def predict(model: str, inputs: Any) -> object:
        return edl.api.load_classifier(model).predict(inputs)

    return {
        "`edl.train`": ("images", partial(edl.train, {"dataset": "images.npz"}, config="fast", out="out")),
        "`edl.load(run).predict`": ("images", lambda: predict("../run0", arrays()[0])),
        '`edl.load("digits").predict`': ("scans", partial(predict, "digits", "scans")),
        '`edl.load("numbers").read`': ("cheques", lambda: edl.api.load_reader("numbers").read("cheques")),
        "`edl.evaluate`, quick": ("images", partial(edl.evaluate, "../run0", test="images.npz", out="out", quick=True)),
        "`edl.calibrate`": ("images", partial(edl.calibrate, "../run0", "images.npz", risk=0.05, out="out")),
        "`edl.wrap`": ("images", wrap),
        "`EvidentialClassifier`, fit and predict": ("images", estimator),
    }


def seconds_of_posts(model: str, route: str, kind: str) -> float:
    """Time a request for each image, one after another, once the server is up."""
    bodies = [path.read_bytes() for path in Path(kind).rglob("*.png")]
    with served("serve", model) as (link, _):
        host = link.split("/")[2]
        urlopen(f"http://{host}/health").close()
        return seconds_of(lambda: [urlopen(f"http://{host}{route}", body).close() for body in bodies])


def seconds_until_shown(command: str, selector: str) -> float:
    """Time a command from its start until its page shows an element."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        arguments = command.format(runs=" ".join(map(str, Path("runs").iterdir()))).split()
        started = time.perf_counter()
        with served(*arguments) as (link, _):
            page.goto(link)
            page.locator(selector).first.wait_for(timeout=300_000)
            return time.perf_counter() - started


SERVED = {
    "`POST /predict`, one by one": ("scans", partial(seconds_of_posts, "digits", "/predict", "scans")),
    "`POST /read`, one by one": ("cheques", partial(seconds_of_posts, "numbers", "/read", "cheques")),
    "The page of a review, to its first image": (
        "scans",
        partial(seconds_until_shown, "serve digits --review scans --labelled out", "#unknown[src]"),
    ),
    "The page of a table's review, to its grid": (
        "pages",
        partial(seconds_until_shown, "serve numbers --review pages --labelled out --table", "#grid td"),
    ),
    "The dashboard, to its list": ("runs", partial(seconds_until_shown, "dashboard {runs}", ".list-item")),
}


def rows(scratch: Path, cifar: str, only: str) -> Iterator[Row]:
    for command, kind, arguments in COMMANDS:
        if only in f"edl {command}":
            yield time_command(scratch, command, kind, arguments, cifar)
    for title, (kind, measure) in SERVED.items():
        if only in title:
            yield Row(title, kind, [measure() for _ in sizes(scratch)])
    for title, (kind, call) in python_calls().items():  # last, as they load torch into this process
        if only in title:
            with quiet():
                for _ in sizes(scratch, [1]):  # the first use, which is not timed
                    call()
                seconds = [seconds_of(call) for _ in sizes(scratch)]
            yield Row(title, kind, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cifar", type=Path, help="CIFAR-10 in a file of your own, in place of the download")
    parser.add_argument("--only", default="", help="time only the rows whose title has this text")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        timed([sys.executable, "-m", "benchmarks.feature_inputs", str(given.folder), scratch])
        print("| | Small input | Seconds | Seconds for ten times as much | Peak MB for that |\n|---|---|---|---|---|")
        for row in rows(Path(scratch), str(given.cifar.resolve()) if given.cifar else "cifar10", given.only):
            cells = [row.title, f"{SIZES[row.kind]:,} {row.kind}", *(f"{each:.1f}" for each in row.seconds)]
            print(f"| {' | '.join(cells)} | {row.megabytes} |", flush=True)
    print(f"\n{hardware()}")


if __name__ == "__main__":
    main()
