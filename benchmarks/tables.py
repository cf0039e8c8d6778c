"""Read whole pages with `edl read --table`: python -m benchmarks.tables FOLDER RUN [--recognizer NAME] [--peer]

FOLDER has the files that docs/results.md lists. A cell is right only if its row and column are right too.
"""

import argparse
import csv
import json
import subprocess
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.composed_numbers import Scans, compose, random_text
from benchmarks.composed_sheets import KINDS, Truth, compose_sheet
from benchmarks.processes import EDL, hardware
from benchmarks.real_sets import scans_by_writer
from edl.api import load_reader
from edl.apps.numbers.tables.page_reading import read_pages
from edl.data.formats.sources import ImageLoader
from edl.evaluation.reports.tables import Table

TUNING_PAGES = ("1898-02", "1900-04", "image1002", "image2003")
SUDOKU_IN_PEN = ("image1002", "image2002", "image2003")
SHARES = [("right", "cells"), ("answered", "cells"), ("wrong", "answered")]  # numerator and denominator
Pages = dict[Path, Truth]


def weather_pages(folder: Path, scratch: Path, held_out: bool) -> Pages:
    """Unpack the weather tables. The truth leaves out the days and hours, which are not always in the image."""
    with zipfile.ZipFile(folder / "weather_tables.zip") as archive:
        archive.extractall(scratch := scratch / "weather")
    pages = {}
    for path in sorted(scratch.glob("*.jpg")):
        if (path.stem not in TUNING_PAGES) == held_out:
            rows = list(csv.reader(path.with_suffix(".csv").read_text().splitlines(), quotechar="'"))
            places = product(range(1, len(rows)), range(1, len(rows[0])))
            pages[path] = {(row, column): rows[row][column].strip() for row, column in places}
    return pages


def sudoku_pages(folder: Path, scratch: Path, held_out: bool, is_in_pen: bool) -> Pages:
    """Unpack the photos of puzzles. Every other printed one is held out."""
    with zipfile.ZipFile(folder / "sudoku_pages.zip") as archive:
        archive.extractall(scratch := scratch / "sudoku")
    paths = [path for path in sorted(scratch.glob("*.jpg")) if (path.stem in SUDOKU_IN_PEN) == is_in_pen]
    pages = {}
    for path in (
        [path for path in paths if (path.stem not in TUNING_PAGES) == held_out] if is_in_pen else paths[held_out::2]
    ):
        rows = list(csv.reader(path.with_suffix(".csv").read_text().splitlines()))
        pages[path] = {
            (row, column): rows[row][column] for row, column in product(range(9), repeat=2) if rows[row][column]
        }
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
    """Count the right, answered and wrongly answered cells of the page's table that matches best.

    Whatever is read in an empty cell counts as an extra, wrong cell. So does a number that is read in a heading.
    """
    has_headings, best = min(truth)[0] > 0, Counter({"cells": len(truth)})
    for table in {cell["table"] for cell in cells}:
        read = {(cell["row"], cell["column"]): cell for cell in cells if cell["table"] == table}
        if is_cropped:  # the first row and column may be missing, so align the last ones. Days and hours are not scored
            down, right = np.max(list(truth), 0) - np.max(list(read), 0)
            read = {(row + down, column + right): cell for (row, column), cell in read.items()}
            read = {(row, column): cell for (row, column), cell in read.items() if row >= 0 and column > 0}
        counts = Counter({"cells": len(truth)})
        for place, cell in read.items():
            is_heading = has_headings and place[0] == 0
            if not (is_heading and not cell["text"]):
                is_right = cell["written"] == truth.get(place)
                counts.update(right=is_right, answered=not cell["unknown"], wrong=not (is_right or cell["unknown"]))
                counts.update(cells=int(place not in truth and not is_heading))
        best = max(best, counts, key=lambda each: each["right"])
    return best


def page_sets(folder: Path, scratch: Path, held_out: bool) -> dict[str, Pages]:
    return {
        "Weather tables": weather_pages(folder, scratch, held_out),
        "Printed sudoku": sudoku_pages(folder, scratch, held_out, is_in_pen=False),
        "Sudoku in pen": sudoku_pages(folder, scratch, held_out, is_in_pen=True),
        "Scans": composed_pages(folder, scratch, held_out, is_photo=False),
        "Photos": composed_pages(folder, scratch, held_out, is_photo=True),
    }


def against_rapidocr(run: str, recognizer: str | None, sets: dict[str, Pages]) -> Table:
    """Time the first page of each set here and in RapidOCR's whole pipeline, each with its models loaded and warm."""
    from rapidocr import RapidOCR

    model, engine = load_reader(run, recognizer=recognizer), RapidOCR(params={"Global.log_level": "error"})

    def ours(path: Path) -> None:
        list(read_pages(model, ImageLoader(decoding=model.decoding()).read(path)))

    def seconds(read: Callable[[Path], object], path: Path) -> str:
        started = time.perf_counter()
        read(path)
        return f"{time.perf_counter() - started:.2f}"

    firsts = {title: next(iter(pages)) for title, pages in sets.items()}
    ours(firsts["Printed sudoku"]), engine(firsts["Printed sudoku"])  # type: ignore[func-returns-value]
    rows = [[title, seconds(ours, path), seconds(engine, path)] for title, path in firsts.items()]
    return Table(["Seconds for a page", "edl", "RapidOCR"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("run")
    parser.add_argument("--split", choices=("tuning", "held-out"), default="held-out")
    parser.add_argument("--recognizer")
    parser.add_argument("--peer", action="store_true", help="time a page of each set beside RapidOCR instead")
    arguments = parser.parse_args()
    command, rows = [*EDL, "read", arguments.run, "--table", "--format=json"], []
    command += ["--recognizer", arguments.recognizer] if arguments.recognizer else []
    with tempfile.TemporaryDirectory() as scratch:
        sets = page_sets(arguments.folder, Path(scratch), arguments.split == "held-out")
        if arguments.peer:
            print(against_rapidocr(arguments.run, arguments.recognizer, sets).as_markdown(), hardware(), sep="\n\n")
            return
        for title, pages in sets.items():
            cells = json.loads(subprocess.run([*command, *map(str, pages)], check=True, capture_output=True).stdout)
            total = Counter[str]()
            for path, truth in pages.items():
                own = [cell for cell in cells if cell["source"] == str(path)]
                total += scored(own, truth, is_cropped=title == "Weather tables")
            shares = [total[part] / max(total[whole], 1) for part, whole in SHARES]
            rows.append([title, str(len(pages)), f"{total['cells']:,}", *(f"{100 * share:.1f}" for share in shares)])
    print(Table(["", "Pages", "Cells", "Accuracy %", "Coverage %", "Selective error %"], rows).as_markdown())


if __name__ == "__main__":
    main()
