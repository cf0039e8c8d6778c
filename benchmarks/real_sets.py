"""Load the real images that docs/results.md lists. Each set has a tuning part and a held-out part."""

import csv
import io
import re
import string
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.composed_numbers import Scans, compose, random_text

Labelled = tuple[list[Image.Image], list[str]]
COMPOSED_NUMBERS = 400
DIGITS_ONLY = {
    "Cheques": "cheque_amounts.zip",
    "Register cells": "register_cells.zip",
    "Climate cells": "climate_cells.zip",
    "Boxed digits": "boxed_digits.zip",
}


def images_in(archive: Path) -> dict[str, Image.Image]:
    """Open the images in a zip archive, sorted by name."""
    with zipfile.ZipFile(archive) as opened:
        names = sorted(each for each in opened.namelist() if each.endswith((".png", ".jpg")))
        return {each: Image.open(io.BytesIO(opened.read(each))) for each in names}


def _swiss(folder: Path, held_out: bool) -> dict[str, Image.Image]:
    """Load the Swiss digits, whose names look like 7/writer03-12.png. Every third writer is held out."""
    scans = images_in(folder / "swiss_digits.zip")
    return {name: scan for name, scan in scans.items() if (int(name[8:10]) % 3 == 0) == held_out}


def digit_sets(folder: Path, held_out: bool) -> dict[str, Labelled]:
    cropped = dict(list(images_in(folder / "cropped_digits.zip").items())[held_out::2])
    sets = {"Swiss digits": _swiss(folder, held_out), "Cropped digits": cropped}
    return {title: (list(scans.values()), [name[0] for name in scans]) for title, scans in sets.items()}


def with_csv_labels(archive: Path) -> Labelled:
    """Load an archive's images, with their labels from its labels.csv."""
    images, labels = images_in(archive), dict(csv.reader(zipfile.Path(archive, "labels.csv").read_text().splitlines()))
    return list(images.values()), [labels[name] for name in images]


def half_of(archive: Path, held_out: bool) -> Labelled:
    """Load the first half of an archive's labelled images, or else the second, which is held out."""
    images, labels = with_csv_labels(archive)
    half = slice(len(labels) // 2, None) if held_out else slice(len(labels) // 2)
    return images[half], labels[half]


def is_right(title: str, text: str, label: str) -> bool:
    """Compare a reading's text with its label: only the digits, in the sets whose labels do not give the marks."""
    if title in DIGITS_ONLY:
        return re.sub(r"\D", "", text) == re.sub(r"\D", "", label)
    return text == label


def number_sets(folder: Path, held_out: bool) -> dict[str, Labelled]:
    sets = {title: half_of(folder / name, held_out) for title, name in DIGITS_ONLY.items()}
    sets["Printed amounts"], sets["Printed dates"] = ([], []), ([], [])
    for image, label in zip(*half_of(folder / "receipt_numbers.zip", held_out), strict=True):
        images, labels = sets["Printed dates" if len(re.findall("[-/]", label[1:])) > 1 else "Printed amounts"]
        images.append(image)
        labels.append(label)
    writers, rng = scans_by_writer(folder, held_out), np.random.default_rng(int(held_out))
    texts = [random_text(rng) for _ in range(COMPOSED_NUMBERS)]
    composed = [compose(text, writers[rng.choice(len(writers))], rng) for text in texts]
    return sets | {"Composed numbers": (composed, texts)}


def scans_by_writer(folder: Path, held_out: bool) -> list[Scans]:
    """Return each Swiss writer's digits, together with marks that other people wrote."""
    marks: dict[str, list[Image.Image]] = defaultdict(list)
    for name, scan in list(images_in(folder / "cropped_symbols.zip").items())[held_out::2]:
        marks[name.partition("/")[0]].append(scan)
    writers: dict[str, dict[str, list[Image.Image]]] = defaultdict(lambda: {digit: [] for digit in string.digits})
    for name, scan in _swiss(folder, held_out).items():
        writers[name[2:10]][name[0]].append(scan)
    return [writers[name] | marks for name in sorted(writers)]
