"""`edl predict`: answers printed as they come, so that memory stays flat."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from edl.console import progress, say, warn
from edl.errors import UserError, printable
from edl.files import to_json
from edl.hardware import keep_freed_memory
from edl.inference import DriftWatch, ready_classifier, stream_answers
from edl.reporting.rows import Row, csv_cells, rows_of
from edl.reporting.tables import class_title, csv_line

SHEET_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
SHOWN_CLASSES = 3
CANDIDATES = "candidates"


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
    rule, drift = classifier.rule, DriftWatch(classifier.rule)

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
                drift.count_in(answers.prediction)
                yield from rows_of(
                    [name for block in answers.blocks for name in block.names()], answers.prediction, names
                )

    write = {"table": _table, "json": _json, "csv": _csv}[arguments.format]
    sys.stdout.writelines(write(rows(), names, rule.candidate_limit is not None))
    if arguments.format == "table" and answered:
        doubt = ", or too much doubt about the best class" if rule.doubt_limits else ""
        say(
            " ".join(
                [
                    f"Unknown means u above {rule.threshold:.3g}{doubt}.",
                    *(rule.statements or ["--coverage moves that."]),
                ]
            )
        )
    drift.check()
    if sheet and answered:
        sheet.save(Path(arguments.sheet))
        if answered > MOST_ENTRIES:
            warn(f"The sheet shows the first {MOST_ENTRIES} of {answered:,} images.")
    if unreadable:
        say(f"{unreadable:,} could not be read; {answered:,} answered.")
    return UserError.exit_status if unreadable else 0


def _table(rows: Iterator[Row], names: list[str], has_sets: bool) -> Iterator[str]:
    names = [class_title(name) for name in names]
    width = max(map(len, [*names, "unknown"]))
    likeliest = (max(map(len, names)) + 9) * min(SHOWN_CLASSES, len(names))
    sets = max(10, 3 * max(map(len, names)) + 8)
    yield f"{'label':<{width}}  u      {f'{CANDIDATES:<{sets}}  ' * has_sets}{'probabilities':<{likeliest}}source\n"
    for row in rows:
        ranked = sorted(zip(row["probabilities"], names, strict=True), key=lambda pair: -pair[0])[:SHOWN_CLASSES]
        probabilities = "  ".join(f"{name}: {probability:.3f}" for probability, name in ranked)
        label = "unknown" if row["unknown"] else class_title(row["label"])
        candidates = f"{' or '.join(map(class_title, row['candidates'])) or 'none':<{sets}}  " if has_sets else ""
        figures = f"{row['uncertainty']:.3f}  {candidates}{probabilities:<{likeliest}}"
        yield f"{label:<{width}}  {figures}{printable(row['source'])}\n"


def _json(rows: Iterator[Row], names: list[str], has_sets: bool) -> Iterator[str]:
    yield "["
    for index, row in enumerate(rows):
        yield f"{',' if index else ''}\n{to_json(row)}"
    yield "\n]\n"


def _csv(rows: Iterator[Row], names: list[str], has_sets: bool) -> Iterator[str]:
    yield (
        csv_line(
            ["source", "label", "unknown", "uncertainty", *(f"p_{name}" for name in names), *[CANDIDATES] * has_sets]
        )
        + "\n"
    )
    for row in rows:
        yield csv_line(csv_cells(row)) + "\n"
