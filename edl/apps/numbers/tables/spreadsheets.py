"""Write tables as text, CSV and Excel workbooks."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edl.apps.numbers.results import Reading
from edl.apps.numbers.tables.page_reading import ReadPage
from edl.data.formats.image_files import page_title
from edl.errors import printable
from edl.evaluation.reports.tables import Table, csv_line

SUFFIXES = (".csv", ".xlsx")
# Excel's limits.
MAX_EXCEL_DIGITS = 15  # of a number
LONGEST_TITLE = 31  # characters of a sheet's name
LONGEST_HEADER = 120  # characters of a printed header, before they are escaped
UNKNOWN_MARK, UNKNOWN_COLOUR = "?", "#FFD9A0"
DECIMAL = re.compile(r"(?P<sign>[-+]?)(?P<whole>\d*)(?:[.,](?P<fraction>\d*))?", re.ASCII)
# A number with thousands separators, where a second separator or the decimals show which mark is which.
GROUPED = re.compile(
    r"(?P<sign>[-+]?)(?P<whole>[1-9]\d{0,2}(?P<mark>[.,])\d{3}(?:(?P=mark)\d{3})*)(?:(?!(?P=mark))[.,](?P<fraction>\d+))?",
    re.ASCII,
)
THOUSAND_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)


class Number(NamedTuple):
    value: float
    number_format: str  # which shows the same digits as the text had


def number_in(text: str) -> Number | None:
    """Return the number that a cell's text stands for, or None if converting it would guess or lose something."""
    found = DECIMAL.fullmatch(text) or GROUPED.fullmatch(text)
    if not found or THOUSAND_OR_DECIMALS.fullmatch(text) or not 0 < sum(map(str.isdecimal, text)) <= MAX_EXCEL_DIGITS:
        return None
    whole, fraction = re.sub(r"\D", "", found["whole"]), found["fraction"] or ""
    if found.re is GROUPED:
        number_format = "#,##0"
    elif whole.startswith("0"):
        number_format = "0" * len(whole)
    else:
        number_format = "0" if whole else "#"
    if fraction:
        number_format += "." + "0" * len(fraction)
    value = float(f"{found['sign']}{whole}.{fraction}")
    if found["sign"] == "+" or (found["sign"] and not value):
        number_format = f"\\{found['sign']}{number_format}"
    return Number(value or 0, number_format)


class GridCell(NamedTuple):
    text: str = ""
    is_unknown: bool = False

    @classmethod
    def of(cls, reading: Reading) -> "GridCell":
        """Return a reading's number, or its words."""
        return cls(reading.text or reading.written, reading.unknown)

    @property
    def marked(self) -> str:
        """The text to write. An unknown cell's guess gets a prefix, so that nothing takes it for a number."""
        return UNKNOWN_MARK + self.text if self.is_unknown else self.text

    @property
    def is_figures_as_text(self) -> bool:
        """Whether it is an answer in figures, such as 1/2 or 1,250, that a workbook must hold as text."""
        has_figures = any(map(str.isdecimal, self.text)) and not any(map(str.isalpha, self.text))
        return has_figures and not self.is_unknown and number_in(self.text) is None


class Grid(NamedTuple):
    """One table's cells as text, with where the table came from."""

    file: str
    entries: dict[tuple[int, int], GridCell]  # by row and column
    page: int | None = None  # from 0, in a file of several
    table: int | None = None  # from 0, on a page of several

    @property
    def source(self) -> str:
        title = page_title(printable(self.file), self.page)
        return title if self.table is None else f"{title}, table {self.table + 1}"

    def rows(self) -> Iterator[list[GridCell]]:
        height, width = (max(axis) + 1 for axis in zip(*self.entries, strict=True))
        for row in range(height):
            yield [self.entries.get((row, column), GridCell()) for column in range(width)]


def grids_of(page: ReadPage) -> Iterator[Grid]:
    for table, (cells, _) in enumerate(page.tables):
        entries = {place: GridCell.of(cell.seen.reading) for place, cell in cells.items()}
        yield Grid(page.file, entries, page.number, table if len(page.tables) > 1 else None)


def grid_text(grid: Grid) -> str:
    first, *others = ([entry.marked for entry in row] for row in grid.rows())
    return f"{grid.source}\n{Table(first, others).as_text()}\n"


