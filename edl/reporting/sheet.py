"""A contact sheet: each input, beside what the network saw and what it believes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from matplotlib.figure import Figure, SubFigure
from PIL import Image
from torch import Tensor

from edl.formats.streams import Pixels
from edl.reporting.rows import Row
from edl.reporting.style import BLUE, GREY, INK, WRONG, rendered, short, styled
from edl.reporting.tables import class_title

MOST_COLUMNS = 3
ENTRIES_PER_COLUMN = 4  # before another column is begun
MOST_BARS = 10
THUMBNAIL_PIXELS = (200, 200)
T = TypeVar("T")


class Entry(NamedTuple):
    row: Row
    given: Pixels
    seen: Pixels
    belief: Tensor


def contact_sheet(
    entries: Sequence[T], draw: Callable[[SubFigure, T], None], cell_inches: tuple[float, float], suffix: str
) -> bytes:
    """The content of a file with that suffix, in which `draw` has filled a cell for each entry."""
    columns = min(MOST_COLUMNS, math.ceil(len(entries) / ENTRIES_PER_COLUMN))
    rows = math.ceil(len(entries) / columns)
    with styled():
        figure = Figure((cell_inches[0] * columns, cell_inches[1] * rows))
        for cell, entry in zip(figure.subfigures(rows, columns, squeeze=False).flat, entries, strict=False):
            draw(cell, entry)
        return rendered(figure, suffix.lower().removeprefix("."))


def entry_of(row: Row, given: Pixels, seen: Pixels, belief: Tensor) -> Entry:
    thumbnail = Image.fromarray(given).convert("RGB")
    thumbnail.thumbnail(THUMBNAIL_PIXELS)
    return Entry(row, np.asarray(thumbnail), seen, belief)


def prediction_sheet(entries: list[Entry], class_names: list[str], suffix: str) -> bytes:
    return contact_sheet(entries, partial(_draw_entry, class_names), (4.2, 1.3), suffix)


def _draw_entry(class_names: list[str], cell: SubFigure, entry: Entry) -> None:
    row = entry.row
    given = cell.add_axes((0.03, 0.17, 0.22, 0.62))  # left, bottom, width and height, as shares of the cell
    seen = cell.add_axes((0.26, 0.17, 0.2, 0.62))
    bars = cell.add_axes((0.49, 0.17, 0.47, 0.62), ylim=(0, 1), yticks=[])
    for axes, image in ((given, entry.given), (seen, entry.seen)):
        axes.imshow(image, cmap="gray", vmin=0, vmax=255)
        axes.set_axis_off()
    given.set_title(short(row["source"], 30), loc="left", fontsize=7, color=GREY, pad=3)

    shown = sorted(entry.belief.argsort(descending=True)[:MOST_BARS].tolist())
    names = [*(short(class_names[label], 7) for label in shown), "u"]
    bars.bar(range(len(shown)), entry.belief[shown].tolist(), color=BLUE)
    bars.bar(len(shown), row["uncertainty"], color=WRONG)
    bars.set_xticks(range(len(names)), names, fontsize=6, rotation=30 if max(map(len, names)) > 2 else 0)
    bars.tick_params(length=0, pad=2)
    bars.grid(False)
    answer = "unknown" if row["unknown"] else short(class_title(row["label"]))
    if "candidates" in row:
        answer += f" ({short(' or '.join(row['candidates']), 20) or 'no candidate'})"
    bars.set_title(f"{answer}   u {row['uncertainty']:.3f}", fontsize=8, pad=3, color=WRONG if row["unknown"] else INK)
