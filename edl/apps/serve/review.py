"""The unknowns of a batch or a sample of it, and the folder per label that a person sorts them into."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from filelock import FileLock, Timeout

from edl.apps.numbers.decoding import GROUPING, MARKS, NUMBER
from edl.apps.numbers.reading import is_reader
from edl.apps.numbers.tables.spreadsheets import Entry, Grid
from edl.apps.serve.answers import data_address
from edl.apps.serve.batches import KEY_LENGTH, Batch, Waiting
from edl.console import warn
from edl.errors import UserError
from edl.files import check_version, make_folder, to_json, write_atomically
from edl.formats.columns import SPLITS
from edl.formats.entries import REVIEW_RECORD
from edl.formats.listing import is_hidden
from edl.models.model import Model
from edl.reporting.rows import Row

REVIEW_VERSION = 1
LONGEST_NAME = 200
# What some system does not allow in a name, or takes for something else. `%` marks an escape.
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|^[. ]|[. ]$|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$)).|^_(?=_)')


class Review:
    """The labels are the files in `labelled`. Its hidden record adds what was skipped, and the order for undoing.

    It also has the words that were typed into a table's cells, since no reader could learn from those.
    """

    def __init__(self, model: Model, batch: Batch) -> None:
        pictures, labelled = batch.pictures.resolve(), batch.labelled
        if pictures.is_relative_to(labelled.resolve()) or labelled.resolve().is_relative_to(pictures):
            raise UserError(
                "--labelled and --review overlap, and the originals must stay apart. Choose another folder."
            )
        if not pictures.exists():
            raise UserError(f"--review {batch.pictures} does not exist. Check the path.")
        self.batch, self.labelled, self.record = batch, labelled, labelled / REVIEW_RECORD
        self.class_names, self.takes_numbers = model.spec.class_names, is_reader(model)
        self.tabs: dict[str, str] = {}  # that took each step. One from before this server is anybody's to undo
        self.lock = FileLock(make_folder(labelled) / ".lock", thread_local=False)
        try:
            self.lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another edl serve is labelling into {labelled}. Use its page, or stop it.") from None
        self.steps, self.words = self._recorded()
        self.waiting = Waiting(model, batch)
        self.unknowns = self.waiting.sources
        self.files = {path.stem[-KEY_LENGTH:]: path for path in labelled.glob("*/*.png")}

    def label_of(self, key: str) -> str | None:
        return unquote(self.files[key].parent.name) if key in self.files else self.words.get(key)

    def state(self, tab: str) -> dict[str, Any]:
        unlabelled = [key for key in self.unknowns if self.label_of(key) is None]
        skipped = {key for key in unlabelled if self.steps.get(key) == "skipped"}
        current: Row | None = None
        if key := next((key for key in unlabelled if key not in skipped), None):
            picture = data_address(self.waiting.png(key))
            current = {"picture": picture, **self.waiting.view(key), "key": key, "source": self.unknowns[key]}
        last = self._last(tab)
        folders = {unquote(path.name) for path in self.labelled.iterdir() if any(path.glob("*.png"))}
        return {
            "pictures": self.waiting.count,
            "unknown": len(self.unknowns),
            "labelled": len(self.unknowns) - len(unlabelled),
            "skipped": len(skipped),
            "current": current,
            "added": sorted(folders - set(self.class_names)),
            "last": last and (self.label_of(last) or ("empty" if last in self.words else "skipped")),
        }

    def decide(self, key: str, label: str | None, tab: str) -> None:
        """Without a label, skip."""
        if key not in self.unknowns or self.label_of(key) is not None:
            raise UserError(
                "That picture is not waiting for a label, perhaps because another page gave it one. Reload."
            )
        if label is None:
            pass
        elif not self.takes_numbers:
            self._file(key, label)
        elif NUMBER.fullmatch(GROUPING.sub("", label)):
            self._file(key, GROUPING.sub("", label))
        elif self.batch.is_of_pages and label.isprintable() and len(label) <= LONGEST_NAME:
            self.words[key] = label
        else:
            raise UserError(
                f"A label needs digits, and may have {' '.join(MARKS)} too. Skip a picture of anything else."
            )
        self.steps.pop(key, None)
        self.tabs[key] = tab
        self._record(self.steps | {key: "skipped" if label is None else "labelled"})

    def undo(self, tab: str) -> None:
        if key := self._last(tab):
            self.words.pop(key, None)
            if path := self.files.pop(key, None):
                path.unlink(missing_ok=True)
                with suppress(OSError):
                    path.parent.rmdir()  # if it is empty
            self._record({other: step for other, step in self.steps.items() if other != key})

    def reopen_skipped(self) -> None:
        self._record({key: step for key, step in self.steps.items() if step != "skipped" or key not in self.unknowns})

    def corrected_grids(self) -> list[Grid]:
        grids = []
        for grid, keys in self.waiting.grids:
            labels = {place: self.label_of(key) for place, key in keys.items()}
            corrections = {place: Entry(label) for place, label in labels.items() if label is not None}
            grids.append(Grid(grid.source, grid.entries | corrections))
        return grids

    def _file(self, key: str, label: str) -> None:
        name = UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), label)
        if is_hidden(name) or name.lower() in SPLITS:  # a reader would take that folder for no class
            name = f"%{ord(name[0]):02X}{name[1:]}"
        if not label.strip() or len(name.encode(errors="replace")) > LONGEST_NAME or not label.isprintable():
            raise UserError(f"A class needs a printable name of up to {LONGEST_NAME} bytes.")
        stem = re.sub(r"\W+", "_", Path(self.unknowns[key]).name)[:40].strip("_")
        path = make_folder(self.labelled / name) / f"{stem}-{key}.png"
        write_atomically(path, self.waiting.png(key))
        self.files[key] = path

    def _last(self, tab: str) -> str | None:
        done = (key for key in reversed(self.steps) if self.label_of(key) is not None or self.steps[key] == "skipped")
        return next((key for key in done if key in self.unknowns and self.tabs.get(key, tab) == tab), None)

    def _record(self, steps: dict[str, str]) -> None:
        facts = {"format_version": REVIEW_VERSION, "is_sample": bool(self.batch.sample)}
        write_atomically(self.record, to_json(facts | {"steps": steps, "words": self.words}))
        self.steps = steps

    def _recorded(self) -> tuple[dict[str, str], dict[str, str]]:
        if not self.record.is_file():
            return {}, {}
        try:
            record = json.loads(self.record.read_bytes())
            version, steps, words = record["format_version"], dict(record["steps"]), dict(record.get("words", {}))
        except (ValueError, LookupError, TypeError):
            warn(f"{self.record} is damaged, so skipped pictures come up again. The labels are whole.")
            return {}, {}
        check_version(self.record, version, REVIEW_VERSION)
        if steps and record.get("is_sample", False) != bool(self.batch.sample):
            raise UserError(
                f"{self.labelled} would mix a random sample with unknowns, and be unfair. Choose another folder."
            )
        return steps, words
