"""Keeping labml-app's in-memory copy of each run in sync with the run's folder."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import Any

from fastapi import HTTPException
from labml_app import db
from labml_app.analyses.experiments.metrics import MetricsAnalysis

from edl.apps.dashboard.register import links, mark_deleted
from edl.console import warn
from edl.errors import UserError
from edl.runs.folder import RunFolder
from edl.training.labml_packets import Packet, description, progress


@dataclass
class RunCopy:
    """What the dashboard has read of one run. A run that was sent to `app_url` has no folder, and exists only here."""

    folder: RunFolder | None
    notes: dict[str, Any] = field(default_factory=dict)  # what was typed or chosen on the page
    stamp: object = None  # changes whenever the folder does
    lines: list[dict[str, Any]] = field(default_factory=list)  # of metrics.jsonl


class Mirror:
    """The runs on the dashboard, by their ids."""

    def __init__(self) -> None:
        self.copies: dict[str, RunCopy] = {}
        self.warn_once = cache(warn)

    def refresh(self) -> None:
        """Drop the runs that are no longer registered, and reread the others if their folders have changed."""
        paths = {uuid: path for path, uuid in links().items()}
        for uuid, copy in list(self.copies.items()):
            if paths.get(uuid) != (copy.folder.path if copy.folder else None):
                self._forget(uuid)
        for uuid, path in paths.items():
            try:
                self._refresh(uuid, RunFolder(path))
            except (UserError, OSError, LookupError, TypeError, ValueError) as error:
                self.warn_once(f"The dashboard cannot show {path}: {error}")

    def copy(self, uuid: str) -> RunCopy:
        if uuid not in self.copies:
            raise HTTPException(404, "This run is not on the dashboard. Add it with: edl dashboard RUN")
        return self.copies[uuid]

    def run(self, uuid: str) -> Any:
        """Return labml-app's record of a run."""
        self.copy(uuid)  # raises 404 for an unknown run
        return db.run.get(uuid)

    def receive(self, uuid: str, packet: Packet) -> None:
        """Store a packet that was sent to `app_url`, unless the run is already read from its folder."""
        copy = self.copies.setdefault(uuid, RunCopy(None))
        if not copy.folder:
            _ingest(uuid, packet)

    @contextmanager
    def editing(self, uuid: str) -> Iterator[dict[str, Any]]:
        """Yield a run's notes to be edited, then save them. They are reread first: another dashboard may share them."""
        copy = self.copy(uuid)
        with copy.folder.editing_notes() if copy.folder else nullcontext(dict(copy.notes)) as notes:
            _apply_notes(uuid, notes)
            yield notes
        copy.notes = notes
        _apply_notes(uuid, notes)

    def update_notes(self, uuid: str, **changes: Any) -> None:
        with self.editing(uuid) as notes:
            notes.update(changes)

    def delete(self, uuid: str) -> None:
        """Remove a run from the dashboard. Its folder is kept."""
        folder = self.copies[uuid].folder
        if folder:
            mark_deleted(folder)
        self._forget(uuid)

    def _forget(self, uuid: str) -> None:
        del self.copies[uuid]
        project = _project()
        project.runs.pop(uuid, None)
        project.save()
        db.run.delete(uuid)

    def _refresh(self, uuid: str, folder: RunFolder) -> None:
        info = folder.read_info()
        status = folder.status()
        if uuid not in self.copies:
            _ingest(uuid, description(folder))
            self.copies[uuid] = RunCopy(folder)
        copy = self.copies[uuid]
        watched = [path.stat() for path in (folder.path, folder.metrics, folder.notes) if path.exists()]
        # The time alone would miss a line that was added within the same tick of the file system's clock.
        stamp = (status, [(each.st_mtime_ns, each.st_size) for each in watched])
        if stamp == copy.stamp:
            return
        try:
            copy.notes = folder.read_notes()
        except UserError as error:
            self.warn_once(str(error))
        _apply_notes(uuid, copy.notes)
        lines = folder.read_metrics()
        if lines[: len(copy.lines)] != copy.lines:  # a resumed run went back to its checkpoint
            MetricsAnalysis.delete(uuid)
            copy.lines = []
        _ingest(uuid, progress(folder, status, lines[len(copy.lines) :]))
        copy.stamp = stamp
        copy.lines = lines
        run = db.run.get(uuid)
        run.start_time = info["started"]
        run.size = _bytes_in(folder, "**/[!.]*")
        run.size_checkpoints = _bytes_in(folder, "*.safetensors")
        run.size_tensorboard = _bytes_in(folder, "tensorboard/*")
        run.save()
        if status != "in progress":
            record = db.run.get_status(uuid)
            record.last_updated_time = info["updated"]
            record.save()


def _bytes_in(folder: RunFolder, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.path.glob(pattern) if path.is_file())


def _project() -> Any:
    return db.user.get_or_create_user(identifier="local", is_local_user=True).default_project


def _ingest(uuid: str, packet: Packet) -> None:
    """Store a packet under the local user, so that its run need not be claimed."""
    sender = SimpleNamespace(client=SimpleNamespace(host="local"))
    run = db.run.get_or_create(sender, uuid, 0, 0, 0, _project().labml_token)
    run.update_run(packet)
    run.status.load().update_time_status(packet)
    MetricsAnalysis.get_or_create(uuid).track(packet.get("track", {}), uuid)


def _apply_notes(uuid: str, notes: dict[str, Any]) -> None:
    run = db.run.get(uuid)
    run.parent_folder = "archive" if notes.get("archived") else "default"
    run.edit_run(notes)
