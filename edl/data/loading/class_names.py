"""Turning a set's labels into class names: ordering them, and merging different spellings."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from urllib.parse import unquote

import numpy as np

from edl.console import warn
from edl.data.dataset import Dataset
from edl.data.formats.label_columns import MULTI_LABEL_MESSAGE, whole_number
from edl.data.images import ImageSet

ONE_DIGIT = re.compile(r"0*\d([.,]00?)?")
MIN_IMAGES_PER_CLASS = 3  # a label with fewer images than this is probably a typo


def in_order(labels: Iterable[str], declared: Sequence[str] = ()) -> list[str]:
    """Return the distinct labels in their `declared` order, or else numbers in numeric order and then words."""
    names = set(labels)
    if names <= set(declared):
        return sorted(names, key=declared.index)
    numbers = sorted((name for name in names if name.isdecimal()), key=lambda name: (len(name), name))
    return numbers + sorted(names - set(numbers))


def match_classes(found: Dataset, names: list[str]) -> Dataset:
    """Renumber an unsplit set to match a model's class `names`, which keep their indices. New classes follow."""
    keys = [_name_key(name) for name in names]
    by_key = {key: name for key, name in zip(keys, names, strict=True) if keys.count(key) == 1}
    labels = set(found.train.truths)
    spellings = {}
    for label in labels - set(names):
        case_matters = len(label) == 1 and label.swapcase() in labels
        if not case_matters and _name_key(label) in by_key:
            spellings[label] = by_key[_name_key(label)]
    images = _respelt(found.train, spellings)
    new = [name for name in in_order(images.truths, found.class_names) if name not in names]
    return replace(Dataset.unsplit(images, names + new, found.preprocessing, found.notes), files=found.files)


def with_spellings_merged(images: ImageSet) -> tuple[ImageSet, list[str]]:
    """Merge labels that are variant spellings of one class. Return the images and a note on each case.

    `Seven` among many `seven`s is merged, and so is `Shirt` in one split with `shirt` in another. `A` and `a` are not.
    """
    counts = Counter(images.truths)
    present = set(zip(images.truths, images.splits, strict=True))
    commonest: dict[str, str] = {}
    spellings, notes = {}, []
    for name, count in counts.most_common():
        usual = commonest.setdefault(_spelling_key(name), name)
        if usual == name:
            continue
        shares_a_split = any((usual, split) in present for label, split in present if label == name)
        may_be_a_class = shares_a_split and count >= MIN_IMAGES_PER_CLASS
        if may_be_a_class and len(name) == 1:
            continue
        if may_be_a_class and usual.casefold() != name.casefold():
            notes.append(f"{usual!r} and {name!r} are taken as two classes. If they are one, spell them alike.")
        else:
            spellings[name] = usual
            notes.append(f"{name!r} ({count:,}) is read as {usual!r} ({counts[usual]:,}).")
    return _respelt(images, spellings), notes


def warn_if_multi_label(names: Sequence[str]) -> None:
    """Warn if the class names look like combinations of a few tags, such as `one thick`, `two thick`, `two thin`."""
    tags = {name: re.findall(r"[^\s,;|]+", name) for name in names if re.search(r"[^\W\d]", name)}
    compound = [name for name in tags if len(tags[name]) > 1]
    is_made_of_others = any(set(tags[name]) <= tags.keys() for name in compound)
    distinct_tags = {tag for each in tags.values() for tag in each}
    if compound and (is_made_of_others or len(distinct_tags) <= len(tags)):
        warn(f"Labels such as {compound[0]!r}: {MULTI_LABEL_MESSAGE}. Each combination is taken as a class of its own.")


def _respelt(images: ImageSet, spellings: dict[str, str]) -> ImageSet:
    return replace(images, truths=np.array([spellings.get(truth, truth) for truth in images.truths], dtype=object))


def _name_key(name: str) -> str:
    """Normalise a class name for matching: 007 and 7.00 become 7, and %2F in a folder's name becomes a slash."""
    name = whole_number(name) if re.fullmatch(r"\d[.,]00?", name) else name
    return str(int(name)) if name.isdecimal() and len(name) < 20 else _spelling_key(unquote(name))


def _spelling_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.strip().casefold())


def are_numbers(labels: Sequence[str], classes: Collection[str]) -> bool:
    """Return whether the labels look like multi-digit numbers rather than classes.

    All must be numeric, and most must have several digits and be none of `classes`.
    """
    n_multi_digit = sum(not ONE_DIGIT.fullmatch(label) and label not in classes for label in labels)
    is_numeric = all(re.fullmatch(r"[\d\s.,'/-]*\d[\d\s.,'/-]*", label) for label in labels)
    return is_numeric and n_multi_digit > len(labels) / 2
