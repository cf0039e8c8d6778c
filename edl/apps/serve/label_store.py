"""The folder that a review saves its labels in. edl/data/formats/reviews.py has the layout."""

import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote
from uuid import uuid4

from filelock import FileLock, Timeout

from edl.data.formats.entries import REVIEW_DECISIONS, REVIEW_RECORD
from edl.data.formats.listing import is_hidden, on_disk
from edl.data.formats.naming import SPLITS
from edl.data.formats.reviews import KEY_LENGTH, CellPlace, Decision, ReviewFolder, key_in, read_reviews, stem_of
from edl.errors import UserError
from edl.files import make_folder, to_json, write_atomically
from edl.migrations import VERSIONS

LONGEST_LABEL = 1000  # characters
LONGEST_NAME = 200  # bytes in a folder's name
KEPT = "It is kept, with .damaged added to its name."
# What some file system forbids in a name, or gives a special meaning. `%` starts an escape.
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|^[. ]|[. ]$|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$)).|^_(?=_)')


class LabelStore:
    """A review's folder, locked for one server.

    Each change is written to disk before it is made in memory, so a failed one can be retried.
    """

    def __init__(self, folder: Path, is_sample: bool, can_place: bool = False) -> None:
        """A review that `can_place` older entries in their cells may open a sample for that purpose."""
        self.folder, self.is_sample = folder, is_sample
        self.record, self.hidden = folder / REVIEW_RECORD, folder / REVIEW_DECISIONS
        self.lock = FileLock(make_folder(folder) / ".lock", thread_local=False)
        try:
            self.lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another edl serve is labelling into {folder}. Use its page, or stop it.") from None
        self.images = {key_in(path.name): path for path in folder.glob(f"[!.]*/*-{'[0-9a-f]' * KEY_LENGTH}.png")}
        stored = self._read()
        if can_place and stored.is_sample and not all(each.places for each in stored.decisions.values()):
            self.is_sample = True
        if stored.decisions and stored.is_sample not in (None, self.is_sample):
            raise UserError(
                f"{folder} would mix a random sample with unknowns, which biases it. Choose another folder."
            )
        self.decisions = stored.standing_decisions()  # by key, oldest first
        self.losses = [self._loss_of(stored, Path(entry.name)) for entry in stored.damaged]  # messages
        self._upgrade(stored)

    def save(self, key: str, label: str | None, png: bytes | None, is_filed: bool, **origin: object) -> None:
        """Store a decision and any image. `origin` has further fields of the `Decision`.

        With `is_filed`, the image goes in the label's folder, where training finds it.
        """
        if label and (len(label) > LONGEST_LABEL or any(unicodedata.category(char) in ("Cc", "Cs") for char in label)):
            raise UserError(f"A label is printable text of up to {LONGEST_LABEL:,} characters.")
        order = max((decision.order for decision in self.decisions.values()), default=-1) + 1
        facts = {"label": label, "is_filed": is_filed, "order": order, "is_sample": self.is_sample}
        decision = Decision.model_validate(facts | origin)
        image = self.hidden / f"{key}.png"
        if is_filed and label:
            image = self.folder / self._folder_name(label) / f"{stem_of(decision.source)}-{key}.png"
        was_there = image.exists()
        try:
            if png and (label is not None or self.is_sample):  # a skip counts only in a sample
                make_folder(image.parent)
                write_atomically(image, png)
            self._write(key, decision)
        except UserError:
            if not was_there:
                self._delete_image(image)
            raise
        self.decisions.pop(key, None)
        self.decisions[key] = decision
        if is_filed:
            self.images[key] = image
            (self.hidden / f"{key}.png").unlink(missing_ok=True)  # from when it was skipped

    def remove(self, key: str) -> None:
        self._delete_image(self.image_of(key))
        self.images.pop(key, None)
        (self.hidden / f"{key}.json").unlink(missing_ok=True)
        del self.decisions[key]

    def image_of(self, key: str) -> Path:
        return self.images.get(key, self.hidden / f"{key}.png")

    def lacks_image(self, key: str) -> bool:
        """Return whether a decision's image is missing: earlier releases kept none for words, empty cells or skips."""
        decision = self.decisions[key]
        needs_one = not decision.is_filed and (decision.label is not None or self.is_sample)
        return needs_one and not (self.hidden / f"{key}.png").exists()

    def add_image(self, key: str, png: bytes) -> None:
        write_atomically(self.hidden / f"{key}.png", png)

    def locate(self, key: str, stack: str, places: list[CellPlace]) -> None:
        """Add the places where a decision's cells were found this time to those already recorded."""
        recorded = self.decisions[key].places
        pages = {place.page_checksum for place in recorded}
        self.move(key, stack, recorded + [place for place in places if place.page_checksum not in pages])

    def move(self, key: str, stack: str, places: list[CellPlace]) -> None:
        decision = self.decisions[key]
        if (stack, places) != (decision.stack, decision.places):
            located = decision.model_copy(update={"stack": stack, "places": places})
            self._write(key, located)
            self.decisions[key] = located

    def filed_labels(self) -> set[str]:
        return {unquote(path.name) for path in self.folder.glob("[!.]*") if any(path.glob("*.png"))}

    def _read(self) -> ReviewFolder:
        paths = [path for path in [self.record, *self.hidden.glob("[!.]*.json")] if path.is_file()]
        reviews = read_reviews(on_disk(path, path.relative_to(self.folder).parts) for path in paths)
        stored = reviews[0] if reviews else ReviewFolder(str(self.folder), ())
        stored.filed_labels = {key: unquote(path.parent.name) for key, path in self.images.items()}
        return stored

    def _loss_of(self, stored: ReviewFolder, damaged: Path) -> str:
        """Return a message that says what was lost with a damaged file."""
        if damaged == self.record and stored.decisions:
            return f"{damaged} was damaged, and has been rebuilt. Nothing that was typed is lost."
        if damaged == self.record:
            lost = "The words, emptied cells and skips in it are lost, and come up again."
            return f"{damaged} is damaged. {lost} The labels in folders are intact. {KEPT}"
        if key_in(damaged.name) in self.images:
            return f"{damaged} was damaged, and has been rebuilt. Its label is intact."
        return f"{damaged} is damaged. The words or the skip in it are lost, and come up again. {KEPT}"

    def _upgrade(self, stored: ReviewFolder) -> None:
        """Set damaged files aside, and give every label a decision file.

        The record is written last, so that an interrupted upgrade starts again.
        """
        for entry in stored.damaged:
            Path(entry.name).rename(f"{entry.name}.{uuid4().hex[:8]}.damaged")
        for key in self.images.keys() - self.decisions.keys():
            adopted = Decision(label=stored.filed_labels[key], is_filed=True, order=-1, is_sample=self.is_sample)
            self.decisions = {key: adopted} | self.decisions
        make_folder(self.hidden)
        for key, decision in self.decisions.items():
            if not (self.hidden / f"{key}.json").exists():
                self._write(key, decision)
        write_atomically(
            self.record, to_json({"format_version": VERSIONS["review"], "is_sample": self.is_sample}) + "\n"
        )

    def _write(self, key: str, decision: Decision) -> None:
        write_atomically(self.hidden / f"{key}.json", decision.as_json())

    def _delete_image(self, image: Path) -> None:
        image.unlink(missing_ok=True)
        if image.parent != self.hidden:
            with suppress(OSError):
                image.parent.rmdir()  # if it is empty

    def _folder_name(self, label: str) -> str:
        """Return a label's folder name: valid on every system, and different from the others in more than case."""
        label = unicodedata.normalize("NFC", label)
        existing = [unicodedata.normalize("NFC", path.name) for path in self.folder.iterdir() if path.is_dir()]
        for name in existing:
            if unquote(name) == label and not is_hidden(name):
                return name
        name = UNSAFE.sub(lambda found: _escaped(found[0]), label)
        if is_hidden(name) or name.lower() in SPLITS:  # the data loader would not take that folder for a class
            name = _escaped(name[0]) + name[1:]
        if name.casefold() in map(str.casefold, existing):  # macOS and Windows would take them for one
            name = "".join(char if char.isdecimal() else _escaped(char) for char in label)
        if len(name.encode()) > LONGEST_NAME:
            raise UserError(f"That label is too long for a folder's name, which has up to {LONGEST_NAME} bytes.")
        return name


def _escaped(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())
