"""Read what a review stores beside its folders of labelled images: a record, and a file for each decision.

    labelled/
      .review.json             marks the folder, and says whether it holds a random sample
      .review/KEY.json         one decision: the label as typed, and where the image came from
      .review/KEY.png          the image, if it is in no label's folder: words, an emptied cell, a skip
      LABEL/SOURCE-KEY.png     the image, if a model can learn from it

KEY is a checksum of the image's pixels, or is random for an entry in a table's grid.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from pydantic import BaseModel

from edl.data.formats.entries import REVIEW_DECISIONS, REVIEW_RECORD, FileEntry, reading
from edl.data.formats.listing import Listing
from edl.data.formats.selector import path_without_names
from edl.data.formats.streams import Pixels
from edl.migrations import VERSIONS, check_version, decisions_in_review_record

KEY_LENGTH = 16
NO_ANSWER = "(no answer)"  # the label of an image for which every answer is wrong


class CellPlace(BaseModel):
    """The position of a table's cell, independent of the model that detected it."""

    page_checksum: str  # of the page's pixels
    file_checksum: str  # of its file, in case a later release renders the page differently
    page: int  # in that file, from 0
    box: tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the page before any rotation


class Decision(BaseModel):
    """What the reviewer decided about one image."""

    label: str | None  # as typed. It is empty for an emptied cell, and None for a skip
    is_filed: bool  # whether the image is in a label's folder. If so the folder decides, as people move files
    order: int
    is_sample: bool
    source: str = ""
    stack: str = ""  # for a cell, the pages that were under review
    rank: str = ""  # the cell's sort key in the random sampling order. Empty if an earlier release sampled it
    places: list[CellPlace] = []  # identical cells share one decision

    def as_json(self) -> str:
        return json.dumps({"format_version": VERSIONS["review"]} | self.model_dump(), indent=2) + "\n"


@dataclass
class ReviewFolder:
    """A folder of labelled images that a review wrote, with its decisions."""

    name: str
    folders: tuple[str, ...]  # its path below the folder or archive that was listed
    is_sample: bool | None = None  # None if no readable file says
    decisions: dict[str, Decision] = field(default_factory=dict)  # by key, in the order in which they were made
    unfiled_images: dict[str, FileEntry] = field(default_factory=dict)  # by key
    filed_labels: dict[str, str] = field(default_factory=dict)  # by key: the folder that each image is in now
    damaged: list[FileEntry] = field(default_factory=list)

    @property
    def is_sample_of_cells(self) -> bool:
        """Whether the review is a random sample, and all of its images are table cells."""
        return bool(self.is_sample and self.decisions) and all(decision.stack for decision in self.decisions.values())

    def standing_decisions(self) -> dict[str, Decision]:
        """Return the current decisions, allowing for images that were moved to another label's folder or deleted."""
        standing = {}
        for key, decision in self.decisions.items():
            if not decision.is_filed:
                standing[key] = decision
            elif key in self.filed_labels:
                standing[key] = decision.model_copy(update={"label": self.filed_labels[key]})
        return standing

    def holds(self, entry: FileEntry) -> bool:
        return entry.folders[: len(self.folders)] == self.folders


def key_of(image: Pixels) -> str:
    """Return an image's key, a checksum of its pixels."""
    return hashlib.sha256(image.tobytes()).hexdigest()[:KEY_LENGTH]


def stem_of(source: str) -> str:
    """Return the start of the name of an image that is filed from this source."""
    return re.sub(r"\W+", "_", Path(source).name)[:40].strip("_")


def key_in(filename: str) -> str:
    """Return the key at the end of a file's name."""
    return PurePosixPath(filename).stem[-KEY_LENGTH:]


def reviews_at(path: Path) -> list[ReviewFolder]:
    """Return the review folders in a folder or an archive, each with its `filed_labels`."""
    listing = Listing(on_error=lambda error: None)
    with listing.entries(path_without_names(path.expanduser())) as entries:
        reviews = read_reviews(listing.review_files)
    for review in reviews:
        for entry in filter(review.holds, entries):
            if len(entry.folders) == len(review.folders) + 1:
                review.filed_labels[key_in(entry.filename)] = unquote(entry.folders[-1])
    return reviews


def read_reviews(entries: Iterable[FileEntry]) -> list[ReviewFolder]:
    """Group and read the hidden files that a listing has set aside."""
    reviews: dict[tuple[str, ...], ReviewFolder] = {}
    for entry in entries:
        is_record = entry.filename == REVIEW_RECORD
        folders = entry.folders if is_record else entry.folders[:-1]
        name = entry.name.rpartition(REVIEW_DECISIONS)[0][:-1] or "."
        review = reviews.setdefault(folders, ReviewFolder(name, folders))
        if entry.suffix == ".png":
            review.unfiled_images[key_in(entry.filename)] = entry
        elif entry.suffix == ".json":
            _read_into(review, entry, is_record)
    for review in reviews.values():
        review.decisions = dict(sorted(review.decisions.items(), key=lambda item: item[1].order))
        if review.is_sample is None and review.decisions:
            review.is_sample = all(decision.is_sample for decision in review.decisions.values())
    return list(reviews.values())


def _read_into(review: ReviewFolder, entry: FileEntry, is_record: bool) -> None:
    """Add a review's record or one decision to `review`. A file that cannot be parsed goes to `review.damaged`."""
    with reading(entry.name), entry.open() as file:
        content = file.read()
    try:
        facts = json.loads(content)
        version = facts["format_version"]
    except (ValueError, LookupError, TypeError):
        review.damaged.append(entry)
        return
    version = check_version("review", entry.name, version)
    try:
        if not is_record:
            review.decisions[key_in(entry.filename)] = Decision.model_validate(facts)
            return
        recorded = decisions_in_review_record(version, facts)
        for key, decision in (recorded or {}).items():
            if not (key.isalnum() and len(key) == KEY_LENGTH):  # it becomes a file's name
                raise ValueError(key)
            review.decisions.setdefault(key, Decision(**decision))  # an interrupted upgrade has written some already
        review.is_sample = bool(facts.get("is_sample"))
    except (ValueError, LookupError, TypeError):
        review.damaged.append(entry)
