"""The colour-blind-safe style that every figure shares, and fonts for users' class names."""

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
MOST_LOG_LABELS = 6  # this many labels like 1e-08 fit side by side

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
    """Put the legend above the axes, where it cannot cover the data."""
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, columnspacing=1.2)
    return figure


def use_plain_log_labels(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, and drop its minor ticks, which are slow to draw.

    The default labels need mathtext, which STYLE turns off for the sake of users' class names.
    """
    axis.set_major_locator(LogLocator(numticks=MOST_LOG_LABELS))
    axis.set_major_formatter("{x:g}")
    axis.minorticks_off()


def line_style(index: int) -> dict[str, Any]:
    """Return the colour and dash pattern of the line with this index. Dashes start once the colours run out."""
    cycle, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": DASHES[cycle % len(DASHES)]}


def shorten_name(name: str, length: int = 18) -> str:
    """Shorten a name to its last `length` characters. A character that no font has becomes its code point."""
    name = printable(name).replace("_", " ")
    if len(name) > length:
        name = f"…{name[1 - length :]}"
    return "".join(char if _ensure_font(char) else f"<{ord(char):X}>" for char in name)


def _ensure_font(char: str) -> bool:
    """Add an installed font that has this character to matplotlib's list, and return whether there is one."""
    family = "DejaVu Sans" if char.isascii() else _family_for(char)
    if family and family not in matplotlib.rcParams["font.family"]:
        matplotlib.rcParams["font.family"] = [*matplotlib.rcParams["font.family"], family]
    return bool(family)


@cache
def _family_for(char: str) -> str:
    """Register the first font that has this character and return its family, or warn and return an empty string."""
    for path in _font_files():
        with suppress(OSError, RuntimeError):  # a bitmap font, for example, cannot be loaded
            font = font_manager.get_font(path)
            if font.get_char_index(ord(char)):
                font_manager.fontManager.addfont(path)
                return str(font.family_name)
    _warn_of_fonts()
    return ""


@cache
def _font_files() -> list[str]:
    """List the fonts to try: matplotlib's own DejaVu and STIX first, then the system's."""
    shipped = Path(matplotlib.get_data_path(), "fonts", "ttf").glob("[DS]*.ttf")
    return sorted(map(str, shipped)) + sorted(font_manager.findSystemFonts())


@cache
def _warn_of_fonts() -> None:
    warn("No font here can draw some names, so figures show their code points. Install one, such as Noto Sans CJK.")


def rendered(figure: Figure, kind: str = "png") -> bytes:
    """Return the figure as the bytes of a file of this kind, such as "png" or "pdf"."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=200)
    figure.set_layout_engine(None)  # finding the layout takes half of the time, so another format keeps this one
    return buffer.getvalue()
