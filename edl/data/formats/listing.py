"""List the files of a folder or an archive in a fixed order. No member is ever extracted under its own name."""

import os
import re
import shutil
import tarfile
import tempfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from edl.data.formats.entries import REVIEW_DECISIONS, REVIEW_RECORD, FileEntry, SkippedFiles, reading
from edl.data.formats.selector import Selector
from edl.data.formats.streams import MAX_UNPACKED_BYTES, READ_ERRORS, ZIP_UTF8, opened_zip, peek
from edl.errors import UserError
from edl.written import WrittenFiles

MAX_MEMBERS = 1_000_000
RUN_MARKERS = {"config.yaml", "run.json"}  # a folder that holds both is a run
REPORT_MARKERS = {"results.json", "report.html"}  # a folder that holds both contains a report
REPORT_FILES = REPORT_MARKERS | {"scores.csv", "figures"}
CODE_PAGES = {"cp866": "Russian", "cp932": "Japanese", "cp936": "Chinese", "cp949": "Korean", "cp437": "Western"}
OWN_OUTPUT = "written by edl"  # the reason given for skipping edl's own output
OnError = Callable[[UserError], None]


@dataclass
class Listing:
    """Lists files, and records in `skipped` what it leaves out.

    With `on_error`, a folder or an archive that cannot be opened is reported, and the rest are listed.
    """

    choices: Selector = field(default_factory=Selector)
    skipped: SkippedFiles = field(default_factory=SkippedFiles)
    on_error: OnError | None = None
    review_files: list[FileEntry] = field(default_factory=list)  # the hidden files of any review folders listed

    @contextmanager
    def entries(self, path: Path) -> Iterator[list[FileEntry]]:
        """List a folder, an archive or a single file. Archives stay open until the context ends.

        A folder's own files come before those of its subfolders, each in order of name.
        """
        with ExitStack() as stack:
            with reading(str(path)):
                entries = self._data(self.files_below(path)) if path.is_dir() else [on_disk(path, (path.name,))]
            # An archive beside other images is as likely to be their backup as more of them.
            if not any(entry.kind in ("image", "array", "parquet") for entry in entries):
                for archive in [entry for entry in entries if entry.kind == "archive"]:
                    entries.remove(archive)
                    folder = (*archive.folders, archive.filename.partition(".")[0]) if path.is_dir() else ()
                    with self._reported(archive.name, is_whole_input=not path.is_dir()):
                        entries += self._data(_members(archive, folder, stack, self))
            yield sorted(entries, key=lambda entry: (entry.folders, entry.filename))

    def files_below(self, folder: Path) -> Iterator[FileEntry]:
        """Yield the files below a folder that may hold data. Links are followed, and no folder is visited twice."""

        def report(error: OSError) -> None:
            with self._reported(error.filename, is_whole_input=Path(error.filename) == folder):
                raise error

        visited = set()
        for parent, folders, names in os.walk(folder, onerror=report, followlinks=True):
            real = os.path.realpath(parent)
            if real in visited:
                folders.clear()
                continue
            visited.add(real)
            data = self.data_names(parent, {*folders, *names})
            folders[:] = sorted(data.intersection(folders))
            parts = Path(parent).relative_to(folder).parts
            for name in names:
                path = Path(parent, name)
                # A broken link is listed, so that it is reported. A pipe is not.
                if name in data and (path.is_file() or not path.exists()):
                    yield on_disk(path, (*parts, name))

    def data_names(self, folder: str, names: set[str]) -> set[str]:
        """Return the names in one folder that may hold data: not hidden files, environments, runs or reports."""
        if "pyvenv.cfg" in names:  # a Python environment
            return set()
        if names >= RUN_MARKERS:
            self.skipped.add(OWN_OUTPUT, folder)
            return set()
        data = {name for name in names if not is_hidden(name) or name in (REVIEW_RECORD, REVIEW_DECISIONS)}
        if names >= REPORT_MARKERS:
            self.skipped.add(OWN_OUTPUT, f"the report in {folder}")
            return data - REPORT_FILES
        return data

    def _data(self, entries: Iterable[FileEntry]) -> list[FileEntry]:
        """Return the entries that are data. Set a review's hidden files aside, and skip edl's own output."""
        written = WrittenFiles()
        kept = []
        for entry in entries:
            if entry.filename == REVIEW_RECORD or REVIEW_DECISIONS in entry.folders:
                self.review_files.append(entry)
            elif is_own_output(entry, written):
                self.skipped.add(OWN_OUTPUT, entry.name)
            else:
                kept.append(entry)
        return kept

    @contextmanager
    def _reported(self, name: str, is_whole_input: bool) -> Iterator[None]:
        """Pass a read error to `on_error`, or raise it if what failed is the whole input."""
        try:
            with reading(name):
                yield
        except UserError as error:
            if is_whole_input or self.on_error is None:
                raise
            self.on_error(error)


