"""`edl read --table`. Only each page's text is kept in memory, not its image."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from edl import api
from edl.apps.numbers.tables.page_images import PageSheet
from edl.apps.numbers.tables.page_reading import ReadPage, read_pages
from edl.apps.numbers.tables.spreadsheets import (
    SUFFIXES,
    Grid,
    grid_csv,
    grid_text,
    grids_of,
    note_on_text_columns,
    spreadsheet,
)
from edl.apps.numbers.text_output import reading_row
from edl.cli.printing import Printer
from edl.console import progress, say
from edl.data.formats.sources import ImageLoader
from edl.errors import UserError, printable
from edl.evaluation.reports.rows import Row, json_lines
from edl.models.drift import DriftWatch


def print_tables(arguments: Namespace) -> int:
    output, out = Printer(arguments), arguments.out
    if out and out.suffix.lower() not in SUFFIXES:
        raise UserError(f"--out must end in {' or '.join(SUFFIXES)}.")
    output.files.require_writable("--out", out)
    sheet = PageSheet(arguments.sheet, output.files) if arguments.sheet else None
    model = api.load_reader(arguments.run, arguments.device, arguments.recognizer)
    loader = ImageLoader(output.report_unreadable, model.decoding())
    pages = read_pages(model, loader.read(arguments.paths), arguments.digits)
    grids: list[Grid] = []
    word_counts: list[int] = []  # for each page, the words outside its tables

    def recorded_pages() -> Iterator[ReadPage]:
        with progress("Reading pages", live=bool(out) or not sys.stdout.isatty()) as advance:
            for page in pages:
                grids.extend(grids_of(page))
                word_counts.append(len(page.words))
                if page.rotation:
                    say(f"{printable(page.title)} was rotated {page.rotation}° anticlockwise to make it upright.")
                if not page.tables:
                    say(f"{printable(page.title)} has no numbers.")
                if sheet:
                    sheet.add(page)
                advance(1, printable(Path(page.source).name))
                yield page

    tables = (grid for page in recorded_pages() for grid in grids_of(page))
    if output.format == "json":
        sys.stdout.writelines(json_lines(_cell_rows(recorded_pages())))
    elif output.format == "csv":
        sys.stdout.writelines(grid_csv(tables))
    else:
        sys.stdout.writelines("" if out else grid_text(grid) + "\n" for grid in tables)
    if word_counts:
        if out:
            output.files.write({out: spreadsheet(grids, out.suffix)})
        if sheet:
            sheet.finish()
        _print_summary(grids, word_counts, out, DriftWatch(model.rule.calibration_unknowns))
    return UserError.exit_status if output.unreadable else 0


def _cell_rows(pages: Iterable[ReadPage]) -> Iterator[Row]:
    """Yield a JSON row for each cell. Tables are numbered across all pages, like the sheets of the workbook."""
    tables = ((page.rotation, cells) for page in pages for cells, _ in page.tables)
    for table, (rotation, cells) in enumerate(tables):
        for (row, column), cell in cells.items():
            box = [max(round(cell.seen.scale * side), 0) for side in cell.box]
            place = {"box": box, "table": table, "row": row, "column": column, "turned": rotation}
            yield reading_row(cell.seen.reading) | place


def _print_summary(grids: list[Grid], word_counts: list[int], out: Path | None, drift: DriftWatch) -> None:
    unknown = [entry.is_unknown for grid in grids for entry in grid.entries.values()]
    counts = f"Pages: {len(word_counts):,}. Tables: {len(grids):,}. Cells with writing: {len(unknown):,}"
    say(f"{counts}, of which {sum(unknown):,} are unknown and marked with ?.")
    if out and out.suffix.lower() == ".xlsx":
        note = note_on_text_columns(grids)
        if note:
            say(note)
    if sum(word_counts):
        say(f"Headings and other words outside the tables are left out: {sum(word_counts):,}. --sheet FILE shows them.")
    if out:
        say(f"Wrote {printable(str(out))}")
    drift.record(unknown)
    drift.check()
