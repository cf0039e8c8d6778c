"""Figures of `metrics.jsonl`."""

import textwrap
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from edl.evaluation.reports.style import RIGHT, WRONG, add_legend, chart, label_plainly, line_look, short

Metrics = list[dict[str, Any]]

# Besides accuracy: each figure's axis, and how the legend of each tracker key begins.
TRAINING_CURVES = {
    "training_loss": ("loss", {"loss": "loss, ", "kl_div_loss": "KL, "}),
    "training_uncertainty": ("mean u", {"u.succ": "right, ", "u.fail": "wrong, "}),
    "training_probability": ("mean top probability", {"prob.succ": "right, ", "prob.fail": "wrong, "}),
}
LEGEND_CHARACTERS = 62  # in a line
LEGEND_LINE_INCHES = 0.17
DECADES_APART = 30  # times


class Seeds(NamedTuple):
    look: int  # the same in every chart
    name: str
    runs: list[Metrics]


def series(metrics: Metrics, key: str) -> tuple[list[float], list[float]]:
    present = [line for line in metrics if line.get(key) is not None]
    return [line["step"] for line in present], [line[key] for line in present]


def training_curves(metrics: Metrics, y_label: str, names: dict[str, str]) -> Figure:
    """Training as a faint line and validation as dots, for the one or two tracker keys in `names`."""
    figure, axes = chart("training images seen", y_label)
    for (key, name), colour in zip(names.items(), (RIGHT, WRONG), strict=False):
        axes.plot(*series(metrics, f"{key}.train"), color=colour, alpha=0.4, linewidth=1, label=f"{name}training")
        steps, values = series(metrics, f"{key}.valid")
        if steps:
            axes.plot(steps, values, "o-", color=colour, markersize=3, label=f"{name}validation")
    axes.xaxis.set_major_formatter(EngFormatter())
    _, accuracies = series(metrics, "accuracy.valid")
    if "accuracy" in names and accuracies:
        # Down to three times the worst validation error: the first steps would flatten all that follows.
        axes.set_ylim(max(0, 1 - 3 * (1 - min(accuracies)) - 0.01), 1.001)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif not _made_logarithmic(axes, *names):
        axes.set_ylim(bottom=0)
    return add_legend(figure, axes, 2)


def overlaid_curves(groups: list[Seeds], key: str, y_label: str) -> Figure:
    """A line of validation for each run, with its group's whole name in the legend."""
    figure, axes = chart("training images seen", y_label)
    for look, name, runs in groups:
        legend = textwrap.wrap(short(name, len(name)), LEGEND_CHARACTERS)
        figure.set_figheight(figure.get_figheight() + LEGEND_LINE_INCHES * len(legend))
        for index, metrics in enumerate(runs):
            label = "\n".join(legend) if index == 0 else None
            axes.plot(*series(metrics, f"{key}.valid"), marker=".", linewidth=1, label=label, **line_look(look))
    axes.xaxis.set_major_formatter(EngFormatter())
    _made_logarithmic(axes, key)
    return add_legend(figure, axes, 1)


def _made_logarithmic(axes: Axes, *keys: str) -> bool:
    """An axis of u is, where its values span decades."""
    if not (keys[0].startswith("u.") and 0 < axes.dataLim.ymin < axes.dataLim.ymax / DECADES_APART):
        return False
    axes.set_yscale("log")
    label_plainly(axes.yaxis)
    return True
