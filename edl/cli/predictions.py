"""`edl predict`: answers printed as they come, so that memory stays flat."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edl.console import progress, say, warn
from edl.errors import UserError, printable
from edl.files import to_json
from edl.hardware import keep_freed_memory
from edl.inference import Answers, ready_classifier, stream_answers
from edl.reporting.tables import class_title, csv_line

Row = dict[str, Any]
SHEET_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
SHOWN_CLASSES = 3


def print_predictions(arguments: Namespace) -> int:
    keep_freed_memory()
    classifier = ready_classifier(arguments.run, arguments.device, arguments.coverage)
    names, sheet = classifier.spec.class_names, None
    if arguments.sheet:
        from edl.reporting.sheet import MOST_ENTRIES, Sheet

        if Path(arguments.sheet).suffix.lower() not in SHEET_SUFFIXES:
            raise UserError(f"--sheet must end in one of: {', '.join(SHEET_SUFFIXES)}.")
        if Path(arguments.sheet).resolve() in {Path(path).resolve() for path in arguments.paths}:
            raise UserError("--sheet would overwrite one of the inputs. Give another file name.")
        sheet = Sheet(names)
    answered = unreadable = 0

    def report(error: UserError) -> None:
        nonlocal unreadable
        unreadable += 1
        say(f"error: {printable(str(error))}")

    def rows() -> Iterator[Row]:
        nonlocal answered
        # In a terminal the rows themselves show the progress.
        with progress("Predicting", live=not sys.stdout.isatty()) as advance:
            for answers in stream_answers(classifier, arguments.paths, arguments.prepare, report):
                answered += len(answers.prediction)
                advance(len(answers.prediction), "")
                if sheet:
                    sheet.add(answers)
                yield from _rows(answers, names)

    sys.stdout.writelines({"table": _table, "json": _json, "csv": _csv}[arguments.format](rows(), names))
    if arguments.format == "table" and answered:
        say(f"Unknown means u above {classifier.threshold:.3g}; --coverage moves that threshold.")
    if sheet and answered:
        sheet.save(Path(arguments.sheet))
        if answered > MOST_ENTRIES:
            warn(f"The sheet shows the first {MOST_ENTRIES} of {answered:,} images.")
    if unreadable:
        say(f"{unreadable:,} could not be read; {answered:,} answered.")
    return UserError.exit_status if unreadable else 0


def _rows(answers: Answers, names: list[str]) -> Iterator[Row]:
    said = answers.prediction
    columns = {
        "source": [name for block in answers.blocks for name in block.names()],
        "label": [names[label] for label in said.label.tolist()],
        "unknown": said.unknown.tolist(),
        "uncertainty": said.uncertainty.tolist(),
        "probabilities": said.probabilities.tolist(),
    }
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def _table(rows: Iterator[Row], names: list[str]) -> Iterator[str]:
    names = [class_title(name) for name in names]
    width = max(map(len, [*names, "unknown"]))
    likeliest = (max(map(len, names)) + 9) * min(SHOWN_CLASSES, len(names))
    yield f"{'label':<{width}}  u      {'probabilities':<{likeliest}}source\n"
    for row in rows:
        ranked = sorted(zip(row["probabilities"], names, strict=True), key=lambda pair: -pair[0])[:SHOWN_CLASSES]
        probabilities = "  ".join(f"{name}: {probability:.3f}" for probability, name in ranked)
        label = "unknown" if row["unknown"] else class_title(row["label"])
        yield f"{label:<{width}}  {row['uncertainty']:.3f}  {probabilities:<{likeliest}}{printable(row['source'])}\n"


def _json(rows: Iterator[Row], names: list[str]) -> Iterator[str]:
    yield "["
    for index, row in enumerate(rows):
        yield f"{',' if index else ''}\n{to_json(row)}"
    yield "\n]\n"


def _csv(rows: Iterator[Row], names: list[str]) -> Iterator[str]:
    yield csv_line(["source", "label", "unknown", "uncertainty", *(f"p_{name}" for name in names)]) + "\n"
    for row in rows:
        yield (
            csv_line(
                [row["source"], row["label"], str(row["unknown"]).lower(), row["uncertainty"], *row["probabilities"]]
            )
            + "\n"
        )
