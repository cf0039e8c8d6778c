"""Score a reader on images that are labelled with whole numbers."""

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

from edl.apps.numbers.alphabet import digits_of, without_grouping
from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.results import ReadImage, Reading
from edl.apps.numbers.rule import ReaderRule
from edl.apps.numbers.tables.sampled_cells import sampled_cells
from edl.data.formats.blocks import Block
from edl.data.formats.reviews import reviews_at
from edl.data.formats.streams import Pixels
from edl.data.loading.own_data import labelled_loader
from edl.evaluation.results import group_counts, selective_metrics

MAX_MISTAKES = 24
THUMBNAIL_SHAPE = (16, 48)


@dataclass(frozen=True)
class NumberAssessment:
    """A reader's readings of a set of images, with their true labels."""

    rule: ReaderRule
    readings: list[Reading]
    truths: list[str]
    thumbnails: Tensor  # for recognising duplicate images
    mistakes: list[tuple[ReadImage, str]]  # the most confident ones, with their labels
    are_labels_complete: bool = False  # True for a review's labels, where digits alone mean that there are no marks

    @classmethod
    def at(cls, model: NumberReader, path: Path, test_only: bool) -> Self:
        """Read the labelled images at a path. A reviewed sample of cells is read in its tables."""
        reviews = reviews_at(path)
        if reviews and all(review.is_sample_of_cells for review in reviews):
            cells = (sampled_cells(model, each.standing_decisions(), Path(each.name)) for each in reviews)
            return cls.of_readings(model, chain.from_iterable(cells), are_labels_complete=True)
        loader = labelled_loader(model.decoding(), ())
        loader.includes_unfiled = True
        assessment = cls.of(model, loader.read_labelled(path.expanduser(), test_only), bool(reviews))
        loader.skipped.tell()
        return assessment

    @classmethod
    def of(cls, model: NumberReader, blocks: Iterable[Block], are_labels_complete: bool = False) -> Self:
        labels: list[str] = []

        def collect_labels(block: Block) -> Block:
            labels.extend(block.labels or [])
            return block

        read = ((seen, labels[row]) for row, seen in enumerate(model.answer(map(collect_labels, blocks))))
        return cls.of_readings(model, read, are_labels_complete)

    @classmethod
    def of_readings(
        cls, model: NumberReader, labelled: Iterable[tuple[ReadImage, str]], are_labels_complete: bool
    ) -> Self:
        readings, thumbnails, truths = [], [], []
        mistakes: list[tuple[ReadImage, str]] = []
        for seen, label in labelled:
            readings.append(seen.reading)
            thumbnails.append(thumbnail_of(seen.image))
            truths.append(without_grouping(label))
            if not is_right(seen.reading, truths[-1], are_labels_complete):
                mistakes.append((seen, truths[-1]))
                mistakes.sort(key=lambda mistake: mistake[0].reading.doubt)
                del mistakes[MAX_MISTAKES:]
        stacked = torch.from_numpy(np.stack(thumbnails))
        return cls(model.rule, readings, truths, stacked, mistakes, are_labels_complete)

    def judged(self, rule: ReaderRule) -> Self:
        """Return the same readings under another decision rule."""

        def rejudged(reading: Reading) -> Reading:
            reason = reading.reason if reading.doubt == 1 else rule.reason_for(reading.uncertainty, reading.doubt)
            return replace(reading, unknown=bool(reason), reason=reason)

        mistakes = [(seen._replace(reading=rejudged(seen.reading)), truth) for seen, truth in self.mistakes]
        return replace(self, rule=rule, readings=list(map(rejudged, self.readings)), mistakes=mistakes)

    def where(self, kept: list[bool]) -> Self:
        """Return the subset that a mask keeps."""
        readings, truths = list(compress(self.readings, kept)), list(compress(self.truths, kept))
        return replace(self, readings=readings, truths=truths, thumbnails=self.thumbnails[torch.tensor(kept)])

    @property
    def wrong(self) -> list[bool]:
        pairs = zip(self.readings, self.truths, strict=True)
        return [not is_right(reading, truth, self.are_labels_complete) for reading, truth in pairs]

    @cached_property
    def results(self) -> dict[str, Any]:
        """The metrics, in the format of a classifier's, with a number's length in place of its class."""
        correct = ~torch.tensor(self.wrong)
        unknown = torch.tensor([reading.unknown for reading in self.readings])
        u = torch.tensor([reading.uncertainty for reading in self.readings], dtype=torch.float64)
        doubts = torch.tensor([reading.doubt for reading in self.readings], dtype=torch.float64)
        lengths, groups = torch.tensor([len(digits_of(truth)) for truth in self.truths]).unique(return_inverse=True)
        names = [f"{length} digits" for length in lengths.tolist()]
        return {
            "of_numbers": True,
            "threshold": self.rule.threshold,
            "promises": self.rule.guarantees,
            "test": selective_metrics(correct, unknown, 1 - doubts, u),
            "classes": group_counts(groups, names, correct, unknown),
            "skipped": {},
            "warnings": [],
        }


def read_as(reading: Reading, truth: str, is_complete: bool) -> str:
    """Return the text to compare with a label: only the digits, if the label has no marks and may be incomplete.

    Any other label may give all that is written, or only its number.
    """
    if truth.isdecimal() and not is_complete:
        return digits_of(reading.written)
    return reading.text if reading.text and reading.text == truth.rstrip(".,") else reading.written


def is_right(reading: Reading, truth: str, is_complete: bool = False) -> bool:
    """Return whether a reading matches its label. A label's trailing point or comma, as in "12.", is ignored."""
    return read_as(reading, truth, is_complete) == truth.rstrip(".,")


def thumbnail_of(pixels: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(pixels).convert("L").resize(THUMBNAIL_SHAPE[::-1]))
