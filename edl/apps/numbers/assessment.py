"""A model's readings of pictures that are labelled with whole numbers."""

import string
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from edl.apps.numbers.decoding import GROUPING, digits_of
from edl.apps.numbers.reading import is_reader, read_numbers, reads_numbers
from edl.apps.numbers.readings import Reading, ReadPicture
from edl.core.rule import Rule
from edl.evaluation.metrics import expected_calibration_error
from edl.formats.blocks import Block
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

    @classmethod
    def at(cls, classifier: Classifier, path: Path, test_only: bool) -> Self:
        reader = labelled_reader(classifier.form, ())
        assessment = cls.of(classifier, reader.read_labelled(path.expanduser(), test_only))
        reader.skipped.tell()
        return assessment

    @classmethod
    def of(cls, classifier: Classifier, blocks: Iterable[Block]) -> Self:
        readings, thumbnails = [], []
        truths: list[str] = []
        mistakes: list[tuple[ReadPicture, str]] = []

        def noted(block: Block) -> Block:
            truths.extend(GROUPING.sub("", label) for label in block.labels or [])
            return block

        for number, seen in enumerate(read_numbers(classifier, map(noted, blocks))):
            readings.append(seen.reading)
            thumbnails.append(thumbnail_of(Image.fromarray(seen.picture)))
            if not is_right(seen.reading, truths[number]):
                mistakes.append((seen, truths[number]))
                mistakes.sort(key=lambda mistake: mistake[0].reading.doubt)
                del mistakes[MOST_MISTAKES:]
        return cls(classifier.rule, readings, truths, torch.from_numpy(np.stack(thumbnails)), mistakes)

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
        return [not is_right(reading, truth) for reading, truth in zip(self.readings, self.truths, strict=True)]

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


def read_as(reading: Reading, truth: str) -> str:
    """What is compared with this label: one of digits alone says nothing of marks."""
    return reading.text if truth.isdecimal() else reading.written


def is_right(reading: Reading, truth: str) -> bool:
    """A point after a number, as in "12.", says nothing."""
    return read_as(reading, truth) == truth.rstrip(".,")


def thumbnail_of(picture: Image.Image) -> Pixels:
    return np.asarray(picture.convert("L").resize(THUMBNAIL))
