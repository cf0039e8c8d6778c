"""What the names of columns, files and folders say: which is the label, and which split is meant."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from edl.errors import UserError

LABEL_HEADERS = {"label", "labels", "class", "target", "y", "digit", "category"}
INDEX_HEADERS = {"", "id", "imageid", "image_id", "index", "unnamed: 0", "__index_level_0__"}
SPLIT_WORDS = {"train": "train training", "valid": "val valid validation dev", "test": "test testing t10k holdout"}
SPLITS = {word: split for split, words in SPLIT_WORDS.items() for word in words.split()}


def words_of(name: str) -> list[str]:
    """Of `seg_train`, `TestSet`, `testset` and `train2017` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|(?:sets?|data|images)\b)|(?<=[a-zA-Z]{2})(?=\d)", " ", name)
    return re.split(r"[\W_]+", spaced.lower())


def split_named(name: str) -> str:
    found = {SPLITS[word] for word in words_of(name) if word in SPLITS}
    return found.pop() if len(found) == 1 else ""


def is_split_column(values: Sequence[object]) -> bool:
    distinct = {str(value).strip().lower() for value in values} - {""}
    return bool(distinct) and distinct <= SPLITS.keys()


def names_a_label(header: str) -> bool:
    return bool(LABEL_HEADERS & set(words_of(header)))


def label_column(columns: Mapping[str, Sequence[object]]) -> str | None:
    """The one that is called a label, or else the only one that can be."""
    names = [name for name, values in columns.items() if not is_split_column(values)]
    names = [name for name in names if name.strip().lower() not in INDEX_HEADERS] or names
    candidates = (
        [name for name in names if name.strip().lower() in ("label", "labels")]
        or [name for name in names if names_a_label(name) and name.strip().lower() != "y"]
        or [name for name in names if name.strip().lower() == "y" and "x" not in map(str.lower, names)]
        or [name for name in names if 1 < len(set(columns[name])) < len(columns[name])]
        or [name for name in names if len(names) == 1]
    )
    # Columns such as class_id and class_name say the same, and words say it better.
    candidates.sort(key=lambda name: all(str(value).isdecimal() for value in columns[name]))
    if any(not are_alike(columns[candidates[0]], columns[name]) for name in candidates[1:]):
        raise UserError(f"its labels could be {' or '.join(map(repr, candidates))}. Name the right column 'label'")
    return candidates[0] if candidates else None


def are_alike(first: Sequence[object], second: Sequence[object]) -> bool:
    """Whether two columns part the rows into the same groups."""
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def plain_label(label: str) -> str:
    """A spreadsheet, pandas or numpy may have written the label 17 as 17.0 or 1.7e+01."""
    label = unicodedata.normalize("NFKC", label).strip()
    if not re.fullmatch(r"-?\d+[.,]\d+([eE][+-]?\d\d?)?", label):
        return label
    number = float(label.replace(",", "."))
    return str(int(number)) if number.is_integer() else label
