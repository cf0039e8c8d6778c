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


class Unreadable:
    def __init__(self) -> None:
        self.count = 0

    def report(self, error: UserError) -> None:
        self.count += 1
        say(f"error: {printable(str(error))}")

    def status(self, answered: int) -> int:
        if self.count:
            say(f"{self.count:,} could not be read; {answered:,} answered.")
        return UserError.exit_status if self.count else 0


def check_sheet(arguments: Namespace) -> None:
    if arguments.sheet and Path(arguments.sheet).suffix.lower() not in SHEET_SUFFIXES:
        raise UserError(f"--sheet must end in one of: {', '.join(SHEET_SUFFIXES)}.")
    if arguments.sheet and Path(arguments.sheet).resolve() in {Path(path).resolve() for path in arguments.paths}:
        raise UserError("--sheet would overwrite one of the inputs. Give another file name.")


def print_predictions(arguments: Namespace) -> int:
    check_sheet(arguments)
    keep_freed_memory()
    classifier = ready_classifier(arguments.run, arguments.device, arguments.coverage)
    names, rule, sheet = classifier.spec.class_names, classifier.rule, None
    if arguments.sheet:
        from edl.reporting.sheet import MOST_ENTRIES, Sheet

        sheet = Sheet(names)
    unreadable, drift = Unreadable(), DriftWatch(rule.calibration_unknowns)

    def rows() -> Iterator[Row]:
        # In a terminal the rows themselves show the progress.
        with progress("Predicting", live=not sys.stdout.isatty()) as advance:
            for answers in stream_answers(classifier, arguments.paths, arguments.prepare, unreadable.report):
                advance(len(answers.prediction), "")
                if sheet:
                    sheet.add(answers)
                drift.count_in(answers.prediction.unknown.tolist())
                yield from rows_of(
                    [name for block in answers.blocks for name in block.names()], answers.prediction, names
                )

    has_sets = rule.candidate_limit is not None
    write = {"table": _table, "csv": _csv}.get(arguments.format)
    sys.stdout.writelines(write(rows(), names, has_sets) if write else json_lines(rows()))
    answered = drift.count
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
    return unreadable.status(answered)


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


def json_lines(rows: Iterator[Row]) -> Iterator[str]:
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
