"""Parse a table that names image files and gives their labels."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import unquote

from edl.data.formats.entries import FileEntry, has_image_suffix
from edl.data.formats.label_columns import MULTI_LABEL_MESSAGE, Labelling
from edl.data.formats.naming import SPLITS, is_label_header, is_split_column, name_words, split_in_name
from edl.errors import UserError

FILE_WORDS = {"file", "filename", "fname", "name", "path", "filepath", "image", "img", "picture", "id"}
# What Label Studio puts before the name of a file.
LABEL_STUDIO_PREFIX = re.compile(r"^/data/upload/(\d+/)?[0-9a-f]{8}-|^/data/local-files/\?d=")
# How much of a table is searched for the column that names the images.
HEADER_ROWS = 5  # top rows that may hold its header
FIRST_ROWS = 20  # top rows, all of which are searched
SAMPLED_ROWS = 500  # further rows, spread over the rest
SEARCHED_COLUMNS = 100


@dataclass
class LabelTable:
    """The labels that one table or sheet gives to image files."""

    name: str
    choice: str  # the `::NAME` that selects this table alone
    column: str  # the label column, as messages describe it
    is_called_label: bool  # whether its header or one-hot layout marks it as labels, rather than its values alone
    rows: list[tuple[FileEntry, str, str]] = field(default_factory=list)  # an image, its label and its split
    missing: list[str] = field(default_factory=list)  # the cells that name no image


class ImageIndex:
    """Finds an image as a table may name it: by any tail of its path, in any case, without suffix or leading zeros."""

    def __init__(self, entries: list[FileEntry]) -> None:
        self.by_tail: dict[tuple[str, ...], list[FileEntry]] = {}
        for entry in entries:
            for key in _keys("/".join(entry.parts)):
                for start in range(len(key)):
                    self.by_tail.setdefault(key[start:], []).append(entry)

    def find(self, cell: str, table: FileEntry, split: str = "") -> list[FileEntry]:
        """Return the images that a cell could name.

        Among several, prefer those below the table's folder. Among those, prefer the ones in `split`, or else the ones
        at the depth of a path relative to the table.
        """
        for key in _keys(cell) + _keys(unquote(LABEL_STUDIO_PREFIX.sub("", cell))):
            beside_table = (*map(_normalized, table.folders), *key)
            for end in [beside_table, *(key[start:] for start in range(len(key)))]:
                found = self.by_tail.get(end)
                if found:
                    near = [entry for entry in found if entry.parts[: len(table.folders)] == table.folders] or found
                    in_split = [entry for entry in near if split and split in map(split_in_name, entry.folders)]
                    return in_split or [entry for entry in near if len(entry.parts) == len(beside_table)] or near
        return []


def label_table(
    table: FileEntry, sheet: str, rows: list[list[str]], images: ImageIndex, labelling: Labelling
) -> LabelTable | None:
    """Parse rows as a table of labels. Return None if they name no images or have no label column."""
    find = partial(images.find, table=table)
    file_column = _file_column(rows, find)
    if file_column is None:
        return None
    columns = _columns(rows, file_column, find)
    if {"unknown", "uncertainty"} <= columns.keys() and not labelling.named(columns):
        return None  # edl's own predictions, not labels
    files = columns.pop(list(columns)[file_column])
    splits = next(filter(is_split_column, columns.values()), [""] * len(files))
    one_hot_labels = _one_hot(columns, labelling)
    column = "" if one_hot_labels else labelling.column(columns)
    if column is None:
        return None
    name = f"sheet {sheet!r} of {table.name}" if sheet else table.name
    shown = "the columns of 0 and 1" if one_hot_labels else f"column {column!r}"
    result = LabelTable(name, sheet or table.filename, shown, bool(one_hot_labels) or is_label_header(column))
    labels = one_hot_labels or labelling.texts(columns[column], are_as_shown=table.suffix == ".xlsx")
    for cell, label, split_cell in zip(files, labels, splits, strict=True):
        split = SPLITS.get(split_cell.lower()) or split_in_name(sheet) or split_in_name(table.filename)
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
    """Return the column that names the images, or None.

    Row numbers can match 1.png and 2.png too, so image suffixes and a header such as "file" rank above the number of
    matches.
    """
    sample = rows[:FIRST_ROWS] + rows[FIRST_ROWS :: len(rows) // SAMPLED_ROWS + 1]
    width = max(map(len, sample), default=0)
    ranks = {}
    for column in range(min(width, SEARCHED_COLUMNS)):
        found = {row[column] for row in sample if find(_cell(row, column))}
        with_suffix = sum(has_image_suffix(cell.strip()) for cell in found)
        is_named = any(FILE_WORDS & set(name_words(_cell(row, column))) for row in rows[:HEADER_ROWS])
        if with_suffix or len(found) >= len(sample) / 2:  # bare numbers count only if most of the column matches
            ranks[column] = (with_suffix, is_named, len(found))
    return max(ranks, key=lambda column: ranks[column], default=None)


def _columns(rows: list[list[str]], file_column: int, find: Callable[[str], list[FileEntry]]) -> dict[str, list[str]]:
    """Return the table's columns by name. A column without a name is named by its number.

    The header is the fullest row above the data. Other rows there are titles.
    """
    cells = (_cell(row, file_column) for row in rows)
    start = next(index for index, cell in enumerate(cells) if cell.isdecimal() or has_image_suffix(cell) or find(cell))
    header_row = max(reversed(rows[:start]), key=lambda row: len(row) - row.count(""), default=[])
    body = [row for row in rows[start:] if row != header_row and _cell(row, file_column)]
    is_header = len(header_row) - header_row.count("") > 1 or header_row[:1] == [
        ""
    ]  # pandas leaves its index without a name
    header = [name.strip() for name in header_row] if is_header else []
    header += [f"column {index + 1}" for index in range(len(header), max(map(len, body)))]
    columns: dict[str, list[str]] = {}
    for index, name in enumerate(header):
        while name in columns:
            name = f"{name} {index + 1}"
        columns[name] = [_cell(row, index) for row in body]
    return columns


def _one_hot(columns: dict[str, list[str]], labelling: Labelling) -> list[str]:
    """Return each row's label if the table is one-hot, with a column of 0 and 1 per class. Otherwise return []."""
    flags = [name for name, cells in columns.items() if any(cells) and set(cells) <= {"", "0", "1", "0.0", "1.0"}]
    if len(flags) < 2 or any(map(is_label_header, columns)) or labelling.named(columns):
        return []
    rows = zip(*(columns[name] for name in flags), strict=True)
    marked = [[name for name, cell in zip(flags, row, strict=True) if cell.startswith("1")] for row in rows]
    has_others = any(labelling.may_be_labels(name, columns[name]) for name in columns.keys() - set(flags))
    if has_others and set(map(len, marked)) != {1}:
        return []
    if max(map(len, marked)) > 1:
        raise UserError(
            f"some rows have several 1s: {MULTI_LABEL_MESSAGE}. {labelling.cure(flags[0], 'Learn one column')}"
        )
    return [names[0] if names else "" for names in marked]


def _keys(path: str) -> list[tuple[str, ...]]:
    """Return a path's lookup keys: its parts as they are, then without the suffix, then without leading zeros."""
    *folders, name = [_normalized(part) for part in re.split(r"[/\\]", path) if part.strip(". ")] or [""]
    stem = name.rpartition(".")[0] if has_image_suffix(name) else name
    is_grouped = re.fullmatch(r"\d{1,3}(,\d{3})+", stem)
    number = stem.replace(",", "") if is_grouped else re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", stem)
    return [(*folders, variant) for variant in dict.fromkeys([name, stem, number]) if variant]


def _normalized(part: str) -> str:
    return unicodedata.normalize("NFC", part.strip()).casefold()
