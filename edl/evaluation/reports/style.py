"""One quiet, colour-blind-safe look for every figure."""

import io
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from edl.console import warn
from edl.errors import printable

# Okabe and Ito's palette.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
INK, GREY = "#222222", "#8A8A8A"
RIGHT, WRONG = BLUE, VERMILION
COLOURS = (RIGHT, WRONG, GREEN, PURPLE, ORANGE, SKY, GREY)
DASHES = ("-", "--", ":")
SIZE = (4.4, 3.1)  # in inches
MOST_LOG_LABELS = 6  # as long as 1e-08, side by side

STYLE: Any = {
    "font.size": 9,
    "font.family": ["DejaVu Sans"],
    "text.parse_math": False,  # a class may be called $x$
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#EBEBEB",
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,
}


def styled() -> AbstractContextManager[None]:
    return matplotlib.rc_context(STYLE)


def chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(SIZE, layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def add_legend(figure: Figure, axes: Axes, columns: int = 3) -> Figure:
    """Above the axes, where it can cover nothing."""
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, columnspacing=1.2)
    return figure


def label_plainly(logarithmic: Axis) -> None:
    """Its usual labels need mathtext, which is off for users' names. Its minor ticks take long to draw."""
    logarithmic.set_major_locator(LogLocator(numticks=MOST_LOG_LABELS))
    logarithmic.set_major_formatter("{x:g}")
    logarithmic.minorticks_off()


def line_look(index: int) -> dict[str, Any]:
    """A colour, and a dash pattern once the colours run out."""
    lap, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": DASHES[lap % len(DASHES)]}


def short(name: str, length: int = 18) -> str:
    """The end of a name, in characters that a figure can draw."""
    name = printable(name).replace("_", " ")
    if len(name) > length:
        name = f"…{name[1 - length :]}"
    return "".join(char if _has_font(char) else f"<{ord(char):X}>" for char in name)


def _has_font(char: str) -> bool:
    """Adds an installed font that can draw the character to those of the figures, if theirs cannot."""
    family = "DejaVu Sans" if char.isascii() else _family_for(char)
    if family and family not in matplotlib.rcParams["font.family"]:
        matplotlib.rcParams["font.family"] = [*matplotlib.rcParams["font.family"], family]
    return bool(family)


@cache
def _family_for(char: str) -> str:
    for path in _font_files():
        with suppress(OSError, RuntimeError):  # such as a font of bitmaps
            font = font_manager.get_font(path)
            if font.get_char_index(ord(char)):
                font_manager.fontManager.addfont(path)
                return str(font.family_name)
    _warn_of_fonts()
    return ""


@cache
def _font_files() -> list[str]:
    """DejaVu and STIX, which come with matplotlib, and then the system's."""
    shipped = Path(matplotlib.get_data_path(), "fonts", "ttf").glob("[DS]*.ttf")
    return sorted(map(str, shipped)) + sorted(font_manager.findSystemFonts())


@cache
def _warn_of_fonts() -> None:
    warn("No font here can draw some names, so figures show their code points. Install one, such as Noto Sans CJK.")


def rendered(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=200)
    return buffer.getvalue()
