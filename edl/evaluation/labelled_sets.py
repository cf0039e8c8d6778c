"""Read a user's labelled images for scoring: preprocessed for the model, and matched to its classes by name."""

import string
from pathlib import Path

from edl.console import say
from edl.data.dataset import Dataset
from edl.data.formats.reviews import NO_ANSWER
from edl.data.images import ImageSet
from edl.data.loading.class_names import are_numbers, match_classes
from edl.data.loading.own_data import labelled_loader, read_own
from edl.errors import UserError, printable
from edl.models.classifier import Classifier
from edl.models.predictor import CANNOT_READ_NUMBERS


def read_sample(path: Path, classifier: Classifier, prepare: str, test_only: bool) -> ImageSet:
    """Read the labelled images at `path`. A class that the model lacks gets the label `NO_CLASS`.

    With `test_only`, keep only the test split, if the set has one.
    """
    names = classifier.spec.class_names
    if set(string.digits) <= set(names):
        first_labels = labelled_loader(classifier.preprocessing.decoding(), names).first_labels(path.expanduser())
        if are_numbers(first_labels, names):
            raise UserError(f"The labels of {path} are whole numbers. {CANNOT_READ_NUMBERS}")
    found = read_own(path.expanduser(), classifier.preprocessing, names, prepare=prepare, is_for_scoring=True)
    in_test = found.train.splits == "test"
    if test_only and in_test.any() and not in_test.all():
        note = f"Only its test split is scored: {in_test.sum():,} of {len(in_test):,} images."
        found = Dataset.unsplit(found.train[in_test], found.class_names, found.preprocessing, [*found.notes, note])

    found = match_classes(found, names)
    sample, lacking = found.train.numbered(names), found.class_names[len(names) :]
    if not (sample.labels >= 0).any():
        raise UserError(
            f"No class of {path} ({', '.join(lacking[:10])}) is one of the model's ({', '.join(names[:10])}). "
            "Give the classes the same names, or score it as an OOD set with edl evaluate --unfamiliar."
        )
    if NO_ANSWER in lacking:
        lacking.remove(NO_ANSWER)
        skipped = int((sample.truths == NO_ANSWER).sum())
        found.notes.append(f"{skipped:,} images were skipped in the review, so any answer to them counts as wrong.")
    if lacking:
        found.notes.append(f"The model lacks {', '.join(lacking[:20])}, so those images count as OOD.")
    for note in found.notes:
        say(printable(note))
    return sample
