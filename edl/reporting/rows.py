"""Answers as a row for each image: what `edl predict` prints, and `scores.csv`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from edl.reporting.tables import csv_line

if TYPE_CHECKING:
    from edl.apps.numbers.reading import Reading
    from edl.core.prediction import Prediction
    from edl.evaluation.assessment import Assessment

Row = dict[str, Any]
READING_COLUMNS = ("source", "text", "unknown", "uncertainty", "doubt")


def rows_of(sources: list[str], answers: "Prediction", names: list[str]) -> Iterator[Row]:
    columns: dict[str, list[Any]] = {
        "source": sources,
        "label": [names[label] for label in answers.label.tolist()],
        "unknown": answers.unknown.tolist(),
        "uncertainty": answers.uncertainty.tolist(),
        "probabilities": answers.probabilities.tolist(),
    }
    if answers.candidates is not None:  # the likeliest first
        ranked = answers.probabilities.argsort(dim=1, descending=True, stable=True).tolist()
        pairs = zip(ranked, answers.candidates.tolist(), strict=True)
        columns["candidates"] = [[names[label] for label in order if chosen[label]] for order, chosen in pairs]
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def reading_row(reading: "Reading") -> Row:
    digits = [digit._asdict() for digit in reading.digits]
    return {name: getattr(reading, name) for name in READING_COLUMNS} | {"digits": digits}


def csv_cells(row: Row) -> list[Any]:
    """Probabilities take a cell each."""
    cells: list[Any] = []
    for key, value in row.items():
        plain = " or ".join(value) if key == "candidates" else str(value).lower() if isinstance(value, bool) else value
        cells += plain if key == "probabilities" else [plain]
    return cells


def scores_csv(assessment: "Assessment") -> str:
    lines = []
    for name, answers in {"test": assessment.test, **assessment.unfamiliar}.items():
        sample = assessment.samples[name]
        rows = rows_of(sample.sources, answers, assessment.class_names)
        for row, truth, score in zip(rows, sample.truths, answers.score.tolist(), strict=True):
            probability = max(row.pop("probabilities"))
            row = {"set": name, "source": "", "truth": truth} | row | {"probability": probability, "score": score}
            lines.append(csv_line(csv_cells(row)))
    return "\n".join([csv_line(row), *lines, ""])
