"""`edl predict` and `edl read`: answers are printed as they come, so that memory stays flat."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from edl.console import progress, say, warn
from edl.errors import UserError, printable
from edl.formats.sources import Reader
from edl.inference import DriftWatch, neighbours_of, ready_model, stream_answers
from edl.reporting.rows import Row, json_lines, prediction_csv, prediction_table, rows_of
from edl.runs.outputs import Outputs

SHEET_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
MOST_ON_SHEET = 60
Format = Callable[[Iterable[Row]], Iterable[str]]


class Output:
    """The rows, the sheet and the exit status of either command."""

    def __init__(self, arguments: Namespace) -> None:
        self.format: str = arguments.format
        self.sheet: Path | None = arguments.sheet
        self.entries: list[Any] = []  # of the sheet
        self.answered = self.unreadable = 0
        if self.sheet and self.sheet.suffix.lower() not in SHEET_SUFFIXES:
            raise UserError(f"--sheet must end in one of: {', '.join(SHEET_SUFFIXES)}.")
        self.files = Outputs(arguments.overwrite, images=arguments.paths, files=[arguments.run, *arguments.code])
        self.files.require_writable("--sheet", self.sheet)

    def report_unreadable(self, error: UserError) -> None:
        self.unreadable += 1
        say(f"error: {printable(str(error))}")

    def add_to_sheet(self, entries: Iterable[Any]) -> None:
        self.entries.extend(islice(entries, MOST_ON_SHEET - len(self.entries)))

    def print(self, title: str, rows: Iterator[Row], drift: DriftWatch, table: Format, csv: Format) -> None:
        def counted() -> Iterator[Row]:
            # In a terminal the rows themselves show the progress.
            with progress(title, live=not sys.stdout.isatty()) as advance:
                for row in rows:
                    advance(1, "")
                    drift.count_in([row["unknown"]])
                    self.answered += 1
                    yield row

        formats: dict[str, Format] = {"table": table, "csv": csv, "json": json_lines}
        sys.stdout.writelines(formats[self.format](counted()))
        drift.check()

    def finish(self, inputs: str) -> int:
        """Returns the exit status. `inputs` is what to call them."""
        if self.sheet and self.answered > MOST_ON_SHEET:
            warn(f"The sheet shows the first {MOST_ON_SHEET} of {self.answered:,} {inputs}.")
        if self.unreadable:
            say(f"{self.unreadable:,} could not be read; {self.answered:,} answered.")
        return UserError.exit_status if self.unreadable else 0


def print_predictions(arguments: Namespace) -> int:
    output = Output(arguments)
    model = ready_model(arguments.run, arguments.device, arguments.coverage)
    names, rule = model.spec.class_names, model.rule.under(arguments.prepare)
    if output.sheet:
        from edl.reporting import sheet  # which loads matplotlib

    neighbours = neighbours_of(model, arguments.run, arguments.data) if arguments.explain else None

    def rows() -> Iterator[Row]:
        reader = Reader(output.report_unreadable, model.form.tones())
        for answers in stream_answers(model, arguments.paths, arguments.prepare, reader):
            batch = list(rows_of(answers.sources, answers.prediction, names))
            nearest = neighbours.nearest_to(answers.inputs) if neighbours else [[]] * len(batch)
            if arguments.explain:
                for row, why, near in zip(batch, rule.explanations(answers.prediction), nearest, strict=True):
                    row |= why | {"nearest": [each.facts() for each in near] if neighbours else None}
            if output.sheet:
                beliefs = answers.prediction.belief.tolist()
                output.add_to_sheet(map(sheet.entry_of, batch, answers.given, answers.inputs, beliefs, nearest))
            yield from batch

    has_sets = rule.candidate_limit is not None
    table, csv = partial(prediction_table, names, has_sets), partial(prediction_csv, names, has_sets, arguments.explain)
    output.print("Predicting", rows(), DriftWatch(rule.calibration_unknowns), table, csv)
    if output.format == "table" and output.answered:
        doubt = ", and ambiguous means too much doubt about the best class" if rule.doubt_limits else ""
        promises = " ".join(rule.statements) or "--coverage moves that."
        say(f"Unfamiliar means u above {rule.threshold:.3g}{doubt}. {promises}")
    if output.sheet and output.entries:
        output.files.write({output.sheet: sheet.prediction_sheet(output.entries, names, output.sheet.suffix)})
    return output.finish("images")


def print_readings(arguments: Namespace) -> int:
    from edl.apps.numbers.output import reading_csv, reading_row, reading_table
    from edl.apps.numbers.reading import read_numbers

    output = Output(arguments)
    model = ready_model(arguments.run, arguments.device)
    reader = Reader(output.report_unreadable, model.form.tones())
    readings = read_numbers(model, reader.read(arguments.paths), arguments.digits)

    def rows() -> Iterator[Row]:
        for seen in readings:
            output.add_to_sheet([(seen, seen.reading.source)])
            yield reading_row(seen.reading)

    output.print("Reading", rows(), DriftWatch(model.rule.number_unknowns), reading_table, reading_csv)
    if output.sheet and output.entries:
        from edl.apps.numbers.sheet import number_sheet

        output.files.write({output.sheet: number_sheet(output.entries, model.rule.threshold, output.sheet.suffix)})
    return output.finish("pictures")
