"""Compare each preset with labml-nn's own experiment: python -m benchmarks.presets [PRESET:SEEDS ...]

This makes the headline table. Each preset's first seed is timed alone, as a whole process.

Needs labml-nn: pip install --no-deps labml-nn==0.5.1 einops
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.processes import EDL, Cost, busy_process, hardware, timed, train_side_by_side

if TYPE_CHECKING:  # torch is imported late, as a child's peak memory starts at its parent's
    from edl.models.classifier import Classifier

# Any other name is taken for a preset. softmax_as_best has the network, outliers, augmentation and corruptions of best.
RECIPES = {
    "default": [],
    "softmax_as_best": ["--config", "best", "prior=0", "uncertainty=entropy", "kl_div_coef_schedule=0"],
}
CORRUPTED_DIGITS = 1000  # test images, each under every corruption
STANDARD_SETS = ("fashion_mnist", "notmnist")
# By title: the path to the metric in the results, its scale and its format.
COLUMNS = {
    "Accuracy %": (("test", "accuracy"), 100, ".2f"),
    "ECE %": (("test", "ece"), 100, ".2f"),
    "Coverage %": (("test", "coverage"), 100, ".1f"),
    "Corrupted: accuracy %": (("corrupted", "accuracy"), 100, ".1f"),
    "Corrupted: coverage %": (("corrupted", "coverage"), 100, ".1f"),
    "Corrupted: selective accuracy %": (("corrupted", "accuracy_when_answered"), 100, ".2f"),
    "Unseen corruptions: accuracy %": (("unseen_corruptions", "accuracy"), 100, ".1f"),
    "Unseen corruptions: coverage %": (("unseen_corruptions", "coverage"), 100, ".1f"),
    "Fashion-MNIST unknown %": (("unfamiliar", "fashion_mnist", "unknown"), 100, ".1f"),
    "notMNIST unknown %": (("unfamiliar", "notmnist", "unknown"), 100, ".1f"),
    "AUROC, corrupted digits vs OOD": (("corrupted", "auroc"), 100, ".2f"),
    "Fashion-MNIST AUROC": (("unfamiliar", "fashion_mnist", "auroc"), 100, ".3f"),
    "notMNIST AUROC": (("unfamiliar", "notmnist", "auroc"), 100, ".3f"),
    "Letters AUROC": (("unfamiliar", "letters", "auroc"), 100, ".2f"),
    "Letters unlike digits, AUROC": (("unfamiliar", "unlike_digits", "auroc"), 100, ".2f"),
    "Median u, digits": (("test", "median_u"), 1, ".1e"),
    "Median u, Fashion-MNIST": (("unfamiliar", "fashion_mnist", "median_u"), 1, ".3f"),
    "Median u, notMNIST": (("unfamiliar", "notmnist", "median_u"), 1, ".3f"),
}
REPEATS = 5  # timings of the fast preset
WRITE_PEER_DATA = """
import pathlib, sys
from edl.data.catalogue import IDX_SETS
from edl.data.loading.fetch import read_split
from edl.data.formats.idx import idx_bytes
for split in ("train", "test"):
    for name, values in zip(IDX_SETS["mnist"].files(split), read_split(IDX_SETS["mnist"], split, None)):
        pathlib.Path(sys.argv[1], name).write_bytes(idx_bytes(values))
"""


def arguments_of(recipe: str) -> list[str]:
    return RECIPES.get(recipe, ["--config", recipe])


def measured(record: Path, command: list[str], cwd: Path | None = None) -> Cost:
    """Time a command, or reuse the timing saved in `record`, so that an interrupted benchmark can resume."""
    if not record.exists():
        print(f"Timing {record.stem}", file=sys.stderr)
        record.write_text(json.dumps(timed(command, cwd)))
    return Cost(*json.loads(record.read_text()))


def time_peer(folder: Path) -> Cost:
    """Time labml-nn's experiment, after writing MNIST where it looks for it."""
    raw = folder / "data" / "MNIST" / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    subprocess.run([sys.executable, "-c", WRITE_PEER_DATA, str(raw)], check=True)
    script = Path(__file__).with_name("peer.py").resolve()
    command = [sys.executable, "-P", str(script), "weights.safetensors"]  # -P keeps numbers.py off sys.path
    return measured(folder.with_suffix(".json"), command, folder)


