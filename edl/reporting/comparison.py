"""Several runs side by side, their seeds pooled, and the best of each figure marked."""

import os
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from edl.options import Options
from edl.reporting.tables import Table, csv_line, set_title
from edl.runs.config_files import presets
from edl.runs.folder import RunFolder
from edl.runs.request import layered

Path = tuple[str, ...]  # of keys, into results.json

KEY = (
    "Mean ± standard deviation over seeds; (n) where fewer runs have the figure. * is the best in its column. ** is "
    "better than every other beyond the seeds' spread (Welch's t-test, p < 0.05), given two seeds or more of each."
)
SECONDS = ("train_seconds",)


class Column(NamedTuple):
    title: str
    sign: int = 1  # 1 where higher is better, -1 where lower is, and 0 where neither is


FIGURES: dict[Path, Column] = {
    ("test", "accuracy"): Column("Accuracy %"),
    ("test", "ece"): Column("ECE %", -1),
    ("test", "mistake_auroc"): Column("Mistake AUROC"),
}
OF_THE_RULE: dict[Path, Column] = {
    ("test", "coverage"): Column("Answered %", 0),
    ("test", "accuracy_when_answered"): Column("Right when answered %", 0),
}


def figures_at(results: list[Any], path: Path) -> list[float]:
    """One figure from each of the results that has it."""
    for key in path:
        results = [entry[key] for entry in results if entry.get(key) is not None]
    return results


@dataclass(eq=False)
class Group:
    options: dict[str, Any]
    folders: list[RunFolder]
    results: list[dict[str, Any]]

    def summary(self, path: Path) -> tuple[float | None, float | None]:
        """The mean, and the sample standard deviation where there are several runs."""
        found = figures_at(self.results, path)
        return statistics.fmean(found) if found else None, statistics.stdev(found) if len(found) > 1 else None


