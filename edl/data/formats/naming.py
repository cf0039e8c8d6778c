"""What the names of columns, files and folders say."""

import re
from collections.abc import Sequence

LABEL_HEADERS = {"label", "labels", "class", "target", "y", "digit", "category"}
INDEX_HEADERS = {"", "id", "imageid", "image_id", "index", "unnamed: 0", "__index_level_0__"}
IMAGE_WORDS = {"x", "image", "images", "imgs", "data", "pixels"}  # of an array
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
SPLIT_WORDS = {"train": "train training", "valid": "val valid validation dev", "test": "test testing t10k holdout"}
SPLITS = {word: split for split, words in SPLIT_WORDS.items() for word in words.split()}


def words_of(name: str) -> list[str]:
    """Of `seg_train`, `TestSet`, `testset` and `train2017` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|(?:sets?|data|images)\b)|(?<=[a-zA-Z]{2})(?=\d)", " ", name)
    return re.split(r"[\W_]+", spaced.lower())


def array_words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.lower()))


def split_named(name: str) -> str:
    found = {SPLITS[word] for word in words_of(name) if word in SPLITS}
    return found.pop() if len(found) == 1 else ""


def is_split_column(values: Sequence[str]) -> bool:
    distinct = {value.strip().lower() for value in values} - {""}
    return bool(distinct) and distinct <= SPLITS.keys()


def names_a_label(header: str) -> bool:
    return bool(LABEL_HEADERS & set(words_of(header)))


def are_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two columns part the rows into the same groups, rather than each into one of its own."""
    groups = len(set(first))
    is_same_parting = len(set(zip(first, second, strict=False))) == groups == len(set(second))
    return is_same_parting and (groups < len(first) or first == second)
