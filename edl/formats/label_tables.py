"""A table that names pictures and gives their labels: CSV, JSON, JSON lines, Parquet or a workbook."""

import json
import re
import unicodedata
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import numpy as np

from edl.errors import UserError, imported
from edl.files import decoded
from edl.formats.columns import SPLITS, is_split_column, label_column, names_a_label, plain_label, split_named, words_of
from edl.formats.entries import Entry, has_picture_suffix, reading
from edl.formats.parquet import parquet_records
from edl.formats.tables import text_rows

MAX_TABLE_BYTES = 256 << 20
FILE_WORDS = {"file", "filename", "fname", "name", "path", "filepath", "image", "img", "picture", "id"}
NOT_BLANK = re.compile(r"[^\s\x1a]")  # DOS ends a file with \x1a
HEADER_ROWS, FIRST_ROWS = 5, 20  # at the top, where the column of pictures is looked for
SAMPLED_ROWS, SEARCHED_COLUMNS = 500, 100  # and spread over the rest


@dataclass
class LabelTable:
    name: str
    is_called_label: bool  # by its header; otherwise the column was the only one that could be
    rows: list[tuple[Entry, str, str]] = field(default_factory=list)  # a picture, its label and its split
    missing: list[str] = field(default_factory=list)  # the cells that name no picture


class Pictures:
    """Finds a picture as tables name it: by any end of its path, in any case, with no suffix or leading zeros."""

    def __init__(self, entries: list[Entry]) -> None:
        self.by_end: dict[tuple[str, ...], list[Entry]] = {}
        for entry in entries:
            for key in _keys("/".join(entry.parts)):
                for start in range(len(key)):
                    self.by_end.setdefault(key[start:], []).append(entry)

    def find(self, cell: str, table: Entry, split: str = "") -> list[Entry]:
        """Of pictures with one name: those below the table; of them, those in the split, or else right beside it."""
        for key in _keys(cell):
            beside_table = (*map(_folded, table.folders), *key)
            for end in [beside_table, *(key[start:] for start in range(len(key)))]:
                if found := self.by_end.get(end):
                    near = [entry for entry in found if entry.parts[: len(table.folders)] == table.folders] or found
                    in_split = [entry for entry in near if split and split in map(split_named, entry.folders)]
                    return in_split or [entry for entry in near if len(entry.parts) == len(beside_table)] or near
        return []


def read_label_table(table: Entry, pictures: Pictures) -> LabelTable | None:
    """None for a table that is about something else."""
    find = partial(pictures.find, table=table)
    with reading(table.name):
        rows = _rows(table)
        file_column = _file_column(rows, find)
        if file_column is None:
            return None
        columns = _columns(rows, file_column, find)
        if {"unknown", "uncertainty"} <= columns.keys() or "submission" in table.filename.lower():
            return None  # somebody's answers, not labels
        files = columns.pop(list(columns)[file_column])
        splits = next(filter(is_split_column, columns.values()), [""] * len(files))
        columns = _without_one_hot(columns)
        label = label_column(columns)
        if label is None:
            return None
        result = LabelTable(table.name, names_a_label(label))
        for cell, value, split_cell in zip(files, map(plain_label, columns[label]), splits, strict=True):
            split = SPLITS.get(split_cell.lower()) or split_named(table.filename)
            match find(cell, split=split):
                case []:
                    result.missing.append(cell)
                case [picture] if value:
                    result.rows.append((picture, value, split))
                case [first, second, *_]:
                    raise UserError(f"{cell!r} could be {first.name} or {second.name}. Write each picture's whole path")
        return result


def _rows(table: Entry) -> list[list[str]]:
    if table.size > MAX_TABLE_BYTES:
        raise UserError(f"it is over {MAX_TABLE_BYTES >> 20} MiB, the limit for a table of labels. Split it")
    with table.open() as file:
        if table.kind == "table":
            return [row.cells for row in text_rows(file, most_bytes=MAX_TABLE_BYTES)]
        if table.suffix == ".xlsx":
            return _workbook_rows(file)
        records = parquet_records(file) if table.kind == "parquet" else _json_records(file)
    header = list(dict.fromkeys(key for record in records for key in record))
    return [header] + [[_as_cell(record.get(key)) for key in header] for record in records]


