"""Find the labels of images that are stored as arrays or in Parquet files."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from edl.data.formats.arrays import NAMED_ARRAYS, StoredArray, image_arrays, named_arrays, npy_blocks
from edl.data.formats.entries import FileEntry, reading
from edl.data.formats.idx import idx_blocks
from edl.data.formats.label_columns import MULTI_LABEL_MESSAGE, Labelling
from edl.data.formats.naming import IMAGE_WORDS, LABEL_WORDS, array_words, split_in_name
from edl.data.formats.parquet import parquet_columns
from edl.data.formats.sources import is_label_array
from edl.data.formats.streams import Array, peek
from edl.errors import UserError

SeparateLabels = dict[str, list[str]]  # labels stored apart from their images, keyed by the images' origin


def shard_labels(shards: list[FileEntry], labelling: Labelling) -> SeparateLabels:
    """Return the labels of each Parquet shard. One label column is chosen for all the shards together."""
    by_shard = {}
    declared: dict[str, tuple[str, ...]] = {}
    all_columns: dict[str, list[str]] = {}
    for entry in shards:
        with reading(entry.name), entry.open() as file:
            by_shard[entry.name], classes = parquet_columns(file)
        declared |= classes
        for name, cells in by_shard[entry.name].items():
            all_columns.setdefault(name, []).extend(cells)
    with reading(str(labelling.place)):
        column = labelling.column(all_columns, declared)
        if column is None:
            return {}
        labelling.declared = declared.get(column, ())
        labelling.classes.update(labelling.declared)
        texts = iter(labelling.texts(all_columns[column]))
    labelling.tell(f"Labels: column {column!r} of {labelling.place}.")
    return {name: list(islice(texts, len(columns.get(column, [])))) for name, columns in by_shard.items()}


def array_labels(
    entry: FileEntry, entries: list[FileEntry], labelling: Labelling, decodes_matlab: bool
) -> SeparateLabels:
    """Return an array file's labels: from the same file, or from one with `labels` for `images` in its name."""
    if entry.suffix not in NAMED_ARRAYS:
        for other in entries:
            if is_label_array(other) and _pairing_key(other) == _pairing_key(entry):
                labelling.tell(f"Labels: {other.name}.")
                with reading(other.name), other.open() as file:
                    blocks = npy_blocks(file) if peek(file, 1) == b"\x93" else idx_blocks(file, "")
                    return {entry.name: labelling.texts(_cells(blocks))}
        return {}
    found = {}
    chosen = []
    with reading(entry.name), entry.open() as file:
        arrays = named_arrays(entry, file, labelling, decodes_matlab)
        classes = _cells(arrays.pop("class_names").blocks()) if "class_names" in arrays else []
        names = {str(number): name for number, name in enumerate(classes)}
        for origin, images in image_arrays(arrays, entry.name, labelling).items():
            columns = {name: _cells(arrays[name].blocks()) for name in _candidates(arrays, images, labelling)}
            column = labelling.column(columns)
            if column:
                found[origin] = [names.get(text, text) for text in labelling.texts(columns[column])]
                chosen.append(repr(column))
    labelling.declared = labelling.declared or tuple(classes)
    if chosen:
        labelling.tell(f"Labels: array {', '.join(chosen[:3])} of {entry.name}.")
    return found


def _candidates(arrays: dict[str, StoredArray], images: str, labelling: Labelling) -> list[str]:
    """Return the names of the arrays that could be the labels of the array `images`.

    Prefer one that the path names, then one whose name matches as y_train matches x_train, then any that has a value
    for each image.
    """
    other_words = array_words(images) - IMAGE_WORDS
    count = arrays[images].shape[:1]
    others = [name for name in arrays if name != images and split_in_name(name) == split_in_name(images)]
    return (
        labelling.named(name for name in others if arrays[name].shape[:1] == count)
        or [
            name
            for name in others
            if array_words(name) & LABEL_WORDS and array_words(name) - LABEL_WORDS == other_words
        ]
        or [name for name in others if arrays[name].shape == count]
    )


def _cells(blocks: Iterator[Array]) -> list[str]:
    """Return an array of labels as text. One-hot rows become class numbers."""
    labels = np.concatenate(list(blocks))
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1 and not (labels.dtype.kind in "biuf" and (labels.sum(1) == 1).all()):
        raise UserError(
            f"its labels have several columns, and are not one-hot: {MULTI_LABEL_MESSAGE}. Give each image one label"
        )
    values = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.tolist()]


def _pairing_key(entry: FileEntry) -> tuple[tuple[str, ...], set[str]]:
    """Return what a file of images and its file of labels have in common: the folder, and the name's other words."""
    return entry.folders, array_words(entry.filename) - IMAGE_WORDS - LABEL_WORDS - {"idx1", "idx3", "gz"}
