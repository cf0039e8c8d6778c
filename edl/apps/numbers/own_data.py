"""Load a user's labelled images of numbers, split them, and locate their lines."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from edl.apps.numbers.alphabet import ALPHABET, FIGURES, without_grouping
from edl.apps.numbers.batches import UsersLines
from edl.apps.numbers.examples import LONGEST_TEXT
from edl.apps.numbers.inputs import images_among, in_grey, reader_decoding
from edl.apps.numbers.options import ReaderOptions
from edl.apps.numbers.recognition import Networks
from edl.apps.numbers.scoring import THUMBNAIL_SHAPE, thumbnail_of
from edl.apps.numbers.users_lines import UsersLine
from edl.console import progress
from edl.data.conventions import CURRENT, Conventions
from edl.data.dataset import Dataset
from edl.data.formats.blocks import Block
from edl.data.formats.entries import first_few
from edl.data.formats.streams import Pixels
from edl.data.holdout import SplitPlan, split_dataset
from edl.data.images import ImageSet
from edl.data.loading.own_data import labelled_loader
from edl.data.preprocessing.resize import Preprocessing, check_memory
from edl.data.stored_split import SplitLoader, StoredSplit
from edl.errors import UserError
from edl.runs.folder import RunFolder
from edl.runs.replay import refuse_without_replay, reopen_for_replay
from edl.runs.run_data import find_run_data
from edl.runs.seen import SeenImages

MIN_IMAGES = 10


@dataclass(frozen=True)
class NumberImages(Dataset):
    """A user's images of numbers. The splits hold thumbnails, for recognising duplicates, and texts as `truths`.

    The splits are empty for a reader that is trained on synthetic pages alone.
    """

    whole_images: dict[str, Pixels] = field(default_factory=dict)  # in grey, by source

    def description(self) -> list[str]:
        if not self.whole_images:
            return ["Images of numbers are synthesised from MNIST as training goes.", *self.notes]
        splits = f"{len(self.train):,} train, {len(self.valid):,} validate and {len(self.test):,} test"
        return [f"Found {len(self.whole_images):,} images of numbers: {splits}.", *self.notes]

    def fingerprint(self) -> int:
        """Return a checksum of the thumbnails, their texts and their split."""
        checksum = 0
        for part in (self.train, self.valid, self.test):
            texts = np.array([zlib.crc32(text.encode()) for text in part.truths], np.int64)
            checksum = zlib.crc32(np.asarray(part.images).tobytes() + texts.tobytes(), checksum)
        return checksum

    def labelled_images(self, part: ImageSet) -> list[Block]:
        pairs = zip(part.sources, part.truths, strict=True)
        return [Block(source, self.whole_images[source][None], labels=[truth]) for source, truth in pairs]


def open_images(
    options: ReaderOptions, conventions: Conventions = CURRENT, seen: SeenImages | None = None
) -> NumberImages:
    """Read and split the images of `dataset=`. `seen` are the images of the run being fine-tuned."""
    if options.dataset == "mnist":
        return _unsplit([])
    if conventions.split:
        return _read_stored(Path(options.dataset), conventions.split)
    found = _read_labelled(Path(options.dataset), conventions)
    if len(found.train) < MIN_IMAGES:
        raise UserError(f"{options.dataset} has {len(found.train)} images. Give at least {MIN_IMAGES}.")
    plan = SplitPlan(options.dataset, options.valid_samples, init=options.init, learnt=seen.fitted if seen else None)
    split = split_dataset(found, plan, conventions)
    return replace(found, train=split.train, valid=split.valid, test=split.test, notes=split.notes)


def reopen_images(folder: RunFolder, data: Path | None) -> NumberImages:
    """Read the images of a reader's run, split as they were then. `data` may be where they have moved to."""
    options = ReaderOptions().changed(folder.read_config())

    def read_at(place: Path, conventions: Conventions) -> NumberImages:
        return open_images(options.changed({"dataset": place}), conventions)

    return find_run_data(folder, options.dataset, data, read_at)


