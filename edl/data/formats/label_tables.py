"""A table that names images and gives their labels."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import unquote

from edl.data.formats.entries import FileEntry, has_image_suffix
from edl.data.formats.label_columns import SEVERAL, Labelling
from edl.data.formats.naming import SPLITS, is_split_column, names_a_label, split_named, words_of
from edl.errors import UserError

FILE_WORDS = {"file", "filename", "fname", "name", "path", "filepath", "image", "img", "picture", "id"}
UPLOAD_MARKS = re.compile(r"^/data/upload/(\d+/)?[0-9a-f]{8}-|^/data/local-files/\?d=")  # Label Studio's
HEADER_ROWS, FIRST_ROWS = 5, 20  # at the top, where the column of images is looked for
SAMPLED_ROWS, SEARCHED_COLUMNS = 500, 100  # and spread over the rest


@dataclass
class LabelTable:
    name: str
    choice: str  # what to add to the path, to take this one alone
    column: str
    is_called_label: bool  # by its header; otherwise the column was the only one that could be
    rows: list[tuple[FileEntry, str, str]] = field(default_factory=list)  # an image, its label and its split
    missing: list[str] = field(default_factory=list)  # the cells that name no image


class Images:
    """Finds an image as tables name it: by any end of its path, in any case, with no suffix or leading zeros."""

    def __init__(self, entries: list[FileEntry]) -> None:
        self.by_end: dict[tuple[str, ...], list[FileEntry]] = {}
        for entry in entries:
            for key in _keys("/".join(entry.parts)):
                for start in range(len(key)):
                    self.by_end.setdefault(key[start:], []).append(entry)

    def find(self, cell: str, table: FileEntry, split: str = "") -> list[FileEntry]:
        """Of images with one name: those below the table; of them, those in the split, or else right beside it."""
        for key in _keys(cell) + _keys(unquote(UPLOAD_MARKS.sub("", cell))):
            beside_table = (*map(_folded, table.folders), *key)
            for end in [beside_table, *(key[start:] for start in range(len(key)))]:
                if found := self.by_end.get(end):
                    near = [entry for entry in found if entry.parts[: len(table.folders)] == table.folders] or found
                    in_split = [entry for entry in near if split and split in map(split_named, entry.folders)]
                    return in_split or [entry for entry in near if len(entry.parts) == len(beside_table)] or near
        return []


def label_table(
    table: FileEntry, sheet: str, rows: list[list[str]], images: Images, labelling: Labelling
) -> LabelTable | None:
    """None for a table that is about something else."""
    find = partial(images.find, table=table)
    file_column = _file_column(rows, find)
    if file_column is None:
        return None
    columns = _columns(rows, file_column, find)
    if {"unknown", "uncertainty"} <= columns.keys() and not labelling.named(columns):
        return None  # a model's answers
    files = columns.pop(list(columns)[file_column])
    splits = next(filter(is_split_column, columns.values()), [""] * len(files))
    marked = _one_hot(columns, labelling)
    column = "" if marked else labelling.column(columns)
    if column is None:
        return None
    name = f"sheet {sheet!r} of {table.name}" if sheet else table.name
    shown = "the columns of 0 and 1" if marked else f"column {column!r}"
    result = LabelTable(name, sheet or table.filename, shown, bool(marked) or names_a_label(column))
    labels = marked or labelling.texts(columns[column], are_as_shown=table.suffix == ".xlsx")
    for cell, label, split_cell in zip(files, labels, splits, strict=True):
        split = SPLITS.get(split_cell.lower()) or split_named(sheet) or split_named(table.filename)
        match find(cell, split=split):
            case []:
                result.missing.append(cell)
            case [image] if label:
                result.rows.append((image, label, split))
            case [first, second, *_]:
                raise UserError(f"{cell!r} could be {first.name} or {second.name}. Write each image's whole path")
    return result


def _cell(row: list[str], column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def _file_column(rows: list[list[str]], find: Callable[[str], list[FileEntry]]) -> int | None:
    """The column that names most images. Row numbers can match 1.png and 2.png too, so telling names go first."""
    sample = rows[:FIRST_ROWS] + rows[FIRST_ROWS :: len(rows) // SAMPLED_ROWS + 1]
    width = max(map(len, sample), default=0)
    merits = {}
    for column in range(min(width, SEARCHED_COLUMNS)):
        found = {row[column] for row in sample if find(_cell(row, column))}
        with_suffix = sum(has_image_suffix(cell.strip()) for cell in found)
        is_named = any(FILE_WORDS & set(words_of(_cell(row, column))) for row in rows[:HEADER_ROWS])
        if with_suffix or len(found) >= len(sample) / 2:  # a bare number counts only where most of the column agrees
            merits[column] = (with_suffix, is_named, len(found))
    return max(merits, key=lambda column: merits[column], default=None)


def _columns(rows: list[list[str]], file_column: int, find: Callable[[str], list[FileEntry]]) -> dict[str, list[str]]:
    """The header is the fullest row above the data; the others are titles. Columns without a name get their numbers."""
    cells = (_cell(row, file_column) for row in rows)
    start = next(n for n, cell in enumerate(cells) if cell.isdecimal() or has_image_suffix(cell) or find(cell))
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


def _one_hot(columns: dict[str, list[str]], labelling: Labelling) -> list[str]:
    """The labels, if they are the names of columns of 0 and 1."""
    flags = [name for name, cells in columns.items() if any(cells) and set(cells) <= {"", "0", "1", "0.0", "1.0"}]
    if len(flags) < 2 or any(map(names_a_label, columns)) or labelling.named(columns):
        return []
    rows = zip(*(columns[name] for name in flags), strict=True)
    marked = [[name for name, cell in zip(flags, row, strict=True) if cell.startswith("1")] for row in rows]
    has_others = any(labelling.may_be_labels(name, columns[name]) for name in columns.keys() - set(flags))
    if has_others and set(map(len, marked)) != {1}:
        return []
    if max(map(len, marked)) > 1:
        raise UserError(f"some rows have several 1s: {SEVERAL}. {labelling.cure(flags[0], 'Learn one column')}")
    return [names[0] if names else "" for names in marked]


def _keys(path: str) -> list[tuple[str, ...]]:
    """A path's parts: as they are, then without the suffix, then without leading zeros."""
    *folders, name = [_folded(part) for part in re.split(r"[/\\]", path) if part.strip(". ")] or [""]
    stem = name.rpartition(".")[0] if has_image_suffix(name) else name
    is_grouped = re.fullmatch(r"\d{1,3}(,\d{3})+", stem)
    number = stem.replace(",", "") if is_grouped else re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", stem)
    return [(*folders, each) for each in dict.fromkeys([name, stem, number]) if each]


def _folded(part: str) -> str:
    return unicodedata.normalize("NFC", part.strip()).casefold()
