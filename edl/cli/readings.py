"""`edl read`: numbers printed as they come."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from edl.apps.numbers.reading import Seen, read_numbers
from edl.cli.predictions import Unreadable, check_sheet, json_lines
from edl.console import progress, warn
from edl.errors import printable
from edl.files import write_atomically
from edl.formats.sources import Reader
from edl.inference import DriftWatch, ready_classifier
from edl.reporting.rows import READING_COLUMNS, Row, csv_cells, reading_row
from edl.reporting.tables import csv_line

MOST_ENTRIES = 60


def print_readings(arguments: Namespace) -> int:
    check_sheet(arguments)
    classifier, unreadable = ready_classifier(arguments.run, arguments.device, None), Unreadable()
    reader, drift, shown = Reader(unreadable.report), DriftWatch(classifier.rule.number_unknowns), list[Seen]()
    readings = read_numbers(classifier, reader.read(arguments.paths), arguments.digits)

    def rows() -> Iterator[Row]:
        with progress("Reading", live=not sys.stdout.isatty()) as advance:
            for seen in readings:
                advance(1, "")
                drift.count_in([seen.reading.unknown])
                shown.extend([seen] * (len(shown) < MOST_ENTRIES))
                yield reading_row(seen.reading)

    sys.stdout.writelines({"table": _table, "json": json_lines, "csv": _csv}[arguments.format](rows()))
    drift.check()
    reader.skipped.tell()
    if arguments.sheet and shown:
        from edl.apps.numbers.sheet import number_sheet
        from edl.reporting.style import rendered, styled

        with styled():
            figure = number_sheet([(seen, seen.reading.source) for seen in shown], classifier.rule.threshold)
            write_atomically(Path(arguments.sheet), rendered(figure, Path(arguments.sheet).suffix.lower()[1:]))
        if drift.count > MOST_ENTRIES:
            warn(f"The sheet shows the first {MOST_ENTRIES} of {drift.count:,} pictures.")
    return unreadable.status(drift.count)


def _table(rows: Iterator[Row]) -> Iterator[str]:
    yield f"{'number':<22}u      doubt  source\n"
    for row in rows:
        number = (f"unknown ({row['text']}?)" if row["text"] else "unknown") if row["unknown"] else row["text"]
        yield f"{number:<21} {row['uncertainty']:.3f}  {row['doubt']:.3f}  {printable(row['source'])}\n"


def _csv(rows: Iterator[Row]) -> Iterator[str]:
    yield csv_line([*READING_COLUMNS, "digit_uncertainties", "boxes"]) + "\n"
    for row in rows:
        digits = row.pop("digits")
        lists = [[digit[key] for digit in digits] for key in ("uncertainty", "box")]
        yield csv_line([*csv_cells(row), *map(json.dumps, lists)]) + "\n"
