"""A user's labelled images: a folder per class, or IDX, CSV and .npz files."""

import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edl.errors import UserError
from edl.formats.idx import idx_blocks
from edl.formats.numpy_files import npy_blocks, npz_pairs
from edl.formats.sources import Block, files_in, is_hidden, read_inputs, read_source, reading
from edl.formats.streams import unpacked

Warn = Callable[[str], None]

TEST_WORDS = {"test", "testing", "t10k"}
SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation"} | TEST_WORDS


def read_labelled(path: Path, warn: Warn, is_test: bool = False) -> Iterator[tuple[Block, bool]]:
    """Blocks that carry labels, each with whether its name marks it as test data."""
    if not path.is_dir():
        yield from _labelled_file(path, warn, is_test)
        return
    folders = sorted(entry for entry in path.iterdir() if entry.is_dir() and not is_hidden(entry.name))
    splits = [folder for folder in folders if folder.name.lower() in SPLIT_FOLDERS]
    # One such name among others is a class: bus, car, train.
    if len(splits) > 1:
        for folder in folders:
            if folder in splits:
                yield from read_labelled(folder, warn, folder.name.lower() in TEST_WORDS)
            else:
                warn(f"{folder} is neither training nor test data by its name, so it is left out.")
    elif len(folders) == 1 and all(file.is_relative_to(folders[0]) for file in files_in(path)):
        yield from read_labelled(folders[0], warn, is_test)  # as an archive or torchvision leaves it
    elif len(folders) > 1:
        for folder in splits:
            if sum(entry.is_dir() and not is_hidden(entry.name) for entry in folder.iterdir()) > 1:
                warn(f"{folder} is read as one class. If its folders are the classes, give dataset={folder}.")
        for folder in folders:
            # macOS decomposes the accents in a folder's name.
            name = unicodedata.normalize("NFC", folder.name)
            for block in read_inputs(folder, on_error=lambda error: warn(f"{error} It is left out.")):
                yield replace(block, labels=[name] * len(block.images)), is_test
    else:
        files = files_in(path)
        # torchvision keeps each file both packed and unpacked.
        files = [file for file in files if not (file.suffix == ".gz" and file.with_suffix("") in files)]
        has_training = any(not _names_test(file.name) for file in files)
        for file in files:
            yield from _labelled_file(file, warn, is_test or (has_training and _names_test(file.name)))


def _labelled_file(path: Path, warn: Warn, is_test: bool) -> Iterator[tuple[Block, bool]]:
    labels: dict[str, list[str]] | None = None
    rows: dict[str, int] = {}
    classes = _declared_classes(path)
    for block in read_source(path):
        if block.labels is None:
            labels = _separate_labels(path) if labels is None else labels
            start = rows.get(block.origin, 0)
            rows[block.origin] = start + len(block.images)
            if block.origin not in labels:
                if is_test:  # as Kaggle's test.csv is
                    warn(f"{block.origin} has no labels, so it is left out.")
                    return
                raise UserError(
                    f"{block.origin} has no labels. Give a folder per class, a CSV with a label column, "
                    "an .npz with images and labels, or IDX images beside their labels."
                )
            block = replace(block, labels=labels[block.origin][start : rows[block.origin]])
        elif "" in block.labels:
            raise UserError(f"{block.names()[block.labels.index('')]} has no label. Fill it in, or remove the row.")
        named = [classes.get(label, label) for label in map(_class_name, block.labels or [])]
        block = replace(block, labels=named, classes=tuple(classes.values()))
        yield block, is_test or _names_test(block.origin.removeprefix(str(path)))
    for origin, names in (labels or {}).items():
        if len(names) != rows.get(origin):
            raise UserError(f"{origin} has {rows.get(origin)} images but {len(names)} labels. Give one label an image.")


def _declared_classes(path: Path) -> dict[str, str]:
    """Names by number, from an .npz's `class_names`."""
    if path.suffix.lower() == ".npz":
        with reading(str(path)), zipfile.ZipFile(path) as archive:
            if "class_names.npy" in archive.namelist():
                names = _as_names(npy_blocks(archive.open("class_names.npy"), of_images=False))
                return {str(number): name for number, name in enumerate(names)}
    return {}


def _separate_labels(path: Path) -> dict[str, list[str]]:
    """The labels kept apart from a file's images, by the origin of those images."""
    if path.suffix.lower() == ".npz":
        with reading(str(path)), zipfile.ZipFile(path) as archive:
            pairs = npz_pairs(archive)
            return {
                str(path) if len(pairs) == 1 else f"{path}:{images.removesuffix('.npy')}": _as_names(
                    npy_blocks(archive.open(labels), of_images=False)
                )
                for images, labels in pairs
                if labels
            }
    name = path.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
    for sibling in (path.with_name(name), path.with_name(f"{name}.gz")):
        if sibling != path and sibling.is_file():
            with reading(str(sibling)), sibling.open("rb") as file:
                is_npy = sibling.suffix == ".npy"
                blocks = npy_blocks(file, of_images=False) if is_npy else idx_blocks(unpacked(file), name)
                return {str(path): _as_names(blocks)}
    return {}


def _as_names(blocks: Iterator[NDArray[Any]]) -> list[str]:
    labels = np.concatenate(list(blocks))
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1 and not (labels.dtype.kind in "biuf" and (labels.sum(1) == 1).all()):
        raise UserError("its labels have several columns, and are not one-hot. Give one label an image")
    values = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.tolist()]


def _class_name(label: str) -> str:
    """A spreadsheet, pandas or numpy may have written the label 17 as 17.0 or 1.7e+01."""
    label = unicodedata.normalize("NFKC", label)
    if (
        re.fullmatch(r"-?\d+[.,]\d+([eE][+-]?\d\d?)?", label)
        and (number := float(label.replace(",", "."))).is_integer()
    ):
        return str(int(number))
    return label


def _names_test(name: str) -> bool:
    return bool(TEST_WORDS & set(re.split(r"[\W_]+", name.lower())))
