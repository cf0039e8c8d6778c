"""Figures of `metrics.jsonl`."""

import textwrap
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from edl.reporting.style import GREEN, RIGHT, WRONG, add_legend, chart, line_look, short

Lines = list[dict[str, Any]]


def series(lines: Lines, key: str) -> tuple[list[float], list[float]]:
    present = [line for line in lines if line.get(key) is not None]
    return [line["step"] for line in present], [line[key] for line in present]


def training_curves(lines: Lines, y_label: str, names: dict[str, str]) -> Figure:
    """Training as a faint line and validation as dots, for each tracker key in `names`."""
    figure, axes = chart("training images seen", y_label)
    for (key, name), colour in zip(names.items(), (RIGHT, WRONG, GREEN), strict=False):
        axes.plot(*series(lines, f"{key}.train"), color=colour, alpha=0.4, linewidth=1, label=f"{name}training")
        if (valid := series(lines, f"{key}.valid"))[0]:
            axes.plot(*valid, "o-", color=colour, markersize=3, label=f"{name}validation")
    axes.xaxis.set_major_formatter(EngFormatter())
    if "accuracy" in names and (accuracies := series(lines, "accuracy.valid")[1]):
        # The first steps would flatten all that follows.
        axes.set_ylim(max(0, 1 - 3 * (1 - min(accuracies)) - 0.01), 1.001)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.set_ylim(bottom=0)
    return add_legend(figure, axes, 2)


def overlaid_curves(groups: dict[int, tuple[str, list[Lines]]], key: str, y_label: str) -> Figure:
    """A line for each run. A group has the same look in every chart, and its whole name in the legend."""
    figure, axes = chart("training images seen", y_label)
    for index, (name, runs) in groups.items():
        label = "\n".join(textwrap.wrap(short(name, len(name)), 62))
        figure.set_figheight(figure.get_figheight() + 0.17 * len(label.splitlines()))
        for number, lines in enumerate(runs):
            axes.plot(*series(lines, key), marker=".", linewidth=1, label=None if number else label, **line_look(index))
    axes.xaxis.set_major_formatter(EngFormatter())
    return add_legend(figure, axes, 1)
