"""Answers as a row for each image, and rows as lines of text."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from edl.errors import printable
from edl.files import to_json
from edl.reporting.tables import class_title, csv_line

if TYPE_CHECKING:
    from edl.core.prediction import Prediction

Row = dict[str, Any]
SHOWN_CLASSES = 3  # the likeliest, in a table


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


def json_lines(rows: Iterable[Row]) -> Iterator[str]:
    yield "["
    for index, row in enumerate(rows):
        yield f"{',' if index else ''}\n{to_json(row)}"
    yield "\n]\n"


def csv_lines(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    """True and false are written as in JSON."""
    yield csv_line(header) + "\n"
    for cells in rows:
        yield csv_line(str(cell).lower() if isinstance(cell, bool) else cell for cell in cells) + "\n"


def prediction_csv(names: list[str], has_sets: bool, rows: Iterable[Row]) -> Iterator[str]:
    def cells(row: Row) -> list[Any]:
        plain = [row["source"], row["label"], row["unknown"], row["uncertainty"], *row["probabilities"]]
        return [*plain, " or ".join(row["candidates"])] if has_sets else plain

    header = ["source", "label", "unknown", "uncertainty", *(f"p_{name}" for name in names)]
    return csv_lines([*header, "candidates"] if has_sets else header, map(cells, rows))


def prediction_table(names: list[str], has_sets: bool, rows: Iterable[Row]) -> Iterator[str]:
    """The widths come from the classes' names, so that no row has to wait for a later one."""
    titles = [class_title(name) for name in names]
    longest = max(map(len, titles))

    def line(label: str, u: str, candidates: str, probabilities: str, source: str) -> str:
        cells = [label.ljust(max(longest, len("unknown"))), u.ljust(len("0.000"))]
        if has_sets:
            cells.append(candidates.ljust(SHOWN_CLASSES * (longest + len(" or ")) - len(" or ")))
        cells.append(probabilities.ljust(min(SHOWN_CLASSES, len(titles)) * (longest + len(": 0.000  "))))
        return f"{'  '.join(cells)}{printable(source)}\n"

    yield line("label", "u", "candidates", "probabilities", "source")
    for row in rows:
        label = "unknown" if row["unknown"] else class_title(row["label"])
        candidates = " or ".join(map(class_title, row.get("candidates", []))) or "none"
        ranked = sorted(zip(titles, row["probabilities"], strict=True), key=lambda pair: -pair[1])
        probabilities = "  ".join(f"{title}: {probability:.3f}" for title, probability in ranked[:SHOWN_CLASSES])
        yield line(label, f"{row['uncertainty']:.3f}", candidates, probabilities, row["source"])
