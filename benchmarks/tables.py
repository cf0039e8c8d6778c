"""Read whole pages with `edl read --table`: python -m benchmarks.tables FOLDER RUN [--split tuning]

FOLDER has the files that docs/results.md lists. A cell is right only if its row and column are right too.
"""

import argparse
import csv
import json
import subprocess
import tempfile
import zipfile
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.composed_numbers import Scans, compose, random_text
from benchmarks.composed_sheets import KINDS, Truth, compose_sheet
from benchmarks.processes import EDL, hardware, timed
from benchmarks.real_sets import scans_by_writer
from edl.evaluation.reports.tables import Table

TUNING_PAGES = ("1898-02", "1900-04")
SHARES = [("right", "cells"), ("answered", "cells"), ("wrong", "answered")]  # numerator and denominator
Pages = dict[Path, Truth]


def weather_pages(folder: Path, scratch: Path, held_out: bool) -> Pages:
    """Unpack the weather tables. The truth leaves out the days and hours, which are not always in the image."""
    with zipfile.ZipFile(folder / "weather_tables.zip") as archive:
        archive.extractall(scratch)
    pages = {}
    for path in sorted(scratch.glob("*.jpg")):
        if (path.stem not in TUNING_PAGES) == held_out:
            rows = list(csv.reader(path.with_suffix(".csv").read_text().splitlines(), quotechar="'"))
            places = product(range(1, len(rows)), range(1, len(rows[0])))
            pages[path] = {(row, column): rows[row][column].strip() for row, column in places}
    return pages


def composed_pages(folder: Path, scratch: Path, held_out: bool, is_photo: bool) -> Pages:
    def write(scans: Scans, rng: np.random.Generator) -> tuple[Image.Image, str]:
        text = random_text(rng)
        return compose(text, scans, rng, ruled_share=0), text

    pages, writers, rng = {}, scans_by_writer(folder, held_out), np.random.default_rng([held_out, is_photo])
    for number, kind in enumerate(4 * KINDS):
        page, truth = compose_sheet(partial(write, writers[number % len(writers)]), rng, kind, is_photo)
        page.save(path := scratch / f"{'photo' if is_photo else 'scan'} {number} {kind}.jpeg", quality=85)
        pages[path] = truth
    return pages


def scored(cells: list[dict[str, Any]], truth: Truth, is_cropped: bool) -> Counter[str]:
    """Count the right, answered and wrongly answered cells of the page's largest table.

    Whatever is read in an empty cell counts as an extra, wrong cell. Whatever is read in a heading counts as wrong.
    """
    sizes = Counter(cell["table"] for cell in cells)
    read = {(cell["row"], cell["column"]): cell for cell in cells if cell["table"] == sizes.most_common(1)[0][0]}
    if is_cropped:  # the first row and column may be missing, so align the last ones. Days and hours are not scored
        down, right = np.max(list(truth), 0) - np.max(list(read) or [(0, 0)], 0)
        read = {(row + down, column + right): cell for (row, column), cell in read.items()}
        read = {(row, column): cell for (row, column), cell in read.items() if row >= 0 and column > 0}
    counts = Counter({"cells": len(truth)})
    for place, cell in read.items():
        is_right = cell["written"] == truth.get(place)
        counts.update(right=is_right, answered=not cell["unknown"], wrong=not (is_right or cell["unknown"]))
        counts.update(cells=int(place not in truth and place[0] > 0))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("run")
    parser.add_argument("--split", choices=("tuning", "held-out"), default="held-out")
    arguments = parser.parse_args()
    command, rows = [*EDL, "read", arguments.run, "--table"], []
    with tempfile.TemporaryDirectory() as scratch:
        where = arguments.folder, Path(scratch), arguments.split == "held-out"
        weather = weather_pages(*where)
        sets = {
            "Weather tables": weather,
            "Scans": composed_pages(*where, False),
            "Photos": composed_pages(*where, True),
        }
        for title, pages in sets.items():
            reading = [*command, "--format=json", *map(str, pages)]
            cells = json.loads(subprocess.run(reading, check=True, capture_output=True).stdout)
            total = Counter[str]()
            for path, truth in pages.items():
                total += scored([cell for cell in cells if cell["source"] == str(path)], truth, pages is weather)
            shares = [total[part] / total[whole] for part, whole in SHARES]
            rows.append([title, str(len(pages)), f"{total['cells']:,}", *(f"{100 * share:.1f}" for share in shares)])
        seconds = timed([*command, str(next(iter(weather))), "--out", f"{scratch}/page.xlsx"]).seconds
    print(Table(["", "Pages", "Cells", "Accuracy %", "Coverage %", "Selective error %"], rows).as_markdown())
    print(f"\nOne weather table, as a whole process: {seconds:.1f} s", hardware(), sep="\n")


if __name__ == "__main__":
    main()
