"""A run's folder, which holds everything that is recorded about the run."""

import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from edl.errors import UserError
from edl.files import PARTIAL_SUFFIX, make_folder, to_json, write_atomically, write_error
from edl.migrations import VERSIONS, check_version
from edl.runs.config_files import config_text, read_config
from edl.runs.options import Options, RunOptions

DEFAULT_RUNS = Path("logs", "evidence_mnist")  # where labml keeps an experiment's runs
SHIPPED_RUNS = Path(__file__).with_name("shipped")
# The keys of run.json that a calibrated run or an ensemble copies from its source.
INHERITED_FACTS = ("format_version", "fingerprint", "step", "step_source", "experiment", "wrapped")


class RunFolder:
    """The paths of a run's files, with methods to read and write its records."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.model = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.seen = self.path / "seen.safetensors"
        self.split = self.path / "split.json"
        self.scores = self.path / "scores.csv"
        self.metrics = self.path / "metrics.jsonl"
        self.results = self.path / "results.json"
        self.report = self.path / "report.html"
        self.figures = self.path / "figures"
        self.info = self.path / "run.json"
        self.notes = self.path / "dashboard.json"
        self.files = [place for place in vars(self).values() if place not in (self.path, self.figures)]
        self.export = self.path / "model.onnx"  # only a shipped run has one
        self._lock = self.path / ".lock"

    @classmethod
    def named(cls, path: str | os.PathLike[str]) -> "RunFolder":
        """Return the folder at `path`, or the shipped model of that name if the user has no such run or file."""
        own = cls(path)
        is_shipped = os.fspath(path) in [run.name for run in SHIPPED_RUNS.iterdir()]
        if is_shipped and not (own.path.is_file() or own.config.exists() or own.model.exists()):
            return cls(SHIPPED_RUNS / path)
        return own

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> "RunFolder":
        """Return the folder as `named` does, but refuse one that is not a run."""
        folder = cls.named(path)
        if not folder.config.is_file():
            raise UserError(f"{path} is not a run: it has no config.yaml. Give the folder that training printed.")
        return folder

    @property
    def name(self) -> str:
        """The name to display: the folder's, or the dataset, model and start time if that is only the run's id."""
        name, info = self.path.resolve().name, self.read_info()
        if name != info.get("uuid") or "started" not in info:
            return name
        config, started = self.read_config(), time.strftime("%d %b %H:%M:%S", time.localtime(info["started"]))
        return f"{Path(config.get('dataset', '')).name}, {Path(config.get('model', '')).name}, {started}"

    @property
    def is_shipped(self) -> bool:
        return self.path.parent == SHIPPED_RUNS

    @property
    def is_wrapped(self) -> bool:
        """Whether the run's network was trained elsewhere, and given to `edl.wrap`."""
        return bool(self.read_info().get("wrapped"))

    @property
    def reference(self) -> str:
        """The name or path by which a config or a command finds this run, from any folder or installation."""
        return self.path.name if self.is_shipped else str(self.path.resolve())

    @property
    def is_finished(self) -> bool:
        return self.results.exists()

    def require_not_shipped(self, cure: str) -> None:
        """Refuse to write to a shipped model. `cure` ends the message."""
        if self.is_shipped:
            raise UserError(f"{self.reference} is a model that ships, and is never written to. {cure}")

    def require_resumable(self) -> None:
        """Refuse a shipped model, and the remains of a failed calibration or ensemble."""
        self.require_not_shipped(f"To train it further, use init={self.reference} dataset=PATH.")
        if self.is_wrapped:
            raise UserError(f"{self.path} holds a wrapped network, which edl did not train. Choose another --out.")
        if not self.is_finished and self.read_info().keys() & {"calibrated_from", "members"}:
            raise UserError(f"{self.path} is left from a failed calibration or ensemble. Delete it, and try again.")

    def require_unused(self) -> None:
        """Refuse a folder that already holds a run or any other file."""
        if self.config.exists():
            self.require_resumable()
            raise UserError(f"{self.path} already holds a run. Continue it with --resume, or choose another --out.")
        entries = self.path.iterdir() if self.path.is_dir() else ()
        if self.path.is_file() or any(entry != self._lock and entry.suffix != PARTIAL_SUFFIX for entry in entries):
            raise UserError(f"{self.path} is not an empty folder. Choose another --out.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder for one writer. The operating system releases the lock even if the process is killed."""
        make_folder(self.path)
        lock = FileLock(self._lock)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            raise UserError(f"Another process is training in {self.path}. Wait for it, or stop it.") from None
        except OSError as error:
            raise write_error(self._lock, error) from error
        try:
            for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def read_config(self) -> dict[str, Any]:
        """Return the options that the run recorded, whether it is a classifier or a number reader."""
        return read_config(self.config)

    def read_options(self) -> Options:
        """Return the options of a classifier's run."""
        return Options.of(self.read_config())

    def fine_tuned_from(self) -> "RunFolder | None":
        """Return the run that `init` names, or None without one.

        A run that was moved to the place of one of its ancestors would form a cycle, which is refused.
        """
        init = self.read_config().get("init")
        if not init:
            return None
        folder, visited = self.named(init), {self.reference}
        while folder.reference not in visited and folder.config.is_file() and folder.read_config().get("init"):
            visited.add(folder.reference)
            folder = self.named(folder.read_config()["init"])
        if folder.reference == self.reference:
            raise UserError(f"{init}, which this run started from, was replaced by a later run.")
        return self.existing(init)

    def lineage(self) -> Iterator["RunFolder"]:
        """Yield this run, then each that it was fine-tuned from. A missing one raises only when it is reached."""
        folder: RunFolder | None = self
        while folder:
            yield folder
            folder = folder.fine_tuned_from()

    def begin(self, options: RunOptions | None, data: Path | None, **facts: Any) -> None:
        """Mark a claimed folder as in progress, and write its config. `options` is None if it has one already."""
        if options:
            self.require_unused()  # checked again, now that the folder is locked
            write_atomically(self.config, config_text(options))
        data = data or self.saved_data()
        started = self.read_info().get("started", time.time())
        self.update_info(**facts, status="in progress", started=started, data=data and str(data))

    @contextmanager
    def made_from(self, source: "RunFolder", data: Path | None, **facts: Any) -> Iterator[None]:
        """Create a run that shares the options and images of `source`, such as a calibrated copy."""
        facts |= {key: value for key, value in source.read_info().items() if key in INHERITED_FACTS}
        with self.made_whole(source.config.read_bytes(), data or source.saved_data(), **facts):
            if source.split.exists():
                write_atomically(self.split, source.split.read_bytes())
            yield

    @contextmanager
    def made_whole(self, config: bytes | str, data: Path | None, **facts: Any) -> Iterator[None]:
        """Create a run that is not trained. It cannot be resumed, so its files are removed if the block fails."""
        with self.claimed():
            self.require_unused()
            try:
                write_atomically(self.config, config)
                self.begin(None, data, uuid=uuid4().hex, **facts)
                yield
                self.update_info(status="completed")
            except BaseException:
                shutil.rmtree(self.figures, ignore_errors=True)
                for file in self.files:
                    file.unlink(missing_ok=True)
                raise

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Record the run's final status when the block ends: completed, interrupted or crashed."""
        try:
            yield
        except BaseException as error:
            with suppress(UserError):  # a full disk must not hide the first error
                self.update_info(status="interrupted" if isinstance(error, KeyboardInterrupt) else "crashed")
            raise
        self.update_info(status="completed")

    def saved_data(self) -> Path | None:
        """Return the --data folder that the run was trained with, if it still exists."""
        data = self.read_info().get("data")
        return Path(data) if data and Path(data).exists() else None

    def read_info(self) -> dict[str, Any]:
        return self._read_record(self.info, "run") if self.info.exists() else {}

    def update_info(self, **changes: Any) -> None:
        info = {"format_version": VERSIONS["run"]} | self.read_info() | changes
        self._write_record(self.info, info | {"updated": time.time()})

    def read_results(self) -> dict[str, Any]:
        results = self._read_record(self.results, "results") if self.is_finished else {}
        return {key: value for key, value in results.items() if key != "format_version"}

    def write_results(self, results: dict[str, Any]) -> None:
        write_atomically(self.results, self.results_text(results))

    @staticmethod
    def results_text(results: dict[str, Any]) -> str:
        return to_json({"format_version": VERSIONS["results"]} | results, indent=2) + "\n"

    def read_split(self) -> dict[str, Any]:
        return self._read_record(self.split, "split") if self.split.exists() else {}

    def write_split(self, split: dict[str, Any]) -> None:
        write_atomically(self.split, json.dumps({"format_version": VERSIONS["split"]} | split) + "\n")

    def read_notes(self) -> dict[str, Any]:
        """Return what the user has typed or chosen for this run on the dashboard."""
        return self._read_record(self.notes, "notes") if self.notes.exists() else {}

    @contextmanager
    def editing_notes(self) -> Iterator[dict[str, Any]]:
        """Yield the current notes under a lock, and save them afterwards if the block has changed them."""
        try:
            with FileLock(self.path / ".notes.lock"):
                saved = self.read_notes()
                notes = dict(saved)
                yield notes
                if notes != saved:
                    self._write_record(self.notes, notes | {"format_version": VERSIONS["notes"]})
        except OSError as error:
            raise write_error(self.notes, error) from error

    def status(self) -> str:
        """Return the status in labml's terms: in progress, completed, interrupted or crashed."""
        status = str(self.read_info().get("status", "in progress"))
        if status != "in progress":
            return status
        with suppress(Timeout, OSError), FileLock(self._lock, timeout=0):
            # The lock is free, so the writer has just finished, or was killed.
            status = str(self.read_info().get("status", "in progress"))
            return "crashed" if status == "in progress" else status
        return status

    def read_metrics(self) -> list[dict[str, Any]]:
        """Return the lines of metrics.jsonl, without any that is incomplete."""
        lines = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            with suppress(ValueError, TypeError):
                entry = json.loads(line)
                if "step" in entry:
                    lines.append(entry)
        return lines

    def append_metrics(self, line: dict[str, Any]) -> None:
        try:
            with self.metrics.open("a") as file:
                file.write(to_json(line) + "\n")
        except OSError as error:
            raise write_error(self.metrics, error) from error

    def sync_metrics(self) -> None:
        """Flush the metrics to disk, so that the checkpoint is never ahead of them after a power cut."""
        with self.metrics.open("a") as file:
            os.fsync(file.fileno())

    def rewind_metrics(self, step: int) -> None:
        """Drop the lines that a resumed run is about to write again."""
        kept = (to_json(line) + "\n" for line in self.read_metrics() if line["step"] <= step)
        write_atomically(self.metrics, "".join(kept))

    @staticmethod
    def _read_record(path: Path, kind: str) -> dict[str, Any]:
        try:
            record = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise UserError(f"{path} is damaged. Restore it from a copy, or delete it to have it made again.") from None
        check_version(kind, path, record.get("format_version"))
        return record

    @staticmethod
    def _write_record(path: Path, record: dict[str, Any]) -> None:
        write_atomically(path, to_json(record, indent=2) + "\n")


def find_runs(paths: Iterable[str | os.PathLike[str]]) -> list[RunFolder]:
    """Return the runs at these paths, or up to two levels below them. A sweep's .log files are skipped."""
    found: dict[Path, RunFolder] = {}
    for path in map(Path, paths):
        if path.suffix == ".log" and path.is_file():
            continue
        below = sorted([*path.glob("*/config.yaml"), *path.glob("*/*/config.yaml")])
        runs = [config.parent for config in below] if below and not RunFolder(path).config.exists() else [path]
        for run in runs:
            found.setdefault(run.resolve(), RunFolder.existing(run))
    return list(found.values())
