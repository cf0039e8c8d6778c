"""Choose the column that holds the labels, and turn its cells into label texts."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path

from edl.data.formats.naming import INDEX_HEADERS, are_equivalent, is_label_header, is_split_column, name_words
from edl.data.formats.selector import Selector
from edl.errors import UserError

TableColumns = Mapping[str, list[str]]

MULTI_LABEL_MESSAGE = "these look like several labels per image, but a model predicts only one"
# The last words of the names of metadata columns. One in SELDOM_LABELS can be the labels if it is the only column.
NEVER_LABELS = re.compile(r"width|height|bytes|date|time|timestamp|at|scanned|created|modified|taken|url|path|hash")
SELDOM_LABELS = re.compile(
    r"id|index|size|by|annotator|writer|author|source|batch|fold|agreement|licen[cs]e|notes?|comments?|confidence|score"
)
DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\1\d\d")
CODE = re.compile(r"[\d\s.,'/-]+|(?=.*\d).{1,12}")  # such as a postcode, which may differ for every image
NO_LABEL = re.compile(r"NA|N/A|n/a|NaN|nan|-?inf|NULL|null|<NA>|#[A-Z/0]+[!?]|#N/A")
NO_LABEL_MARK = re.compile(r"\?+|[-–—]+")  # a missing label, unless other symbols are classes too
UNRENDERED = "\0format:"  # separates the value from the number format, in a workbook's cell that cannot be rendered
LIST_OF_LABELS = re.compile(r"""(\{"choices": *)?\[ *(["']).*\2 *, *\2.*\2 *\]\}?""")  # such as ["cat", "dog"]
WHOLE_FLOAT = re.compile(r"(-?\d+)[.,](0|0{4,})|-?\d(\.\d+)?[eE]\+\d\d")  # how programs write 17


class Labelling(Selector):
    """A `Selector` that also chooses and cleans up labels. `classes` are the model's, if there is a model."""

    def __init__(self, path: Path = Path("PATH"), classes: Collection[str] = ()) -> None:
        super().__init__(path)
        self.classes = set(classes)
        self.declared: tuple[str, ...] = ()  # the classes in their order, if the files give it

    def column(self, columns: TableColumns, declared: Collection[str] = ()) -> str | None:
        """Return the name of the label column, or None. Refuse if several disagree.

        The first test that any column passes decides, from being named in the path down to being the only column.
        `declared` are the columns for which the file itself lists classes.
        """
        names = [name for name, cells in columns.items() if not is_split_column(cells)]
        names = [name for name in names if name.strip().lower() not in INDEX_HEADERS] or names
        label_like = [name for name in names if is_label_header(name) and name.strip().lower() != "y"]
        found = (
            self.named(columns)
            or [name for name in names if name.strip().lower() in ("label", "labels")]
            or [name for name in label_like if _last_word(name) in ("id", "index") or not _is_metadata(name)]
            or [name for name in names if name in declared or name.strip().lower() in ("choice", "truth")]
            or [name for name in names if name.strip().lower() == "y" and "x" not in map(str.lower, names)]
            or [name for name in names if set(columns[name]) <= self.classes and not "".join(columns[name]).isdecimal()]
            or [name for name in names if self.may_be_labels(name, columns[name])]
            or [name for name in names if len(names) == 1 and not NEVER_LABELS.fullmatch(_last_word(name))]
        )
        if not found:
            return None
        # Columns such as class_id and class_name are equivalent. Prefer a declared one, then one of words.
        first, *others = sorted(found, key=lambda name: (name not in declared, "".join(columns[name]).isdecimal()))
        conflicting = [name for name in others if not are_equivalent(columns[first], columns[name])]
        return self.one_of("its labels", [first, *conflicting])

    def may_be_labels(self, name: str, cells: list[str]) -> bool:
        """Return whether a column could hold labels: its values repeat, are mostly codes, or include a known class."""
        filled = [cell for cell in cells if cell]
        distinct = set(filled)
        if _is_metadata(name) or all(map(DATE.match, distinct)):
            return False
        are_codes = len(distinct) > 1 and sum(bool(CODE.fullmatch(cell)) for cell in distinct) > len(distinct) / 2
        return 1 < len(set(cells)) < len(cells) or are_codes or bool(distinct & self.classes)

    def texts(self, cells: list[str], are_as_shown: bool = False) -> list[str]:
        """Return each cell's label as it is written, or "" where the cell marks a missing value.

        A column of whole floats becomes integers, because programs write the class 17 as 17.0. `are_as_shown` turns
        that off for a workbook, which shows 17.0 only if a person chose that format.
        """
        for cell in cells:
            value, is_unrendered, number_format = cell.partition(UNRENDERED)
            if is_unrendered:
                raise UserError(
                    f"the label {value} has the format {number_format!r}, which edl cannot render. "
                    "Save the sheet as CSV, which holds what you see"
                )
        texts = {cell: _plain(cell) for cell in set(cells)}
        if any(LIST_OF_LABELS.fullmatch(text) for text in texts):
            raise UserError(f"{MULTI_LABEL_MESSAGE}. Keep one in each cell")
        has_symbols = any(re.fullmatch(r"[^\w?–—-]", text) for text in texts.values())
        for cell, text in texts.items():
            is_missing = NO_LABEL.fullmatch(text) or (NO_LABEL_MARK.fullmatch(text) and not has_symbols)
            if is_missing and text not in self.classes and not self.named([text]):
                texts[cell] = ""
        if not are_as_shown and all(WHOLE_FLOAT.fullmatch(text) for text in texts.values() if text):
            texts = {cell: whole_number(text) for cell, text in texts.items()}
        return [texts[cell] for cell in cells]


def whole_number(label: str) -> str:
    """Return "17" for "17.0" or "1.7e+01", and any label that is not a whole number unchanged."""
    if not re.fullmatch(r"-?\d+([.,]\d+)?[eE][+-]?\d\d?|-?\d+[.,]\d+", label):
        return label
    number = float(label.replace(",", "."))
    return str(int(number)) if number.is_integer() else label


def as_cell(value: object) -> str:
    """Return a JSON or Parquet value as a cell's text. A list of one item becomes that item."""
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list):
        return str(list(map(str, value)))
    return "" if value is None else str(value)


def _is_metadata(header: str) -> bool:
    """Return whether a column's name suggests metadata, such as a width or an annotator, rather than a class."""
    return any(words.fullmatch(_last_word(header)) for words in (NEVER_LABELS, SELDOM_LABELS))


def _last_word(header: str) -> str:
    return name_words(header.strip())[-1]


def _plain(cell: str) -> str:
    """Normalize full-width characters and unusual spaces. Unlike full NFKC, this leaves m² as it is."""
    narrow = re.sub("[\uff00-\uffef]+|\\s", lambda found: unicodedata.normalize("NFKC", found[0]), cell)
    return unicodedata.normalize("NFC", narrow).strip()
