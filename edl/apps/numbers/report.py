"""The report on pictures of whole numbers: `report.html` and `scores.csv`."""

from typing import Any

from edl.apps.numbers.assessment import NumberAssessment
from edl.apps.numbers.sheet import number_sheet
from edl.core.rule import Rule
from edl.files import make_folder, write_atomically
from edl.reporting import tables
from edl.reporting.page import Picture, render_page
from edl.reporting.rows import csv_cells
from edl.reporting.style import rendered, styled
from edl.reporting.verdict import verdict
from edl.runs.folder import RunFolder

MISTAKES = "Under each box are its digit and its u, the uncertainty from 0 to 1. Under each picture is its true number."


def write_number_report(title: str, numbers: NumberAssessment, results: dict[str, Any], out: RunFolder) -> None:
    pictures = []
    if numbers.mistakes:
        with styled():
            figure = number_sheet([(seen, f"is {truth}") for seen, truth in numbers.mistakes], results["threshold"])
            pictures.append(Picture("The most confident mistakes", MISTAKES, rendered(figure)))
        write_atomically(make_folder(out.figures) / "confident_mistakes.png", pictures[0].png)
    rows = [
        {"set": "test", "source": each.source, "truth": truth, "label": each.text}
        | {"unknown": each.unknown, "uncertainty": each.uncertainty, "doubt": each.doubt}
        for each, truth in zip(numbers.readings, numbers.truths, strict=True)
    ]
    write_atomically(out.scores, "\n".join(map(tables.csv_line, [rows[0], *map(csv_cells, rows)])) + "\n")
    promises = Rule(promises=results["promises"]).statements
    content = {"verdict": verdict(results), "promises": promises, "lengths": tables.class_table(results)}
    write_atomically(
        out.report, render_page("numbers.html", title=title, pictures=pictures, warnings=results["warnings"], **content)
    )
