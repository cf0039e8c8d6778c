"""Which column holds the labels, and what its cells say."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path

from edl.data.formats.naming import INDEX_HEADERS, are_alike, is_split_column, names_a_label, words_of
from edl.data.formats.selector import Selector
from edl.errors import UserError

TableColumns = Mapping[str, list[str]]

SEVERAL = "these look like several labels an image, and a model gives each image one"
# By the last word of its name, a column may be about the file or its labelling: surely, or unless it is the only one.
NEVER_LABELS = re.compile(r"width|height|bytes|date|time|timestamp|at|scanned|created|modified|taken|url|path|hash")
SELDOM_LABELS = re.compile(
    r"id|index|size|by|annotator|writer|author|source|batch|fold|agreement|licen[cs]e|notes?|comments?|confidence|score"
)
DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\1\d\d")
CODE = re.compile(r"[\d\s.,'/-]+|(?=.*\d).{1,12}")  # which may differ for every image, as a class cannot
NO_LABEL = re.compile(r"NA|N/A|n/a|NaN|nan|-?inf|NULL|null|<NA>|#[A-Z/0]+[!?]|#N/A")
NO_LABEL_MARK = re.compile(r"\?+|[-–—]+")  # unless other signs are classes too
UNSHOWN = "\0format:"  # in a workbook's cell whose look cannot be told, between its value and its format
WHOLE_FLOAT = re.compile(r"(-?\d+)[.,](0|0{4,})|-?\d(\.\d+)?[eE]\+\d\d")  # how programs write 17


class Labelling(Selector):
    """`classes` are those of the model, if there is one."""

    def __init__(self, path: Path = Path("PATH"), classes: Collection[str] = ()) -> None:
        super().__init__(path)
        self.classes = set(classes)
        self.declared: tuple[str, ...] = ()  # the classes in their order, if the files give it

    def column(self, columns: TableColumns, declared: Collection[str] = ()) -> str | None:
        """The one that is called a label, or else the only one that can be. The file calls `declared` ones classes."""
        names = [name for name, cells in columns.items() if not is_split_column(cells)]
        names = [name for name in names if name.strip().lower() not in INDEX_HEADERS] or names
        labelish = [name for name in names if names_a_label(name) and name.strip().lower() != "y"]
        found = (
            self.named(columns)
            or [name for name in names if name.strip().lower() in ("label", "labels")]
            or [name for name in labelish if _last_word(name) in ("id", "index") or not _is_of_the_file(name)]
            or [name for name in names if name in declared or name.strip().lower() in ("choice", "truth")]
            or [name for name in names if name.strip().lower() == "y" and "x" not in map(str.lower, names)]
            or [name for name in names if set(columns[name]) <= self.classes and not "".join(columns[name]).isdecimal()]
            or [name for name in names if self.may_be_labels(name, columns[name])]
            or [name for name in names if len(names) == 1 and not NEVER_LABELS.fullmatch(_last_word(name))]
        )
        if not found:
            return None
        # Columns such as class_id and class_name say the same, and words say it better.
        first, *others = sorted(found, key=lambda name: (name not in declared, "".join(columns[name]).isdecimal()))
        rivals = [name for name in others if not are_alike(columns[first], columns[name])]
        return self.one_of("its labels", [first, *rivals])

    def may_be_labels(self, name: str, cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell]
        distinct = set(filled)
        if _is_of_the_file(name) or all(map(DATE.match, distinct)):
            return False
        are_codes = len(distinct) > 1 and sum(bool(CODE.fullmatch(cell)) for cell in distinct) > len(distinct) / 2
        return 1 < len(set(cells)) < len(cells) or are_codes or bool(distinct & self.classes)

    def texts(self, cells: list[str], are_as_shown: bool = False) -> list[str]:
        """Each label as it is written, and empty where a cell says that there is none.

        Programs write the class 17 as 17.0, but a workbook shows that only if a person chose so: `are_as_shown`.
        """
        for cell in cells:
            value, is_unshown, number_format = cell.partition(UNSHOWN)
            if is_unshown:
                raise UserError(
                    f"the label {value} has the format {number_format!r}, and how that shows cannot be told here. "
                    "Save the sheet as CSV, which holds what you see"
                )
        texts = {cell: _plain(cell) for cell in set(cells)}
        if any(re.fullmatch(r"""(\{"choices": *)?\[ *(["']).*\2 *, *\2.*\2 *\]\}?""", text) for text in texts):
            raise UserError(f"{SEVERAL}. Keep one in each cell")
        has_signs = any(re.fullmatch(r"[^\w?–—-]", text) for text in texts.values())
        for cell, text in texts.items():
            is_missing = NO_LABEL.fullmatch(text) or (NO_LABEL_MARK.fullmatch(text) and not has_signs)
            if is_missing and text not in self.classes and not self.named([text]):
                texts[cell] = ""
        if not are_as_shown and all(WHOLE_FLOAT.fullmatch(text) for text in texts.values() if text):
            texts = {cell: whole_number(text) for cell, text in texts.items()}
        return [texts[cell] for cell in cells]


def whole_number(label: str) -> str:
    """17 for 17.0 or 1.7e+01."""
    if not re.fullmatch(r"-?\d+([.,]\d+)?[eE][+-]?\d\d?|-?\d+[.,]\d+", label):
        return label
    number = float(label.replace(",", "."))
    return str(int(number)) if number.is_integer() else label


def as_cell(value: object) -> str:
    """Of a value in JSON or Parquet. A list of one is that one."""
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list):
        return str(list(map(str, value)))
    return "" if value is None else str(value)


def _is_of_the_file(header: str) -> bool:
    return any(words.fullmatch(_last_word(header)) for words in (NEVER_LABELS, SELDOM_LABELS))


def _last_word(header: str) -> str:
    return words_of(header.strip())[-1]


def _plain(cell: str) -> str:
    """Only the width of letters and spaces is evened out: m² stays m²."""
    narrow = re.sub("[\uff00-\uffef]+|\\s", lambda found: unicodedata.normalize("NFKC", found[0]), cell)
    return unicodedata.normalize("NFC", narrow).strip()
