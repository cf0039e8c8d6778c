"""The guard on output files. An input is never overwritten, nor by default a file that a person made or edited."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from edl.data.formats.entries import REVIEW_DECISIONS, REVIEW_PAGES, REVIEW_RECORD, FileEntry
from edl.data.formats.listing import Listing, is_own_output, on_disk
from edl.data.formats.selector import path_without_names
from edl.data.formats.sources import has_images
from edl.errors import UserError
from edl.files import Place, as_bytes, make_folder, write_atomically
from edl.runs.folder import RunFolder
from edl.written import WrittenFiles, record_written


class Outputs:
    """Checks and writes one command's output files.

    `images` and `labelled` are the files and folders that it reads images from, without and with their labels.
    `files` are its other inputs, such as a run or a config. `run` is the run whose own report it may replace.
    """

    def __init__(
        self,
        overwrite: bool = False,
        *,
        images: Iterable[Place] = (),
        labelled: Iterable[Place] = (),
        files: Iterable[Place] = (),
        run: RunFolder | None = None,
    ) -> None:
        self.overwrite, self.run = overwrite, run
        self.images = [path_without_names(Path(path).expanduser()) for path in images]
        self.labelled = [path_without_names(Path(path).expanduser()) for path in labelled]
        self.files = [file for path in files for file in (Path(path).expanduser(), *RunFolder(path).files)]

    def require_writable(self, flag: str, path: Path | None) -> None:
        """Check the output file given with `flag`. Call this before the work, so that a refusal wastes none."""
        if path is None:
            return
        if path.is_dir() or not os.access(_target_of(path).parent, os.W_OK):
            raise UserError(f"Cannot write {path}. Give {flag} a file in a folder that exists, and may be written to.")
        self.require_replaceable([path])

    def require_replaceable(self, paths: Iterable[Path]) -> None:
        """Refuse to replace an input, a file of a run or review, or (without `overwrite`) a person's file."""
        existing = [path for path in paths if path.exists() and not self._is_own_report(path)]
        if not existing:
            return
        written = WrittenFiles()
        inputs = self._inputs_among(existing, written)
        for path in existing:
            if _identity(path) in inputs:
                raise UserError(f"Writing {path} would overwrite one of the inputs. Give another name.")
            if _is_stored_work(_target_of(path)):
                raise UserError(f"Writing {path} would overwrite a file of a run or a review. Give another name.")
            if not path.is_file():
                raise UserError(f"Cannot write {path}: it is a folder or a device. Give a file's name.")
            if not (self.overwrite or written.is_unchanged(path)):
                fault = "has been edited since edl wrote it" if written.has_path(path) else "was not written by edl"
                raise UserError(f"{path} {fault}, and would be lost. Give another name, or add --overwrite.")

    def write(self, contents: dict[Path, bytes | str]) -> None:
        """Write all the files, or none if any is refused. They are checked again, as one may have changed since."""
        try:
            self.require_replaceable(contents)
        except UserError as error:
            raise UserError(f"{error} Nothing was written.") from None
        written: dict[Path, bytes] = {}
        try:
            for path, content in contents.items():
                make_folder(path.parent)
                write_atomically(_target_of(path), content)
                written[path] = as_bytes(content)
        finally:
            record_written(written)

    def _is_own_report(self, path: Path) -> bool:
        if self.run is None or path.is_symlink():
            return False
        return path in (self.run.report, self.run.scores, self.run.results) or path.parent == self.run.figures

    def _inputs_among(self, paths: list[Path], written: WrittenFiles) -> set[tuple[int, int]]:
        """Return the identities of the `paths` that this command reads as input."""
        wanted = set(map(_identity, paths))
        found = {_identity(path) for path in self.files if path.is_file()}
        for place in [*self.images, *self.labelled]:
            has_labels = place in self.labelled
            for entry in _files_of(place, has_labels):
                if not (entry.path and entry.path.exists() and _identity(entry.path) in wanted):
                    continue
                is_named = entry.path == place
                if is_own_output(entry, written) and not (is_named and has_labels):
                    continue
                if is_named or _may_be_read(entry, has_labels):
                    found.add(_identity(entry.path))
        return found & wanted


def _files_of(place: Path, has_labels: bool) -> Iterable[FileEntry]:
    """List the files that an input path covers. A table of labels also covers the files in its folder."""
    listing = Listing(on_error=lambda error: None)
    with suppress(UserError):  # reported later, when the input is read
        if place.is_dir():
            return list(listing.files_below(place))
        if not place.exists():  # a named dataset
            return []
        named = on_disk(place, (place.name,))
        if has_labels and named.kind != "archive" and not has_images(named):
            return [named, *listing.files_below(place.parent)]
        return [named]
    return []


def _may_be_read(entry: FileEntry, has_labels: bool) -> bool:
    if has_labels:
        return entry.kind != "other"
    return entry.kind in ("image", "archive") or has_images(entry)


def _identity(path: Path) -> tuple[int, int]:
    """Return a file's device and inode, which are the same through links, relative paths and letter case."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _target_of(path: Path) -> Path:
    """Resolve symbolic links, so that writing replaces the link's target, as in other programs."""
    return Path(os.path.realpath(path))


def _is_stored_work(path: Path) -> bool:
    """Return whether the file is part of a run or of a review."""
    beside = RunFolder(path.parent)
    if beside.config.exists() and any(file.exists() and file.samefile(path) for file in beside.files):
        return True
    is_reviewed_image = path.suffix == ".png" and (path.parent.parent / REVIEW_RECORD).exists()
    return is_reviewed_image or path.name == REVIEW_RECORD or path.parent.name in (REVIEW_DECISIONS, REVIEW_PAGES)
