"""Compare runs: pool the seeds of each configuration, and mark the best value of each metric."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, NamedTuple

from edl.evaluation.reports.tables import BASELINES, Table, csv_line, paragraph, set_title
from edl.runs.config_files import presets
from edl.runs.folder import RunFolder
from edl.runs.options import Options, RunOptions
from edl.runs.resolution import layered

Keys = tuple[str, ...]  # the path to a metric in results.json

LEGEND = (
    "Mean ± standard deviation over seeds; (n) where fewer runs have the metric. * is the best in its column. ** is "
    "significantly better than every other, given the spread of seeds and test images (Welch's t-test, p < 0.05), "
    "which needs at least two seeds of each."
)
RANKINGS = {"auroc": "u"} | {f"auroc_by_{score}": title for score, title in BASELINES.items()}
SIGNIFICANCE = 0.05
MIN_STD = 1e-12  # the t-test divides by the standard deviation, and seeds may agree exactly
MOST_OPTIONS_IN_NAME = 2
MOST_FOLDERS_IN_NAME = 3
MIN_LEAD_IMAGES = 6  # a sign test needs a lead of this many test images, even if every disagreement favours one run


class Column(NamedTuple):
    title: str
    keys: Keys
    sign: int = 1  # 1 where higher is better, -1 where lower is, and 0 where neither is
    scale: int = 100
    decimals: int = 2


ACCURACY = Column("Accuracy %", ("test", "accuracy"))
TEST_COLUMNS = [
    ACCURACY,
    Column("ECE %", ("test", "ece"), -1),
    Column("Misclassification AUROC", ("test", "mistake_auroc")),
]
COVERAGE_COLUMNS = [
    Column("Coverage %", ("test", "coverage"), 0),
    Column("Selective accuracy %", ("test", "accuracy_when_answered"), 0),
]
CORRUPTION_COLUMNS = [
    Column("Corrupted: accuracy %", ("altered", "accuracy")),
    Column("Corrupted: coverage %", ("altered", "answered"), 0),
    Column("Corrupted: accepted errors %", ("altered", "answered_wrongly"), 0),
]
SECONDS = Column("Training s", ("train_seconds",), -1, scale=1, decimals=0)


class Summary(NamedTuple):
    """One metric over the seeds of a group."""

    mean: float | None
    std: float | None
    runs: int  # how many have the metric
    mark: str  # "", "*" or "**": see LEGEND


class ComparedRun(NamedTuple):
    folder: RunFolder
    options: RunOptions
    results: dict[str, Any]


@dataclass(eq=False)
class Group:
    """Runs that differ only in their seed."""

    options: dict[str, Any]
    folders: list[RunFolder]
    results: list[dict[str, Any]]

    def accepts(self, options: dict[str, Any], folder: RunFolder) -> bool:
        """Return whether a run belongs in this group.

        A repeat of a seed does not: it was trained in another way or on another machine, and is no new sample.
        """
        if options != self.options:
            return False
        if options["members"] > 1 or options["promise"] != "none":  # ensembles and calibrated runs inherit a seed
            return True
        return folder.read_config().get("seed") not in [each.read_config().get("seed") for each in self.folders]


def values_at(results: list[Any], path: Keys) -> list[float]:
    """Return the metric at `path` from each of the results that has it."""
    for key in path:
        results = [entry[key] for entry in results if entry.get(key) is not None]
    return results


def _group_by_options(compared: Sequence[ComparedRun]) -> list[Group]:
    """Group the runs that share their options, ensemble size, guarantees, training step and data."""
    groups: list[Group] = []
    # Each recipe numbers its data fingerprints separately, since the options change the images too.
    fingerprints: dict[str, dict[Any, int]] = {}
    for folder, run_options, results in compared:
        guarantees = " ".join(f"{kind} {each['level']:g}" for kind, each in results.get("promises", {}).items())
        options, info = run_options.recipe(), folder.read_info()
        known = fingerprints.setdefault(repr(options), {})
        options |= {"members": results.get("members", 1), "promise": guarantees or "none"}
        options["step"] = info.get("step", "unrecorded")
        options["images"] = known.setdefault(info.get("fingerprint"), len(known) + 1)
        group = next((group for group in groups if group.accepts(options, folder)), None)
        if group is None:
            group = Group(options, [], [])
            groups.append(group)
        group.folders.append(folder)
        group.results.append(results)
    return groups


class Comparison:
    """The tables and the verdict of `edl compare`, with a row for each group of seeds."""

    def __init__(self, compared: Sequence[ComparedRun]) -> None:
        runs = {run.folder: run.results for run in compared}
        self.groups = _group_by_options(compared)
        names = dict.fromkeys(name for group in self.groups for name in group.options)
        self.differing = [name for name in names if len({repr(group.options.get(name)) for group in self.groups}) > 1]
        if {"coverage", "guard_rare"} <= set(self.differing):  # setting coverage also sets guard_rare
            self.differing.remove("guard_rare")
        has_given_test = all("scored_on" in results for results in runs.values())
        sizes = {results["test"]["images"] for results in runs.values()}
        has_one_set = len(sizes) == 1 and not {"dataset", "images"} & set(self.differing)
        self.share_test_set = "classes" not in self.differing and (has_given_test or has_one_set)
        self.test_size = min(sizes)

        self.columns = list(TEST_COLUMNS)
        if has_given_test or "promise" in self.differing:
            self.columns += COVERAGE_COLUMNS
        sets = dict.fromkeys(name for results in runs.values() for name in results.get("unfamiliar", {}))
        self.sets = [name for name in sets if name != "noise"]
        self.columns += [*self._auroc_columns("auroc"), SECONDS]
        if any("altered" in results for results in runs.values()):
            self.columns += CORRUPTION_COLUMNS

    def _auroc_columns(self, key: str) -> list[Column]:
        return [Column(f"{set_title(name)} AUROC", ("unfamiliar", name, key)) for name in self.sets]

    def name_of(self, group: Group) -> str:
        """Name a group by the options that differ, or if there are many, by its nearest preset and its changes.

        A group that no option tells apart is named by its folders.
        """
        has_twin = sum(_recipe_of(other.options) == _recipe_of(group.options) for other in self.groups) > 1
        if has_twin or len(self.groups) == 1:
            names = [folder.name for folder in group.folders]
            return ", ".join(names) if len(names) <= MOST_FOLDERS_IN_NAME else f"{names[0]} and {len(names) - 1} more"
        if len(self.differing) <= MOST_OPTIONS_IN_NAME:
            return " ".join(f"{name}={group.options.get(name)}" for name in self.differing)
        departures, own = {}, _recipe_of(group.options)
        for preset in [None, *presets()]:
            base = Options().changed(layered(preset, {}).values).flat() | {"members": 1, "promise": "none"}
            departures[preset or "default"] = [name for name, value in own.items() if value != base[name]]
        nearest = min(departures, key=lambda preset: len(departures[preset]))
        changes = [f"{name}={group.options.get(name)}" for name in self.differing if name in departures[nearest]]
        return " ".join([nearest, *changes])

    def mark_of(self, group: Group, column: Column) -> str:
        """Return "*" if the group is the best in this column, "**" if it is significantly so, and otherwise ""."""
        own = values_at(group.results, column.keys)
        others = [values_at(other.results, column.keys) for other in self.groups if other is not group]
        others = [other for other in others if other]
        if not (column.sign and own and others and self.share_test_set and group in self.groups):
            return ""
        leads = [round(column.sign * (fmean(own) - fmean(other)), 12) for other in others]
        if min(leads) < 0 or max(leads) == 0:
            return ""
        is_clear = column is SECONDS or round(min(leads) * self.test_size, 6) >= MIN_LEAD_IMAGES
        return "**" if is_clear and all(self._differ_significantly(own, other, column) for other in others) else "*"

    def _differ_significantly(self, first: list[float], second: list[float], column: Column) -> bool:
        """Apply Welch's t-test. An accuracy's deviation is at least its standard error on a test set of this size."""
        if min(len(first), len(second)) < 2 or fmean(first) == fmean(second):
            return False
        from scipy.stats import ttest_ind_from_stats

        stats: list[float] = []
        for values in (first, second):
            mean = fmean(values)
            sampling_error = math.sqrt(mean * (1 - mean) / self.test_size) if column is ACCURACY else 0
            stats += [mean, max(stdev(values), sampling_error, MIN_STD), len(values)]
        return bool(ttest_ind_from_stats(*stats, equal_var=False).pvalue < SIGNIFICANCE)

    def cell_of(self, group: Group, column: Column) -> Summary:
        found = values_at(group.results, column.keys)
        mean = fmean(found) if found else None
        std = stdev(found) if len(found) > 1 else None
        return Summary(mean, std, len(found), self.mark_of(group, column))

    def verdict(self) -> str:
        """Say which group is the most accurate, and whether the difference is significant."""
        if not self.share_test_set:
            return "These runs have different test sets. Score them on one with --test."
        if len(self.groups) == 1:
            return ""
        marked = [group for group in self.groups if self.mark_of(group, ACCURACY)]
        best, *tied = marked or self.groups  # none is marked if all are equal
        if tied:
            return f"{' and '.join(self.name_of(group) for group in [best, *tied])} tie in accuracy."
        if self.mark_of(best, ACCURACY) == "**":
            return f"{self.name_of(best)} is the most accurate, beyond the spread of the seeds."
        caveat = "one seed cannot show that it is better"
        if all(len(group.results) > 1 for group in self.groups):
            caveat = "the difference is within the spread of the seeds and of the test images"
        return f"{self.name_of(best)} is the most accurate here, but {caveat}."

    def figures(self) -> Table:
        """Return the main table of metrics."""
        rows: list[list[str]] = []
        strong = set()
        named = [(self.name_of(group), group) for group in self.groups]
        only = self.groups[0]
        if len(self.groups) == 1 and len(only.folders) > 1:  # only the seeds differ, so give each its own row
            runs = zip(only.folders, only.results, strict=True)
            named = [*((each.name, Group(only.options, [each], [results])) for each, results in runs), ("mean", only)]
        for name, group in named:
            row = [name, str(len(group.results))]
            for column in self.columns:
                cell = self.cell_of(group, column)
                if cell.mark:
                    strong.add((len(rows), len(row)))
                row.append(_cell_text(cell, column, len(group.results)))
            rows.append(row)
        return Table(["Runs", "Seeds", *(column.title for column in self.columns)], rows, frozenset(strong))

    def rankings(self) -> Table:
        """Return each group's OOD AUROC by u and by each baseline score, on the same networks."""
        rows = []
        for group in self.groups:
            for key, title in RANKINGS.items():
                cells = [(self.cell_of(group, column)._replace(mark=""), column) for column in self._auroc_columns(key)]
                rows.append([self.name_of(group), title, *(_cell_text(*each, len(group.results)) for each in cells)])
        return Table(["Runs", "Ranked by", *(column.title for column in self._auroc_columns("auroc"))], rows)

    def runs(self) -> Table:
        """Return each group's letter in the charts, its name and its folders."""
        root = os.path.commonpath([folder.path.resolve().parent for group in self.groups for folder in group.folders])
        rows = []
        for index, group in enumerate(self.groups):
            folders = ", ".join(os.path.relpath(folder.path.resolve(), root) for folder in group.folders)
            rows.append([letter_of(index), self.name_of(group), folders])
        return Table(["", "Runs", f"Folders in {root}"], rows)

    def options(self) -> Table:
        """Return the options that differ, with a column for each group."""
        rows = [[name, *(str(group.options.get(name)) for group in self.groups)] for name in self.differing]
        return Table(["Option", *map(letter_of, range(len(self.groups)))], rows)

    def written_as(self, output_format: str) -> str:
        """Return the comparison as "table", "markdown", "latex" or "csv"."""
        if output_format == "csv":
            return self.as_csv()
        rankings = [self.rankings()] if self.sets else []
        if output_format == "markdown":
            return "\n\n".join(
                [self.figures().as_markdown(), LEGEND.replace("*", "\\*"), *map(Table.as_markdown, rankings)]
            )
        if output_format == "latex":
            written = "\n\n".join(map(Table.as_latex, [self.figures(), *rankings]))
            return f"% Needs \\usepackage{{booktabs}}. {LEGEND.replace('±', '+-')}\n{written}"
        others = map(Table.as_text, [*rankings, self.runs()])
        return "\n\n".join([self.figures().as_text(), paragraph(self.verdict(), LEGEND).strip(), *others])

    def as_csv(self) -> str:
        """Return the metrics as unrounded fractions, with a column for each option that differs."""
        columns = [*self.columns, *(column for key in list(RANKINGS)[1:] for column in self._auroc_columns(key))]
        names = [".".join(column.keys) for column in columns]
        header = [*self.differing, "seeds"]
        header += [f"{name}.{part}" for name in names for part in ("mean", "std")]
        header += [f"{name}.{part}" for name in names for part in ("count", "best")]
        lines = [csv_line([*header, "runs"])]
        for group in self.groups:
            cells = [self.cell_of(group, column) for column in columns]
            row = [*(group.options.get(name) for name in self.differing), len(group.results)]
            row += [part for cell in cells for part in (cell.mean, cell.std)]
            row += [part for cell in cells for part in (cell.runs, cell.mark)]
            lines.append(csv_line([*row, " ".join(str(folder.path) for folder in group.folders)]))
        return "\n".join(lines)


def letter_of(index: int) -> str:
    """Return a group's label: A to Z, then A1 to Z1, and so on."""
    cycle, letter = divmod(index, 26)
    return f"{chr(ord('A') + letter)}{cycle or ''}"


def _cell_text(cell: Summary, column: Column, seeds: int) -> str:
    numbers = [f"{column.scale * part:.{column.decimals}f}" for part in (cell.mean, cell.std) if part is not None]
    count = f" (n={cell.runs})" if 0 < cell.runs < seeds else ""
    return f"{' ± '.join(numbers) or 'n/a'}{count} {cell.mark}".rstrip()


def _recipe_of(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options without the two entries that identify the training step and the data."""
    return {name: value for name, value in options.items() if name not in ("step", "images")}
