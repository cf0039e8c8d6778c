"""Compare runs: pool the seeds of each configuration, and mark the best value of each metric."""

import math
import os
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from edl.evaluation.reports.columns import COLUMNS, Column, columns_named
from edl.evaluation.reports.seed_groups import ComparedRun, Group, differing_options, group_by_options, name_of
from edl.evaluation.reports.tables import (
    OTHER_SCORES,
    Table,
    csv_line,
    escaped_markdown,
    paragraph,
    ranking_suffixes,
    set_title,
)

LEGEND = "Mean ± standard deviation over seeds; (n) where fewer runs have the metric. {} is the best in its column."
PAPER_COLUMNS = ("accuracy", "ece", "auroc", "fpr95")  # the default for LaTeX
ARROWS = {1: " ↑", -1: " ↓", 0: ""}  # in LaTeX: the direction that is better
ACCURACY = COLUMNS["accuracy"]
SIGNIFICANCE = 0.05
MIN_STD = 1e-12  # the t-test divides by the standard deviation, and seeds may agree exactly
MIN_LEAD_IMAGES = 6  # a sign test needs a lead of this many test images, even if every disagreement favours one run


class Summary(NamedTuple):
    """One metric over the seeds of a group."""

    mean: float | None
    std: float | None
    runs: int  # how many have the metric
    mark: str  # from `Comparison.mark_of`


def values_at(results: list[Any], path: Sequence[str]) -> list[float]:
    """Return the metric at `path` from each of the results that has it."""
    for key in path:
        results = [entry[key] for entry in results if entry.get(key) is not None]
    return results


class Comparison:
    """The tables and the verdict of `edl compare`, with a row for each group of seeds."""

    def __init__(self, compared: Sequence[ComparedRun], columns: Sequence[str] = ()) -> None:
        """`columns` are names in `COLUMNS`. Without any, the columns are chosen to suit the runs."""
        runs = {run.folder: run.results for run in compared}
        self.groups = group_by_options(compared)
        self.differing = differing_options(self.groups)
        has_given_test = all("scored_on" in results for results in runs.values())
        sizes = {results["test"]["images"] for results in runs.values()}
        has_one_set = len(sizes) == 1 and not {"dataset", "images"} & set(self.differing)
        self.share_test_set = "classes" not in self.differing and (has_given_test or has_one_set)
        self.test_size = min(sizes)

        sets = dict.fromkeys(name for results in runs.values() for name in results.get("unfamiliar", {}))
        self.sets = [name for name in sets if name != "noise"]
        self.chosen_columns = columns
        self.usual_columns = ["accuracy", "ece", "misclassification"]
        if has_given_test or "promise" in self.differing:
            self.usual_columns += ["coverage", "selective_accuracy"]
        self.usual_columns += ["auroc", "seconds"]
        if any("altered" in results for results in runs.values()):
            self.usual_columns += ["corrupted_accuracy", "corrupted_coverage", "corrupted_errors"]

    def name_of(self, group: Group) -> str:
        return name_of(group, self.groups)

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
        is_clear = round(min(leads) * self.test_size, 6) >= MIN_LEAD_IMAGES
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
            return self._verdict_on_seeds()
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

    def _verdict_on_seeds(self) -> str:
        accuracies = values_at(self.groups[0].results, ACCURACY.keys)
        if len(accuracies) == 1:
            return ""
        return (
            f"They differ only in seed, so none is a better method. Their accuracy, from {min(accuracies):.2%} to "
            f"{max(accuracies):.2%}, shows how much a result varies by chance."
        )

    def figures(self, star: bool = False, is_for_paper: bool = False) -> Table:
        """Return the main table of metrics. The best of each column has a `star`, or else is bold."""
        default = PAPER_COLUMNS if is_for_paper else self.usual_columns
        columns = columns_named(self.chosen_columns or default, self.sets)
        rows: list[list[str]] = []
        strong = set()
        named = [(self.name_of(group), group) for group in self.groups]
        only = self.groups[0]
        if len(self.groups) == 1 and len(only.folders) > 1:  # only the seeds differ, so give each its own row
            runs = zip(only.folders, only.results, strict=True)
            named = [*((each.name, Group(only.options, [each], [results])) for each, results in runs), ("mean", only)]
        for name, group in named:
            row = [name, str(len(group.results))]
            for column in columns:
                cell = self.cell_of(group, column)
                if cell.mark:
                    strong.add((len(rows), len(row)))
                row.append(_cell_text(cell, column, len(group.results)) + (" *" if cell.mark and star else ""))
            rows.append(row)
        titles = [column.title + (ARROWS[column.sign] if is_for_paper else "") for column in columns]
        return Table(["Runs", "Seeds", *titles], rows, frozenset(strong))

    @property
    def has_rankings(self) -> bool:
        """Whether to show the table of other scores. It is left out when the user has chosen the columns."""
        return bool(self.sets) and not self.chosen_columns

    def rankings(self) -> Table:
        """Return each group's AUROC for misclassifications and OOD sets, by u and by each other score."""
        rows = []
        for group in self.groups:
            name = self.name_of(group)
            for suffix, title in ranking_suffixes().items():
                columns = columns_named([f"misclassification{suffix}", f"auroc{suffix}"], self.sets)
                cells = [_cell_text(self.cell_of(group, column), column, len(group.results)) for column in columns]
                rows.append([name, title, *cells])
        return Table(["Runs", "AUROC, ranked by", "Misclassification", *map(set_title, self.sets)], rows)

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
        rows = [[name, *(str(group.options.get(name, "")) for group in self.groups)] for name in self.differing]
        return Table(["Option", *map(letter_of, range(len(self.groups)))], rows)

    def written_as(self, output_format: str) -> str:
        """Return the comparison as "table", "markdown", "latex" or "csv"."""
        if output_format == "csv":
            return self.as_csv()
        if output_format == "latex":
            notes = ["Needs \\usepackage{booktabs}.", LEGEND.format("Bold").replace("±", "+-")]
            return f"% {' '.join(notes)}\n{self.figures(is_for_paper=True).as_latex()}"
        rankings = [self.rankings()] if self.has_rankings else []
        if output_format == "markdown":
            notes = [escaped_markdown(self.verdict()), LEGEND.format("Bold")]
            return "\n\n".join(
                [self.figures().as_markdown(), " ".join(notes).strip(), *map(Table.as_markdown, rankings)]
            )
        return "\n\n".join([self.summary(), *map(Table.as_text, [*rankings, self.runs()])])

    def summary(self) -> str:
        """Return the main table and the verdict, for the terminal."""
        return f"{self.figures(star=True).as_text()}\n\n{paragraph(self.verdict(), LEGEND.format('*')).strip()}"

    def as_csv(self) -> str:
        """Return the metrics as unrounded fractions, with a column for each option that differs."""
        others = [f"{metric}_by_{score}" for metric in ("auroc", "misclassification") for score in OTHER_SCORES]
        columns = columns_named(self.chosen_columns or [*self.usual_columns, *others], self.sets)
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
    return f"{' ± '.join(numbers) or 'n/a'}{count}"