def is_own_output(entry: FileEntry, written: WrittenFiles) -> bool:
    """Return whether edl wrote this file. A spreadsheet counts even after it was edited, as it is meant to be."""
    if entry.suffix in (".xlsx", ".csv") and entry.path and written.has_path(entry.path):
        return True
    with suppress(*READ_ERRORS):  # the loader reports them later
        return written.has_content(entry.size, entry.opener)
    return False


def on_disk(path: Path, parts: tuple[str, ...]) -> FileEntry:
    """Return the entry for a file on disk. `parts` is its path below the folder that was given."""
    return FileEntry(str(path), parts, path.stat().st_size if path.exists() else 0, lambda: path.open("rb"), path)


def _members(archive: FileEntry, folder: tuple[str, ...], stack: ExitStack, listing: Listing) -> list[FileEntry]:
    """List the members of a zip or tar archive that may hold data, as if it were unpacked into `folder`."""
    file = stack.enter_context(archive.opener())
    if peek(file, 2) == b"PK" or archive.suffix == ".zip":
        packed = opened_zip(file)
        members = {_zip_name(member, listing.choices): member for member in packed.infolist()}
        _check_limits(sum(member.file_size for member in packed.infolist()), len(members))
    else:
        scratch = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        packed, members = _repacked(file, scratch, listing.skipped)
    entries = []
    names_in: dict[tuple[str, ...], set[str]] = {}
    for name, member in members.items():
        parts = tuple(part for part in re.split(r"[/\\]", unicodedata.normalize("NFC", name)) if part.strip("."))
        if parts and not name.endswith(("/", "\\")):
            opener = partial(packed.open, member)  # stops at the declared size; its checksum fails if there was more
            entries.append(FileEntry("/".join((archive.name, *parts)), (*folder, *parts), member.file_size, opener))
            for depth, part in enumerate(entries[-1].parts):
                names_in.setdefault(entries[-1].parts[:depth], set()).add(part)
    data = {}
    for folders, names in names_in.items():
        data[folders] = listing.data_names("/".join((archive.name, *folders[len(folder) :])), names)

    def is_data(entry: FileEntry) -> bool:
        return all(part in data[entry.parts[:depth]] for depth, part in enumerate(entry.parts))

    return list(filter(is_data, entries))


def _repacked(
    file: IO[bytes], scratch: IO[bytes], skipped: SkippedFiles
) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """Copy a tar into an uncompressed zip in one pass: reading a compressed tar out of order takes quadratic time."""
    members: dict[str, zipfile.ZipInfo] = {}
    size = 0
    with tarfile.open(fileobj=file) as tar, zipfile.ZipFile(scratch, "w") as packed:
        for number, member in enumerate(tar):
            size += member.size
            _check_limits(size, number)
            if member.islnk() and member.linkname in members:
                members[member.name] = members[member.linkname]
            elif member.isfile() and (content := tar.extractfile(member)):
                with packed.open(str(number), "w", force_zip64=True) as copy:
                    shutil.copyfileobj(content, copy)
                members[member.name] = packed.infolist()[-1]
            elif member.issym():
                skipped.add("links in an archive, which are not followed", member.name)
        # tarfile mistakes truncation between members, or a damaged header, for the end. A true end has zero padding.
        assert tar.fileobj
        padding = tar.fileobj.read(1 << 20)
        if not padding or padding.strip(b"\0"):
            raise EOFError("its end is missing")
    return zipfile.ZipFile(scratch), members


def _check_limits(size: int, count: int) -> None:
    if size > MAX_UNPACKED_BYTES or count > MAX_MEMBERS:
        raise UserError(
            f"it would unpack to over {MAX_UNPACKED_BYTES >> 30} GiB or {MAX_MEMBERS:,} files, the limit for an "
            "archive. Unpack it yourself, and give the folder"
        )


def _zip_name(member: zipfile.ZipInfo, choices: Selector) -> str:
    """Decode a member's name. A zip need not state its encoding: macOS uses UTF-8, and Windows a local code page."""
    if member.flag_bits & ZIP_UTF8 or member.filename.isascii() or member.filename != member.orig_filename:
        return member.filename
    name = member.filename.encode("cp437")
    for code_page in [*choices.named(CODE_PAGES), "utf-8"]:
        with suppress(UnicodeError):
            return name.decode(code_page)
    known = ", ".join(f"{page} ({language})" for page, language in CODE_PAGES.items())
    cure = choices.cure("cp866", f"If they look wrong, choose one of {known}")
    choices.tell(f"This zip does not say which code page its names are in, so they are read as Western. {cure}.")
    return member.filename


def is_hidden(name: str) -> bool:
    """Return whether the name is a hidden file's, or one that an operating system or an office program leaves."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")
