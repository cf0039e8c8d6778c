"""A table that names pictures and gives their labels: CSV, JSON, JSON lines, Parquet or a workbook."""

import json
import re
import unicodedata
import zipfile
from dataclasses import dataclass
from typing import IO, Any

from edl.errors import UserError, imported
from edl.files import decoded
from edl.formats.columns import SPLITS, is_split_column, label_column, names_a_label, plain_label, split_named, words_of
from edl.formats.entries import KINDS, Entry, reading, suffix_of
from edl.formats.parquet import parquet_records
from edl.formats.tables import text_rows

MAX_TABLE_BYTES = 256 << 20
FILE_WORDS = {"file", "filename", "fname", "name", "path", "filepath", "image", "img", "picture", "id"}


@dataclass(frozen=True)
class LabelRow:
    cell: str  # that names the picture
    picture: Entry | None
    label: str
    split: str


@dataclass(frozen=True)
class LabelTable:
    name: str
    rows: list[LabelRow]
    is_called_label: bool  # by its header; otherwise the column was the only one that could be


class Pictures:
    """Finds a picture as tables name it: by any end of its path, in any case, with no suffix or leading zeros."""

    def __init__(self, entries: list[Entry]) -> None:
        self.by_end: dict[tuple[str, ...], list[Entry]] = {}
        for entry in entries:
            for key in _keys("/".join(entry.parts)):
                for start in range(len(key)):
                    self.by_end.setdefault(key[start:], []).append(entry)

    def find(self, cell: str, table: Entry, split: str = "") -> list[Entry]:
        for key in _keys(cell):
            beside = (*(_folded(part) for part in table.parts[:-1]), *key)
            for end in (beside, *(key[start:] for start in range(len(key)))):
                if found := self.by_end.get(end):
                    if len(found) == 1:
                        return found
                    near = [
                        entry for entry in found if entry.parts[: len(table.parts) - 1] == table.parts[:-1]
                    ] or found
                    in_split = [entry for entry in near if split and split in map(split_named, entry.parts[:-1])]
                    return in_split or [entry for entry in near if len(entry.parts) == len(beside)] or near
        return []


def read_label_table(table: Entry, pictures: Pictures) -> LabelTable | None:
    """None for a table that is about something else."""
    with reading(table.name):
        rows = _rows(table)
        column = _file_column(rows, table, pictures)
        if column is None:
            return None
        header, rows = _header_and_body(rows, column, table, pictures)
        columns = {
            name: [row[index].strip() if index < len(row) else "" for row in rows] for index, name in enumerate(header)
        }
        if {"unknown", "uncertainty"} <= columns.keys() or "submission" in table.parts[-1].lower():
            return None  # somebody's answers, not labels
        files = columns.pop(header[column])
        splits = next((values for values in columns.values() if is_split_column(values)), [""] * len(files))
        splits = [SPLITS.get(split.lower()) or split_named(table.parts[-1]) for split in splits]
        if hot := _one_hot(columns):
            columns = {"label": hot}
        if (label := label_column(columns)) is None:
            return None
        found = []
        for cell, value, split in zip(files, columns[label], splits, strict=True):
            named = pictures.find(cell, table, split)
            if len(named) > 1:
                raise UserError(
                    f"{cell!r} could be {named[0].name} or {named[1].name}. Write each picture's whole path"
                )
            found.append(LabelRow(cell, next(iter(named), None), plain_label(value), split))
        return LabelTable(table.name, found, names_a_label(label))


def _rows(table: Entry) -> list[list[str]]:
    if table.size > MAX_TABLE_BYTES:
        raise UserError(f"it is over {MAX_TABLE_BYTES >> 20} MiB, the limit for a table of labels. Split it")
    with table.open() as file:
        if table.kind == "table":
            return [cells for _, cells in text_rows(file, most_bytes=MAX_TABLE_BYTES)]
        if table.suffix == ".xlsx":
            return _workbook_rows(file)
        records = parquet_records(file) if table.kind == "parquet" else _json_records(file)
    header = list(dict.fromkeys(key for record in records for key in record))
    return [header, *([_as_cell(record.get(key)) for key in header] for record in records)]


