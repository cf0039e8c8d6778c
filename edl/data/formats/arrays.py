"""Read `.npy`, and the files that hold named arrays: `.npz`, HDF5 and MATLAB's. Nothing is ever unpickled."""

import math
import tokenize
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from edl.data.formats.entries import FileEntry, library_errors
from edl.data.formats.naming import IMAGE_WORDS, LABEL_WORDS, array_words
from edl.data.formats.selector import Selector
from edl.data.formats.streams import BLOCK_BYTES, Array, check_bytes, check_size, opened_zip, peek, read_blocks
from edl.errors import UserError, import_optional

NAMED_ARRAYS = (".npz", ".h5", ".hdf5", ".mat")
SVHN_SHAPE = (32, 32, 3)  # the first three axes of SVHN's array X


class StoredArray(NamedTuple):
    """An array in a file: its shape, and a function that reads its rows in blocks."""

    shape: tuple[int, ...]
    blocks: Callable[[], Iterator[Array]]


def npy_blocks(file: IO[bytes]) -> Iterator[Array]:
    shape, column_major, dtype = _header(file)
    if dtype.hasobject or not dtype.itemsize:
        raise UserError("it holds pickled objects, which are never opened. Save plain arrays of numbers or text")
    if column_major:  # this order cannot be read a few images at a time
        yield np.ascontiguousarray(np.concatenate(list(read_blocks(file, shape[::-1], dtype))).T)
    else:
        yield from read_blocks(file, shape, dtype)


def named_arrays(
    entry: FileEntry, file: IO[bytes], choices: Selector, decodes_matlab: bool = True
) -> dict[str, StoredArray]:
    """Return a file's arrays by name. `decodes_matlab` reads a v7.3 `.mat` as MATLAB shows it, not as plain HDF5."""
    if entry.suffix != ".npz":
        is_hdf5 = entry.suffix != ".mat" or peek(file, 10) == b"MATLAB 7.3"
        with library_errors():
            if entry.suffix != ".mat":
                return {name: _stored(item) for name, item in _hdf5(file).items()}
            if not is_hdf5:
                return _from_matlab(_matlab_5(file), choices)
            if decodes_matlab:
                return _from_matlab(_matlab_7(file), choices)
            return {name: _stored(_images_first(item[()].T)) for name, item in _hdf5(file).items()}
    archive = opened_zip(file)

    def blocks(member: str) -> Iterator[Array]:
        return npy_blocks(archive.open(member))

    members = [member for member in archive.namelist() if member.endswith(".npy")]
    return {member[:-4]: StoredArray(_header(archive.open(member))[0], partial(blocks, member)) for member in members}


def image_arrays(arrays: dict[str, StoredArray], origin: str, choices: Selector) -> dict[str, str]:
    """Return the names of the arrays that hold images, keyed by the origin to show for each.

    If neither the path nor an array's name says which they are, there must be just one with several dimensions.
    """
    names = [name for name in arrays if not array_words(name) & LABEL_WORDS]
    multidimensional = [name for name in names if len(arrays[name].shape) > 1]
    choices.named(arrays)  # marks names as used: the path may name the labels as well as the images
    images = choices.named(multidimensional) or [name for name in names if array_words(name) & IMAGE_WORDS]
    if not (images or multidimensional):
        raise UserError("it has no array of images. Save one under the name images")
    images = images or [choices.one_of("its images", multidimensional)]
    return {origin if len(images) == 1 else f"{origin}:{name}": name for name in images}


def _hdf5(file: IO[bytes]) -> dict[str, Any]:
    """Return an HDF5 file's datasets by name, without reading them. Those that live in other files are left out."""
    h5py = import_optional("h5py", "HDF5", "formats")
    datasets = {}

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and not (item.external or item.is_virtual):
            check_bytes(item.nbytes)
            datasets[name] = item

    h5py.File(file).visititems(add)
    return datasets


def _matlab_5(file: IO[bytes]) -> dict[str, Array]:
    """Read the plain arrays of a `.mat` file from before version 7.3."""
    from scipy.io import loadmat, whosmat

    shapes = {name: shape for name, shape, kind in whosmat(file) if kind not in ("cell", "struct", "sparse", "object")}
    check_bytes(sum(map(math.prod, shapes.values())))
    values = loadmat(file, variable_names=list(shapes))
    return {name: values[name] for name in shapes}


def _matlab_7(file: IO[bytes]) -> dict[str, Array]:
    """Read a version 7.3 `.mat`: HDF5 with the axes reversed, text as UTF-16 numbers, and cells as references."""
    values = {}
    datasets = _hdf5(file)
    by_path = {item.name: item for item in datasets.values()}
    for name, item in datasets.items():
        if name.startswith("#") or "MATLAB_object_decode" in item.attrs:
            continue  # what cells refer to, and objects such as categorical arrays, whose numbers are not labels
        kind = _matlab_class(item)
        if kind == "char":
            values[name] = np.array(_texts(item))
        elif kind == "cell":
            cells = [by_path.get(item.file[reference].name) for reference in item[()].T.flat]
            if all(cell is not None and _matlab_class(cell) == "char" for cell in cells):
                values[name] = np.array(["".join(_texts(cell)) for cell in cells])
        else:
            values[name] = item[()].T
    return values


def _matlab_class(item: Any) -> str:
    kind = item.attrs.get("MATLAB_class", "")
    return kind.decode() if isinstance(kind, bytes) else str(kind)


def _texts(item: Any) -> list[str]:
    """Return the rows of a MATLAB char array. A single row is split into one character per image."""
    if item.attrs.get("MATLAB_empty"):
        return []
    rows = [row.astype("<u2").tobytes().decode("utf-16-le") for row in item[()].T]
    return list(rows[0]) if len(rows) == 1 else rows


def _from_matlab(values: dict[str, Array], choices: Selector) -> dict[str, StoredArray]:
    """Convert MATLAB's arrays to put the image axis first, and map SVHN's label 10 to the digit 0."""
    is_like_svhn = values.keys() == {"X", "y"} and values["X"].shape[:3] == SVHN_SHAPE
    if is_like_svhn and set(values["y"].flat) <= set(range(1, 11)):
        choices.tell("This is SVHN's layout, so a label 10 is the digit 0.")
        values["y"] %= 10
    return {name: _stored(_images_first(array)) for name, array in values.items()}


def _images_first(values: Array) -> Array:
    """Move the image axis from last, where MATLAB has it, to first. Flatten a matrix of one row or column."""
    shape = values.shape
    if len(shape) == 2 and 1 in shape:
        return values.ravel()
    is_stack = len(shape) == 3 and shape[0] == shape[1] != shape[2] and shape[2] != 3
    return np.moveaxis(values, -1, 0) if is_stack or (len(shape) == 4 and shape[2] in (1, 3)) else values


def _stored(values: Any) -> StoredArray:
    """Wrap a NumPy array or an HDF5 dataset, so that it is read in blocks."""

    def blocks() -> Iterator[Array]:
        check_size(values.shape, values.dtype)
        rows = max(1, BLOCK_BYTES * len(values) // values.nbytes)
        for start in range(0, len(values), rows):
            with library_errors():
                block = np.ascontiguousarray(values[start : start + rows])
            yield block

    return StoredArray(values.shape, blocks)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read a `.npy` header: the shape, whether the order is column-major, and the dtype."""
    try:
        major, _ = npy_format.read_magic(file)
        return npy_format.read_array_header_1_0(file) if major == 1 else npy_format.read_array_header_2_0(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
        raise UserError("its .npy header is damaged. Save it again with numpy.save") from None
