"""Predictions as one row for each image, and those rows as JSON, CSV or a text table."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from edl.errors import printable
from edl.evaluation.reports.tables import U_FORMAT, class_title, csv_line, format_number
from edl.files import to_json

if TYPE_CHECKING:
    from edl.core.prediction import Prediction

Row = dict[str, Any]
SHOWN_CLASSES = 3  # the text table shows this many of the most probable classes
EXPLAIN_COLUMNS = ("reason", "familiarity", "limit", "explanation", "nearest")  # added to CSV by --explain


def rows_of(sources: list[str], answers: "Prediction", names: list[str]) -> Iterator[Row]:
    """Return a row for each prediction, with the keys of `edl predict --format json`."""
    columns: dict[str, list[Any]] = {
        "source": sources,
        "label": [names[label] for label in answers.label.tolist()],
        "unknown": answers.unknown.tolist(),
        "uncertainty": answers.uncertainty.tolist(),
        "probabilities": answers.probabilities.tolist(),
    }
    columns["reason"] = answers.reason
    columns["familiarity"] = [None] * len(answers) if answers.familiarity is None else answers.familiarity.tolist()
    if answers.candidates is not None:
        columns["candidates"] = []
        for probabilities, in_set in zip(columns["probabilities"], answers.candidates.tolist(), strict=True):
            likeliest_first = sorted(range(len(names)), key=probabilities.__getitem__, reverse=True)
            columns["candidates"].append([names[label] for label in likeliest_first if in_set[label]])
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def json_lines(rows: Iterable[Row]) -> Iterator[str]:
    """Yield a JSON array piece by piece, with one row on each line."""
    yield "["
    for index, row in enumerate(rows):
        yield f"{',' if index else ''}\n{to_json(row)}"
    yield "\n]\n"


def csv_lines(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    """Yield the lines of a CSV file. Booleans are written as true and false, as in JSON."""
    yield csv_line(header) + "\n"
    for cells in rows:
        yield csv_line(str(cell).lower() if isinstance(cell, bool) else cell for cell in cells) + "\n"


def prediction_csv(names: list[str], has_sets: bool, explains: bool, rows: Iterable[Row]) -> Iterator[str]:
    def cells(row: Row) -> list[Any]:
        cells = [row["source"], row["label"], row["unknown"], row["uncertainty"], *row["probabilities"]]
        if has_sets:
            cells.append(" or ".join(row["candidates"]))
        if explains:
            cells += [row[name] for name in EXPLAIN_COLUMNS[:-1]]
            cells.append("; ".join(map(_neighbour_text, row["nearest"] or [])))
        return cells

    header = ["source", "label", "unknown", "uncertainty", *(f"p_{name}" for name in names)]
    if has_sets:
        header.append("candidates")
    return csv_lines([*header, *EXPLAIN_COLUMNS] if explains else header, map(cells, rows))


def prediction_table(names: list[str], has_sets: bool, rows: Iterable[Row]) -> Iterator[str]:
    """Yield the lines of a text table. Column widths come from the class names, so that rows can be streamed."""
    titles = [class_title(name) for name in names]
    longest = max(map(len, titles))

    def line(label: str, reason: str, u: str, familiarity: str, candidates: str, ranked: str, source: str) -> str:
        cells = [label.ljust(max(longest, len("unknown"))), reason.ljust(len("unfamiliar"))]
        cells += [u.ljust(len("1.00e-10")), familiarity.ljust(len("familiarity"))]
        if has_sets:
            cells.append(candidates.ljust(SHOWN_CLASSES * (longest + len(" or ")) - len(" or ")))
        cells.append(ranked.ljust(min(SHOWN_CLASSES, len(titles)) * (longest + len(": 0.000  "))))
        return f"{'  '.join(cells)}{printable(source)}\n"

    yield line("label", "reason", "u", "familiarity", "candidates", "probabilities", "source")
    for row in rows:
        label = "unknown" if row["unknown"] else class_title(row["label"])
        candidates = " or ".join(map(class_title, row.get("candidates", []))) or "none"
        ranked = sorted(zip(titles, row["probabilities"], strict=True), key=lambda pair: -pair[1])
        probabilities = "  ".join(f"{title}: {probability:.3f}" for title, probability in ranked[:SHOWN_CLASSES])
        u, familiarity = format_number(row["uncertainty"], U_FORMAT), format_number(row["familiarity"], ".1%")
        yield line(label, row["reason"] or "-", u, familiarity, candidates, probabilities, row["source"])
        if "explanation" in row:
            yield f"    {row['explanation']}\n"
            yield from (f"    near {printable(_neighbour_text(each))}\n" for each in row["nearest"] or [])


def _neighbour_text(facts: Row) -> str:
    return f"{facts['source']} ({facts['label']}, at {facts['distance']:.3f})"
