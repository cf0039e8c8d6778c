"""The files of a folder or an archive, in one order. No member is ever written under its own name."""

import os
import re
import shutil
import tarfile
import tempfile
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from edl.errors import UserError
from edl.files import decoded
from edl.formats.entries import Entry, reading
from edl.formats.streams import MAX_UNPACKED_BYTES, peek

MOST_MEMBERS = 1_000_000
# A folder that holds all the names of one of these is a run, a report or a Python environment.
NEVER_DATA = ({"config.yaml", "run.json"}, {"results.json", "report.html"}, {"pyvenv.cfg"})


@contextmanager
def listed(path: Path) -> Iterator[list[Entry]]:
    """A folder's own files come before its folders', each in order of name. A plain file is a list of one."""
    with ExitStack() as stack:
        with reading(str(path)):
            entries = list(files_below(path)) if path.is_dir() else [on_disk(path, (path.name,))]
            archives = [entry for entry in entries if entry.kind == "archive"]
            # An archive beside other images is as likely to be their backup as more of them.
            if not any(entry.kind in ("picture", "array", "parquet") for entry in entries):
                entries = [entry for entry in entries if entry.kind != "archive"]
                for archive in archives:
                    folder = (*archive.parts[:-1], archive.parts[-1].partition(".")[0]) if path.is_dir() else ()
                    entries += _members(archive, folder, stack)
        yield sorted(entries, key=lambda entry: (entry.parts[:-1], entry.parts[-1]))


def files_below(folder: Path) -> Iterator[Entry]:
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_data = (real := os.path.realpath(parent)) not in visited and not _is_never_data(set(names))
        visited.add(real)
        folders[:] = sorted(name for name in folders if is_data and not _is_hidden(name))
        parts = Path(parent).relative_to(folder).parts
        for name in names if is_data else []:
            path = Path(parent, name)
            if not _is_hidden(name) and (
                path.is_file() or not path.exists()
            ):  # a broken link is told; a pipe is not read
                yield on_disk(path, (*parts, name))


def on_disk(path: Path, parts: tuple[str, ...]) -> Entry:
    return Entry(str(path), parts, path.stat().st_size if path.exists() else 0, lambda: path.open("rb"))


def _members(archive: Entry, folder: tuple[str, ...], stack: ExitStack) -> list[Entry]:
    file = stack.enter_context(archive.opener())
    if peek(file, 2) == b"PK" or archive.suffix == ".zip":
        packed = zipfile.ZipFile(file)
        members = {_zip_name(member): member for member in packed.infolist()}
        if any(member.flag_bits & 1 for member in members.values()):
            raise UserError("it is encrypted. Pack it again without a password")
        _check_limits(sum(member.file_size for member in packed.infolist()), len(members))
    else:
        scratch = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        packed, members = _repacked(file, scratch)
    entries, beside = [], dict[tuple[str, ...], set[str]]()
    for name, member in members.items():
        parts = tuple(part for part in re.split(r"[/\\]", unicodedata.normalize("NFC", name)) if part.strip("."))
        if parts and not name.endswith(("/", "\\")) and not any(map(_is_hidden, parts)):
            beside.setdefault(parts[:-1], set()).add(parts[-1])
            # zipfile stops at the declared size, and fails its checksum if there was more.
            opener = partial(packed.open, member)
            entries.append(Entry("/".join((archive.name, *parts)), (*folder, *parts), member.file_size, opener))
    runs = {(*folder, *parts) for parts, names in beside.items() if _is_never_data(names)}
    return [entry for entry in entries if not any(entry.parts[:depth] in runs for depth in range(len(entry.parts)))]


def _repacked(file: IO[bytes], scratch: IO[bytes]) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """A tar as an uncompressed zip, in one pass: reading a compressed tar out of order takes quadratic time."""
    members: dict[str, zipfile.ZipInfo] = {}
    size = 0
    with tarfile.open(fileobj=file) as tar, zipfile.ZipFile(scratch, "w") as packed:
        for number, member in enumerate(tar):
            _check_limits(size := size + member.size, number)
            if member.islnk() and member.linkname in members:
                members[member.name] = members[member.linkname]
            elif member.isfile() and (content := tar.extractfile(member)):
                with packed.open(str(number), "w", force_zip64=True) as copy:
                    shutil.copyfileobj(content, copy)
                members[member.name] = packed.infolist()[-1]
        # tarfile takes a cut between members, or a damaged header, for the end.
        assert tar.fileobj
        if not (end := tar.fileobj.read(1 << 20)) or end.strip(b"\0"):
            raise EOFError("its end is missing")
    return zipfile.ZipFile(scratch), members


def _check_limits(size: int, count: int) -> None:
    if size > MAX_UNPACKED_BYTES or count > MOST_MEMBERS:
        raise UserError(
            f"it would unpack to over {MAX_UNPACKED_BYTES >> 30} GiB or {MOST_MEMBERS:,} files, the limit for an "
            "archive. Unpack it yourself, and give the folder"
        )


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and zipfile then takes it for the DOS code page."""
    is_marked = member.flag_bits & 0x800 or member.filename.isascii() or member.filename != member.orig_filename
    return member.filename if is_marked else decoded(member.filename.encode("cp437"), "cp437")[0]


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")


def _is_never_data(names: set[str]) -> bool:
    return any(marks <= names for marks in NEVER_DATA)
