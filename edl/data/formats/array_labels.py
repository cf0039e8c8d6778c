"""The labels of images that are stored as arrays or in Parquet files."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from edl.data.formats.arrays import NAMED_ARRAYS, StoredArray, image_arrays, named_arrays, npy_blocks
from edl.data.formats.entries import FileEntry, reading
from edl.data.formats.idx import idx_blocks
from edl.data.formats.label_columns import SEVERAL, Labelling
from edl.data.formats.naming import IMAGE_WORDS, LABEL_WORDS, array_words, split_named
from edl.data.formats.parquet import parquet_columns
from edl.data.formats.sources import is_label_array
from edl.data.formats.streams import Array, peek
from edl.errors import UserError

SeparateLabels = dict[str, list[str]]  # by the origin of their images


def shard_labels(shards: list[FileEntry], labelling: Labelling) -> SeparateLabels:
    """One column for all the Parquet files of a set."""
    read = {}
    declared: dict[str, tuple[str, ...]] = {}
    whole: dict[str, list[str]] = {}
    for entry in shards:
        with reading(entry.name), entry.open() as file:
            read[entry.name], classes = parquet_columns(file)
        declared |= classes
        for name, cells in read[entry.name].items():
            whole.setdefault(name, []).extend(cells)
    with reading(str(labelling.place)):
        column = labelling.column(whole, declared)
        if column is None:
            return {}
        labelling.declared = declared.get(column, ())
        labelling.classes.update(labelling.declared)
        texts = iter(labelling.texts(whole[column]))
    labelling.tell(f"Labels: column {column!r} of {labelling.place}.")
    return {name: list(islice(texts, len(columns.get(column, [])))) for name, columns in read.items()}


def array_labels(
    entry: FileEntry, entries: list[FileEntry], labelling: Labelling, decodes_matlab: bool
) -> SeparateLabels:
    """Those in the same file, or in one whose name has `labels` for `images`."""
    if entry.suffix not in NAMED_ARRAYS:
        for other in entries:
            if is_label_array(other) and _rest_of(other) == _rest_of(entry):
                labelling.tell(f"Labels: {other.name}.")
                with reading(other.name), other.open() as file:
                    blocks = npy_blocks(file) if peek(file, 1) == b"\x93" else idx_blocks(file, "")
                    return {entry.name: labelling.texts(_cells(blocks))}
        return {}
    found, chosen = {}, []
    with reading(entry.name), entry.open() as file:
        arrays = named_arrays(entry, file, labelling, decodes_matlab)
        classes = _cells(arrays.pop("class_names").blocks()) if "class_names" in arrays else []
        names = {str(number): name for number, name in enumerate(classes)}
        for origin, images in image_arrays(arrays, entry.name, labelling).items():
            columns = {name: _cells(arrays[name].blocks()) for name in _candidates(arrays, images, labelling)}
            if column := labelling.column(columns):
                found[origin] = [names.get(text, text) for text in labelling.texts(columns[column])]
                chosen.append(repr(column))
    labelling.declared = labelling.declared or tuple(classes)
    if chosen:
        labelling.tell(f"Labels: array {', '.join(chosen[:3])} of {entry.name}.")
    return found


def _candidates(arrays: dict[str, StoredArray], images: str, labelling: Labelling) -> list[str]:
    """As y_train goes with x_train. Without such a name, any that has a value for each image."""
    rest, count = array_words(images) - IMAGE_WORDS, arrays[images].shape[:1]
    others = [name for name in arrays if name != images and split_named(name) == split_named(images)]
    return (
        labelling.named(name for name in others if arrays[name].shape[:1] == count)
        or [name for name in others if array_words(name) & LABEL_WORDS and array_words(name) - LABEL_WORDS == rest]
        or [name for name in others if arrays[name].shape == count]
    )


def _cells(blocks: Iterator[Array]) -> list[str]:
    labels = np.concatenate(list(blocks))
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1 and not (labels.dtype.kind in "biuf" and (labels.sum(1) == 1).all()):
        raise UserError(f"its labels have several columns, and are not one-hot: {SEVERAL}. Give one label an image")
    values = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.tolist()]


def _rest_of(entry: FileEntry) -> tuple[tuple[str, ...], set[str]]:
    return entry.folders, array_words(entry.filename) - IMAGE_WORDS - LABEL_WORDS - {"idx1", "idx3", "gz"}
