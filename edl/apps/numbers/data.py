"""What a reader learns from: pages that are made up from MNIST, and a user's pictures with their texts."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch

from edl.apps.numbers import pages
from edl.apps.numbers.assessment import THUMBNAIL, thumbnail_of
from edl.apps.numbers.decoding import FIGURES, MARKS, NUMBER, digits_of, without_grouping
from edl.apps.numbers.finding import find
from edl.apps.numbers.form import in_grey
from edl.apps.numbers.made_up.glyphs import Hands
from edl.apps.numbers.pages import PAGE, Page
from edl.apps.numbers.reader import MOST_READ, Line, Networks, lines_in, read_line
from edl.apps.numbers.regions import Region, paper_of
from edl.data.conventions import Conventions
from edl.data.dataset import Dataset
from edl.data.form import check_memory
from edl.data.images import ImageSet
from edl.data.stored_split import SplitReader, StoredSplit
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.entries import first_few
from edl.formats.pictures import Tones, pictures_of
from edl.formats.streams import Pixels
from edl.loading.own_data import labelled_reader

VALID_PAGES, PICTURES = 160, 500  # that are made up, at most
LARGEST_HEIGHT, WIDEST_SHARE = 28, 0.8  # of a user's number on its page: in pixels, and of the page's width


@dataclass(frozen=True)
class NumberData(Dataset):
    """Its three sets are the user's pictures, as thumbnails, and are empty for a reader that starts from nothing."""

    pictures: dict[str, Pixels] = field(default_factory=dict)  # by source, whole
    digits: Dataset | None = None  # MNIST
    most_made_up: int = PICTURES  # to validate and to test on
    train_pages: list[Page] = field(default_factory=list)  # the user's
    valid_pages: list[Page] = field(default_factory=list)
    _hands: dict[str, Hands] = field(default_factory=dict)

    def description(self) -> list[str]:
        if not self.pictures:
            return ["Pictures of numbers are made up from MNIST as training goes.", *self.notes]
        splits = f"{len(self.train):,} train, {len(self.valid):,} validate and {len(self.test):,} test"
        return [f"Found {len(self.pictures):,} pictures of numbers: {splits}.", *self.notes]

    def hands(self, split: str) -> Hands:
        """No digit is in two splits."""
        if split not in self._hands:
            self._hands[split] = Hands(getattr(self.digits, split), seed=zlib.crc32(split.encode()))
        return self._hands[split]

    def validation_pages(self) -> ImageSet:
        """The user's, if there are any."""
        seeds = range(min(VALID_PAGES, self.most_made_up))
        return ImageSet.of(
            *pages.stacked(self.valid_pages or [pages.made_up_page(self.hands("valid"), seed) for seed in seeds])
        )

    def blocks(self, part: ImageSet) -> list[Block]:
        pairs = zip(part.sources, part.truths, strict=True)
        return [Block(source, self.pictures[source][None], labels=[truth]) for source, truth in pairs]

    def made_up_blocks(self, split: str) -> list[Block]:
        made = (pages.made_up_number(self.hands(split), seed) for seed in range(min(PICTURES, self.most_made_up)))
        return [
            Block(f"made up:{split}[{row}]", picture[None], labels=[text]) for row, (picture, text) in enumerate(made)
        ]


def read_pictures(bare: NumberData, path: Path, conventions: Conventions) -> NumberData:
    """Add a user's labelled pictures to `bare`, all as its training set."""
    reader = labelled_reader(bare.form, (), conventions.reader)
    whole, pictures = _thumbnails_and_pictures(reader.read_labelled(path), reader.tones)
    if conventions.joins_digit_groups:
        texts = [re.sub(r"[\s']", "", label) for label in whole.truths]
    else:
        texts = list(map(without_grouping, whole.truths))
    if odd := sorted({repr(text) for text in texts if not FIGURES.fullmatch(text) or len(text) > pages.LONGEST_TEXT}):
        raise UserError(
            f"{path} has labels that are no numbers: {first_few(odd, 5)}. "
            f"A reader knows the digits and {' '.join(MARKS)} alone. Correct those, or leave their pictures out."
        )
    can_be_spelt = np.array([bool(NUMBER.fullmatch(text)) for text in texts])
    for source in whole.sources[~can_be_spelt]:
        reader.skipped.add("whose label has a space or an apostrophe, which a reader cannot learn", source)
        del pictures[source]
    whole = replace(whole, truths=np.array(texts, dtype=object))[can_be_spelt]
    notes = [reader.skipped.line()] if reader.skipped.names else []
    return replace(bare, train=whole, pictures=pictures, notes=notes, files=reader.files or {})