def grid_csv(grids: Iterable[Grid]) -> Iterator[str]:
    """Yield the tables as CSV lines. The first starts at the top left, and each later one under its source."""
    for number, grid in enumerate(grids):
        if number:
            yield f"\n{csv_line([grid.source])}\n"
        for row in grid.rows():
            yield csv_line(entry.marked for entry in row) + "\n"


def spreadsheet(grids: Sequence[Grid], suffix: str) -> bytes:
    if suffix.lower() == ".csv":
        text = "".join(grid_csv(grids))
        return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # Excel needs the byte order mark
    return _workbook(grids)


def note_on_text_columns(grids: Sequence[Grid]) -> str:
    """Return a note naming the workbook's columns in which a formula would skip some answers, or "" if none."""
    from xlsxwriter.utility import xl_col_to_name

    places = []
    for grid, title in zip(grids, _sheet_titles(grids), strict=True):
        examples = {column: entry.text for (_, column), entry in grid.entries.items() if entry.is_figures_as_text}
        columns = [f"column {xl_col_to_name(column)} ({examples[column]})" for column in sorted(examples)]
        if columns:
            places.append(f"{', '.join(columns)} of sheet {title!r}")
    if not places:
        return ""
    return f"Some answers stay text, which SUM skips, as a number would guess or lose something: {'; '.join(places)}."


def _workbook(grids: Sequence[Grid]) -> bytes:
    import xlsxwriter

    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        as_text = book.add_format({"num_format": "@"})
        # Not formatted as text, so that a number which a person types over the guess is a number.
        as_unknown = book.add_format({"bg_color": UNKNOWN_COLOUR})
        number_formats: dict[str, Any] = {}
        for grid, title in zip(grids, _sheet_titles(grids), strict=True):
            sheet = book.add_worksheet(title)
            _show_source(sheet, grid)
            for (row, column), entry in grid.entries.items():
                if entry.is_unknown:
                    sheet.write_string(row, column, entry.marked, as_unknown)
                elif number := number_in(entry.text):
                    if number.number_format not in number_formats:
                        number_formats[number.number_format] = book.add_format({"num_format": number.number_format})
                    sheet.write_number(row, column, number.value, number_formats[number.number_format])
                elif entry.text:
                    sheet.write_string(row, column, entry.text, as_text)
            _fit_columns(sheet, grid)
    return content.getvalue()


def _show_source(sheet: Any, grid: Grid) -> None:
    """Show a table's source in a text box beside it, a comment on A1 and the printed header.

    A cell of its own would be taken for data.
    """
    source = grid.source if grid.page is not None else grid._replace(page=0).source
    beside = max(column for _, column in grid.entries) + 2
    size = {"width": 420, "height": 24 + 18 * (len(source) // 50 + 1)}
    sheet.insert_textbox(0, beside, source, size)
    sheet.write_comment(0, 0, source, {"author": "edl", **size})
    sheet.set_header("&L" + source[-LONGEST_HEADER:].replace("&", "&&"))


def _fit_columns(sheet: Any, grid: Grid) -> None:
    """Widen the columns to fit, since a number that is too wide shows as ###."""
    widths: Counter[int] = Counter()
    for (_, column), entry in grid.entries.items():
        widths[column] = max(widths[column], len(entry.marked))
    for column, width in widths.items():
        sheet.set_column(column, column, min(max(width + 2, 9), 40))


def _sheet_titles(grids: Sequence[Grid]) -> list[str]:
    """Return a unique name for each sheet: its file's name, shortened if need be, with its page and table."""
    titles: list[str] = []
    taken = set()
    for grid in grids:
        name = re.sub(r"[\[\]:*?/\\']+", " ", printable(Path(grid.file).name)).strip() or "Table"
        ending = "" if grid.page is None else f" page {grid.page + 1}"
        ending += "" if grid.table is None else f" table {grid.table + 1}"
        title, count = _shortened(name, LONGEST_TITLE - len(ending)) + ending, 1
        while title.casefold() in taken:
            count += 1
            title = _shortened(name, LONGEST_TITLE - len(f"{ending} ({count})")) + f"{ending} ({count})"
        taken.add(title.casefold())
        titles.append(title)
    return titles


def _shortened(name: str, length: int) -> str:
    """Shorten a name to `length` characters by replacing its middle with an ellipsis."""
    if len(name) <= length:
        return name
    start = length // 2
    return f"{name[:start]}…{name[len(name) - (length - start - 1) :]}"
