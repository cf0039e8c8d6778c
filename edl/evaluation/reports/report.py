"""A run's report: `report.html`, `scores.csv` and the figures' files."""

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


def write_report(
    folder: RunFolder, assessment: Assessment, results: dict[str, Any], out: RunFolder, depth: str, write: Write
) -> None:
    """`depth` is "first look", "quick" or "full". A first look is the page alone."""
    images = {}
    with styled():
        for name, figure in _figures(assessment, folder.read_metrics(), depth).items():
            images[name] = rendered(figure)
            if depth != "first look":
                write(out.figures / f"{name}.png", images[name])
            if depth == "full":
                write(out.figures / f"{name}.pdf", rendered(figure, "pdf"))
    if depth != "first look":
        write(out.scores, _scores_csv(assessment))
    options = folder.read_options().flat()
    page = render_page(
        "report.html",
        title=folder.name,
        subtitle=" · ".join(Path(options[key]).name for key in SUBTITLE_OPTIONS),
        depth=depth,
        results=results,
        verdict=verdict(results),
        guarantees=statements_of(results["promises"]),
        images=images,
        options=[[key, str(value)] for key, value in options.items() if key != "app_url"],
    )
    write(out.report, page)


def _figures(assessment: Assessment, metrics: curves.Metrics, depth: str) -> dict[str, Figure]:
    """By the name of each one's file, under which report.html has its caption."""
    drawn = {"uncertainty_histograms": figures.uncertainty_histograms(assessment)}
    is_colour = assessment.truth.images[0].ndim == 3
    if is_colour or depth != "first look":
        drawn["most_uncertain"] = figures.most_uncertain(assessment)
    if depth != "first look":
        drawn["accuracy_by_threshold"] = figures.accuracy_by_threshold(assessment)
        drawn["entropy_cdf"] = figures.entropy_cdf(assessment)
        drawn["reliability"] = figures.reliability_diagram(assessment)
        drawn["confident_mistakes"] = figures.confident_mistakes(assessment)
        drawn["confusion_matrix"] = figures.confusion_matrix(assessment)
    if assessment.rotation:
        drawn["rotating_digit"] = figures.rotating_digit(assessment.rotation, assessment.class_names)
        drawn["fgsm"] = figures.under_attack(assessment.results["fgsm"])
    for name, study in assessment.results.get("shifts", {}).items():
        drawn[f"shift_{name}"] = figures.under_corruption(name, study)
    if metrics and depth != "quick":
        drawn["training_accuracy"] = curves.training_curves(metrics, "accuracy", {"accuracy": ""})
    if metrics and depth == "full":
        for name, (y_label, legend) in curves.TRAINING_CURVES.items():
            drawn[name] = curves.training_curves(metrics, y_label, legend)
    return drawn


def _scores_csv(assessment: Assessment) -> str:
    rows = []
    for name, answers in {"test": assessment.test, **assessment.unfamiliar}.items():
        sample = assessment.samples[name]
        answered = rows_of(sample.sources.tolist(), answers, assessment.class_names)
        for row, truth, score in zip(answered, sample.truths, answers.score.tolist(), strict=True):
            probability = max(row.pop("probabilities"))
            if "candidates" in row:
                row["candidates"] = " or ".join(row["candidates"])
            why = {name: row.pop(name) for name in ("reason", "familiarity")}
            first = {"set": name, "source": row.pop("source"), "truth": truth}
            rows.append(first | row | {"probability": probability, "score": score} | why)
    return "".join(csv_lines(rows[0], (row.values() for row in rows)))
