"""Time the review of a stack of tables: python -m benchmarks.table_review FOLDER [--pages 50]

The pages are A4 scans of the climate cells in FOLDER. Cells are saved over HTTP, about three a second, while the rest
of the stack is read and the reader learns.
"""

import argparse
import json
import re
import tempfile
import time
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.processes import hardware, served
from benchmarks.real_sets import with_csv_labels
from edl.evaluation.reports.tables import Table

A4, ROWS, COLUMNS, CELL, MARGIN = (1654, 2339), 20, 6, (240, 100), 100  # at 200 dpi
SAVES, PAUSE_SECONDS = 60, 0.3


def write_stack(folder: Path, stack: Path, pages: int) -> list[str]:
    """Write the pages, and return the labels of the first, in reading order."""
    images, labels = with_csv_labels(folder / "climate_cells.zip")
    upcoming = cycle(images)
    for number in range(pages):
        page = Image.new("L", A4, 240)
        for row, column in np.ndindex(ROWS, COLUMNS):
            image, (left, top) = next(upcoming).convert("L"), np.multiply((column, row), CELL) + MARGIN
            pixels = np.asarray(image.resize((image.width * 80 // image.height, 80)))
            page.paste(
                Image.fromarray((240 * (pixels / np.median(pixels)).clip(0, 1)).astype(np.uint8)), (left + 9, top + 9)
            )
            ImageDraw.Draw(page).rectangle((left, top, left + CELL[0], top + CELL[1]), None, 60, 2)
        page.save(stack / f"{number:03}.jpg", quality=85)
    return labels[: ROWS * COLUMNS]


def megabytes(pid: int) -> int:
    """Return the memory of a process and its children, on Linux."""
    children = [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return (int(found[1]) >> 10 if found else 0) + sum(megabytes(int(child)) for child in children)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pages", type=int, default=50)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as stack, tempfile.TemporaryDirectory() as labelled:
        labels = write_stack(arguments.folder, Path(stack), arguments.pages)
        started = time.perf_counter()
        with served("serve", "numbers", "--review", stack, "--labelled", labelled, "--table") as (link, pid):
            rows = timed_review(link, labels, started, pid)
    print(Table([f"{arguments.pages} pages", ""], rows).as_markdown(), hardware(), sep="\n\n")


def timed_review(link: str, labels: list[str], started: float, pid: int) -> list[list[str]]:
    host, token = link.split("/")[2], link.split("=")[1]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def ask(path: str, body: object = None) -> Any:
        content = None if body is None else json.dumps(body).encode()
        with urlopen(Request(f"http://{host}/page/tables{path}", content, headers)) as response:
            return response.read() if "image" in path else json.load(response)

    name = ask("")["page"]["name"]
    ask(f"/image/{name}")
    rows = [["Seconds until the first page can be edited", f"{time.perf_counter() - started:.1f}"]]
    milliseconds = []
    for index, label in enumerate(labels[:SAVES]):
        sent = time.perf_counter()
        state = ask("/enter", {"page": name, "address": [0, *divmod(index, COLUMNS)], "text": label})
        if state["is_learning"]:
            milliseconds.append(1000 * (time.perf_counter() - sent))
        time.sleep(PAUSE_SECONDS)
    rows.append([f"Median ms for a save, of {len(milliseconds)} during learning", f"{np.median(milliseconds):.0f}"])
    rows.append(["The slowest of those", f"{max(milliseconds):.0f}"])
    rows.append([f"MB with {len(state['pages'])} pages read", str(megabytes(pid))])
    while (state := ask(""))["is_reading"]:
        time.sleep(1)
    return [*rows, [f"MB with {len(state['pages'])} pages read", str(megabytes(pid))]]


if __name__ == "__main__":
    main()