def seconds_of_fast(out: Path, name: str, *options: str) -> list[float]:
    """Time the fast preset several times, since one run is too short to time reliably."""
    seconds = []
    for repeat in range(REPEATS):
        with tempfile.TemporaryDirectory() as scratch:
            command = [*EDL, "train", "--config", "fast", *options, "--out", scratch]
            seconds.append(measured(out / f"{name}-{repeat}.json", command).seconds)
    return seconds


def peer_classifier(folder: Path) -> "Classifier":
    """Load labml-nn's weights into our LeNet, which computes the same function, so that one code scores both."""
    from safetensors.torch import load_file

    from edl.data.preprocessing.digits import DigitPreprocessing
    from edl.models.classifier import Classifier
    from edl.models.networks import NETWORKS, Network
    from edl.models.spec import ModelSpec

    spec = ModelSpec("lenet", "softplus", 1, [0.1307], [0.3081], list("0123456789"), DigitPreprocessing((28, 28)))
    classifier = Classifier(spec, [Network(NETWORKS["lenet"], spec)])
    weights, network = load_file(folder / "weights.safetensors"), classifier.member.network
    layers = {"conv1": "features.0", "conv2": "features.3", "fc1": "features.7", "fc2": "head"}
    network.load_state_dict(
        {f"{layers[key.split('.')[0]]}.{key.split('.')[1]}": value for key, value in weights.items()}
    )
    return classifier


