"""Training curves, drawn from a run's `metrics.jsonl`."""

import textwrap
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from edl.evaluation.reports.style import RIGHT, WRONG, add_legend, chart, line_style, shorten_name, use_plain_log_labels

Metrics = list[dict[str, Any]]

# For each figure other than accuracy: its y label, and the legend's prefix for each tracker key.
TRAINING_CURVES = {
    "training_loss": ("loss", {"loss": "loss, ", "kl_div_loss": "KL term, "}),
    "training_uncertainty": ("mean u", {"u.succ": "right, ", "u.fail": "wrong, "}),
    "training_probability": ("mean top probability", {"prob.succ": "right, ", "prob.fail": "wrong, "}),
}
LEGEND_CHARACTERS = 62  # in one line of the legend
LEGEND_LINE_INCHES = 0.17
LOG_SCALE_RATIO = 30  # an axis of u is logarithmic if its largest value is over this many times its smallest


class CurveGroup(NamedTuple):
    """The metrics of runs that differ only in their seed, drawn in one style."""

    style_index: int  # for `line_style`; the same in every chart
    name: str
    runs: list[Metrics]


def series(metrics: Metrics, key: str) -> tuple[list[float], list[float]]:
    """Return the steps at which `key` was logged, and its values."""
    present = [line for line in metrics if line.get(key) is not None]
    return [line["step"] for line in present], [line[key] for line in present]


def training_curves(metrics: Metrics, y_label: str, names: dict[str, str]) -> Figure:
    """Plot training as a faint line and validation as dots. `names` maps one or two tracker keys to legend prefixes."""
    figure, axes = chart("training images seen", y_label)
    for (key, name), colour in zip(names.items(), (RIGHT, WRONG), strict=False):
        axes.plot(*series(metrics, f"{key}.train"), color=colour, alpha=0.4, linewidth=1, label=f"{name}training")
        steps, values = series(metrics, f"{key}.valid")
        if steps:
            axes.plot(steps, values, "o-", color=colour, markersize=3, label=f"{name}validation")
    axes.xaxis.set_major_formatter(EngFormatter())
    _, accuracies = series(metrics, "accuracy.valid")
    if "accuracy" in names and accuracies:
        # Stop at three times the worst validation error, or the first steps would flatten the rest of the curve.
        axes.set_ylim(max(0, 1 - 3 * (1 - min(accuracies)) - 0.01), 1.001)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif not _use_log_scale_for_u(axes, *names):
        axes.set_ylim(bottom=0)
    return add_legend(figure, axes, 2)


def overlaid_curves(groups: list[CurveGroup], key: str, y_label: str) -> Figure:
    """Plot each run's validation curve of `key`, with one legend entry for each group."""
    figure, axes = chart("training images seen", y_label)
    for style_index, name, runs in groups:
        legend = textwrap.wrap(shorten_name(name, len(name)), LEGEND_CHARACTERS)
        figure.set_figheight(figure.get_figheight() + LEGEND_LINE_INCHES * len(legend))
        for index, metrics in enumerate(runs):
            label = "\n".join(legend) if index == 0 else None
            axes.plot(*series(metrics, f"{key}.valid"), marker=".", linewidth=1, label=label, **line_style(style_index))
    axes.xaxis.set_major_formatter(EngFormatter())
    _use_log_scale_for_u(axes, key)
    return add_legend(figure, axes, 1)


def _use_log_scale_for_u(axes: Axes, *keys: str) -> bool:
    """Make the y axis logarithmic if it shows u over a wide range. Return whether it did."""
    if not (keys[0].startswith("u.") and 0 < axes.dataLim.ymin < axes.dataLim.ymax / LOG_SCALE_RATIO):
        return False
    axes.set_yscale("log")
    use_plain_log_labels(axes.yaxis)
    return True
