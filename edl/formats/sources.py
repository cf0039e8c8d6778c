"""One reader for every kind of input: files, folders, arrays and pictures, streamed in blocks."""

import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.errors import UserError
from edl.formats.idx import idx_blocks, is_idx, upright
from edl.formats.numpy_files import npy_blocks, npz_pairs
from edl.formats.pictures import open_picture, plain_picture
from edl.formats.streams import READ_ERRORS, Pixels, as_images, is_one_image, peek, unpacked
from edl.formats.tables import csv_blocks

if TYPE_CHECKING:
    from torch import Tensor

Source: TypeAlias = "str | os.PathLike[str] | Image.Image | Tensor | NDArray[Any]"
Inputs: TypeAlias = "Source | Iterable[Source]"
OnError = Callable[[UserError], None]

TABLE_SUFFIXES = {".csv", ".tsv"}
PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic"}
KNOWN_SUFFIXES = TABLE_SUFFIXES | PICTURE_SUFFIXES | {".pgm", ".ppm", ".pbm", ".npy", ".npz", ".idx"}


@dataclass(frozen=True)
class Block:
    """Images as they were given: one picture, or some rows of an array."""

    origin: str
    images: Pixels  # [N, H, W] or [N, H, W, C]
    first_row: int | None = None  # None for a picture
    labels: list[str] | None = None
    classes: tuple[str, ...] = ()  # in the order that the source declares, if it does

    def names(self) -> list[str]:
        if self.first_row is None:
            return [self.origin]
        return [f"{self.origin}[{self.first_row + row}]" for row in range(len(self.images))]


def read_inputs(inputs: Inputs, on_error: OnError | None = None) -> Iterator[Block]:
    """Every image of the inputs, in order. With `on_error`, an unreadable file is reported and passed over."""
    single = isinstance(inputs, str) or hasattr(inputs, "shape") or not isinstance(inputs, Iterable)
    sources: Any = [inputs] if single else inputs
    for position, source in enumerate(sources):
        parts = [source]
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            parts = files_in(Path(source)) or parts
        for part in parts:
            try:
                yield from read_source(part, "images" if single else f"images[{position}]")
            except UserError as error:
                if on_error is None:
                    raise
                on_error(error)


def read_source(source: Source, name: str = "images") -> Iterator[Block]:
    if isinstance(source, str | os.PathLike):
        with reading(os.fspath(source)):
            yield from _read_file(Path(source))
        return
    with reading(name):
        if isinstance(source, Image.Image):
            yield Block(name, np.asarray(plain_picture(source))[None])
        elif isinstance(source, np.ndarray) or hasattr(source, "detach"):
            if not isinstance(source, np.ndarray):
                source = (source.detach().float() if source.is_floating_point() else source).cpu().numpy()
            yield from _numbered(name, iter([source[None] if is_one_image(source.shape) else source]))
        else:
            raise UserError(f"it is a {type(source).__name__}. Give arrays, tensors, paths or PIL images")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Give any failure to read the name of what was being read."""
    try:
        yield
    except UserError as error:
        raise UserError(f"Cannot read {name}: {error}.") from None
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise UserError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    except READ_ERRORS as error:
        raise UserError(f"Cannot read {name}: it is damaged or truncated ({error}). Copy it again.") from None


def files_in(folder: Path) -> list[Path]:
    """The readable kinds of file below a folder, in order. Hidden and stray files, and label files, are passed over."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in visited
        visited.add(real)
        folders[:] = sorted(name for name in folders if is_new and not is_hidden(name))
        for name in sorted(names) if is_new else []:
            if not is_hidden(name) and (_suffix(name) in KNOWN_SUFFIXES or "idx3" in name.lower()):
                found.append(Path(parent, name))
    return found


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def _read_file(path: Path) -> Iterator[Block]:
    if path.is_dir():
        raise UserError("the folder holds no image, IDX, CSV, .npy or .npz files. Check the path")
    with path.open("rb") as raw:
        file = unpacked(raw)
        start = peek(file, 8)
        if not start:
            raise UserError("it is empty. Copy it again")
        if is_idx(start) and _suffix(path.name) not in PICTURE_SUFFIXES:
            yield from _numbered(str(path), idx_blocks(file, path.name))
        elif start.startswith(b"\x93NUMPY"):
            yield from _numbered(str(path), npy_blocks(file))
        elif _suffix(path.name) == ".npz":
            yield from _read_npz(path, file)
        elif _suffix(path.name) in TABLE_SUFFIXES | {".txt"}:
            for_pixels, for_labels = tee(csv_blocks(file))
            for block in _numbered(str(path), (pixels for pixels, _ in for_pixels)):
                yield Block(block.origin, upright(block.images, path.name), block.first_row, next(for_labels)[1])
        else:
            yield Block(str(path), np.asarray(open_picture(path))[None])


def _read_npz(path: Path, file: IO[bytes]) -> Iterator[Block]:
    with zipfile.ZipFile(file) as archive:
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise UserError("it is encrypted. Save it again with numpy.savez")
        pairs = npz_pairs(archive)
        for member, _ in pairs:
            origin = str(path) if len(pairs) == 1 else f"{path}:{member.removesuffix('.npy')}"
            yield from _numbered(origin, npy_blocks(archive.open(member)))


def _numbered(origin: str, blocks: Iterator[NDArray[Any]]) -> Iterator[Block]:
    row = 0
    for images in as_images(blocks):
        if len(images):
            yield Block(origin, images, row)
        row += len(images)
