"""One loader for every kind of input: files, folders, archives, arrays and images, streamed in blocks."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from edl.data.formats.arrays import NAMED_ARRAYS, image_arrays, named_arrays, npy_blocks
from edl.data.formats.blocks import Block, array_blocks
from edl.data.formats.csv_pixels import csv_blocks, holds_pixels, why_without_pixels
from edl.data.formats.entries import FileEntry, SkippedFiles, UnreadableError, reading
from edl.data.formats.idx import idx_blocks, is_idx, upright
from edl.data.formats.image_files import (
    DecodeSettings,
    ImagePage,
    file_white_level,
    image_block,
    open_pages,
    page_title,
    plain_image,
)
from edl.data.formats.listing import OWN_OUTPUT, Listing, OnError, is_own_output
from edl.data.formats.naming import IMAGE_WORDS, LABEL_WORDS, array_words
from edl.data.formats.parquet import image_columns, parquet_images
from edl.data.formats.pdf import Pdf
from edl.data.formats.pixels import WHITE_LEVELS
from edl.data.formats.selector import Selector, path_without_names
from edl.data.formats.streams import READ_ERRORS, Array, peek
from edl.errors import UserError
from edl.written import WrittenFiles

if TYPE_CHECKING:
    from torch import Tensor

Source: TypeAlias = "str | os.PathLike[str] | Image.Image | Tensor | Array"
Inputs: TypeAlias = "Source | Iterable[Source]"

SOURCES = (
    "images, PDF, IDX, CSV, Parquet, .npy, .npz, .mat or HDF5 files, alone, in a folder, or in a zip or tar archive"
)
OTHER_ARCHIVES = (b"7z\xbc", b"Rar!", b"\x28\xb5\x2f\xfd")  # how 7z, RAR and Zstandard files start


class SourceFile(NamedTuple):
    """The record of a file that was read, with which it can be found and read in the same way again."""

    place: str  # its path below the folder or archive that was given
    size: int
    checksum: str
    has_labels: bool  # whether its rows have labels, stored elsewhere


@dataclass
class ImageLoader:
    """Reads any input as blocks of images. With `on_error`, an unreadable file or page is reported and skipped."""

    shows_pages: ClassVar[bool] = True  # see `as_shown` in `open_pages`
    decodes_matlab: ClassVar[bool] = True  # see `named_arrays`
    on_error: OnError | None = None
    decoding: DecodeSettings = field(default_factory=DecodeSettings)
    choices: Selector = field(default_factory=Selector)  # for the path that is being read
    skipped: SkippedFiles = field(default_factory=SkippedFiles)
    files: dict[str, SourceFile] | None = None  # if given, each file that is read is recorded here by name

    def read(self, inputs: Inputs) -> Iterator[Block]:
        """Yield every image of the inputs, in order. At the end, report the files that were skipped."""
        is_single = isinstance(inputs, str) or hasattr(inputs, "shape") or not isinstance(inputs, Iterable)
        sources: Any = [inputs] if is_single else inputs
        surveyed = sources if isinstance(sources, list | tuple) else []  # an iterator cannot be read twice
        self.decoding.survey = lambda: white_level_among(_entries_among(surveyed))
        written = cache(WrittenFiles)
        try:
            for position, source in enumerate(sources):
                if isinstance(source, str | os.PathLike):
                    blocks = self._read_path(Path(source), written(), is_only_input=len(surveyed) == 1)
                else:
                    blocks = self.read_object(source, "images" if is_single else f"images[{position}]")
                yield from self.guarded(blocks)
        finally:
            self.skipped.tell()

    def guarded(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Yield the blocks. An error ends them and goes to `on_error`, or is raised if there is no `on_error`."""
        try:
            yield from blocks
        except UserError as error:
            if self.on_error is None:
                raise
            self.on_error(error)

    def read_entry(self, entry: FileEntry, has_labels: bool = False) -> Iterator[Block]:
        """Yield the images of one file. `has_labels` says that its rows have labels, stored elsewhere."""

        def as_blocks(blocks: Iterable[Any], origin: str = entry.name) -> Iterator[Block]:
            return array_blocks(origin, ((block, None) for block in blocks), self.choices, has_labels)

        if self.files is not None:
            self.files[entry.name] = SourceFile("/".join(entry.parts), entry.size, entry.checksum(), has_labels)
        with reading(entry.name), entry.open() as file:
            start = peek(file, 8)
            if not start:
                raise UserError("it is empty. Copy it again")
            if is_idx(start) and entry.kind != "image":
                yield from as_blocks(idx_blocks(file, entry.filename))
            elif start.startswith(b"\x93NUMPY"):
                yield from as_blocks(npy_blocks(file))
            elif entry.suffix in NAMED_ARRAYS:
                arrays = named_arrays(entry, file, self.choices, self.decodes_matlab)
                for origin, name in image_arrays(arrays, entry.name, self.choices).items():
                    yield from as_blocks(arrays[name].blocks(), origin)
            elif entry.kind == "parquet" and image_columns(file)[1]:
                for row, content in enumerate(parquet_images(file, self.choices)):
                    yield from self.guarded(self._embedded(f"{entry.name}[{row}]", content))
            elif entry.kind == "parquet":
                yield from as_blocks(parquet_images(file, self.choices))
            elif entry.kind == "table":
                for block in array_blocks(entry.name, csv_blocks(entry, self.choices), self.choices):
                    yield replace(block, images=upright(block.images, entry.filename))
            elif start.startswith(OTHER_ARCHIVES):
                raise UserError("only zip and tar archives are read. Unpack it, and give the folder")
            else:
                yield from self._pages(entry.name, file)

    def _pages(self, name: str, file: IO[bytes]) -> Iterator[Block]:
        with open_pages(file, self.decoding, partial(self.skipped.add, name=name)) as pages:
            for page in pages:
                yield from self.guarded(page_block(name, page))

    def _embedded(self, name: str, content: Any) -> Iterator[Block]:
        """Decode an image file that is stored in a Parquet cell. Only its first page is used."""
        with reading(name):
            if not content:
                raise UserError("it has no image in it, only a path or nothing. Save the set with its images")
            with open_pages(io.BytesIO(content), self.decoding, as_shown=self.shows_pages) as pages:
                yield image_block(name, pages[0].decode())
            if len(pages) > 1:
                self.skipped.add("rows of several pages, after their first", name)

    def _read_path(self, path: Path, written: WrittenFiles, is_only_input: bool) -> Iterator[Block]:
        """Yield the images at a path. A file that edl wrote is skipped, or refused if it is the only input."""
        self.choices = Selector(path)
        with Listing(self.choices, self.skipped, self.on_error).entries(self.choices.place) as entries:
            if [entry.name for entry in entries] != [str(self.choices.place)]:
                entries = self.with_images(entries, takes_every_pdf=True)
            elif is_own_output(entries[0], written):
                if is_only_input:
                    raise UnreadableError(str(path), f"it was {OWN_OUTPUT}. Give the images that it was made from")
                self.skipped.add(OWN_OUTPUT, str(path))  # as when a shell has expanded scans/*
                return
            if not entries:
                raise UnreadableError(str(path), f"it holds no images. Give {SOURCES}")
            self._require_known_names(entries)
            for entry in entries:
                yield from self.guarded(self.read_entry(entry))

    def _require_known_names(self, entries: list[FileEntry]) -> None:
        """Refuse a mistyped `::NAME` before any image is yielded.

        A file looks up its names as its reading starts, so it is enough to read the first block of each.
        """
        probe = ImageLoader(lambda error: None, choices=self.choices)
        for entry in entries:
            if self.choices.unused and entry.kind != "image":
                next(probe.guarded(probe.read_entry(entry)), None)
        self.choices.require_all_used()

    def with_images(self, entries: list[FileEntry], takes_every_pdf: bool = False) -> list[FileEntry]:
        """Return the entries that hold images, and record the others as skipped, with the reason."""
        names = {entry.name for entry in entries}
        kept = []
        for entry in entries:
            if entry.name.endswith(".gz") and entry.name.removesuffix(".gz") in names:
                continue  # torchvision keeps each file both packed and unpacked
            if (takes_every_pdf and entry.suffix == ".pdf") or has_images(entry):
                kept.append(entry)
            elif not is_label_array(entry):
                self.skipped.add(_why_without_images(entry), entry.name)
        return kept

    def read_object(self, source: Any, name: str) -> Iterator[Block]:
        """Yield the images of a PIL image, a tensor or an array."""
        with reading(name):
            if isinstance(source, Image.Image):
                yield image_block(name, plain_image(source, self.decoding))
                return
            if hasattr(source, "detach"):
                source = (source.float() if source.is_floating_point() else source).numpy(force=True)
            if not isinstance(source, np.ndarray):
                raise UserError(f"it is a {type(source).__name__}. Give arrays, tensors, paths or PIL images")
            yield from array_blocks(name, [(source, None)], self.choices)


