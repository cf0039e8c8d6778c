"""One reader for every kind of input: files, folders, archives, arrays and pictures, streamed in blocks."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import Image

from edl.errors import UserError
from edl.formats.arrays import NAMED_ARRAYS, image_arrays, named_arrays, npy_blocks
from edl.formats.blocks import Block, numbered
from edl.formats.choices import Choices, place_of
from edl.formats.columns import IMAGE_WORDS, LABEL_WORDS, array_words
from edl.formats.entries import Entry, Skipped, reading
from edl.formats.idx import idx_blocks, is_idx, upright
from edl.formats.listing import listed
from edl.formats.parquet import image_columns, parquet_images
from edl.formats.pdf import is_scan
from edl.formats.pictures import Tones, open_pages, picture_block, plain_picture, white_of
from edl.formats.pixels import WHITES
from edl.formats.streams import READ_ERRORS, Array, peek
from edl.formats.tables import csv_blocks, holds_pixels

if TYPE_CHECKING:
    from torch import Tensor

Source: TypeAlias = "str | os.PathLike[str] | Image.Image | Tensor | Array"
Inputs: TypeAlias = "Source | Iterable[Source]"
OnError = Callable[[UserError], None]

SOURCES = (
    "pictures, PDF, IDX, CSV, Parquet, .npy, .npz, .mat or HDF5 files, alone, in a folder, or in a zip or tar archive"
)
OTHER_ARCHIVES = (b"7z\xbc", b"Rar!", b"\x28\xb5\x2f\xfd")  # how 7z, RAR and Zstandard files start


@dataclass
class Reader:
    """With `on_error`, an unreadable file is reported and passed over."""

    on_error: OnError | None = None
    tones: Tones = field(default_factory=Tones)
    choices: Choices = field(default_factory=Choices)  # for the path that is being read
    skipped: Skipped = field(default_factory=Skipped)

    def read(self, inputs: Inputs) -> Iterator[Block]:
        """Every image of the inputs, in order."""
        single = isinstance(inputs, str) or hasattr(inputs, "shape") or not isinstance(inputs, Iterable)
        sources: Any = [inputs] if single else inputs
        known = sources if isinstance(sources, list | tuple) else []  # an iterator cannot be gone through twice
        self.tones.survey = lambda: white_among(_entries_among(known))
        for position, source in enumerate(sources):
            if isinstance(source, str | os.PathLike):
                yield from self.guarded(self._read_path(Path(source)))
            else:
                yield from self.guarded(self.read_object(source, "images" if single else f"images[{position}]"))

    def guarded(self, blocks: Iterator[Block]) -> Iterator[Block]:
        try:
            yield from blocks
        except UserError as error:
            if self.on_error is None:
                raise
            self.on_error(error)

    def read_entry(self, entry: Entry, has_labels: bool = False) -> Iterator[Block]:
        """`has_labels` says that the rows of its arrays have some."""

        def of_array(blocks: Iterable[Any], origin: str = entry.name) -> Iterator[Block]:
            return numbered(origin, ((block, None) for block in blocks), self.choices, has_labels)

        with reading(entry.name), entry.open() as file:
            start = peek(file, 8)
            if not start:
                raise UserError("it is empty. Copy it again")
            if is_idx(start) and entry.kind != "picture":
                yield from of_array(idx_blocks(file, entry.filename))
            elif start.startswith(b"\x93NUMPY"):
                yield from of_array(npy_blocks(file))
            elif entry.suffix in NAMED_ARRAYS:
                arrays = named_arrays(entry, file, self.choices)
                for origin, name in image_arrays(arrays, entry.name, self.choices).items():
                    yield from of_array(arrays[name].blocks(), origin)
            elif entry.kind == "parquet" and image_columns(file)[1]:
                for row, content in enumerate(parquet_images(file, self.choices)):
                    yield from self.guarded(self._embedded(f"{entry.name}[{row}]", content))
            elif entry.kind == "parquet":
                yield from of_array(parquet_images(file, self.choices))
            elif entry.kind == "table":
                for block in numbered(entry.name, csv_blocks(entry, self.choices), self.choices):
                    yield replace(block, images=upright(block.images, entry.filename))
            elif start.startswith(OTHER_ARCHIVES):
                raise UserError("only zip and tar archives are read. Unpack it, and give the folder")
            else:
                for page, picture in open_pages(file, self.tones):
                    yield picture_block(entry.name if page is None else f"{entry.name}[{page}]", picture)

    def _embedded(self, name: str, content: Any) -> Iterator[Block]:
        with reading(name):
            if not content:
                raise UserError("it has no picture in it, only a path or nothing. Save the set with its images")
            yield picture_block(name, next(open_pages(io.BytesIO(content), self.tones))[1])

    def _read_path(self, path: Path) -> Iterator[Block]:
        self.choices = Choices(path)
        with listed(self.choices.place, self.choices) as entries:
            if [entry.name for entry in entries] != [str(self.choices.place)]:
                entries = self.with_images(entries)
            if not entries:
                raise UserError(f"Cannot read {path}: it holds no images. Give {SOURCES}.")
            for entry in entries:
                yield from self.guarded(self.read_entry(entry))

    def with_images(self, entries: list[Entry]) -> list[Entry]:
        """The entries that hold images. The others are counted as skipped."""
        names = {entry.name for entry in entries}
        kept = []
        for entry in entries:
            if entry.name.endswith(".gz") and entry.name.removesuffix(".gz") in names:
                continue  # torchvision keeps each file both packed and unpacked
            if has_images(entry):
                kept.append(entry)
            elif entry.kind == "archive":
                self.skipped.add("archives beside other images", entry.name)
            elif not is_label_array(entry):
                self.skipped.add("of other kinds", entry.name)
        return kept

    def read_object(self, source: Any, name: str) -> Iterator[Block]:
        with reading(name):
            if isinstance(source, Image.Image):
                yield picture_block(name, plain_picture(source, self.tones))
                return
            if hasattr(source, "detach"):
                source = (source.float() if source.is_floating_point() else source).numpy(force=True)
            if not isinstance(source, np.ndarray):
                raise UserError(f"it is a {type(source).__name__}. Give arrays, tensors, paths or PIL images")
            yield from numbered(name, [(source, None)], self.choices)


def has_images(entry: Entry) -> bool:
    """Tables and arrays of labels have none. A file too damaged to tell is left for the reader to explain."""
    try:
        if entry.kind == "table":
            return entry.suffix != ".txt" and holds_pixels(entry)
        if entry.kind == "parquet" or entry.suffix in (".pdf", ".h5", ".hdf5", ".mat"):
            with entry.open() as file:
                if entry.kind == "array":  # which may as well be a model's weights
                    return any(array_words(name) & IMAGE_WORDS for name in named_arrays(entry, file, Choices()))
                return is_scan(file) if entry.suffix == ".pdf" else bool(image_columns(file)[0])
    except (UserError, *READ_ERRORS):
        return True
    return entry.kind == "picture" or (entry.kind == "array" and not is_label_array(entry))


def is_label_array(entry: Entry) -> bool:
    words = array_words(entry.filename)
    return (
        entry.kind == "array"
        and entry.suffix not in NAMED_ARRAYS
        and bool(words & LABEL_WORDS)
        and not words & IMAGE_WORDS
    )


def white_among(entries: Iterable[Entry]) -> int:
    white = 0
    for entry in entries:
        if entry.kind == "picture" and white < max(WHITES):
            with suppress(UserError, *READ_ERRORS), entry.open() as file:
                white = max(white, white_of(file))
    return white


def _entries_among(sources: Iterable[Any]) -> Iterator[Entry]:
    for source in sources:
        if isinstance(source, str | os.PathLike):
            with suppress(UserError), listed(place_of(Path(source)), Choices()) as entries:
                yield from entries
