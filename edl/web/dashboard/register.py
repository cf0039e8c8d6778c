"""The dashboard's store on disk: which run folders it shows. Everything else is read from those folders."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from edl.files import cache_folder, make_folder, write_atomically
from edl.runs.folder import RunFolder

REGISTER_VERSION = 1


def register_folder() -> Path:
    return make_folder(cache_folder() / "dashboard" / "runs")


def register_identity() -> str:
    """Tells this user's dashboard from another's on the same port."""
    return _digest(register_folder())


def register(folder: RunFolder) -> None:
    # A file for each run, so that no two writers meet.
    entry = {"format_version": REGISTER_VERSION, "path": str(folder.path.resolve())}
    write_atomically(_entry_of(folder), json.dumps(entry))


def unregister(folder: RunFolder) -> None:
    _entry_of(folder).unlink(missing_ok=True)


def registered() -> list[RunFolder]:
    """Damaged entries and runs that are gone are passed over."""
    folders = []
    for entry in sorted(register_folder().glob("*.json")):
        with suppress(OSError, ValueError, LookupError, TypeError):
            folders.append(RunFolder.existing(json.loads(entry.read_bytes())["path"]))
    return folders


def _entry_of(folder: RunFolder) -> Path:
    return register_folder() / f"{_digest(folder.path)}.json"


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
