"""`.npy` and `.npz` files, read a block at a time and never unpickled."""

import re
import tokenize
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from edl.errors import UserError
from edl.formats.blocks import Block, numbered
from edl.formats.streams import check_size, is_one_image, read_blocks

IMAGE_WORDS = {"x", "image", "images", "imgs", "data", "pixels"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def npy_blocks(file: IO[bytes], of_images: bool = True) -> Iterator[NDArray[Any]]:
    shape, column_major, dtype = _header(file)
    if dtype.hasobject or not dtype.itemsize:
        raise UserError("it holds pickled objects, which are never opened. Save plain arrays of numbers or text")
    single = of_images and is_one_image(shape)
    check_size((1, *shape) if single else shape, dtype)
    if not (single or column_major):
        yield from read_blocks(file, shape, dtype)
        return
    whole = np.concatenate(list(read_blocks(file, shape[::-1] if column_major else shape, dtype)))
    whole = np.ascontiguousarray(whole.T) if column_major else whole
    yield whole[None] if single else whole


def npz_blocks(file: IO[bytes], name: str) -> Iterator[Block]:
    with _opened(file) as archive:
        for origin, (images, _) in _origins(archive, name).items():
            yield from numbered(origin, ((block, None) for block in npy_blocks(archive.open(images))))


def npz_labels(file: IO[bytes], name: str) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """By the origin of their images; and the archive's `class_names`, which integer labels then stand for."""
    with _opened(file) as archive:

        def names_in(member: str) -> list[str]:
            return label_names(npy_blocks(archive.open(member), of_images=False))

        labels = {origin: names_in(member) for origin, (_, member) in _origins(archive, name).items() if member}
        return labels, tuple(names_in("class_names.npy") if "class_names.npy" in archive.namelist() else ())


def label_names(blocks: Iterator[NDArray[Any]]) -> list[str]:
    labels = np.concatenate(list(blocks))
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1 and not (labels.dtype.kind in "biuf" and (labels.sum(1) == 1).all()):
        raise UserError("its labels have several columns, and are not one-hot. Give one label an image")
    values = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.tolist()]


def _opened(file: IO[bytes]) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(file)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise UserError("it is encrypted. Save it again with numpy.savez")
    return archive


def _origins(archive: zipfile.ZipFile, name: str) -> dict[str, tuple[str, str | None]]:
    pairs = _pairs(archive)
    return {name if len(pairs) == 1 else f"{name}:{pair[0].removesuffix('.npy')}": pair for pair in pairs}


def _pairs(archive: zipfile.ZipFile) -> list[tuple[str, str | None]]:
    """Each member that holds images, with the member that holds its labels: x_train and y_train, say."""
    members = [name for name in archive.namelist() if name.endswith(".npy")]
    words = {name: set(re.split(r"[\W_]+", name.removesuffix(".npy").lower())) for name in members}
    images = [name for name in members if words[name] & IMAGE_WORDS and not words[name] & LABEL_WORDS]
    labels = {frozenset(words[name] - LABEL_WORDS): name for name in members if words[name] & LABEL_WORDS}
    if images:
        return [(name, labels.get(frozenset(words[name] - IMAGE_WORDS))) for name in images]
    # Without telling names, the one array of several dimensions holds the images.
    flat = [name for name in members if len(_header(archive.open(name))[0]) < 2]
    if len(images := [name for name in members if name not in flat]) != 1:
        raise UserError(
            f"it is unclear which of its {len(members)} arrays holds the images. Name them images and labels"
        )
    return [(images[0], flat[0] if len(flat) == 1 else None)]


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        major, _ = npy_format.read_magic(file)
        return (npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0)(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
        raise UserError("its .npy header is damaged. Save it again with numpy.save") from None
