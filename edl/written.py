"""A record of the files that commands have written for this user: a path and a checksum each, in the user's cache.

Losing the record is safe. Our files then count as the user's, and are replaced only with --overwrite.
"""

import hashlib
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

from edl.files import cache_folder, checksum_of


class WrittenFiles:
    """A snapshot of the record, taken when this object is created."""

    def __init__(self) -> None:
        rows = _execute("SELECT path, size, checksum FROM outputs")
        self.versions = {(path, checksum) for path, _, checksum in rows}
        self.paths = {path for path, _, _ in rows}
        self.sizes = {size for _, size, _ in rows if size}
        self.checksums = {checksum for _, _, checksum in rows}

    def has_path(self, path: Path) -> bool:
        """Return whether edl ever wrote a file at this path."""
        return _key(path) in self.paths

    def is_unchanged(self, path: Path) -> bool:
        """Return whether the file at this path is one that edl wrote there, and is unchanged since."""
        with suppress(OSError), path.open("rb") as file:
            return (_key(path), checksum_of(file)) in self.versions
        return False

    def has_content(self, size: int, open_file: Callable[[], IO[bytes]]) -> bool:
        """Return whether edl wrote these bytes anywhere. This finds an output that was moved, copied or zipped."""
        if size not in self.sizes:
            return False
        with open_file() as file:
            return checksum_of(file) in self.checksums


def record_written(contents: dict[Path, bytes]) -> None:
    """Add files to the record. If the database fails they go unrecorded, which is safe."""
    rows = [(_key(path), len(content), hashlib.sha256(content).hexdigest()) for path, content in contents.items()]
    with suppress(sqlite3.Error), closing(_connect()) as database, database:
        database.executemany("REPLACE INTO outputs VALUES (?, ?, ?)", rows)


def _key(path: Path) -> bytes:
    return os.fsencode(os.path.normcase(os.path.realpath(path)))


def _execute(query: str) -> list[Any]:
    with suppress(sqlite3.Error), closing(_connect()) as database:
        return database.execute(query).fetchall()
    return []


def _connect() -> sqlite3.Connection:
    database = sqlite3.connect(cache_folder() / "outputs-1.sqlite", timeout=30)
    database.execute("CREATE TABLE IF NOT EXISTS outputs (path BLOB, size INT, checksum TEXT, UNIQUE (path, checksum))")
    return database
