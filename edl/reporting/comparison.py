"""Several runs side by side, their seeds pooled."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edl.options import Options
from edl.reporting.tables import Table, csv_line, set_title
from edl.runs.config_files import presets
from edl.runs.folder import RunFolder
from edl.runs.request import layered

FIGURES: dict[tuple[str, ...], str] = {
    ("test", "accuracy"): "Accuracy %",
    ("test", "ece"): "ECE %",
    ("test", "mistake_auroc"): "Mistake AUROC",
}
SECONDS = ("train_seconds",)


def figures_at(results: list[Any], path: tuple[str, ...]) -> list[float]:
    """One figure from each of the results that has it."""
    for key in path:
        results = [entry[key] for entry in results if entry.get(key) is not None]
    return results


@dataclass
class Group:
    options: dict[str, Any]
    folders: list[RunFolder]
    results: list[dict[str, Any]]

    def summary(self, path: tuple[str, ...]) -> tuple[float | None, float | None]:
        """The mean, and the sample standard deviation where there are several runs."""
        found = figures_at(self.results, path)
        return statistics.fmean(found) if found else None, statistics.stdev(found) if len(found) > 1 else None


class Comparison:
    def __init__(self, runs: Mapping[RunFolder, dict[str, Any]]) -> None:
        groups: dict[str, Group] = {}
        for folder, results in runs.items():
            options = folder.read_options().recipe()
            options["members"] = results.get("members", 1)
            group = groups.setdefault(repr(options), Group(options, [], []))
            group.folders.append(folder)
            group.results.append(results)
        self.groups = list(groups.values())
        self.differing = [name for name in options if len({repr(group.options[name]) for group in self.groups}) > 1]
        sets = dict.fromkeys(
            name for group in self.groups for each in group.results for name in each.get("unfamiliar", {})
        )
        sets.pop("noise", None)
        self.columns: dict[tuple[str, ...], str] = {
            **FIGURES,
            **{("unfamiliar", name, "auroc"): f"{set_title(name)} AUROC" for name in sets},
            SECONDS: "Training s",
        }

    def name_of(self, group: Group) -> str:
        """The differing options, or where there are many, the nearest preset and what departs from it."""

        def departures(base: dict[str, Any]) -> list[str]:
            return [
                f"{name}={group.options[name]}" for name in self.differing if group.options[name] != base.get(name, 1)
            ]

        if len(self.differing) <= 2:
            return " ".join(f"{name}={group.options[name]}" for name in self.differing) or "all"
        bases = {name or "default": Options().changed(layered(name, {})).flat() for name in ["", *presets()]}
        nearest = min(
            bases, key=lambda name: sum(group.options.get(key, value) != value for key, value in bases[name].items())
        )
        return " ".join([nearest, *departures(bases[nearest])])

    def figures(self) -> Table:
        rows = []
        for group in self.groups:
            rows.append([self.name_of(group), str(len(group.results))])
            for path in self.columns:
                scale, form = (1, ".0f") if path == SECONDS else (100, ".2f")
                parts = [format(scale * part, form) for part in group.summary(path) if part is not None]
                rows[-1].append(" ± ".join(parts) or "n/a")
        return Table(["Runs", "Seeds", *self.columns.values()], rows)

    def options(self) -> Table:
        rows = [[name, *(str(group.options[name]) for group in self.groups)] for name in self.differing]
        return Table(["Option", *map(self.name_of, self.groups)], rows)

    def as_csv(self) -> str:
        """Unrounded fractions, with a column for each option that differs."""
        header = [f"{'.'.join(path)}.{part}" for path in self.columns for part in ("mean", "std")]
        rows: list[list[Any]] = [[*self.differing, "seeds", *header]]
        for group in self.groups:
            numbers = [part for path in self.columns for part in group.summary(path)]
            rows.append([*(group.options[name] for name in self.differing), len(group.results), *numbers])
        return "\n".join(map(csv_line, rows))

    def as_page(self) -> str:
        from edl.reporting.curves import overlaid_curves
        from edl.reporting.page import Picture, render_page
        from edl.reporting.style import rendered, styled

        runs = {self.name_of(group): [folder.read_metrics() for folder in group.folders] for group in self.groups}
        runs = {name: curves for name, curves in runs.items() if any(curves)}
        titles = {"accuracy": "accuracy", "loss": "loss", "u.succ": "u when right", "u.fail": "u when wrong"}
        with styled():
            pictures = [
                Picture(
                    f"Validation {title}",
                    "A line for each seed.",
                    rendered(overlaid_curves(runs, f"{key}.valid", title)),
                )
                for key, title in titles.items()
            ]
        return render_page(
            "comparison.html", title="Comparison", figures=self.figures(), options=self.options(), pictures=pictures
        )
