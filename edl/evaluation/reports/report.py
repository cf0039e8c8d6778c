"""Write a run's report: `report.html`, `scores.csv` and a file for each figure."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from edl.core.rule import statements_of
from edl.evaluation.assessment import Assessment
from edl.evaluation.reports import curves, figures
from edl.evaluation.reports.page import render_page
from edl.evaluation.reports.rows import csv_lines, rows_of
from edl.evaluation.reports.style import rendered, styled
from edl.evaluation.reports.verdict import verdict
from edl.files import Write
from edl.runs.folder import RunFolder

SUBTITLE_OPTIONS = ("dataset", "model", "outputs_to_evidence", "loss_func")
WRAPPED_OPTIONS = ("dataset", "model", "outputs_to_evidence", "prior", "coverage")


def write_report(
    folder: RunFolder, assessment: Assessment, results: dict[str, Any], out: RunFolder, depth: str, write: Write
) -> None:
    """Write the report into `out`.

    `depth` is "first look" (the page, and for left-out classes the paper's plot of entropy), "quick" (also scores.csv
    and every figure as PNG) or "full" (also as PDF).
    """
    images = {}
    with styled():
        for name, figure in _figures(assessment, folder.read_metrics(), depth).items():
            images[name] = rendered(figure)
            if depth != "first look" or name == "entropy_cdf":
                write(out.figures / f"{name}.png", images[name])
            if depth == "full":
                write(out.figures / f"{name}.pdf", rendered(figure, "pdf"))
    if depth != "first look":
        write(out.scores, _scores_csv(assessment))
    options = folder.read_options().flat()
    subtitle = " · ".join(Path(options[key]).name for key in SUBTITLE_OPTIONS)
    if folder.is_wrapped:  # its options of training mean nothing
        subtitle = f"{folder.read_info()['wrapped']}, trained elsewhere and wrapped"
        options = {key: options[key] for key in WRAPPED_OPTIONS}
    page = render_page(
        "report.html",
        title=folder.name,
        subtitle=subtitle,
        depth=depth,
        results=results,
        verdict=verdict(results),
        guarantees=statements_of(results["promises"]),
        images=images,
        options=[[key, str(value)] for key, value in options.items() if key != "app_url"],
    )
    write(out.report, page)


def _figures(assessment: Assessment, metrics: curves.Metrics, depth: str) -> dict[str, Figure]:
    """Draw the figures for this depth. Each key is the figure's file name, and selects its caption in report.html."""
    by_name = {"uncertainty_histograms": figures.uncertainty_histograms(assessment)}
    is_colour = assessment.truth.images[0].ndim == 3
    if is_colour or depth != "first look":
        by_name["most_uncertain"] = figures.most_uncertain(assessment)
    if assessment.ood or depth != "first look":
        by_name["entropy_cdf"] = figures.entropy_cdf(assessment)
    if depth != "first look":
        by_name["accuracy_by_threshold"] = figures.accuracy_by_threshold(assessment)
        by_name["reliability"] = figures.reliability_diagram(assessment)
        by_name["confident_mistakes"] = figures.confident_mistakes(assessment)
        by_name["confusion_matrix"] = figures.confusion_matrix(assessment)
    if assessment.rotation:
        by_name["rotating_digit"] = figures.rotating_digit(assessment.rotation, assessment.class_names)
        by_name["fgsm"] = figures.under_attack(assessment.results["fgsm"])
    for name, study in assessment.results.get("shifts", {}).items():
        by_name[f"shift_{name}"] = figures.under_corruption(name, study)
    if metrics and depth != "quick":
        by_name["training_accuracy"] = curves.training_curves(metrics, "accuracy", {"accuracy": ""})
    if metrics and depth == "full":
        for name, (y_label, legend) in curves.TRAINING_CURVES.items():
            by_name[name] = curves.training_curves(metrics, y_label, legend)
    return by_name


def _scores_csv(assessment: Assessment) -> str:
    """Return scores.csv, which has a row for each test image and each OOD image."""
    rows = []
    for name, answers in {"test": assessment.test, **assessment.ood}.items():
        sample = assessment.samples[name]
        predicted = rows_of(sample.sources.tolist(), answers, assessment.class_names)
        for row, truth, score in zip(predicted, sample.truths, answers.score.tolist(), strict=True):
            probability = max(row.pop("probabilities"))
            if "candidates" in row:
                row["candidates"] = " or ".join(row["candidates"])
            trailing = {name: row.pop(name) for name in ("reason", "familiarity")}
            leading = {"set": name, "source": row.pop("source"), "truth": truth}
            rows.append(leading | row | {"probability": probability, "score": score} | trailing)
    return "".join(csv_lines(rows[0], (row.values() for row in rows)))
