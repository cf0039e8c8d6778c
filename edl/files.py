"""Writing files atomically, decoding text files, and finding the package's own files and cache."""

import getpass
import hashlib
import io
import json
import math
import os
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

import platformdirs

from edl.errors import RunError, UserError

PARTIAL_SUFFIX = ".partial"
REPLACE_SECONDS = 5.0  # how long to retry replacing a file on Windows
BAD_PATH_ERRORS = (FileNotFoundError, NotADirectoryError, IsADirectoryError, FileExistsError, PermissionError)
Place = str | os.PathLike[str]  # a path, as a user may give it
Write = Callable[[Path, bytes | str], None]  # takes a file's path and content


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace the file in one step, so that a reader, a crash or a full disk finds the old content or the new.

    An existing file keeps its permissions.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            with suppress(OSError):  # there may be no such file yet
                shutil.copymode(path, partial)
            file.write(as_bytes(content))
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        raise write_error(path, error) from error
    finally:
        if partial.exists():
            partial.unlink()


def as_bytes(content: bytes | str) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def checksum_of(file: IO[bytes]) -> str:
    """Return the SHA-256 of an open file's content."""
    return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()


def _replace(partial: Path, path: Path) -> None:
    """Rename `partial` to `path`. Retry on Windows, which refuses while a dashboard or virus scanner has it open."""
    deadline = time.monotonic() + REPLACE_SECONDS
    while sys.platform == "win32" and time.monotonic() < deadline:
        try:
            partial.replace(path)
            return
        except PermissionError:
            time.sleep(0.1)
    partial.replace(path)


def write_error(path: Path, error: OSError) -> UserError:
    """Return the error to show for a failed write: the user's for a bad path, and otherwise a `RunError`."""
    if isinstance(error, BAD_PATH_ERRORS):
        return UserError(f"Cannot write {path}: {error.strerror}. Choose a place that you can write to.")
    return RunError(f"Cannot write {path}: {error.strerror}. Earlier files are intact; make room and try again.")


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise write_error(path, error) from error
    return path


def plain_json(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by None at any depth."""
    if isinstance(value, dict):
        return {key: plain_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain_json(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(plain_json(value), indent=indent, allow_nan=False)


def decoded(content: bytes) -> tuple[str, str]:
    """Return the text and its encoding. A byte-order mark decides; otherwise UTF-8 is tried before Windows-1252."""
    from bs4 import UnicodeDammit

    found = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])
    return found.unicode_markup or "", found.original_encoding or "utf-8"


def project_file(name: str) -> Path:
    """Return the path of experiment.py or a preset: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).exists() else package.parent / name


def cache_folder() -> Path:
    """Return the user's cache folder, or a temporary one if that is read-only. Both are private to the user."""
    chosen = os.environ.get("XDG_CACHE_HOME")  # honoured on every system, as the Hugging Face hub does
    folder = Path(chosen, "edl") if chosen else platformdirs.user_cache_path("edl", appauthor=False)
    if is_writable(folder):
        with suppress(OSError):
            folder.chmod(0o700)  # it holds copies of the user's images, and the dashboard's token
        return folder
    user: int | str = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir()) / f"edl-cache-{user}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if isinstance(user, int) and folder.lstat().st_uid != user:
        raise UserError(f"{folder} belongs to another user. Set XDG_CACHE_HOME to a folder that you can write to.")
    return folder


def is_writable(folder: Path) -> bool:
    """Create the folder if need be, and return whether files can be made in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def child_environment() -> dict[str, str]:
    """Return an environment in which `python -m edl` finds this copy of the package, installed or not."""
    home = Path(__file__).parent.parent
    if not (home / "experiment.py").exists():
        return dict(os.environ)
    paths = [str(home), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
