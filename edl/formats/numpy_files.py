"""`.npy` and `.npz` files, read a block at a time and never unpickled."""

import re
import tokenize
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from edl.errors import UserError
from edl.formats.blocks import Block, numbered
from edl.formats.streams import Array, check_size, is_one_image, opened_zip, read_blocks

CURE = "Save it again with numpy.savez"
IMAGE_WORDS = {"x", "image", "images", "imgs", "data", "pixels"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def array_words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.lower()))


def npy_blocks(file: IO[bytes], of_images: bool = True) -> Iterator[Array]:
    shape, column_major, dtype = _header(file)
    if dtype.hasobject or not dtype.itemsize:
        raise UserError("it holds pickled objects, which are never opened. Save plain arrays of numbers or text")
    single = of_images and is_one_image(shape)
    check_size((1, *shape) if single else shape, dtype)
    blocks = read_blocks(file, shape[::-1] if column_major else shape, dtype)
    if single or column_major:  # neither can be read a few images at a time
        whole = np.concatenate(list(blocks), axis=None).reshape(shape, order="F" if column_major else "C")
        yield np.ascontiguousarray(whole[None] if single else whole)
    else:
        yield from blocks


def npz_blocks(file: IO[bytes], name: str) -> Iterator[Block]:
    with opened_zip(file, CURE) as archive:
        for origin, (images, _) in _origins(archive, name).items():
            yield from numbered(origin, ((block, None) for block in npy_blocks(archive.open(images))))


def npz_labels(file: IO[bytes], name: str) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """By the origin of their images; and the archive's `class_names`, which integer labels then stand for."""
    with opened_zip(file, CURE) as archive:
        labels, classes = {}, []
        for origin, (_, member) in _origins(archive, name).items():
            if member:
                labels[origin] = label_names(npy_blocks(archive.open(member), of_images=False))
        if "class_names.npy" in archive.namelist():
            classes = label_names(npy_blocks(archive.open("class_names.npy"), of_images=False))
    return labels, tuple(classes)


def label_names(blocks: Iterator[Array]) -> list[str]:
    labels = np.concatenate(list(blocks))
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1 and not (labels.dtype.kind in "biuf" and (labels.sum(1) == 1).all()):
        raise UserError("its labels have several columns, and are not one-hot. Give one label an image")
    values = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.tolist()]


def _origins(archive: zipfile.ZipFile, name: str) -> dict[str, tuple[str, str | None]]:
    """Each member of images with its member of labels (x_train and y_train, say), by the name that is shown."""
    words = {member: array_words(member) - {"npy"} for member in archive.namelist() if member.endswith(".npy")}
    images = [member for member in words if words[member] & IMAGE_WORDS and not words[member] & LABEL_WORDS]
    labels = {frozenset(words[member] - LABEL_WORDS): member for member in words if words[member] & LABEL_WORDS}
    if images:
        origins = [name] if len(images) == 1 else [f"{name}:{member.removesuffix('.npy')}" for member in images]
        pairs = [(member, labels.get(frozenset(words[member] - IMAGE_WORDS))) for member in images]
        return dict(zip(origins, pairs, strict=True))
    # Without telling names, the one array of several dimensions holds the images.
    flat = [member for member in words if len(_header(archive.open(member))[0]) < 2]
    images = [member for member in words if member not in flat]
    if len(images) != 1:
        raise UserError(f"it is unclear which of its {len(words)} arrays holds the images. Name them images and labels")
    return {name: (images[0], flat[0] if len(flat) == 1 else None)}


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        major, _ = npy_format.read_magic(file)
        return npy_format.read_array_header_1_0(file) if major == 1 else npy_format.read_array_header_2_0(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
        raise UserError("its .npy header is damaged. Save it again with numpy.save") from None
