"""The page of `edl compare`."""

from edl.evaluation.reports.comparison import LEGEND, Comparison, letter_of
from edl.evaluation.reports.curves import CurveGroup, overlaid_curves
from edl.evaluation.reports.page import render_page
from edl.evaluation.reports.style import rendered, styled

CURVES = {"accuracy": "accuracy", "u.succ": "u when right", "u.fail": "u when wrong"}  # titles, by tracker key


def comparison_page(comparison: Comparison) -> str:
    trained: list[CurveGroup] = []
    by_loss: dict[str, list[CurveGroup]] = {}  # different losses have different scales
    for index, group in enumerate(comparison.groups):
        metrics = [folder.read_metrics() for folder in group.folders]
        if any(metrics):
            seeds = CurveGroup(index, f"{letter_of(index)}: {comparison.name_of(group)}", metrics)
            trained.append(seeds)
            by_loss.setdefault(group.options.get("loss_func", group.options["model"]), []).append(seeds)
    images = {}
    with styled():
        if trained:
            images = {title: rendered(overlaid_curves(trained, key, title)) for key, title in CURVES.items()}
        for loss, groups in by_loss.items():
            images[f"loss: {loss}"] = rendered(overlaid_curves(groups, "loss", "loss"))
    return render_page(
        "comparison.html", title="Comparison", comparison=comparison, legend=LEGEND.format("Bold"), images=images
    )
