"""Read and write IDX, the format of MNIST's files."""

import re
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from edl.data.formats.streams import Array, read_blocks
from edl.errors import UserError

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in TYPES and 1 <= start[3] <= 4


def idx_blocks(file: IO[bytes], name: str) -> Iterator[Array]:
    """Yield an IDX file's rows in blocks. `name` is the file's name, which tells whether it is EMNIST."""
    magic = file.read(4)
    dimensions = magic[3] if is_idx(magic) else 0
    sizes = file.read(4 * dimensions)
    if not dimensions or len(sizes) < 4 * dimensions:
        raise UserError("it has no IDX header. Copy or download it again")
    for block in read_blocks(file, struct.unpack(f">{dimensions}I", sizes), np.dtype(TYPES[magic[2]])):
        yield upright(block, name)
    if file.read(4096).strip(b"\0\r\n "):  # reading to the end also checks gzip's checksum
        raise UserError("it holds more than its header says. Copy or download it again")


def upright(images: Array, name: str) -> Array:
    """Transpose EMNIST's images, which are stored transposed. Only the file's name identifies them."""
    transposed = images.ndim == 3 and re.match(r"emnist[-_]", name.lower())
    return np.ascontiguousarray(images.swapaxes(1, 2)) if transposed else images


def idx_header(values: Array) -> bytes:
    """Return the IDX header for storing these values as uint8."""
    return struct.pack(f">HBB{values.ndim}I", 0, 0x08, values.ndim, *values.shape)


def idx_bytes(values: Array) -> bytes:
    return idx_header(values) + values.astype(np.uint8).tobytes()
