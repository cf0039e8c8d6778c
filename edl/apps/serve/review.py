"""The unknowns of a batch or a sample of it, and the folder per label that a person sorts them into."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from filelock import FileLock, Timeout

from edl.apps.numbers.assessment import GROUPING, NUMBER
from edl.apps.numbers.decoding import MARKS
from edl.apps.numbers.reading import is_reader, read_numbers
from edl.apps.serve.answers import data_address, number_view, opinion_of, png_of
from edl.console import progress, warn
from edl.errors import UserError
from edl.files import check_version, make_folder, to_json, write_atomically
from edl.formats.columns import SPLITS
from edl.formats.entries import REVIEW_RECORD
from edl.formats.listing import is_hidden
from edl.formats.sources import Reader
from edl.formats.streams import Pixels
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

    def __init__(
        self, classifier: Classifier, batch: Path, labelled: Path, scratch: Path, sample: int | None = None
    ) -> None:
        if batch.resolve().is_relative_to(labelled.resolve()) or labelled.resolve().is_relative_to(batch.resolve()):
            raise UserError(
                "--labelled and --review overlap, and the originals must stay apart. Choose another folder."
            )
        if not batch.exists():
            raise UserError(f"--review {batch} does not exist. Check the path.")
        self.labelled, self.record = labelled, labelled / REVIEW_RECORD
        self.class_names, self.takes_numbers = classifier.spec.class_names, is_reader(classifier)
        self.is_sample = bool(sample)
        self.tabs: dict[str, str] = {}  # that took each step. One from before this server is anybody's to undo
        self.lock = FileLock(make_folder(labelled) / ".lock", thread_local=False)
        try:
            self.lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another edl serve is labelling into {labelled}. Use its page, or stop it.") from None
        self.steps = self._recorded_steps()
        self.unknowns, self.count = _waiting(classifier, batch, scratch, sample)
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
        if label is not None and self.takes_numbers:
            label = GROUPING.sub("", label)
            if not NUMBER.fullmatch(label):
                raise UserError(
                    f"A label needs digits, and may have {' '.join(MARKS)} too. Skip a picture of anything else."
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
        write_atomically(
            self.record, to_json({"format_version": REVIEW_VERSION, "is_sample": self.is_sample, "steps": steps})
        )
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
        if steps and record.get("is_sample", False) != self.is_sample:
            raise UserError(
                f"{self.labelled} would mix a random sample with unknowns, and be unfair. Choose another folder."
            )
        return steps


def _waiting(classifier: Classifier, batch: Path, scratch: Path, sample: int | None) -> tuple[dict[str, Unknown], int]:
    """By their pixels, so that copies come up once and a moved batch is known again. Also counts all pictures.

    A sample is those with the lowest checksums: random, and the same after a restart.
    """
    waiting: dict[str, Unknown] = {}
    count = 0
    with progress("Going through the pictures") as advance:
        for source, given, is_unknown, view in _answered(classifier, batch):
            count += 1
            advance(1, "")
            if not (sample or is_unknown):
                continue
            key = hashlib.sha256(given.tobytes()).hexdigest()[:KEY_LENGTH]
            if key in waiting:
                continue
            if len(waiting) == sample:
                if key > (highest := max(waiting)):
                    continue
                waiting.pop(highest).place.unlink()
            waiting[key] = Unknown(source, place := scratch / f"{key}.png")
            place.write_bytes(png_of(given))
            place.with_suffix(".json").write_text(to_json(view()))
    if not count:
        raise UserError(f"--review {batch} has no picture that can be read. Give a folder or an archive of them.")
    return dict(sorted(waiting.items())) if sample else waiting, count


def _answered(classifier: Classifier, batch: Path) -> Iterator[tuple[str, Pixels, bool, Callable[[], Row]]]:
    """Each picture's source and pixels, whether it is unknown, and what makes the page's view of it."""

    def on_error(error: UserError) -> None:
        warn(str(error))

    if is_reader(classifier):
        for seen in read_numbers(classifier, Reader(on_error, classifier.form.tones()).read(batch)):
            yield seen.reading.source, seen.picture, seen.reading.unknown, partial(number_view, seen, classifier)
        return
    for sources, given, inputs, answers in stream_answers(classifier, batch, "auto", on_error):
        for row, is_unknown in enumerate(answers.unknown.tolist()):
            yield (
                sources[row],
                given[row],
                is_unknown,
                partial(opinion_of, answers[row : row + 1], inputs[row], classifier),
            )
