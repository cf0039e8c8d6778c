"""A user's labelled images, set against a model: in its form, and matched to its classes by name."""

from pathlib import Path
from typing import NamedTuple

from edl.apps.photos.spool import loaded
from edl.console import say, warn
from edl.data.form import INVERTED, check_prepare_mode
from edl.data.imageset import Sample
from edl.errors import UserError, printable
from edl.loading.own_data import read_own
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
    if prepare == "auto" and classifier.form.looks_inverted(loaded(own.images[:100]).numpy()):
        warn(INVERTED)
    own = own.matched(names)
    if not set(own.labels) & set(names):
        raise UserError(
            f"No class of {path} ({', '.join(own.class_names[:10])}) is one of the model's ({', '.join(names[:10])}). "
            "Name them alike, or give a set of other things to edl evaluate --unfamiliar."
        )
    if lacking := [label for label in own.class_names if label not in names]:
        own.notes.append(f"The model lacks {', '.join(lacking[:20])}, so those images count as unfamiliar.")
    for note in own.notes:
        say(printable(note))
    is_known = [label in names for label in own.labels]
    return Matched(own.sample.where(is_known), own.sample.where(not known for known in is_known))
