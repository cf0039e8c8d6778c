"""Group a page's lines into tables, and assign each line to a cell. Lines are identified by their indices."""

from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edl.apps.numbers.tables.lanes import lane_edges, valleys
from edl.apps.numbers.tables.straightening import HEIGHT, Straightened
from edl.data.formats.streams import Array

# In straightened pixels.
WORD_SPACE = 1.1 * HEIGHT  # closer lines may join into a phrase
TITLE_WIDTH = 3 * HEIGHT  # wider words, alone in their row, are a title
ROW_REACH = 0.45 * HEIGHT  # how far a row extends above and below its middle
OVERHANG = 1.2 * HEIGHT  # writing that extends further on both sides of a column's edge overhangs it
SMALL = 0.5 * HEIGHT  # lower writing makes no row or column of its own
UNRULED_GAP = 1.2 * HEIGHT  # a longer break in the vertical ruling lines ends a table

MIN_RULED_SHARE = 0.3  # a ruling line must be visible over this share of the way across a table
TABLE_GAP = 3.5  # median steps between rows; a larger gap ends a table that has no ruling lines


class Phrase(NamedTuple):
    """A number alone, or words with any numbers among them."""

    lines: list[int]
    left: float
    right: float
    middle: float
    height: float
    is_number: bool


@dataclass
class TableLayout:
    cells: dict[tuple[int, int], list[int]] = field(default_factory=lambda: defaultdict(list))  # by row and column
    overhanging: set[tuple[int, int]] = field(default_factory=set)  # cells whose writing may not be theirs alone
    crossings: dict[int, list[float]] = field(default_factory=dict)  # by line: column edges, as shares of its width


TextRow = list[Phrase]


def laid_out(page: Straightened, is_number: list[bool]) -> tuple[list[TableLayout], list[TextRow]]:
    """Return the page's tables, and the rows of writing that belong to none."""
    lines = [
        Phrase([line], across[0], across[1], down.mean(), down[1] - down[0], is_number[line])
        for line, (across, down) in enumerate(page.boxes)
    ]
    row_of = np.searchsorted(valleys(_spans(_large(lines))[1]), [line.middle for line in lines])
    rows = [_phrases([lines[each] for each in np.flatnonzero(row_of == row)], page) for row in np.unique(row_of)]
    tables, others, top = [], [], 0
    for block in _blocks(rows, page):
        table = _table_of([phrase for row in block for phrase in row], page, top)
        if table:
            tables.append(table)
        else:
            others += block
        top = int(_middle(block[-1]) + ROW_REACH)
    return tables, others


def _phrases(row: TextRow, page: Straightened) -> TextRow:
    """Join a row's neighbouring lines into phrases, unless both are numbers or a ruling line separates them."""
    phrases: TextRow = []
    for line in sorted(row, key=lambda line: line.left):
        last = phrases[-1] if phrases else line
        is_close = last is not line and line.left - last.right < WORD_SPACE and min(last.height, line.height) > SMALL
        between = slice(max(int(last.right) - 1, 0), int(line.left) + 2)
        is_separated = page.verticals[min(int(line.middle), len(page.verticals) - 1), between].any()
        if is_close and not is_separated and not (last.is_number and line.is_number):
            phrases[-1] = last._replace(lines=last.lines + line.lines, right=line.right, is_number=False)
        else:
            phrases.append(line)
    return phrases


