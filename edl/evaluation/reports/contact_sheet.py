"""A contact sheet: each input, beside the preprocessed image and the belief in each class."""

import math
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from matplotlib.figure import Figure, SubFigure
from PIL import Image

from edl.data.formats.streams import Pixels
from edl.evaluation.reports.rows import Row
from edl.evaluation.reports.style import BLUE, GREY, INK, WRONG, rendered, shorten_name, styled
from edl.evaluation.reports.tables import U_FORMAT, class_title, format_number

if TYPE_CHECKING:
    from edl.evaluation.neighbours import Neighbour

MOST_COLUMNS = 3
ENTRIES_PER_COLUMN = 4  # more entries start another column
MOST_BARS = 10
THUMBNAIL_PIXELS = (200, 200)
T = TypeVar("T")


class SheetItem(NamedTuple):
    row: Row
    original: Pixels
    preprocessed: Pixels
    belief: list[float]
    nearest: Sequence["Neighbour"]


def contact_sheet(
    entries: Sequence[T], draw: Callable[[SubFigure, T], None], cell_inches: tuple[float, float], suffix: str
) -> bytes:
    """Lay out a cell for each entry, fill it with `draw`, and return the bytes of a file of type `suffix`."""
    columns = min(MOST_COLUMNS, math.ceil(len(entries) / ENTRIES_PER_COLUMN))
    rows = math.ceil(len(entries) / columns)
    with styled():
        figure = Figure((cell_inches[0] * columns, cell_inches[1] * rows))
        for cell, entry in zip(figure.subfigures(rows, columns, squeeze=False).flat, entries, strict=False):
            draw(cell, entry)
        return rendered(figure, suffix.lower().removeprefix("."))


def entry_of(row: Row, given: Pixels, seen: Pixels, belief: list[float], nearest: Sequence["Neighbour"]) -> SheetItem:
    """Return a sheet's entry, with the original image `given` shrunk to a thumbnail. `seen` is the model's input."""
    thumbnail = Image.fromarray(given).convert("RGB")
    thumbnail.thumbnail(THUMBNAIL_PIXELS)
    return SheetItem(row, np.asarray(thumbnail), seen, belief, nearest)


def prediction_sheet(entries: list[SheetItem], class_names: list[str], suffix: str) -> bytes:
    if any("explanation" in entry.row for entry in entries):
        return contact_sheet(entries, partial(_draw_explained, class_names), (7, 1.4), suffix)
    return contact_sheet(entries, partial(_draw_entry, class_names), (4.2, 1.4), suffix)


def _draw_explained(class_names: list[str], cell: SubFigure, entry: SheetItem) -> None:
    """Draw an entry beside its explanation and its nearest training images."""
    answer, explanation = cell.subfigures(1, 2, squeeze=False, width_ratios=(3, 2))[0]
    _draw_entry(class_names, answer, entry)
    explanation.text(0.02, 0.95, textwrap.fill(entry.row["explanation"], 56), fontsize=6.5, color=GREY, va="top")
    for index, neighbour in enumerate(entry.nearest):
        axes = explanation.add_axes((0.02 + 0.3 * index, 0.08, 0.28, 0.46))
        axes.imshow(neighbour.image, cmap="gray", vmin=0, vmax=255)
        axes.set_title(f"near {shorten_name(neighbour.label, 10)}", fontsize=6.5, pad=2)
        axes.set_axis_off()


def _draw_entry(class_names: list[str], cell: SubFigure, entry: SheetItem) -> None:
    """Draw the original image, the preprocessed image, and bars for the largest beliefs and u."""
    row = entry.row
    original = cell.add_axes((0.03, 0.17, 0.22, 0.58))  # left, bottom, width and height, as shares of the cell
    preprocessed = cell.add_axes((0.26, 0.17, 0.2, 0.58))
    bars = cell.add_axes((0.49, 0.17, 0.47, 0.58), ylim=(0, 1), yticks=[])
    for axes, image in ((original, entry.original), (preprocessed, entry.preprocessed)):
        axes.imshow(image, cmap="gray", vmin=0, vmax=255)
        axes.set_axis_off()
    original.set_title(shorten_name(row["source"], 30), loc="left", fontsize=7, color=GREY, pad=3)

    largest = sorted(np.argsort(entry.belief)[-MOST_BARS:].tolist())
    names = [*(shorten_name(class_names[label], 7) for label in largest), "u"]
    bars.bar(range(len(largest)), [entry.belief[label] for label in largest], color=BLUE)
    bars.bar(len(largest), row["uncertainty"], color=WRONG)
    bars.set_xticks(range(len(names)), names, fontsize=6, rotation=30 if max(map(len, names)) > 2 else 0)
    bars.tick_params(length=0, pad=2)
    bars.grid(False)
    answer = f"unknown: {row['reason']}" if row["unknown"] else shorten_name(class_title(row["label"]))
    if "candidates" in row:
        answer += f" ({shorten_name(' or '.join(row['candidates']), 20) or 'no candidate'})"
    answer += f"\nu {row['uncertainty']:{U_FORMAT}}, familiarity {format_number(row['familiarity'], '.1%')}"
    bars.set_title(answer, fontsize=8, pad=3, color=WRONG if row["unknown"] else INK)
