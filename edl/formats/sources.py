"""One reader for every kind of input: files, folders, archives, arrays and pictures, streamed in blocks."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.errors import UserError
from edl.formats.blocks import Block, numbered
from edl.formats.entries import Entry, Skipped, reading
from edl.formats.idx import idx_blocks, is_idx, upright
from edl.formats.listing import listed
from edl.formats.numpy_files import IMAGE_WORDS, LABEL_WORDS, npy_blocks, npz_blocks
from edl.formats.parquet import holds_images, parquet_blocks
from edl.formats.pictures import Depth, open_pages, picture_block, plain_picture, white_of
from edl.formats.streams import READ_ERRORS, is_one_image, peek
from edl.formats.tables import csv_blocks, holds_pixels

if TYPE_CHECKING:
    from torch import Tensor

Source: TypeAlias = "str | os.PathLike[str] | Image.Image | Tensor | NDArray[Any]"
Inputs: TypeAlias = "Source | Iterable[Source]"
OnError = Callable[[UserError], None]

SOURCES = "pictures, IDX, CSV, Parquet, .npy or .npz files, alone, in a folder, or in a zip or tar archive"


@dataclass
class Reader:
    """With `on_error`, an unreadable file is reported and passed over."""

    on_error: OnError | None = None
    depth: Depth = field(default_factory=Depth)
    skipped: Skipped = field(default_factory=Skipped)

    def read(self, inputs: Inputs) -> Iterator[Block]:
        """Every image of the inputs, in order."""
        single = isinstance(inputs, str) or hasattr(inputs, "shape") or not isinstance(inputs, Iterable)
        sources: Any = [inputs] if single else inputs
        paths = [Path(each) for each in sources if _is_path(each)] if isinstance(sources, list | tuple) else []
        self.depth.survey = lambda: max(map(_white_at, paths), default=0)
        for position, source in enumerate(sources):
            if _is_path(source):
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

    def read_entry(self, entry: Entry) -> Iterator[Block]:
        with reading(entry.name), entry.open() as file:
            start = peek(file, 8)
            if not start:
                raise UserError("it is empty. Copy it again")
            if is_idx(start) and entry.kind != "picture":
                yield from numbered(entry.name, ((block, None) for block in idx_blocks(file, entry.parts[-1])))
            elif start.startswith(b"\x93NUMPY"):
                yield from numbered(entry.name, ((block, None) for block in npy_blocks(file)))
            elif entry.suffix == ".npz":
                yield from npz_blocks(file, entry.name)
            elif entry.kind == "parquet":
                yield from parquet_blocks(file, entry.name, self.depth)
            elif entry.kind == "table":
                for block in numbered(entry.name, csv_blocks(entry)):
                    yield replace(block, images=upright(block.images, entry.parts[-1]))
            elif start.startswith((b"7z\xbc", b"Rar!", b"\x28\xb5\x2f\xfd")):
                raise UserError("only zip and tar archives are read. Unpack it, and give the folder")
            else:
                for page, picture in open_pages(file, self.depth):
                    yield picture_block(entry.name if page is None else f"{entry.name}[{page}]", picture)

    def _read_path(self, path: Path) -> Iterator[Block]:
        with listed(path) as entries:
            if [entry.name for entry in entries] != [str(path)]:
                entries = self.with_images(entries)
            if not entries:
                raise UserError(f"Cannot read {path}: it holds no images. Give {SOURCES}.")
            for entry in entries:
                yield from self.guarded(self.read_entry(entry))

    def with_images(self, entries: list[Entry]) -> list[Entry]:
        """The entries that hold images. The others are counted as skipped."""
        names, kept = {entry.name for entry in entries}, []
        for entry in entries:
            if entry.name.endswith(".gz") and entry.name[:-3] in names:
                continue  # torchvision keeps each file both packed and unpacked
            if has_images(entry):
                kept.append(entry)
            elif not is_label_array(entry):
                self.skipped.add(
                    "archives beside other images" if entry.kind == "archive" else "of other kinds", entry.name
                )
        return kept

    def read_object(self, source: Any, name: str) -> Iterator[Block]:
        with reading(name):
            if isinstance(source, Image.Image):
                yield picture_block(name, plain_picture(source, self.depth))
                return
            if hasattr(source, "detach"):
                source = (source.detach().float() if source.is_floating_point() else source).cpu().numpy()
            if not isinstance(source, np.ndarray):
                raise UserError(f"it is a {type(source).__name__}. Give arrays, tensors, paths or PIL images")
            yield from numbered(name, [(source[None] if is_one_image(source.shape) else source, None)])


def has_images(entry: Entry) -> bool:
    """Tables and arrays of labels have none. A file too damaged to tell is left for the reader to explain."""
    try:
        if entry.kind == "table":
            return entry.suffix != ".txt" and holds_pixels(entry)
        if entry.kind == "parquet":
            with entry.open() as file:
                return holds_images(file)
    except (UserError, *READ_ERRORS):
        return True
    return entry.kind == "picture" or (entry.kind == "array" and not is_label_array(entry))


def is_label_array(entry: Entry) -> bool:
    words = set(re.split(r"[\W_]+", entry.parts[-1].lower()))
    return entry.kind == "array" and entry.suffix != ".npz" and bool(words & LABEL_WORDS) and not words & IMAGE_WORDS


def white_among(entries: list[Entry]) -> int:
    white = 0
    for entry in entries:
        if entry.kind == "picture" and white < 0xFFFF:
            with suppress(UserError, *READ_ERRORS), entry.open() as file:
                white = max(white, white_of(file))
    return white


def _white_at(path: Path) -> int:
    with suppress(UserError), listed(path) as entries:
        return white_among(entries)
    return 0


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)
