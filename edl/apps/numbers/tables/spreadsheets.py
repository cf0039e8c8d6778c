"""Tables as text, CSV and Excel's workbooks."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edl.apps.numbers.tables.reading import ReadPage
from edl.errors import printable
from edl.reporting.tables import Table, csv_line

SUFFIXES = (".csv", ".xlsx")
PLAIN = re.compile(r"-?(0|[1-9]\d*)([.,]\d+)?", re.ASCII)
MOST_DIGITS, LONGEST_TITLE = 15, 26  # that Excel keeps of a number, and of a sheet's name with room for a count
UNKNOWN_MARK, UNKNOWN_COLOUR = "?", "FFD9A0"


class Entry(NamedTuple):
    text: str = ""
    is_unknown: bool = False

    @property
    def is_plain(self) -> bool:
        """So that a spreadsheet that takes it for a number loses nothing of it."""
        return bool(PLAIN.fullmatch(self.text)) and sum(map(str.isdecimal, self.text)) <= MOST_DIGITS

    @property
    def marked(self) -> str:
        return UNKNOWN_MARK + self.text if self.is_unknown else self.text


class Grid(NamedTuple):
    source: str
    entries: dict[tuple[int, int], Entry]  # by row and column

    def rows(self) -> Iterator[list[Entry]]:
        height, width = (max(axis) + 1 for axis in zip(*self.entries, strict=True))
        for row in range(height):
            yield [self.entries.get((row, column), Entry()) for column in range(width)]


def grids_of(page: ReadPage) -> Iterator[Grid]:
    for cells in page.tables:
        readings = {place: cell.seen.reading for place, cell in cells.items()}
        yield Grid(page.source, {place: Entry(each.written, each.unknown) for place, each in readings.items()})


def grid_text(grid: Grid) -> str:
    first, *others = ([entry.marked for entry in row] for row in grid.rows())
    return f"{printable(grid.source)}\n{Table(first, others).as_text()}\n"


def grid_csv(grids: Iterable[Grid]) -> Iterator[str]:
    """The first starts in the corner, and each other under its source. An apostrophe keeps 007 and 1/2 as they are."""
    for number, grid in enumerate(grids):
        if number:
            yield f"\n{csv_line([printable(grid.source)])}\n"
        for row in grid.rows():
            yield csv_line(map(_for_csv, row)) + "\n"


def _for_csv(entry: Entry) -> str:
    may_be_changed = any(map(str.isdecimal, entry.text)) and not (entry.is_unknown or entry.is_plain)
    return f"'{entry.text}" if may_be_changed else entry.marked


def spreadsheet(grids: Sequence[Grid], suffix: str) -> bytes:
    if suffix.lower() == ".csv":
        text = "".join(grid_csv(grids))
        return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # whose mark Excel needs
    import openpyxl

    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for grid in grids:
        title = re.sub(r"[\[\]:*?/\\']+", " ", printable(Path(grid.source).name))[-LONGEST_TITLE:].strip()
        sheet = book.create_sheet(title or None)
        for row in grid.rows():
            sheet.append([_for_excel(entry, sheet) for entry in row])
        sheet.close()
    book.save(content)
    return content.getvalue()


def _for_excel(entry: Entry, sheet: Any) -> Any:
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import PatternFill

    if not (entry.text or entry.is_unknown):
        return None
    if entry.is_plain and "," not in entry.text:  # a comma may mark decimals or thousands, and is not guessed at
        decimals = len(entry.text.partition(".")[2])
        cell = WriteOnlyCell(sheet, float(entry.text) if decimals else int(entry.text))
        cell.number_format = f"0.{'0' * decimals}".rstrip(".")
    else:
        cell = WriteOnlyCell(sheet, entry.text or UNKNOWN_MARK)
        cell.data_type, cell.number_format = "s", "@"
    if entry.is_unknown:
        cell.fill = PatternFill("solid", UNKNOWN_COLOUR)
    return cell
