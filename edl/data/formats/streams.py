"""Size limits, decompression and block-wise reading, shared by the format modules."""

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
MAX_PIXELS = 100_000_000  # per image
BLOCK_BYTES = 2 << 20  # how much of an array is read at a time
UNPACKING_ERRORS = (zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, NotImplementedError)
READ_ERRORS = (OSError, EOFError, UnicodeError, struct.error, *UNPACKING_ERRORS)
ZIP_ENCRYPTED, ZIP_UTF8 = 0x1, 0x800  # flag bits of a zip member
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
DEFLATE64 = 9  # the number of a compression method that Python lacks


def unpacked(file: IO[bytes]) -> IO[bytes]:
    """Return the file, decompressed if it is gzip. The content decides, as browsers unpack files and keep the name."""
    return cast(IO[bytes], gzip.GzipFile(fileobj=file)) if peek(file, 2) == b"\x1f\x8b" else file


def peek(file: IO[bytes], size: int) -> bytes:
    """Read the first `size` bytes of a file that is at its start, and rewind it."""
    start = file.read(size)
    file.seek(0)
    return start


def opened_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a zip archive, refusing one that is encrypted or that Python cannot decompress."""
    archive = zipfile.ZipFile(file)
    for member in archive.infolist():
        if member.flag_bits & ZIP_ENCRYPTED:
            raise UserError("it is encrypted. Unpack it, and give what it holds")
        if member.compress_type not in ZIP_METHODS:
            method = "Deflate64" if member.compress_type == DEFLATE64 else f"method {member.compress_type}"
            raise UserError(f"it is packed with {method}, which Python cannot unpack. Unpack it, and give the folder")
    return archive


def check_bytes(size: int, verb: str = "would unpack to") -> None:
    """Refuse a size over the limit for one file. `verb` completes the message."""
    if size > MAX_UNPACKED_BYTES:
        raise UserError(f"it {verb} over {MAX_UNPACKED_BYTES >> 30} GiB, the limit for one file. Split it")


def check_size(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse an array [N, ...] that is empty or too large, or whose images are too large."""
    if not shape or min(shape) < 1:
        raise UserError("it holds no images. Check that it was saved whole")
    check_bytes(math.prod(shape) * dtype.itemsize)
    if math.prod(shape[1:3]) > MAX_PIXELS:
        raise UserError(f"its images have over {MAX_PIXELS // 10**6} million pixels, the limit. Scale them down")


def read_blocks(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Array]:
    """Yield a raw array's rows, a few megabytes at a time."""
    check_size(shape, dtype)
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    rows = max(1, BLOCK_BYTES // row_bytes)
    for start in range(0, shape[0], rows):
        wanted = min(rows, shape[0] - start) * row_bytes
        content = bytearray()
        while len(content) < wanted:  # in pieces, so that a false size in the header reserves no memory
            piece = file.read(min(wanted - len(content), BLOCK_BYTES))
            if not piece:
                raise UserError(f"it is truncated: its header declares {shape[0]} entries. Copy or download it again")
            content += piece
        yield np.frombuffer(content, dtype).reshape(-1, *shape[1:])