class Comparison:
    def __init__(self, runs: Mapping[RunFolder, dict[str, Any]]) -> None:
        groups: dict[str, Group] = {}
        for folder, results in runs.items():
            promises = " ".join(f"{kind} {each['level']:g}" for kind, each in results.get("promises", {}).items())
            options = folder.read_options().recipe() | {
                "members": results.get("members", 1),
                "promise": promises or "none",
            }
            group = groups.setdefault(repr(options), Group(options, [], []))
            group.folders.append(folder)
            group.results.append(results)
        self.groups = list(groups.values())
        self.differing = [name for name in options if len({repr(group.options[name]) for group in self.groups}) > 1]
        sets = {name: None for results in runs.values() for name in results.get("unfamiliar", {}) if name != "noise"}
        is_on_own = all("scored_on" in results for results in runs.values())
        self.columns: dict[Path, Column] = {
            **FIGURES,
            **(OF_THE_RULE if is_on_own or "promise" in self.differing else {}),
            **{("unfamiliar", name, "auroc"): Column(f"{set_title(name)} AUROC") for name in sets},
            SECONDS: Column("Training s", -1),
        }
        self.have_one_test = "classes" not in self.differing and (is_on_own or "dataset" not in self.differing)

    def name_of(self, group: Group) -> str:
        """The differing options, or where there are many, the nearest preset and what departs from it."""
        if len(self.differing) <= 2:
            return " ".join(f"{name}={group.options[name]}" for name in self.differing) or "all"
        plain = {"members": 1, "promise": "none"}
        bases = {name or "default": Options().changed(layered(name, {})).flat() | plain for name in ["", *presets()]}
        nearest = min(bases, key=lambda name: sum(bases[name][key] != value for key, value in group.options.items()))
        departures = [name for name in self.differing if group.options[name] != bases[nearest][name]]
        return " ".join([nearest, *(f"{name}={group.options[name]}" for name in departures)])

    def mark_of(self, group: Group, path: Path) -> str:
        sign, own = self.columns[path].sign, figures_at(group.results, path)
        others = [found for other in self.groups if other is not group and (found := figures_at(other.results, path))]
        if not (sign and own and others and self.have_one_test):
            return ""
        if any(sign * (statistics.fmean(other) - statistics.fmean(own)) > 0 for other in others):
            return ""
        return "**" if all(_differ(own, other) for other in others) else "*"

    def verdict(self) -> str:
        path = ("test", "accuracy")
        best = [group for group in self.groups if self.mark_of(group, path)]
        if not best:
            return "" if self.have_one_test else "These runs have different test sets. Score them on one with --test."
        if self.mark_of(best[0], path) == "**":
            return f"{self.name_of(best[0])} is the most accurate, beyond the spread of the seeds."
        has_spread = all(len(group.results) > 1 for group in self.groups)
        doubt = (
            "the difference is within the spread of the seeds"
            if has_spread
            else "one seed cannot show that it is better"
        )
        return f"{self.name_of(best[0])} is the most accurate here, but {doubt}."

    def figures(self) -> Table:
        rows, strong = [], set()
        for group in self.groups:
            rows.append([self.name_of(group), str(len(group.results))])
            for path in self.columns:
                scale, form = (1, ".0f") if path == SECONDS else (100, ".2f")
                cell = " ± ".join(format(scale * part, form) for part in group.summary(path) if part is not None)
                count, mark = len(figures_at(group.results, path)), self.mark_of(group, path)
                strong |= {(len(rows) - 1, len(rows[-1]))} if mark else set()
                rows[-1].append(f"{cell or 'n/a'}{f' (n={count})' * (0 < count < len(group.results))} {mark}".rstrip())
        return Table(["Runs", "Seeds", *(column.title for column in self.columns.values())], rows, frozenset(strong))

    def runs(self) -> Table:
        """Each group's letter in the charts, and its folders."""
        paths = [folder.path.resolve() for group in self.groups for folder in group.folders]
        root = os.path.commonpath([path.parent for path in paths])
        rows = [
            [
                letter_of(index),
                self.name_of(group),
                ", ".join(os.path.relpath(each.path.resolve(), root) for each in group.folders),
            ]
            for index, group in enumerate(self.groups)
        ]
        return Table(["", "Runs", f"Folders in {root}"], rows)

    def options(self) -> Table:
        rows = [[name, *(str(group.options[name]) for group in self.groups)] for name in self.differing]
        return Table(["Option", *map(letter_of, range(len(self.groups)))], rows)

    def as_csv(self) -> str:
        """Unrounded fractions, with a column for each option that differs."""
        names = [".".join(path) for path in self.columns]
        header = [
            f"{name}.{part}" for parts in (("mean", "std"), ("count", "best")) for name in names for part in parts
        ]
        rows: list[list[Any]] = [[*self.differing, "seeds", *header, "runs"]]
        for group in self.groups:
            numbers = [part for path in self.columns for part in group.summary(path)]
            marks = [
                part
                for path in self.columns
                for part in (len(figures_at(group.results, path)), self.mark_of(group, path))
            ]
            folders = " ".join(str(folder.path) for folder in group.folders)
            rows.append(
                [*(group.options[name] for name in self.differing), len(group.results), *numbers, *marks, folders]
            )
        return "\n".join(map(csv_line, rows))


def letter_of(index: int) -> str:
    return chr(ord("A") + index % 26) + (str(index // 26) if index > 25 else "")


def _differ(first: list[float], second: list[float]) -> bool:
    if min(len(first), len(second)) < 2 or statistics.fmean(first) == statistics.fmean(second):
        return False
    from scipy.stats import ttest_ind_from_stats

    moments = [
        part
        for values in (first, second)
        for part in (statistics.fmean(values), statistics.stdev(values) + 1e-12, len(values))
    ]
    return bool(ttest_ind_from_stats(*moments, equal_var=False).pvalue < 0.05)
