"""Compare every method with its published results, on one network and budget: python -m benchmarks.methods

Run it again to resume after an interruption.
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.presets import metric_cells
from benchmarks.processes import EDL, hardware
from edl.api import checked_options, compare
from edl.evaluation.reports.tables import Table
from edl.runs.folder import RunFolder
from edl.workflows.sweep import plan_sweep

SEEDS = "0,1,2"
# Accuracy / AUPR against Fashion-MNIST, from Re-EDL's Table 4, DAEDL's paper, and for the ensemble Sensoy et al.
METHODS = {
    "default": ("EDL", "98.22 / 98.08"),
    "iedl": ("I-EDL", "99.21 / 98.86"),
    "redl": ("R-EDL", "99.33 / 99.29"),
    "reedl": ("Re-EDL", "99.35 / 99.65"),
    "red": ("RED", ""),
    "daedl": ("DAEDL", "– / 99.87"),
    "softmax": ("Softmax", ""),
    "mc_dropout": ("MC dropout", "99.30 / 98.73"),
    "ensemble": ("Deep ensemble of the softmax runs", "99.3 / –"),
}
COLUMNS = {
    "Accuracy %": (("test", "accuracy"), 100, ".2f"),
    "ECE %": (("test", "ece"), 100, ".2f"),
    "Misclassification AUROC": (("test", "mistake_auroc"), 100, ".2f"),
    "Fashion-MNIST AUROC": (("unfamiliar", "fashion_mnist", "auroc"), 100, ".2f"),
    "notMNIST AUROC": (("unfamiliar", "notmnist", "auroc"), 100, ".2f"),
    "Training s": (("train_seconds",), 1, ".0f"),
    "Fashion-MNIST AUPR-In": (("unfamiliar", "fashion_mnist", "aupr_familiar_positive"), 100, ".2f"),
}


def run_edl(*arguments: object) -> None:
    status = subprocess.run([*EDL, *map(str, arguments)], stdout=subprocess.DEVNULL, check=False).returncode
    if status:
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("logs/methods"))
    out = parser.parse_args().out
    presets, ensemble = [name for name in METHODS if name != "ensemble"], RunFolder(out / "ensemble")

    run_edl("sweep", "--config", ",".join(presets), f"seed={SEEDS}", "--out", out)
    options_for = partial(checked_options, {})
    runs = {name: [job.folder for job in plan_sweep({"seed": SEEDS}, [name], out, options_for)] for name in presets}
    runs["ensemble"] = [ensemble]
    if not ensemble.is_finished:
        run_edl("ensemble", *(folder.path for folder in runs["softmax"]), "--out", ensemble.path)

    rows = []
    for name, (title, published) in METHODS.items():
        results = compare(runs[name]).groups[0].results
        rows.append([title, *metric_cells(results, COLUMNS), published])
    print(Table(["Method", *COLUMNS, "Published accuracy / AUPR-In"], rows).as_markdown())
    print(f"\n{hardware()}")


if __name__ == "__main__":
    main()
