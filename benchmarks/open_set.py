"""Open-set recognition on MNIST: python -m benchmarks.open_set [PRESET:SEEDS ...]

Train on six digits and detect the other four as OOD, in each of five splits.
"""

import argparse
from pathlib import Path
from statistics import fmean

import edl
from benchmarks.presets import arguments_of, spread
from benchmarks.processes import hardware, train_side_by_side
from edl.console import quiet
from edl.evaluation.reports.tables import BASELINES, Table

SPLITS = ("234589", "023469", "234568", "034578", "234689")  # the known digits, from Neal et al. 2018
RANKINGS = {"auroc": "u"} | {f"auroc_by_{score}": title for score, title in BASELINES.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["best:1", "softmax_as_best:1", "fast:1"], metavar="PRESET:SEEDS")
    parser.add_argument("--out", type=Path, default=Path("logs/open_set"))
    arguments = parser.parse_args()
    rows = []
    for name, seeds in (each.split(":") for each in arguments.presets):
        runs = {}
        for seed, known in enumerate(SPLITS * int(seeds)):  # no two runs share a seed
            runs[arguments.out / f"{name}-{seed}"] = [*arguments_of(name), f"classes={','.join(known)}", f"seed={seed}"]
        train_side_by_side(runs)
        with quiet():
            found = [edl.evaluate(run, quick=True)["unfamiliar"]["left_out_classes"] for run in runs]
        by_split = [fmean(100 * each["auroc"] for each in found[split :: len(SPLITS)]) for split in range(len(SPLITS))]
        by_score = [spread([100 * each[key] for each in found], ".2f") for key in RANKINGS]
        rows.append([name, str(len(runs)), *by_score, *(f"{value:.2f}" for value in by_split)])
    print(Table(["OOD AUROC by", "Runs", *RANKINGS.values(), *SPLITS], rows).as_markdown(), hardware(), sep="\n\n")


if __name__ == "__main__":
    main()