def _json_records(file: IO[bytes]) -> list[dict[str, Any]]:
    """Of one JSON value, or of several in a row."""
    text, _ = decoded(file.read(MAX_TABLE_BYTES))
    decoder = json.JSONDecoder()
    values, end = [], 0
    try:
        while start := NOT_BLANK.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise UserError(f"it is not JSON ({error}). Mend it") from None
    match values:
        case [list(records)]:
            values = records
        case [dict(mapping)]:  # around one list, or from each file's name to its label
            lists = [value for value in mapping.values() if isinstance(value, list) and len(value) > 1]
            values = lists[0] if len(lists) == 1 else [{"file": key, "label": value} for key, value in mapping.items()]
    return [value for value in values if isinstance(value, dict)]


def _workbook_rows(file: IO[bytes]) -> list[list[str]]:
    """Of its longest sheet."""
    openpyxl = imported("openpyxl", "An Excel workbook", "formats")
    if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_TABLE_BYTES:
        raise UserError(f"it unpacks to over {MAX_TABLE_BYTES >> 20} MiB, the limit for a table of labels. Split it")
    try:
        sheets = []
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheets.append([list(map(_as_cell, row)) for row in sheet.values if row.count(None) < len(row)])
        return max(sheets, key=len)
    except Exception as error:  # openpyxl has no error class of its own for a damaged file
        raise OSError(type(error).__name__) from None


def _as_cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else str(value)


def _cell(row: list[str], column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def _file_column(rows: list[list[str]], find: Callable[[str], list[Entry]]) -> int | None:
    """The column that names most pictures. Row numbers can match 1.png and 2.png too, so telling names go first."""
    sample = rows[:FIRST_ROWS] + rows[FIRST_ROWS :: len(rows) // SAMPLED_ROWS + 1]
    width = max(map(len, sample), default=0)
    merits = {}
    for column in range(min(width, SEARCHED_COLUMNS)):
        found = {row[column] for row in sample if find(_cell(row, column))}
        with_suffix = sum(has_picture_suffix(cell.strip()) for cell in found)
        is_named = any(FILE_WORDS & set(words_of(_cell(row, column))) for row in rows[:HEADER_ROWS])
        if with_suffix or len(found) >= len(sample) / 2:  # a bare number counts only where most of the column agrees
            merits[column] = (with_suffix, is_named, len(found))
    return max(merits, key=lambda column: merits[column], default=None)


def _columns(rows: list[list[str]], file_column: int, find: Callable[[str], list[Entry]]) -> dict[str, list[str]]:
    """The header is the fullest row above the data; the others are titles. Columns without a name get their numbers."""
    cells = (_cell(row, file_column) for row in rows)
    start = next(n for n, cell in enumerate(cells) if cell.isdecimal() or has_picture_suffix(cell) or find(cell))
    top = max(reversed(rows[:start]), key=lambda row: len(row) - row.count(""), default=[])
    body = [row for row in rows[start:] if row != top and _cell(row, file_column)]
    is_header = len(top) - top.count("") > 1 or top[:1] == [""]  # pandas leaves its index without a name
    header = [name.strip() for name in top] if is_header else []
    header += [f"column {index + 1}" for index in range(len(header), max(map(len, body)))]
    columns: dict[str, list[str]] = {}
    for index, name in enumerate(header):
        while name in columns:
            name = f"{name} {index + 1}"
        columns[name] = [_cell(row, index) for row in body]
    return columns


def _without_one_hot(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """Columns of 0 and 1, with a single 1 in each row, become one column of their names."""
    flags = [name for name, values in columns.items() if set(values) <= {"0", "1", "0.0", "1.0"}]
    marks = np.array([columns[name] for name in flags], float)
    if len(flags) < 2 or any(map(names_a_label, columns)) or (marks.sum(0) != 1).any():
        return columns
    return {"label": [flags[index] for index in marks.argmax(0)]}


def _keys(path: str) -> list[tuple[str, ...]]:
    """A path's parts: as they are, then without the suffix, then without leading zeros."""
    *folders, name = [_folded(part) for part in re.split(r"[/\\]", path) if part.strip(". ")] or [""]
    stem = name.rpartition(".")[0] if has_picture_suffix(name) else name
    number = re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", stem)
    return [(*folders, each) for each in dict.fromkeys([name, stem, number]) if each]


def _folded(part: str) -> str:
    return unicodedata.normalize("NFC", part.strip()).casefold()
