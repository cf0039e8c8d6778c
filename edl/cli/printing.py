"""The output of `edl predict` and `edl read`. Rows are printed as they are computed, so memory use stays flat."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from edl import api
from edl.console import progress, say, warn
from edl.core.rule import statements_of
from edl.data.formats.sources import ImageLoader
from edl.errors import UserError, printable
from edl.evaluation.reports.rows import Row, json_lines, prediction_csv, prediction_table, rows_of
from edl.runs.outputs import Outputs
from edl.workflows.predict import neighbours_of

SHEET_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
MAX_SHEET_ENTRIES = 60
Format = Callable[[Iterable[Row]], Iterable[str]]


class Printer:
    """Prints the rows of either command, collects the contact sheet's entries, and counts unreadable inputs."""

    def __init__(self, arguments: Namespace) -> None:
        self.format: str = arguments.format
        self.sheet: Path | None = arguments.sheet
        self.entries: list[Any] = []  # for the contact sheet
        self.answered = self.unreadable = 0
        if self.sheet and self.sheet.suffix.lower() not in SHEET_SUFFIXES:
            raise UserError(f"--sheet must end in one of: {', '.join(SHEET_SUFFIXES)}.")
        self.files = Outputs(arguments.overwrite, images=arguments.paths, files=[arguments.run, *arguments.code])
        self.files.require_writable("--sheet", self.sheet)

    def report_unreadable(self, error: UserError) -> None:
        self.unreadable += 1
        say(f"error: {printable(str(error))}")

    def add_to_sheet(self, entries: Iterable[Any]) -> None:
        self.entries.extend(islice(entries, MAX_SHEET_ENTRIES - len(self.entries)))

    def print(self, title: str, rows: Iterator[Row], table: Format, csv: Format) -> None:
        def counted() -> Iterator[Row]:
            # In a terminal the rows themselves show the progress.
            with progress(title, live=not sys.stdout.isatty()) as advance:
                for row in rows:
                    advance(1, "")
                    self.answered += 1
                    yield row

        formats: dict[str, Format] = {"table": table, "csv": csv, "json": json_lines}
        sys.stdout.writelines(formats[self.format](counted()))

    def finish(self) -> int:
        """Report what was left off the sheet or could not be read, and return the exit status."""
        if self.sheet and self.answered > MAX_SHEET_ENTRIES:
            warn(f"The sheet shows the first {MAX_SHEET_ENTRIES} of {self.answered:,} images.")
        if self.unreadable:
            say(f"{self.unreadable:,} could not be read; {self.answered:,} answered.")
        return UserError.exit_status if self.unreadable else 0


def print_predictions(arguments: Namespace) -> int:
    output = Printer(arguments)
    predictor = api.load_classifier(
        api.quickest_form(arguments.run, arguments.device), arguments.device, arguments.coverage
    )
    predictor.model.rule = predictor.model.rule.for_prepare_mode(arguments.prepare)
    names, rule = predictor.class_names, predictor.model.rule
    if output.sheet:
        from edl.evaluation.reports import contact_sheet  # loads matplotlib

    neighbours = neighbours_of(predictor, arguments.run, arguments.data) if arguments.explain else None

    def rows() -> Iterator[Row]:
        loader = ImageLoader(output.report_unreadable, predictor.decoding())
        for answers in predictor.stream(loader.read(arguments.paths), arguments.prepare):
            batch = list(rows_of(answers.sources, answers.prediction, names))
            nearest = neighbours.nearest_to(answers.inputs) if neighbours else [[]] * len(batch)
            if arguments.explain:
                for row, explanation, near in zip(batch, rule.explanations(answers.prediction), nearest, strict=True):
                    row |= explanation | {"nearest": [each.facts() for each in near] if neighbours else None}
            if output.sheet:
                beliefs = answers.prediction.belief.tolist()
                output.add_to_sheet(map(contact_sheet.entry_of, batch, answers.given, answers.inputs, beliefs, nearest))
            yield from batch

    has_sets = rule.candidate_limit is not None
    table = partial(prediction_table, names, has_sets)
    csv = partial(prediction_csv, names, has_sets, arguments.explain)
    output.print("Predicting", rows(), table, csv)
    if output.format == "table" and output.answered:
        doubt = ", and ambiguous means too much doubt about the best class" if rule.doubt_limits else ""
        guarantees = " ".join(statements_of(rule.guarantees)) or "--coverage moves that threshold."
        say(f"Unfamiliar means u above {rule.threshold:.3g}{doubt}. {guarantees}")
    if output.sheet and output.entries:
        output.files.write({output.sheet: contact_sheet.prediction_sheet(output.entries, names, output.sheet.suffix)})
    return output.finish()


def print_readings(arguments: Namespace) -> int:
    from edl.apps.numbers.number_reader import check_length
    from edl.apps.numbers.text_output import reading_csv, reading_row, reading_table

    output = Printer(arguments)
    check_length(arguments.digits)
    model = api.load_reader(arguments.run, arguments.device, arguments.recognizer)
    loader = ImageLoader(output.report_unreadable, model.decoding())
    readings = model.stream(loader.read(arguments.paths), arguments.digits)

    def rows() -> Iterator[Row]:
        for seen in readings:
            output.add_to_sheet([(seen, seen.reading.source)])
            yield reading_row(seen.reading)

    output.print("Reading", rows(), reading_table, reading_csv)
    if output.sheet and output.entries:
        from edl.apps.numbers.contact_sheet import number_sheet

        output.files.write({output.sheet: number_sheet(output.entries, model.rule.threshold, output.sheet.suffix)})
    return output.finish()
