"""Writing files whole, and reading text as people save it."""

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
REPLACE_SECONDS = 5.0
WRONG_PLACE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, FileExistsError, PermissionError)
Place = str | os.PathLike[str]  # a path, as a user may give it
Write = Callable[[Path, bytes | str], None]  # takes a file's path and content


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace the file in one step: a reader, a crash or a full disk sees the old content or the new.

    A file that was private stays so.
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
    """The SHA-256 of an open file's content."""
    return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()


def _replace(partial: Path, path: Path) -> None:
    """Windows refuses while a reader, such as the dashboard or a virus scanner, has the file open."""
    deadline = time.monotonic() + REPLACE_SECONDS
    while sys.platform == "win32" and time.monotonic() < deadline:
        try:
            partial.replace(path)
            return
        except PermissionError:
            time.sleep(0.1)
    partial.replace(path)


def write_error(path: Path, error: OSError) -> UserError:
    if isinstance(error, WRONG_PLACE):
        return UserError(f"Cannot write {path}: {error.strerror}. Choose a place that you can write to.")
    return RunError(f"Cannot write {path}: {error.strerror}. What was saved before is whole; make room and try again.")


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise write_error(path, error) from error
    return path


def plain_json(value: Any) -> Any:
    """NaN and infinity become None."""
    if isinstance(value, dict):
        return {key: plain_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain_json(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(plain_json(value), indent=indent, allow_nan=False)


def decoded(content: bytes, legacy: str = "cp1252") -> tuple[str, str]:
    """The text and its encoding: that of a byte-order mark, UTF-8 or Windows'."""
    from bs4 import UnicodeDammit

    found = UnicodeDammit(content, user_encodings=["utf-8", legacy, "latin-1"])
    return found.unicode_markup or "", found.original_encoding or "utf-8"


def project_file(name: str) -> Path:
    """A wheel carries experiment.py and the presets inside the package; a checkout has them beside it."""
    package = Path(__file__).parent
    return package / name if (package / name).exists() else package.parent / name


def cache_folder() -> Path:
    """The user's cache folder, or a temporary one where the home is read-only. Other accounts cannot enter either."""
    chosen = os.environ.get("XDG_CACHE_HOME")  # on every system, as the Hugging Face hub takes it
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
    """Whether files can be made in the folder, which is created if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def child_environment() -> dict[str, str]:
    """The environment in which `python -m edl` finds this copy of the package, installed or not."""
    home = Path(__file__).parent.parent
    if not (home / "experiment.py").exists():
        return dict(os.environ)
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(home), os.environ.get("PYTHONPATH")]))}
