"""Images of numbers, with a box around each digit that was read."""

from collections.abc import Sequence
from functools import partial

from matplotlib.figure import SubFigure
from matplotlib.patches import Rectangle

from edl.apps.numbers.results import ReadImage
from edl.evaluation.reports.contact_sheet import contact_sheet
from edl.evaluation.reports.style import BLUE, GREY, INK, WRONG, shorten_name


def number_sheet(entries: Sequence[tuple[ReadImage, str]], threshold: float, suffix: str) -> bytes:
    """Render a contact sheet of (reading, caption) entries. A digit whose u is over the threshold is orange."""
    return contact_sheet(entries, partial(_draw_number, threshold), (3.6, 1.6), suffix)


def _draw_number(threshold: float, cell: SubFigure, entry: tuple[ReadImage, str]) -> None:
    seen, note = entry
    reading = seen.reading
    axes = cell.add_axes((0.03, 0.28, 0.94, 0.54))
    axes.imshow(seen.image, cmap="gray", vmin=0, vmax=255)
    axes.set_axis_off()
    characters = sorted([*reading.digits, *reading.marks], key=lambda each: each.box)
    for place, digit in enumerate(characters):
        left, top, right, bottom = (side / seen.scale - 0.5 for side in digit.box)
        colour = WRONG if digit.uncertainty > threshold else BLUE
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, linewidth=0.8))
        label = f"{digit.label}\n{digit.uncertainty:.2f}"
        across = 0.5 + (place - (len(characters) - 1) / 2) * min(0.09, 0.9 / len(characters))
        cell.text(across, 0.27, label, color=colour, fontsize=6.5, ha="center", va="top")
    title = f"{reading.reason} ({reading.written or 'nothing'})" if reading.unknown else reading.written
    axes.set_title(title, fontsize=9, pad=2, color=WRONG if reading.unknown else INK)
    cell.text(0.5, 0.05, shorten_name(note, 45), fontsize=6.5, color=GREY, ha="center")
