"""Which lines of a page make a table, and in which of its cells each lies. Lines are known by their numbers."""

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
WORD_SPACE, TITLE_WIDTH, ROW_REACH, OVERHANG = 1.1 * HEIGHT, 3 * HEIGHT, 0.45 * HEIGHT, 1.2 * HEIGHT
SMALL, UNRULED_GAP = 0.5 * HEIGHT, 1.2 * HEIGHT  # writing that makes no lane of its own, and a gap that ends a table
RULED = 0.3  # of the way across a table, at least, a rule is seen
TABLE_GAP = 3.5  # usual steps between rows: a larger one ends a table that has no rules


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
    crossings: dict[int, list[float]] = field(default_factory=dict)  # by line: how far along it columns part


TextRow = list[Phrase]


def laid_out(page: Straightened, is_number: list[bool]) -> tuple[list[TableLayout], list[TextRow]]:
    """The tables, and the rows of writing that are in none."""
    lines = [
        Phrase([line], across[0], across[1], down.mean(), down[1] - down[0], is_number[line])
        for line, (across, down) in enumerate(page.boxes)
    ]
    numbers = np.searchsorted(valleys(_spans(_large(lines))[1]), [line.middle for line in lines])
    rows = [_phrases([lines[each] for each in np.flatnonzero(numbers == row)], page) for row in np.unique(numbers)]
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
    phrases: TextRow = []
    for line in sorted(row, key=lambda line: line.left):
        last = phrases[-1] if phrases else line
        is_close = last is not line and line.left - last.right < WORD_SPACE and min(last.height, line.height) > SMALL
        between = slice(max(int(last.right) - 1, 0), int(line.left) + 2)
        is_parted = page.uprights[min(int(line.middle), len(page.uprights) - 1), between].any()
        if is_close and not is_parted and not (last.is_number and line.is_number):
            phrases[-1] = last._replace(lines=last.lines + line.lines, right=line.right, is_number=False)
        else:
            phrases.append(line)
    return phrases


def _blocks(rows: list[TextRow], page: Straightened) -> list[list[TextRow]]:
    """A table ends where its upright rules do, or without those at a wide gap or a title."""
    across = [(phrase.left + phrase.right) / 2 for row in rows for phrase in row if phrase.is_number] or [0]
    left, right = np.quantile(across, [0.05, 0.95]).astype(int)
    if right - left < TITLE_WIDTH:  # a single column has its rules beside it
        left, right = max(left - 3 * int(TITLE_WIDTH), 0), right + 3 * int(TITLE_WIDTH)
    is_ruled = np.asarray(page.uprights[:, left:right].any(1))
    has_level = page.levels[:, left:right].mean(1) > RULED
    middles = [min(int(_middle(row)), len(is_ruled) - 1) for row in rows]
    step = int(np.median(np.diff(middles))) if len(rows) > 1 else 0
    blocks = [[rows[0]]]
    for row, (above, below) in zip(rows[1:], pairwise(middles), strict=True):
        follows_title = len(blocks[-1]) == 1 and _is_title(blocks[-1][0])
        if is_ruled[above] or is_ruled[below]:
            # A poor scan may lose its uprights for a stretch, but the rows go on at their step, between level rules.
            is_enclosed = has_level[max(above - step, 0) : above].any() and has_level[below : below + step].any()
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
    """Rules above the row `top` are not its own."""
    across, down = _spans(_large(phrases))
    left, right, first, last = (max(int(side), 0) for side in (across.min(), across.max(), down.min(), down.max()))
    levels, uprights = page.levels[:, left : right + 1].copy(), page.uprights[first : last + 1]
    levels[:top] = False
    rows = lane_edges(down, across, levels.mean(1) > RULED, page.uprights[:, left : right + 1].max(1))
    columns = lane_edges(across, down, uprights.mean(0) > RULED, page.levels[first : last + 1].max(0))
    table, numbers = TableLayout(), Counter[int]()
    for phrase in phrases:
        cell = bisect(rows, phrase.middle), bisect(columns, (phrase.left + phrase.right) / 2)
        table.cells[cell] += phrase.lines
        numbers[cell[1]] += phrase.is_number
        if any(phrase.left + OVERHANG < edge < phrase.right - OVERHANG for edge in columns):
            table.overhanging.add(cell)
            for line in phrase.lines:
                start, end = page.boxes[line][0]
                inside = [edge for edge in sorted(set(columns)) if start + SMALL < edge < end - SMALL]
                table.crossings[line] = [(edge - start) / (end - start) for edge in inside]
    filled = Counter(row for row, _ in table.cells)
    is_ruled = bool((uprights.mean(0) > RULED).any() and (levels[first:last].mean(1) > RULED).any())
    is_aligned = max(numbers.values()) > 1 and sum(count > 1 for count in filled.values()) > 1
    return table if is_aligned or (is_ruled and numbers.total()) else None


def _large(phrases: TextRow) -> TextRow:
    return [phrase for phrase in phrases if phrase.height > SMALL] or phrases


def _spans(phrases: TextRow) -> tuple[Array, Array]:
    """Across and down."""
    down = [(phrase.middle - ROW_REACH, phrase.middle + ROW_REACH) for phrase in phrases]
    return np.array([(phrase.left, phrase.right) for phrase in phrases]), np.array(down)


def _middle(row: TextRow) -> float:
    return float(np.median([phrase.middle for phrase in row]))