def score(classifiers: Mapping[str, list["Classifier"]], letters: Path | None) -> dict[str, list[dict[str, Any]]]:
    """Score each seed of each preset on MNIST, corrupted MNIST and the OOD sets."""
    import torch

    from benchmarks.corruptions import UNSEEN_IN_TRAINING, corrupted
    from benchmarks.letters import real_letters
    from edl import Prediction, load_dataset
    from edl.data.images import loaded
    from edl.evaluation.metrics import auroc
    from edl.evaluation.ood_sets import standard_sets
    from edl.evaluation.results import classification_metrics, ood_metrics

    dataset = load_dataset()
    sets = {name: each.images for name, each in standard_sets("mnist", dataset.preprocessing, None)[0].items()}
    if letters:
        sets["letters"] = torch.from_numpy(real_letters(letters, lookalikes=True))
        sets["unlike_digits"] = torch.from_numpy(real_letters(letters))
    sample = dataset.test[:: len(dataset.test) // CORRUPTED_DIGITS]
    corruptions = {kind: torch.from_numpy(images) for kind, images in corrupted(loaded(sample.images).numpy()).items()}

    def results(classifier: "Classifier") -> dict[str, Any]:
        test = classifier.predict(dataset.test.images)
        found: dict[str, Any] = {"test": classification_metrics(test, dataset.test.labels)}
        ood = {name: classifier.predict(images) for name, images in sets.items()}
        found["unfamiliar"] = {name: ood_metrics(test, answers) for name, answers in ood.items()}
        by_kind = {kind: classifier.predict(images) for kind, images in corruptions.items()}
        for name, kinds in (("corrupted", list(corruptions)), ("unseen_corruptions", UNSEEN_IN_TRAINING)):
            answers = Prediction.join([by_kind[kind] for kind in kinds])
            found[name] = classification_metrics(answers, sample.labels.repeat(len(kinds)))
            found[name]["auroc"] = auroc(answers.score, torch.cat([ood[each].score for each in STANDARD_SETS]))
        return found

    return {name: list(map(results, seeds)) for name, seeds in classifiers.items()}


def matrix_multiply_rate(device: str) -> float:
    """Return the device's best FLOP/s in a large float32 matrix multiplication."""
    import torch

    matrix, rates = torch.randn(2048, 2048, device=device), []
    for _ in range(8):
        started = time.perf_counter()
        (matrix @ matrix).sum().item()
        rates.append(2 * 2048**3 / (time.perf_counter() - started))
    return max(rates)


def loop_rate(run: Path) -> float:
    """Return the FLOP/s that the run's training achieved in convolutions and dense layers, forward and backward."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from edl.runs.folder import RunFolder
    from edl.runs.model_files import open_classifier

    folder = RunFolder(run)
    network = open_classifier(run).member.network  # outside the counter, since opening runs a forward pass
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 1, 28, 28)).sum().backward()
    images = folder.read_metrics()[-1]["step"] * (1 + folder.read_options().outliers)
    return float(counter.get_total_flops() * images / folder.read_results()["train_seconds"])


def spread(values: list[float], number_format: str) -> str:
    """Format values as mean ± standard deviation."""
    deviation = f" ± {statistics.stdev(values):{number_format}}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):{number_format}}{deviation}" if values else "n/a"


def metric_cells(results: list[dict[str, Any]], columns: Mapping[str, tuple[tuple[str, ...], int, str]]) -> list[str]:
    """Format each column's mean ± standard deviation over `results`. `columns` is laid out as COLUMNS is."""
    from edl.evaluation.reports.comparison import values_at

    return [
        spread([scale * value for value in values_at(results, path)], number_format)
        for path, scale, number_format in columns.values()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["best:3", "softmax_as_best:3", "handwriting:3", "fast:10", "default:3", "labml:1"]
    parser.add_argument("presets", nargs="*", default=usual, metavar="PRESET:SEEDS")
    parser.add_argument("--out", type=Path, default=Path("logs/benchmark"))
    parser.add_argument("--letters", type=Path, help="the letters.npz that docs/results.md lists")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    seeds = {name: int(count) for name, count in (each.split(":") for each in arguments.presets)}

    costs = {"labml-nn": time_peer(out / "labml-nn")}
    in_float32 = seconds_of_fast(out, "float32", "precision=float32")
    quiet = seconds_of_fast(out, "quiet")
    with busy_process():
        slowdown = statistics.fmean(seconds_of_fast(out, "busy")) / statistics.fmean(quiet)
    runs = {name: [out / f"{name}-{seed}" for seed in range(count)] for name, count in seeds.items()}
    untimed: dict[Path, list[str]] = {}
    for name, (first, *others) in runs.items():
        if name != "softmax_as_best":  # not timed, as it does the same work as best
            costs[name] = measured(
                first.with_suffix(".json"), [*EDL, "train", *arguments_of(name), "--out", str(first)]
            )
        untimed |= {run: [*arguments_of(name), f"seed={seed}"] for seed, run in enumerate([first, *others])}
    train_side_by_side(untimed)

    from edl.evaluation.reports.tables import Table
    from edl.hardware import choose_device
    from edl.runs.model_files import open_classifier

    peak_rate = matrix_multiply_rate(str(choose_device("auto")))
    classifiers = {name: list(map(open_classifier, folders)) for name, folders in runs.items()}
    results = score({"labml-nn": [peer_classifier(out / "labml-nn")], **classifiers}, arguments.letters)
    columns = []
    for name, own in results.items():
        speed = ["n/a"] * 4
        if name in costs:
            cost = costs[name]
            share = f"{loop_rate(runs[name][0]) / peak_rate:.0%}" if name in runs else "n/a"
            ratio = f"{costs['labml-nn'].seconds / cost.seconds:.1f}x"
            speed = [f"{cost.seconds:.0f}", ratio, f"{cost.peak_megabytes:.0f}", share]
        columns.append([str(len(own)), *metric_cells(own, COLUMNS), *speed])
    titles = [
        "Seeds",
        *COLUMNS,
        "Seconds",
        "Speed-up over labml-nn",
        "Peak memory, MB",
        "Share of peak FLOP/s",
    ]
    print(Table(["", *results], [list(row) for row in zip(titles, *columns, strict=True)]).as_markdown())
    for title, seconds in (("fast", quiet), ("fast in float32", in_float32)):
        ratio = f"{costs['labml-nn'].seconds / statistics.fmean(seconds):.1f}x"
        print(f"\nOver {REPEATS} runs, {title} takes {spread(seconds, '.1f')} s: {ratio}.")
    print(f"\nBeside one busy process, fast takes {slowdown:.2f} times as long.")
    print(f"{hardware()}; float32 matrix multiply {peak_rate / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