def read_stored_pictures(bare: NumberData, path: Path, split: StoredSplit) -> NumberData:
    """Add a stored run's pictures to `bare`, labelled and split as they were."""
    reader = SplitReader(lambda error: None, bare.form.tones())  # what is missing then is named
    whole, pictures = _thumbnails_and_pictures(reader.read_split(path, split), reader.tones)
    found = split.applied_to(whole, reader.present_names)
    parts = replace(bare, train=found.train, valid=found.valid, test=found.test)
    return replace(parts, pictures=pictures, changed_files=reader.changed)


def _thumbnails_and_pictures(blocks: Iterable[Block], tones: Tones) -> tuple[ImageSet, dict[str, Pixels]]:
    """The thumbnails with their labels, and the whole pictures in grey by their sources."""
    pictures, thumbnails, truths, splits, size = {}, [], [], [], 0
    for block in blocks:
        labels = block.labels or [""] * len(block.images)
        for name, picture, label in zip(block.names(), pictures_of(block, tones), labels, strict=True):
            if name not in pictures:
                pictures[name] = in_grey(picture)
                thumbnails.append(thumbnail_of(picture))
                truths.append(label)
                splits.append(block.split)
                check_memory(size := size + pictures[name].nbytes)
    images = np.array(thumbnails, np.uint8).reshape(-1, *THUMBNAIL[::-1])
    return ImageSet.of(images, torch.zeros(len(truths), dtype=torch.long), truths, list(pictures), splits), pictures


def with_checksums(part: ImageSet) -> ImageSet:
    """Of the texts, as labels, so that a run's fingerprint changes with them."""
    return replace(part, labels=torch.tensor([zlib.crc32(text.encode()) for text in part.truths], dtype=torch.long))


def users_page(networks: Networks, picture: Pixels, text: str) -> Page:
    """The surroundings of the line that reads most like the text. Only the line reader learns from it."""
    lines = list(islice(lines_in(networks, picture, find(networks.places, picture).regions), MOST_READ))
    regions = [line.region for line in lines]

    def likeness(line: Line) -> float:
        return SequenceMatcher(None, digits_of(line.decoded.written), digits_of(text)).ratio()

    rows, columns = picture.shape
    if len(lines) != 1 or likeness(lines[0]) <= 0.5:
        lines.append(read_line(networks, picture, Region(0, columns, rows / 2, 0.7 * rows)))
    if len(regions) > 1:  # a wide gap may have parted it
        joined = regions[0]._replace(left=min(regions)[0], right=max(each.right for each in regions))
        lines.append(read_line(networks, picture, joined))
    region = max(lines, key=likeness).region
    scale = min(LARGEST_HEIGHT / region.height, WIDEST_SHARE * PAGE[1] / (region.right - region.left))
    size = max(round(scale * columns), 1), max(round(scale * rows), 1)
    scaled = cv2.resize(picture, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    right = round(PAGE[1] / 2 - scale * (region.left + region.right) / 2)
    down = round(PAGE[0] / 2 - scale * region.middle)
    page = cv2.warpAffine(scaled, np.array([[1.0, 0, right], [0, 1, down]]), PAGE[::-1], borderValue=paper_of(picture))
    region = region.moved(right, down, scale)
    line = (pages.UNSEARCHED, True, region, region, text, MARKS if text.isdecimal() else "")
    return np.asarray(page, np.uint8), pages.packed([line])
