"""Pictures of numbers, with a box around each digit that was read."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from edl.apps.numbers.reading import Seen
from edl.reporting.style import BLUE, GREY, INK, WRONG, short


def number_sheet(entries: Sequence[tuple[Seen, str]], threshold: float, columns: int = 3) -> Figure:
    """Each entry has a note to stand under it. A digit whose u is over the threshold is orange."""
    columns = min(columns, -(-len(entries) // 4))
    rows = -(-len(entries) // columns)
    figure = Figure((3.6 * columns, 1.6 * rows))
    for index, ((reading, picture, scale, _), note) in enumerate(entries):
        row, column = divmod(index, columns)
        axes = figure.add_axes(((column + 0.03) / columns, (rows - row - 0.72) / rows, 0.94 / columns, 0.54 / rows))
        axes.imshow(picture, cmap="gray", vmin=0, vmax=255)
        axes.set_axis_off()
        for digit in reading.digits:
            left, top, right, bottom = (side / scale - 0.5 for side in digit.box)
            colour = WRONG if digit.uncertainty > threshold else BLUE
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, linewidth=0.8))
            label = f"{digit.label}\n{digit.uncertainty:.2f}"
            axes.text((left + right) / 2, len(picture), label, color=colour, fontsize=6.5, ha="center", va="top")
        title = f"unknown ({reading.text or 'nothing'})" if reading.unknown else reading.text
        axes.set_title(title, fontsize=9, pad=2, color=WRONG if reading.unknown else INK)
        figure.text(
            (column + 0.5) / columns, (rows - row - 0.95) / rows, short(note, 45), fontsize=6.5, color=GREY, ha="center"
        )
    return figure
