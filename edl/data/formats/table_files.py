"""Read a CSV, workbook, JSON or Parquet table as rows of text cells, as the user sees them."""

import json
import re
import zipfile
from collections.abc import Callable
from typing import IO, Any

from edl.data.formats.cell_formats import cell_as_shown
from edl.data.formats.csv_pixels import text_rows
from edl.data.formats.entries import FileEntry, library_errors
from edl.data.formats.label_columns import as_cell
from edl.data.formats.parquet import parquet_columns
from edl.data.formats.selector import Selector
from edl.errors import UserError
from edl.files import decoded

MAX_TABLE_BYTES = 256 << 20
Sheets = dict[str, list[list[str]]]  # by name, which is empty outside a workbook
ShowCell = Callable[[object, str], str]  # renders a workbook's cell from its value and number format


def sheets_of(table: FileEntry, choices: Selector, show: ShowCell = cell_as_shown) -> Sheets:
    """Return a table's rows by sheet. JSON and Parquet get a header row of their column names."""
    _check_size(table.size)
    with table.open() as file:
        if table.kind == "table":
            return {"": [row.cells for row in text_rows(file, max_bytes=MAX_TABLE_BYTES)]}
        if table.suffix == ".xlsx":
            return _workbook(file, choices, show)
        if table.kind == "parquet":
            columns, _ = parquet_columns(file)
            return {"": [list(columns), *map(list, zip(*columns.values(), strict=True))]}
        records = [_from_label_studio(record) for record in _json_records(file)]
    header = list(dict.fromkeys(key for record in records for key in record))
    return {"": [header] + [[as_cell(record.get(key)) for key in header] for record in records]}


def _check_size(size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise UserError(f"it holds over {MAX_TABLE_BYTES >> 20} MiB, the limit for a table of labels. Split it")


def _json_records(file: IO[bytes]) -> list[dict[str, Any]]:
    """Return the records in a file of one JSON value, or of several in a row as in JSON Lines."""
    text, _ = decoded(file.read(MAX_TABLE_BYTES))
    decoder = json.JSONDecoder(parse_float=str)
    not_blank = re.compile(r"[^\s\x1a]")  # DOS ends a file with \x1a
    values = []
    end = 0
    try:
        while start := not_blank.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise UserError(f"it is not JSON ({error}). Fix it") from None
    match values:
        case [list(records)]:
            values = records
        case [dict(mapping)]:  # it wraps one list of records, or maps each file's name to its label
            lists = [value for value in mapping.values() if isinstance(value, list) and dict in map(type, value)]
            values = lists[0] if len(lists) == 1 else [{"file": key, "label": value} for key, value in mapping.items()]
    return [value for value in values if isinstance(value, dict)]


def _from_label_studio(task: dict[str, Any]) -> dict[str, Any]:
    """Flatten a task of a Label Studio export, with a column for each question. Other records pass unchanged."""
    if not (isinstance(task.get("data"), dict) and isinstance(task.get("annotations"), list)):
        return task
    answers: dict[str, list[Any]] = {}
    for annotation in task["annotations"]:
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                for result in results:
                    match result:
                        case {"value": {"choices": list(given)} | {"text": list(given)}}:
                            known = answers.setdefault(str(result.get("from_name", "choice")), [])
                            known += [answer for answer in given if answer not in known]
    return dict(task["data"] | answers)


def _workbook(file: IO[bytes], choices: Selector, show: ShowCell) -> Sheets:
    """Read the sheets that the path names, or else the visible ones."""
    import openpyxl

    _check_size(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
    with library_errors():
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        sheets = {}
        for name in choices.named(book.sheetnames) or visible:
            book[name].reset_dimensions()  # some programs store the wrong ones
            rows = ([show(cell.value, cell.number_format) for cell in row] for row in book[name].rows)
            sheets[name] = [row for row in rows if any(row)]
        return sheets