def _json_records(file: IO[bytes]) -> list[dict[str, Any]]:
    text, decoder, values = decoded(file.read(MAX_TABLE_BYTES))[0], json.JSONDecoder(), list[Any]()
    next_value, end = re.compile(r"[^\s\x1a]"), 0
    try:
        while start := next_value.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise UserError(f"it is not JSON ({error}). Mend it") from None
    if len(values) == 1 and isinstance(values[0], dict):  # from each file's name to its label, or around one list
        lists = [value for value in values[0].values() if isinstance(value, list) and len(value) > 1]
        values = lists[0] if len(lists) == 1 else [{"file": name, "label": label} for name, label in values[0].items()]
    elif len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    return [value for value in values if isinstance(value, dict)]


def _workbook_rows(file: IO[bytes]) -> list[list[str]]:
    openpyxl = imported("openpyxl", "An Excel workbook", "formats")
    if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_TABLE_BYTES:
        raise UserError(f"it unpacks to over {MAX_TABLE_BYTES >> 20} MiB, the limit for a table of labels. Split it")
    try:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        rows = max(
            ([list(map(_as_cell, row)) for row in sheet.values if row.count(None) < len(row)] for sheet in sheets),
            key=len,
        )
    except Exception as error:  # openpyxl has no error class of its own for a damaged file
        raise OSError(type(error).__name__) from None
    return rows


def _as_cell(value: Any) -> str:
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return "" if value is None else str(value)


def _file_column(rows: list[list[str]], table: Entry, pictures: Pictures) -> int | None:
    """The column that names most pictures. Row numbers can match 1.png and 2.png too, so telling names go first."""
    sample = rows[:20] + rows[20 :: len(rows) // 500 + 1]

    def merit(column: int) -> tuple[int, bool, int]:
        cells = {row[column] for row in sample if column < len(row)}
        found = [cell for cell in cells if pictures.find(cell, table)]
        is_named = any(FILE_WORDS & set(words_of(row[column])) for row in rows[:5] if column < len(row))
        in_full = sum(KINDS.get(suffix_of(cell.strip())) == "picture" for cell in found)
        # A bare number counts only where most of the column agrees.
        return (in_full, is_named, len(found)) if in_full or 2 * len(found) >= len(sample) else (0, False, 0)

    best = max(range(min(max(map(len, sample), default=0), 100)), key=merit, default=None)
    return best if best is not None and merit(best)[2] else None


def _header_and_body(
    rows: list[list[str]], column: int, table: Entry, pictures: Pictures
) -> tuple[list[str], list[list[str]]]:
    """Titles above the header are passed over. Columns without a name get their numbers."""

    def is_data(row: list[str]) -> bool:
        cell = row[column].strip() if column < len(row) else ""
        return cell.isdecimal() or KINDS.get(suffix_of(cell)) == "picture" or bool(pictures.find(cell, table))

    start = next(index for index, row in enumerate(rows) if is_data(row))
    given = max(reversed(rows[:start]), key=lambda row: sum(map(bool, row)), default=[])
    body = [row for row in rows[start:] if row != given and column < len(row) and row[column].strip()]
    given = [name.strip() for name in given] if sum(map(bool, given)) > 1 or given[:1] == [""] else []
    header = given + [f"column {index + 1}" for index in range(len(given), max(map(len, body)))]
    return [name if name not in header[:index] else f"{name} {index + 1}" for index, name in enumerate(header)], body


def _one_hot(columns: dict[str, list[str]]) -> list[str]:
    flags = {name: values for name, values in columns.items() if set(values) <= {"0", "1", "0.0", "1.0"}}
    rows = [
        [name for name, cell in zip(flags, row, strict=True) if float(cell)]
        for row in zip(*flags.values(), strict=True)
    ]
    is_one_hot = len(flags) > 1 and not any(map(names_a_label, columns)) and all(len(row) == 1 for row in rows)
    return [row[0] for row in rows] if is_one_hot else []


def _keys(path: str) -> list[tuple[str, ...]]:
    """The exact one, then looser ones."""
    *folders, name = [_folded(part) for part in re.split(r"[/\\]", path) if part.strip(". ")] or [""]
    stem = name.rpartition(".")[0] if KINDS.get(suffix_of(name)) == "picture" else name
    number = re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", stem)
    return [(*folders, each) for each in dict.fromkeys([name, stem, number]) if each]


def _folded(part: str) -> str:
    return unicodedata.normalize("NFC", part.strip()).casefold()
