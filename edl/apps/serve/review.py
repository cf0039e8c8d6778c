"""The unknowns of a batch, and the folder per class that a person sorts them into."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from filelock import FileLock, Timeout

from edl.apps.serve.answers import data_address, opinion_of, png_of
from edl.console import progress, warn
from edl.errors import UserError
from edl.files import check_version, make_folder, to_json, write_atomically
from edl.formats.columns import SPLITS
from edl.formats.entries import REVIEW_RECORD
from edl.formats.listing import is_hidden
from edl.inference import stream_answers
from edl.models.classifier import Classifier
from edl.reporting.rows import Row

REVIEW_VERSION = 1
LONGEST_NAME, KEY_LENGTH = 200, 16
# What some system does not allow in a name, or takes for something else. `%` marks an escape.
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|^[. ]|[. ]$|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$)).|^_(?=_)')


class Unknown(NamedTuple):
    source: str
    place: Path  # of its picture and opinion, which wait on disk


class Review:
    """The labels are the files in `labelled`. Its hidden record adds what was skipped, and the order for undoing."""

    def __init__(self, classifier: Classifier, batch: Path, labelled: Path, scratch: Path) -> None:
        if batch.resolve().is_relative_to(labelled.resolve()) or labelled.resolve().is_relative_to(batch.resolve()):
            raise UserError(
                "--labelled and --review overlap, and the originals must stay apart. Choose another folder."
            )
        if not batch.exists():
            raise UserError(f"--review {batch} does not exist. Check the path.")
        self.labelled, self.record = labelled, labelled / REVIEW_RECORD
        self.class_names = classifier.spec.class_names
        self.tabs: dict[str, str] = {}  # that took each step. One from before this server is anybody's to undo
        self.lock = FileLock(make_folder(labelled) / ".lock", thread_local=False)
        try:
            self.lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another edl serve is labelling into {labelled}. Use its page, or stop it.") from None
        self.steps = self._recorded_steps()
        self.unknowns, self.count = _unknowns_of(classifier, batch, scratch)
        files = {path.stem[-KEY_LENGTH:]: path for path in labelled.glob("*/*.png")}
        self.files = {key: path for key, path in files.items() if key in self.unknowns}

    def state(self, tab: str) -> dict[str, Any]:
        unlabelled = [key for key in self.unknowns if key not in self.files]
        skipped = {key for key in unlabelled if self.steps.get(key) == "skipped"}
        waiting = (key for key in unlabelled if key not in skipped)
        current: Row | None = None
        if key := next(waiting, None):
            source, place = self.unknowns[key]
            opinion = json.loads(place.with_suffix(".json").read_bytes())
            current = {**opinion, "key": key, "source": source, "picture": data_address(place.read_bytes())}
        last = self._last(tab)
        folders = {unquote(path.name) for path in self.labelled.iterdir() if any(path.glob("*.png"))}
        return {
            "pictures": self.count,
            "unknown": len(self.unknowns),
            "labelled": len(self.files),
            "skipped": len(skipped),
            "current": current,
            "added": sorted(folders - set(self.class_names)),
            "last": last and (unquote(self.files[last].parent.name) if last in self.files else "skipped"),
        }

    def decide(self, key: str, label: str | None, tab: str) -> None:
        """Without a label, skip."""
        if key not in self.unknowns or key in self.files:
            raise UserError(
                "That picture is not waiting for a label, perhaps because another page gave it one. Reload."
            )
        if label is not None:
            name = UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), label)
            if is_hidden(name) or name.lower() in SPLITS:  # a reader would take that folder for no class
                name = f"%{ord(name[0]):02X}{name[1:]}"
            if not label.strip() or len(name.encode(errors="replace")) > LONGEST_NAME or not label.isprintable():
                raise UserError(f"A class needs a printable name of up to {LONGEST_NAME} bytes.")
            source, place = self.unknowns[key]
            stem = re.sub(r"\W+", "_", Path(source).name)[:40].strip("_")
            path = make_folder(self.labelled / name) / f"{stem}-{key}.png"
            write_atomically(path, place.read_bytes())
            self.files[key] = path
        self.steps.pop(key, None)
        self.tabs[key] = tab
        self._record(self.steps | {key: "skipped" if label is None else "labelled"})

    def undo(self, tab: str) -> None:
        if key := self._last(tab):
            if path := self.files.pop(key, None):
                path.unlink(missing_ok=True)
                with suppress(OSError):
                    path.parent.rmdir()  # if it is empty
            self._record({other: step for other, step in self.steps.items() if other != key})

    def reopen_skipped(self) -> None:
        self._record({key: step for key, step in self.steps.items() if step != "skipped" or key not in self.unknowns})

    def _last(self, tab: str) -> str | None:
        done = (key for key in reversed(self.steps) if key in self.files or self.steps[key] == "skipped")
        return next((key for key in done if key in self.unknowns and self.tabs.get(key, tab) == tab), None)

    def _record(self, steps: dict[str, str]) -> None:
        write_atomically(self.record, to_json({"format_version": REVIEW_VERSION, "steps": steps}))
        self.steps = steps

    def _recorded_steps(self) -> dict[str, str]:
        if not self.record.is_file():
            return {}
        try:
            record = json.loads(self.record.read_bytes())
            version, steps = record["format_version"], dict(record["steps"])
        except (ValueError, LookupError, TypeError):
            warn(f"{self.record} is damaged, so skipped pictures come up again. The labels are whole.")
            return {}
        check_version(self.record, version, REVIEW_VERSION)
        return steps


def _unknowns_of(classifier: Classifier, batch: Path, scratch: Path) -> tuple[dict[str, Unknown], int]:
    """By their pixels, so that copies come up once and a moved batch is known again. Also counts all pictures."""
    unknowns: dict[str, Unknown] = {}
    count = 0
    with progress("Finding the unknowns") as advance:
        for sources, given, seen, answers in stream_answers(classifier, batch, "auto", lambda error: warn(str(error))):
            for row in answers.unknown.nonzero()[:, 0].tolist():
                key = hashlib.sha256(given[row].tobytes()).hexdigest()[:KEY_LENGTH]
                if key not in unknowns:
                    place = scratch / f"{key}.png"
                    unknowns[key] = Unknown(sources[row], place)
                    place.write_bytes(png_of(given[row]))
                    opinion = opinion_of(answers[row : row + 1], seen[row], classifier)
                    place.with_suffix(".json").write_text(to_json(opinion))
            count += len(answers)
            advance(len(answers), "")
    if not count:
        raise UserError(f"--review {batch} has no picture that can be read. Give a folder or an archive of them.")
    return unknowns, count
