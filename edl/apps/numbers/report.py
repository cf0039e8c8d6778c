"""The report on pictures of whole numbers: `report.html` and `scores.csv`."""

from typing import Any

from edl.apps.numbers.assessment import NumberAssessment, read_as
from edl.apps.numbers.output import length_table, number_verdict
from edl.apps.numbers.sheet import number_sheet
from edl.core.rule import Rule
from edl.files import Write
from edl.reporting import curves
from edl.reporting.page import render_page
from edl.reporting.rows import csv_lines
from edl.reporting.style import rendered, styled
from edl.runs.folder import RunFolder


def write_number_report(
    folder: RunFolder, numbers: NumberAssessment, results: dict[str, Any], out: RunFolder, write: Write
) -> None:
    mistakes = None
    if numbers.mistakes:
        entries = [(seen, f"is {truth}") for seen, truth in numbers.mistakes]
        mistakes = number_sheet(entries, results["threshold"], ".png")
        write(out.figures / "confident_mistakes.png", mistakes)
    rows = []
    for reading, truth in zip(numbers.readings, numbers.truths, strict=True):
        label = read_as(reading, truth, numbers.are_labels_complete)
        rows.append(["test", reading.source, truth, label, reading.unknown, reading.uncertainty, reading.doubt])
    header = ["set", "source", "truth", "label", "unknown", "uncertainty", "doubt"]
    write(out.scores, "".join(csv_lines(header, rows)))
    page = render_page(
        "numbers.html",
        title=folder.name,
        curves=_curves(folder.read_metrics()) if "valid" in results else [],
        results=results,
        verdict=number_verdict(results),
        promises=Rule(promises=results["promises"]).statements,
        lengths=length_table(results),
        mistakes=mistakes,
    )
    write(out.report, page)


def _curves(metrics: curves.Metrics) -> list[bytes]:
    """Of a reader's training."""
    losses = {"loss": "line reader, ", "finder_loss": "finder, "}
    charts = [
        ("lines read rightly", {"accuracy": ""}),
        ("loss", losses),
        curves.TRAINING_CURVES["training_uncertainty"],
    ]
    with styled():
        return [rendered(curves.training_curves(metrics, *chart)) for chart in charts] if metrics else []
