"""What the readers of arrays share: limits, decompression, and the meaning of pixel values."""

import gzip
import lzma
import math
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from edl.errors import UserError

Array = NDArray[Any]
Pixels = NDArray[np.uint8]

MAX_UNPACKED_BYTES = 4 << 30
MAX_PIXELS = 100_000_000
BLOCK_BYTES = 2 << 20
SMALLEST_SIDE = 8  # pixels, of an image that is stored as a flat row
MNIST_PIXELS = 28 * 28
UNPACKING_ERRORS = (zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, NotImplementedError)
READ_ERRORS = (OSError, EOFError, UnicodeError, struct.error, *UNPACKING_ERRORS)
ZIP_ENCRYPTED, ZIP_UTF8 = 0x1, 0x800  # a member's flags
WHITES = (0xFF, 0x3FF, 0xFFF, 0x3FFF, 0xFFFF)  # cameras put 10, 12 or 14 bits in 16


def unpacked(file: IO[bytes]) -> IO[bytes]:
    """Gzip is known by its content: browsers unpack files and keep the name."""
    return cast(IO[bytes], gzip.GzipFile(fileobj=file)) if peek(file, 2) == b"\x1f\x8b" else file


def peek(file: IO[bytes], size: int) -> bytes:
    start = file.read(size)
    file.seek(0)
    return start


def opened_zip(file: IO[bytes], cure: str) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(file)
    if any(member.flag_bits & ZIP_ENCRYPTED for member in archive.infolist()):
        raise UserError(f"it is encrypted. {cure}")
    return archive


def check_bytes(size: int, verb: str = "would unpack to") -> None:
    if size > MAX_UNPACKED_BYTES:
        raise UserError(f"it {verb} over {MAX_UNPACKED_BYTES >> 30} GiB, the limit for one file. Split it")


def check_size(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if not shape or min(shape) < 1:
        raise UserError("it holds no images. Check that it was saved whole")
    check_bytes(math.prod(shape) * dtype.itemsize)
    if math.prod(shape[1:3]) > MAX_PIXELS:
        raise UserError(f"its images have over {MAX_PIXELS // 10**6} million pixels, the limit. Scale them down")


def read_blocks(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Array]:
    """An array's rows, a few megabytes at a time."""
    check_size(shape, dtype)
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    rows = max(1, BLOCK_BYTES // row_bytes)
    for start in range(0, shape[0], rows):
        wanted = min(rows, shape[0] - start) * row_bytes
        content = bytearray()
        while len(content) < wanted:  # in pieces, so that a false header reserves no memory
            piece = file.read(min(wanted - len(content), BLOCK_BYTES))
            if not piece:
                raise UserError(f"it is truncated: its header promises {shape[0]} entries. Copy or download it again")
            content += piece
        yield np.frombuffer(content, dtype).reshape(-1, *shape[1:])


def as_images(blocks: Iterator[Array]) -> Iterator[Pixels]:
    """Blocks of one array as uint8 [N, H, W] or [N, H, W, C]. Its values span 0 to 255, 0 to 1, or a uint16's bits."""
    scale = 0.0
    for block in map(_shaped, blocks):
        if block.dtype == np.uint8:
            yield block
            continue
        if block.dtype.kind not in "biuf":
            raise UserError(f"its pixels are of type {block.dtype}, not numbers. Save them as uint8")
        low, high = (float(block.min()), float(block.max())) if block.size else (0, 0)
        if not scale and high > 0:  # the first block that is not black settles it
            white = white_for(high) if block.dtype.type is np.uint16 else 255
            scale = 255 if high <= 1 else 255 / white
        if not (low >= 0 and high * scale <= 255.001):
            raise UserError(
                f"its pixels run from {low:g} to {high:g}. Give values from 0 to 255 or from 0 to 1, not normalised"
            )
        yield (block.astype(np.float32) * scale).round().astype(np.uint8)


def white_for(peak: float) -> int:
    return next((white for white in WHITES if peak <= white), math.ceil(peak))


def is_one_image(shape: tuple[int, ...]) -> bool:
    if len(shape) == 2:
        height, width = shape
        return square_shape(width) is None or height == width < MNIST_PIXELS
    return len(shape) == 1 or (len(shape) == 3 and shape[2] in (1, 3, 4))


def square_shape(length: int) -> tuple[int, ...] | None:
    """The grey or colour square that a flat row of this length holds."""
    for channels in (1, 3):
        side = math.isqrt(length // channels)
        if side >= SMALLEST_SIDE and side * side * channels == length:
            return (side, side) if channels == 1 else (side, side, 3)
    return None


def _shaped(block: Array) -> Array:
    shape = square_shape(block.shape[1]) if block.ndim == 2 else None
    if shape:
        return block.reshape(-1, *shape)
    if block.ndim == 4 and block.shape[3] not in (1, 3, 4) and block.shape[1] in (1, 3):
        block = block.transpose(0, 2, 3, 1)
    if block.ndim == 4 and block.shape[3] == 1:
        block = block[..., 0]
    is_colour = block.ndim == 4 and block.shape[3] in (3, 4)
    if 0 in block.shape[1:] or not (block.ndim == 3 or is_colour):
        raise UserError(f"its entries have shape {[*block.shape[1:]]}, not an image's. Give [N, H, W] or [N, H, W, 3]")
    return block
