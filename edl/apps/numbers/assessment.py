"""A model's readings of pictures that are labelled with whole numbers."""

import string
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from edl.apps.numbers.decoding import digits_of, without_grouping
from edl.apps.numbers.reading import is_reader, read_numbers, reads_numbers
from edl.apps.numbers.readings import Reading, ReadPicture
from edl.apps.numbers.tables.samples import sampled_cells
from edl.core.rule import Rule
from edl.evaluation.metrics import expected_calibration_error
from edl.formats.blocks import Block
from edl.formats.reviews import reviews_at
from edl.formats.streams import Pixels
from edl.loading.class_names import are_numbers
from edl.loading.own_data import labelled_reader
from edl.models.classifier import Classifier

MOST_MISTAKES = 24
THUMBNAIL = (48, 16)


@dataclass(frozen=True)
class NumberAssessment:
    rule: Rule
    readings: list[Reading]
    truths: list[str]
    thumbnails: Tensor  # by which identical pictures are known
    mistakes: list[tuple[ReadPicture, str]]  # the least doubted, with their truths
    are_labels_complete: bool = False  # as a review's are: one of digits alone then says that there are no marks

    @classmethod
    def at(cls, classifier: Classifier, path: Path, test_only: bool) -> Self:
        """Read the labelled images at a path. A reviewed sample of cells is read in its tables."""
        reviews = reviews_at(path)
        if is_reader(classifier) and reviews and all(review.is_sample_of_cells for review in reviews):
            cells = (sampled_cells(classifier, each.standing_decisions(), Path(each.name)) for each in reviews)
            return cls.of_readings(classifier, chain.from_iterable(cells), are_labels_complete=True)
        reader = labelled_reader(classifier.form, ())
        reader.includes_unfiled = True
        assessment = cls.of(classifier, reader.read_labelled(path.expanduser(), test_only), bool(reviews))
        reader.skipped.tell()
        return assessment

    @classmethod
    def of(cls, classifier: Classifier, blocks: Iterable[Block], are_labels_complete: bool = False) -> Self:
        labels: list[str] = []

        def noted(block: Block) -> Block:
            labels.extend(block.labels or [])
            return block

        read = ((seen, labels[row]) for row, seen in enumerate(read_numbers(classifier, map(noted, blocks))))
        return cls.of_readings(classifier, read, are_labels_complete)

    @classmethod
    def of_readings(
        cls, classifier: Classifier, labelled: Iterable[tuple[ReadPicture, str]], are_labels_complete: bool
    ) -> Self:
        readings, thumbnails, truths = [], [], []
        mistakes: list[tuple[ReadPicture, str]] = []
        for seen, label in labelled:
            readings.append(seen.reading)
            thumbnails.append(thumbnail_of(Image.fromarray(seen.picture)))
            truths.append(without_grouping(label))
            if not is_right(seen.reading, truths[-1], are_labels_complete):
                mistakes.append((seen, truths[-1]))
                mistakes.sort(key=lambda mistake: mistake[0].reading.doubt)
                del mistakes[MOST_MISTAKES:]
        stacked = torch.from_numpy(np.stack(thumbnails))
        return cls(classifier.rule, readings, truths, stacked, mistakes, are_labels_complete)

    def judged(self, rule: Rule) -> Self:
        """Under a rule that has a promise on numbers."""

        def again(reading: Reading) -> Reading:
            reason = reading.reason if reading.doubt == 1 else rule.number_reason(reading.uncertainty, reading.doubt)
            return replace(reading, unknown=bool(reason), reason=reason)

        mistakes = [(seen._replace(reading=again(seen.reading)), truth) for seen, truth in self.mistakes]
        return replace(self, rule=rule, readings=list(map(again, self.readings)), mistakes=mistakes)

    def where(self, kept: list[bool]) -> Self:
        readings, truths = list(compress(self.readings, kept)), list(compress(self.truths, kept))
        return replace(self, readings=readings, truths=truths, thumbnails=self.thumbnails[torch.tensor(kept)])

    @property
    def wrong(self) -> list[bool]:
        pairs = zip(self.readings, self.truths, strict=True)
        return [not is_right(reading, truth, self.are_labels_complete) for reading, truth in pairs]

    @cached_property
    def results(self) -> dict[str, Any]:
        """In the shape of those for single images, with a number's length in place of a class."""
        wrong, answered = np.array(self.wrong), ~np.array([reading.unknown for reading in self.readings])
        lengths = np.array([len(digits_of(truth)) for truth in self.truths])
        columns = {"images": lengths >= 0, "right": ~wrong, "answered": answered, "answered_wrongly": answered & wrong}
        u, doubts = (np.array([getattr(each, name) for each in self.readings]) for name in ("uncertainty", "doubt"))
        test = {
            "images": len(wrong),
            "accuracy": float(1 - wrong.mean()),
            "coverage": float(answered.mean()),
            "accuracy_when_answered": float(1 - wrong[answered].mean()) if answered.any() else None,
            "ece": expected_calibration_error(torch.tensor(1 - doubts), torch.tensor(~wrong)),
            "u_right": float(u[~wrong].mean()) if not wrong.all() else None,
            "u_wrong": float(u[wrong].mean()) if wrong.any() else None,
        }
        classes = {
            f"{length} digits": {key: int((chosen & (lengths == length)).sum()) for key, chosen in columns.items()}
            for length in np.unique(lengths).tolist()
        }
        return {
            "of_numbers": True,
            "threshold": self.rule.threshold,
            "promises": self.rule.promises,
            "test": test,
            "classes": classes,
            "skipped": {},
            "warnings": [],
        }


def holds_numbers(path: Path, classifier: Classifier) -> bool:
    """Whether the labels there are numbers of several digits, for a model whose classes are single ones."""
    names = classifier.spec.class_names
    if is_reader(classifier) or not reads_numbers(classifier) or not set(string.digits) <= set(names):
        return False
    labels = labelled_reader(classifier.form, names).first_labels(path.expanduser())
    return are_numbers(labels, names)


def read_as(reading: Reading, truth: str, is_complete: bool) -> str:
    """What is compared with this label. Unless it is known to be complete, one of digits says nothing of marks."""
    return digits_of(reading.written) if truth.isdecimal() and not is_complete else reading.written


def is_right(reading: Reading, truth: str, is_complete: bool = False) -> bool:
    """A point after a number, as in "12.", says nothing."""
    return read_as(reading, truth, is_complete) == truth.rstrip(".,")


def thumbnail_of(picture: Image.Image) -> Pixels:
    return np.asarray(picture.convert("L").resize(THUMBNAIL))
