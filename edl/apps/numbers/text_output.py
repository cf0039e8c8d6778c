"""Format readings as rows, tables and CSV, and a reader's scores as text."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from edl.apps.numbers.results import Reading
from edl.errors import printable
from edl.evaluation.reports import tables
from edl.evaluation.reports.rows import Row, csv_lines
from edl.evaluation.reports.verdict import accuracy_sentence, answers_sentence

COLUMNS = ("source", "text", "unknown", "uncertainty", "doubt")


def reading_row(reading: Reading) -> Row:
    digits = [digit._asdict() for digit in reading.digits]
    marks = [mark._asdict() for mark in reading.marks]
    details = {"digits": digits, "written": reading.written, "reason": reading.reason, "marks": marks}
    return {name: getattr(reading, name) for name in COLUMNS} | details


def reading_table(rows: Iterable[Row]) -> Iterator[str]:
    yield f"{'number':<22}reason      u         doubt  source\n"
    for row in rows:
        number = row["written"]
        if row["unknown"]:
            number = f"unknown ({number}?)" if number else "unknown"
        u = format(row["uncertainty"], tables.U_FORMAT)
        yield f"{number:<21} {row['reason'] or '-':<10}  {u:<8}  {row['doubt']:.3f}  {printable(row['source'])}\n"


def reading_csv(rows: Iterable[Row]) -> Iterator[str]:
    def cells(row: Row) -> list[Any]:
        uncertainties = [digit["uncertainty"] for digit in row["digits"]]
        boxes = [digit["box"] for digit in row["digits"]]
        details = [row["written"], row["reason"] or ""]
        return [*(row[name] for name in COLUMNS), json.dumps(uncertainties), json.dumps(boxes), *details]

    return csv_lines([*COLUMNS, "digit_uncertainties", "boxes", "written", "reason"], map(cells, rows))


def number_verdict(results: dict[str, Any]) -> str:
    left = f"The other {1 - results['test']['coverage']:.1%} are left for a person to read."
    return f"{accuracy_sentence(results, 'The whole number')} {answers_sentence(results, 'number_risk')} {left}"


def length_table(results: dict[str, Any]) -> tables.Table:
    return tables.class_table(results, "Length", "Exact match")


def number_results_text(results: dict[str, Any]) -> str:
    """Return the text that `edl evaluate` prints for a reader."""
    figures, lengths = tables.metrics_table(results, explained=False), length_table(results)
    return "\n\n".join([tables.paragraph(number_verdict(results)), figures.as_text(), lengths.as_text()])