def page_block(name: str, page: ImagePage) -> Iterator[Block]:
    """Decode one page of the file `name`."""
    with reading(page_title(name, page.number)):
        image = page.decode()
    yield image_block(name, image, page.number)


def _why_without_images(entry: FileEntry) -> str:
    """Return the reason for skipping a file, worded to follow a count, as in "3 of other kinds"."""
    if entry.suffix == ".pdf":
        return "PDFs whose first page is not a scan"
    if entry.kind == "archive":
        return "archives beside other images, or within an archive"
    if entry.kind == "table" and entry.suffix != ".txt":
        return why_without_pixels(entry)
    if entry.kind in ("array", "parquet"):
        return "with no array or column of images"
    return "of other kinds"


def has_images(entry: FileEntry) -> bool:
    """Return whether a file holds images. One too damaged to tell counts, so that the loader explains its fault."""
    try:
        if entry.kind == "table":
            return entry.suffix != ".txt" and holds_pixels(entry)
        if entry.kind == "parquet" or entry.suffix in (".pdf", ".h5", ".hdf5", ".mat"):
            with entry.open() as file:
                if entry.kind == "array":  # it could equally hold a model's weights
                    return any(array_words(name) & IMAGE_WORDS for name in named_arrays(entry, file, Selector()))
                if entry.kind == "parquet":
                    return bool(image_columns(file)[0])
                with closing(Pdf(file, fills_forms=False)) as pdf:
                    return pdf.is_scan()
    except (UserError, *READ_ERRORS):
        return True
    return entry.kind == "image" or (entry.kind == "array" and not is_label_array(entry))


def is_label_array(entry: FileEntry) -> bool:
    """Return whether this is a file of one array whose name marks it as labels, such as y_train.npy."""
    words = array_words(entry.filename)
    return (
        entry.kind == "array"
        and entry.suffix not in NAMED_ARRAYS
        and bool(words & LABEL_WORDS)
        and not words & IMAGE_WORDS
    )


def white_level_among(entries: Iterable[FileEntry]) -> int:
    """Return the highest white level among the image files of over 8 bits, or 0 if there are none."""
    white = 0
    for entry in entries:
        if entry.kind == "image" and white < max(WHITE_LEVELS):
            with suppress(UserError, *READ_ERRORS), entry.open() as file:
                white = max(white, file_white_level(file))
    return white


def _entries_among(sources: Iterable[Any]) -> Iterator[FileEntry]:
    """Yield the files at those sources that are paths, ignoring errors."""
    for source in sources:
        if isinstance(source, str | os.PathLike):
            with (
                suppress(UserError),
                Listing(on_error=lambda error: None).entries(path_without_names(Path(source))) as entries,
            ):
                yield from entries
