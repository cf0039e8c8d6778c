"""A user's labelled images, set against a model: in its form, and matched to its classes by name."""

from pathlib import Path
from typing import NamedTuple

from edl.console import say, warn
from edl.data.form import INVERTED, check_prepare_mode
from edl.data.imageset import Sample
from edl.data.own_data import read_own, spelling_key
from edl.errors import UserError, printable
from edl.models.classifier import Classifier


class Matched(NamedTuple):
    familiar: Sample
    strangers: Sample  # of classes that the model lacks


def read_sample(path: Path, classifier: Classifier, prepare: str, test_only: bool) -> Matched:
    """With `test_only`, a source that has a test split and others gives that split alone."""
    names = classifier.spec.class_names
    own = read_own(path.expanduser(), classifier.form, expected=names, prepare=check_prepare_mode(prepare))
    if test_only and "test" in own.splits and set(own.splits) != {"test"}:
        own.notes.append(f"Only its test split is scored: {own.splits.count('test'):,} of {len(own.splits):,} images.")
        own = own.where(split == "test" for split in own.splits)
    if prepare == "auto" and classifier.form.looks_inverted(own.images[:1000].numpy()):
        warn(INVERTED)
    keys = [_key(name) for name in names]
    alike = {key: name for key, name in zip(keys, names, strict=True) if keys.count(key) == 1}
    # A letter's case is its meaning, where the other case is there too.
    ours = {
        label: label
        if label in names
        else None
        if len(label) == 1 and label.swapcase() in own.labels
        else alike.get(_key(label))
        for label in set(own.labels)
    }
    if not any(ours.values()):
        raise UserError(
            f"No class of {path} ({', '.join(own.class_names[:10])}) is one of the model's ({', '.join(names[:10])}). "
            "Name them alike, or give a set of other things to edl evaluate --unfamiliar."
        )
    if lacking := [label for label in own.class_names if not ours[label]]:
        own.notes.append(f"The model lacks {', '.join(lacking[:20])}, so those images count as unfamiliar.")
    for note in own.notes:
        say(printable(note))
    whole = Sample(own.images, own.sources, [ours[label] or label for label in own.labels])
    is_known = [bool(ours[label]) for label in own.labels]
    return Matched(whole.where(is_known), whole.where(not known for known in is_known))


def _key(name: str) -> str:
    return str(int(name)) if name.isdecimal() and len(name) < 20 else spelling_key(name)
