"""The registry of run folders that the dashboard shows. Everything else is read from the folders themselves."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from edl.errors import UserError
from edl.files import cache_folder, make_folder, write_atomically
from edl.migrations import VERSIONS
from edl.runs.folder import RunFolder


def register_folder() -> Path:
    return make_folder(cache_folder() / "dashboard" / "runs")


def register(folder: RunFolder, restore: bool = False) -> bool:
    """Add a run to the dashboard, and return whether it is shown.

    A run that was deleted on the page stays hidden, unless `restore` is set.
    """
    deleted = _read(_entry_of(folder)).get("deleted")
    if deleted and deleted == _uuid(folder) and not restore:
        return False
    _write(folder)
    return True


def deleted_runs() -> list[RunFolder]:
    entries = map(_read, register_folder().glob("*.json"))
    folders = [RunFolder(entry["path"]) for entry in entries if entry.get("deleted") and "path" in entry]
    return [folder for folder in folders if folder.config.exists()]


def mark_deleted(folder: RunFolder) -> None:
    """Hide a run. The entry records the run's id, so that a new run in the same folder is shown."""
    _write(folder, deleted=_uuid(folder))


def links() -> dict[Path, str]:
    """Return the page id of each shown run, by its folder.

    If a run folder was copied, the oldest keeps the id that training printed, and the others get derived ids.
    """
    found = []
    for entry in map(_read, register_folder().glob("*.json")):
        with suppress(OSError, LookupError, TypeError):  # a damaged entry, or a run that is gone
            folder = RunFolder(entry["path"])
            found.append((folder.config.stat().st_ctime_ns, folder.path, _uuid(folder), entry.get("deleted")))
    shown = {}
    taken = set()
    for _, path, uuid, deleted in sorted(found):
        if uuid and uuid != deleted:
            id_as_copy = hashlib.sha256(ascii((uuid, path)).encode()).hexdigest()[:32]
            shown[path] = id_as_copy if uuid in taken else uuid
        taken.add(uuid)
    return shown


def _uuid(folder: RunFolder) -> str:
    with suppress(UserError, OSError):
        return str(folder.read_info().get("uuid", ""))
    return ""


def _write(folder: RunFolder, **facts: str) -> None:
    entry = {"format_version": VERSIONS["dashboard_entry"], "path": str(folder.path.resolve())}
    write_atomically(_entry_of(folder), json.dumps(entry | facts))


def _read(entry: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(entry.read_bytes()))
    return {}


def _entry_of(folder: RunFolder) -> Path:
    """Return the path of a run's registry entry. Each run has its own file, so concurrent writers do not collide."""
    return register_folder() / f"{_digest(folder.path)}.json"


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
