"""Recognize labels, images and splits by the names of columns, arrays, files and folders."""

import re
from collections.abc import Sequence

LABEL_HEADERS = {"label", "labels", "class", "target", "y", "digit", "category"}
INDEX_HEADERS = {"", "id", "imageid", "image_id", "index", "unnamed: 0", "__index_level_0__"}
# Words in an array's name that say what it holds.
IMAGE_WORDS = {"x", "image", "images", "imgs", "data", "pixels"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
SPLIT_WORDS = {"train": "train training", "valid": "val valid validation dev", "test": "test testing t10k holdout"}
SPLITS = {word: split for split, words in SPLIT_WORDS.items() for word in words.split()}


def name_words(name: str) -> list[str]:
    """Split a name into lower-case words. It handles `seg_train`, `TestSet`, `testset` and `train2017` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|(?:sets?|data|images)\b)|(?<=[a-zA-Z]{2})(?=\d)", " ", name)
    return re.split(r"[\W_]+", spaced.lower())


def array_words(name: str) -> set[str]:
    """Return the lower-case words of an array's name, splitting only at punctuation and spaces."""
    return set(re.split(r"[\W_]+", name.lower()))


def split_in_name(name: str) -> str:
    """Return "train", "valid" or "test" if the name mentions exactly one split, and otherwise ""."""
    found = {SPLITS[word] for word in name_words(name) if word in SPLITS}
    return found.pop() if len(found) == 1 else ""


def is_split_column(values: Sequence[str]) -> bool:
    distinct = {value.strip().lower() for value in values} - {""}
    return bool(distinct) and distinct <= SPLITS.keys()


def is_label_header(header: str) -> bool:
    return bool(LABEL_HEADERS & set(name_words(header)))


def are_equivalent(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return whether two columns group the rows in the same way, as class_id and class_name do.

    Columns in which every value is unique count only if they are equal.
    """
    group_count = len(set(first))
    is_same_grouping = len(set(zip(first, second, strict=False))) == group_count == len(set(second))
    return is_same_grouping and (group_count < len(first) or first == second)