def replayed_images(init: str, data: Path | None, resumed: RunFolder | None) -> list[NumberImages]:
    """Read the images of the `init=` run, and of the earlier runs that it replayed."""
    found = []
    try:
        for folder in RunFolder.existing(init).lineage():
            run_options = ReaderOptions().changed(folder.read_config())
            found.append(reopen_for_replay(folder, data, reopen_images))
            if not run_options.replay:
                break
    except UserError as error:
        refuse_without_replay(init, error, resumed)
    return found


def users_lines(networks: Networks, own: NumberImages, replayed: list[NumberImages]) -> UsersLines:
    """Locate the number in each image, with the networks of the `init=` run."""
    parts = [(own, own.valid), *((each, each.train) for each in [own, *replayed])]
    lines = []
    with progress("Finding the numbers", sum(len(part) for _, part in parts)) as advance:
        for images, part in parts:
            for source, text in zip(part.sources, part.truths, strict=True):
                lines.append(UsersLine.found_in(networks, images.whole_images[source], text))
                advance(1, "")
    return UsersLines(train=lines[len(own.valid) :], valid=lines[: len(own.valid)])


def _read_labelled(path: Path, conventions: Conventions) -> NumberImages:
    """Read labelled images as one unsplit set. Refuse labels that are not numbers, and skip unspellable ones."""
    loader = labelled_loader(reader_decoding(), (), conventions)
    found = _unsplit(loader.read_labelled(path))
    whole = found.train
    if conventions.joins_digit_groups:
        texts = [re.sub(r"[\s']", "", label) for label in whole.truths]
    else:
        texts = list(map(without_grouping, whole.truths))
    invalid = {repr(text) for text in texts if not FIGURES.fullmatch(text) or len(text) > LONGEST_TEXT}
    if invalid:
        raise UserError(
            f"{path} has labels that are not numbers: {first_few(sorted(invalid), 5)}. "
            f"A reader knows only digits and the signs {' '.join(ALPHABET[11:].replace(' ', ''))} in a number. "
            "Correct those labels, or leave their images out."
        )
    can_be_spelt = np.array([set(text) <= set(ALPHABET) for text in texts])
    for source in whole.sources[~can_be_spelt]:
        loader.skipped.add("whose label has an apostrophe, which a reader cannot learn", source)
        del found.whole_images[source]
    whole = replace(whole, truths=np.array(texts, dtype=object))[can_be_spelt]
    notes = [loader.skipped.line()] if loader.skipped.names else []
    return replace(found, train=whole, notes=notes, files=loader.files or {})


def _read_stored(path: Path, split: StoredSplit) -> NumberImages:
    loader = SplitLoader(lambda error: None, reader_decoding())  # `applied_to` reports missing images
    found = _unsplit(loader.read_split(path, split))
    parts = split.applied_to(found.train, loader.present_names)
    return replace(found, train=parts.train, valid=parts.valid, test=parts.test, changed_files=loader.changed)


def _unsplit(blocks: Iterable[Block]) -> NumberImages:
    """Gather labelled images, all as the training set."""
    whole_images, thumbnails, truths, splits, size = {}, [], [], [], 0
    for block in blocks:
        labels = block.labels or [""] * len(block.images)
        for image, label in zip(images_among([block]), labels, strict=True):
            if image.source not in whole_images:
                whole_images[image.source] = in_grey(image.pixels)
                thumbnails.append(thumbnail_of(image.pixels))
                truths.append(label)
                splits.append(block.split)
                size += whole_images[image.source].nbytes
                check_memory(size)
    stacked = np.array(thumbnails, np.uint8).reshape(-1, *THUMBNAIL_SHAPE)
    one_stratum = torch.zeros(len(truths), dtype=torch.long)  # numbers have no classes to split by
    whole = ImageSet.of(stacked, one_stratum, truths, list(whole_images), splits)
    return NumberImages(
        whole, whole[:0], whole[:0], whole[:0], [], Preprocessing(THUMBNAIL_SHAPE), whole_images=whole_images
    )