def _blocks(rows: list[TextRow], page: Straightened) -> list[list[TextRow]]:
    """Split the rows into candidate tables.

    A table ends where its vertical ruling lines do. Without those, it ends at a wide gap or a title.
    """
    across = [(phrase.left + phrase.right) / 2 for row in rows for phrase in row if phrase.is_number] or [0]
    left, right = np.quantile(across, [0.05, 0.95]).astype(int)
    if right - left < TITLE_WIDTH:  # a single column has its ruling lines beside it
        left, right = max(left - 3 * int(TITLE_WIDTH), 0), right + 3 * int(TITLE_WIDTH)
    is_ruled = np.asarray(page.verticals[:, left:right].any(1))
    has_horizontal = page.horizontals[:, left:right].mean(1) > MIN_RULED_SHARE
    middles = [min(int(_middle(row)), len(is_ruled) - 1) for row in rows]
    step = int(np.median(np.diff(middles))) if len(rows) > 1 else 0
    blocks = [[rows[0]]]
    for row, (above, below) in zip(rows[1:], pairwise(middles), strict=True):
        follows_title = len(blocks[-1]) == 1 and _is_title(blocks[-1][0])
        if is_ruled[above] or is_ruled[below]:
            # A poor scan may lose its verticals for a stretch, while the rows go on evenly between horizontal lines.
            is_ruled_above = has_horizontal[max(above - step, 0) : above].any()
            is_enclosed = is_ruled_above and has_horizontal[below : below + step].any()
            goes_on = is_enclosed and below - above < step + UNRULED_GAP and min(len(row), len(blocks[-1][-1])) > 1
            has_gap = (~is_ruled[above:below]).sum() > UNRULED_GAP
            is_apart = (has_gap and not goes_on) or (follows_title and len(row) > 1)  # as on squared paper
        else:
            is_apart = below - above > TABLE_GAP * step or follows_title
        if is_apart:
            blocks.append([])
        blocks[-1].append(row)
    return blocks


def _is_title(row: TextRow) -> bool:
    return len(row) == 1 and not row[0].is_number and row[0].right - row[0].left > TITLE_WIDTH


def _table_of(phrases: TextRow, page: Straightened, top: int) -> TableLayout | None:
    """Arrange phrases as a table, or return None if they are not one. Ruling lines above row `top` are ignored."""
    across, down = _spans(_large(phrases))
    left, right, first, last = (max(int(side), 0) for side in (across.min(), across.max(), down.min(), down.max()))
    horizontals, verticals = page.horizontals[:, left : right + 1].copy(), page.verticals[first : last + 1]
    horizontals[:top] = False
    rows = lane_edges(down, across, horizontals.mean(1) > MIN_RULED_SHARE, page.verticals[:, left : right + 1].max(1))
    columns = lane_edges(across, down, verticals.mean(0) > MIN_RULED_SHARE, page.horizontals[first : last + 1].max(0))
    table, numbers_per_column = TableLayout(), Counter[int]()
    for phrase in phrases:
        cell = bisect(rows, phrase.middle), bisect(columns, (phrase.left + phrase.right) / 2)
        table.cells[cell] += phrase.lines
        numbers_per_column[cell[1]] += phrase.is_number
        if any(phrase.left + OVERHANG < edge < phrase.right - OVERHANG for edge in columns):
            table.overhanging.add(cell)
            for line in phrase.lines:
                start, end = page.boxes[line][0]
                inside = [edge for edge in sorted(set(columns)) if start + SMALL < edge < end - SMALL]
                table.crossings[line] = [(edge - start) / (end - start) for edge in inside]
    filled = Counter(row for row, _ in table.cells)
    has_verticals = (verticals.mean(0) > MIN_RULED_SHARE).any()
    is_ruled = bool(has_verticals and (horizontals[first:last].mean(1) > MIN_RULED_SHARE).any())
    is_aligned = max(numbers_per_column.values()) > 1 and sum(count > 1 for count in filled.values()) > 1
    return table if is_aligned or (is_ruled and numbers_per_column.total()) else None


def _large(phrases: TextRow) -> TextRow:
    """Return the phrases that are not small, or all of them if every one is."""
    return [phrase for phrase in phrases if phrase.height > SMALL] or phrases


def _spans(phrases: TextRow) -> tuple[Array, Array]:
    """Return the phrases' horizontal and vertical extents, each [N, 2]."""
    down = [(phrase.middle - ROW_REACH, phrase.middle + ROW_REACH) for phrase in phrases]
    return np.array([(phrase.left, phrase.right) for phrase in phrases]), np.array(down)


def _middle(row: TextRow) -> float:
    return float(np.median([phrase.middle for phrase in row]))
