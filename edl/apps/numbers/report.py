"""The report on images of whole numbers: `report.html` and `scores.csv`."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edl.apps.numbers.contact_sheet import number_sheet
from edl.apps.numbers.scoring import NumberAssessment, read_as
from edl.apps.numbers.text_output import length_table, number_verdict
from edl.core.rule import statements_of
from edl.data.formats.image_files import png_of
from edl.data.formats.streams import Pixels
from edl.evaluation.reports import curves
from edl.evaluation.reports.page import render_page
from edl.evaluation.reports.rows import csv_lines
from edl.evaluation.reports.style import rendered, styled
from edl.files import Write
from edl.runs.folder import RunFolder

MISTAKE_SIZE = (480, 240)  # pixels, at most


def write_number_report(
    folder: RunFolder, numbers: NumberAssessment, results: dict[str, Any], out: RunFolder, write: Write
) -> None:
    if numbers.mistakes:
        entries = [(seen, f"{Path(seen.reading.source).name} is {truth}") for seen, truth in numbers.mistakes]
        write(out.figures / "confident_mistakes.png", number_sheet(entries, results["threshold"], ".png"))
    rows = []
    for reading, truth in zip(numbers.readings, numbers.truths, strict=True):
        label = read_as(reading, truth, numbers.are_labels_complete)
        rows.append(["test", reading.source, truth, label, reading.unknown, reading.uncertainty, reading.doubt])
    header = ["set", "source", "truth", "label", "unknown", "uncertainty", "doubt"]
    write(out.scores, "".join(csv_lines(header, rows)))
    page = render_page(
        Path(__file__).with_name("report.html"),
        title=folder.name,
        curves=_curves(folder.read_metrics()) if "valid" in results else [],
        results=results,
        verdict=number_verdict(results),
        guarantees=statements_of(results["promises"]),
        lengths=length_table(results),
        mistakes=[(_small_png(seen.image), seen.reading, truth) for seen, truth in numbers.mistakes],
    )
    write(out.report, page)


def _small_png(pixels: Pixels) -> bytes:
    image = Image.fromarray(pixels)
    image.thumbnail(MISTAKE_SIZE)
    return png_of(np.asarray(image), compress_level=6)


def _curves(metrics: curves.Metrics) -> list[bytes]:
    """Render a reader's training curves."""
    losses = {"loss": "recognizer, ", "finder_loss": "detector, "}
    charts = [
        ("line accuracy", {"accuracy": ""}),
        ("loss", losses),
        curves.TRAINING_CURVES["training_uncertainty"],
    ]
    with styled():
        return [rendered(curves.training_curves(metrics, *chart)) for chart in charts] if metrics else []
