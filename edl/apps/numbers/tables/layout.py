"""Group a page's lines into tables, and assign each line to a cell. Lines are identified by their indices."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cmp_to_key
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from edl.apps.numbers.tables.frames import Frame, ruled_frames
from edl.apps.numbers.tables.lanes import is_squared_paper, lane_edges, valleys, with_outer_edges, without_lines_through
from edl.apps.numbers.tables.straightening import HEIGHT, Straightened
from edl.data.formats.streams import Array

# In straightened pixels.
WORD_SPACE = 1.1 * HEIGHT  # closer lines may join into a phrase
TITLE_WIDTH = 3 * HEIGHT  # wider words, alone in their row, are a title
ROW_REACH = 0.45 * HEIGHT  # how far a row extends above and below its middle
COLUMN_OVERHANG = 0.7 * HEIGHT  # writing that reaches further into another column may be that column's
LABEL_REACH = 15 * HEIGHT  # from a grid to the labels of its rows
SMALL = 0.5 * HEIGHT  # lower writing makes no row or column of its own
ON_A_RULING = 0.15 * HEIGHT  # how near to a ruling line the centre of a piece of it is
UNRULED_GAP = 1.2 * HEIGHT  # a longer break in the vertical ruling lines ends a table

ROW_OVERHANG = 0.38  # writing with more of its height in another row may be that row's
HALF_ROW_STEPS = 1.25  # two rows that are fewer steps apart have no row between them
MIN_LABELLED_SHARE = 0.7  # of a grid's rows, for writing beside it to be their labels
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

    @property
    def centre(self) -> float:
        return (self.left + self.right) / 2


Place = tuple[int, int]  # a row and a column


@dataclass
class TableLayout:
    cells: dict[Place, list[int]] = field(default_factory=lambda: defaultdict(list))
    doubtful: set[Place] = field(default_factory=set)  # cells that writing runs into or out of, and may not belong to
    crossings: dict[int, list[float]] = field(default_factory=dict)  # by line: column edges, as shares of its width
    # The edges of its rows and columns, from before the first to after the last. Loose numbers have none.
    rows: list[float] = field(default_factory=list)
    columns: list[float] = field(default_factory=list)
    ruled_columns: set[int] = field(default_factory=set)  # those with a ruling line, or no other column, to their left
    column_ends: dict[int, float] = field(default_factory=dict)  # how far right the numbers of each column reach

    def encloses(self, other: "TableLayout") -> bool:
        """Return whether the middle of another table lies within this one."""
        x, y = (other.columns[0] + other.columns[-1]) / 2, (other.rows[0] + other.rows[-1]) / 2
        return self.columns[0] < x < self.columns[-1] and self.rows[0] < y < self.rows[-1]

    def covered_by(self, box: Array) -> list[Place]:
        """Return the cells that a box [across, down] lies in or runs well into."""
        if not self.rows:
            return []
        (left, right), (top, bottom) = box
        reach = min(ROW_OVERHANG * (bottom - top), (bottom - top) / 2), min(COLUMN_OVERHANG, (right - left) / 2)
        rows, columns = (
            _lanes_under(self.rows, top, bottom, reach[0]),
            _lanes_under(self.columns, left, right, reach[1]),
        )
        return list(product(rows, columns))


TextRow = list[Phrase]


def laid_out(page: Straightened, is_number: list[bool]) -> tuple[list[TableLayout], list[TextRow]]:
    """Return the page's tables from top to bottom, and the rows of writing that belong to none."""
    lines = [
        Phrase([line], across[0], across[1], down.mean(), down[1] - down[0], is_number[line])
        for line, (across, down) in enumerate(page.boxes)
    ]
    tables: list[TableLayout] = []
    others: list[TextRow] = []
    for zone, own in _zones(page, lines):
        row_of = np.searchsorted(valleys(_spans(_large(own))[1]), [line.middle for line in own])
        rows = [_phrases([own[each] for each in np.flatnonzero(row_of == row)], zone) for row in np.unique(row_of)]
        top = 0
        for block in _blocks(rows, zone):
            table = _table_of([phrase for row in block for phrase in row], zone, top)
            # Text that stands around a grid is no table, however it lines up.
            if table and not any(table.encloses(each) for each in tables):
                tables.append(table)
            else:
                others += block
            top = int(_middle(block[-1]) + ROW_REACH)
    tables.sort(key=cmp_to_key(_reading_order))
    return tables, sorted(others, key=_middle)


def _reading_order(first: TableLayout, second: TableLayout) -> int:
    are_side_by_side = first.rows[0] < second.rows[-1] - HEIGHT and second.rows[0] < first.rows[-1] - HEIGHT
    return int(first.columns[0] - second.columns[0] if are_side_by_side else first.rows[0] - second.rows[0])


def _zones(page: Straightened, lines: TextRow) -> Iterator[tuple[Straightened, TextRow]]:
    """Split a page into its ruled grids and the rest. Yield each with only its own ruling lines and its own writing."""
    frames = list(ruled_frames(page.horizontals, page.verticals))
    frames.sort(key=lambda frame: page.horizontals[frame].size)  # a small grid within an open one is still its own
    homes = [next((frame for frame in frames if frame.holds(line.centre, line.middle)), None) for line in lines]
    outside = [line for line, home in zip(lines, homes, strict=True) if not home]
    is_free = np.ones_like(page.horizontals)
    for frame in frames:
        is_own = np.zeros_like(is_free)
        is_own[frame] = is_free[frame]
        is_free[frame] = False
        own = [line for line, home in zip(lines, homes, strict=True) if home is frame]
        if own:
            labels = _row_labels(frame, own, outside, page)
            outside = [line for line in outside if line not in labels]
            yield page._replace(horizontals=page.horizontals & is_own, verticals=page.verticals & is_own), own + labels
    if outside:
        yield page._replace(horizontals=page.horizontals & is_free, verticals=page.verticals & is_free), outside


def _row_labels(frame: Frame, inside: TextRow, outside: TextRow, page: Straightened) -> TextRow:
    """Return the writing beside a grid, where it lines up with the rows as names or totals in a margin do."""
    is_ruling = page.horizontals[frame].mean(1) > MIN_RULED_SHARE
    bands = np.cumsum(np.diff(is_ruling.astype(int), prepend=0) > 0)

    def band_of(line: Phrase) -> int:
        return int(bands[min(int(line.middle) - frame.rows.start, len(bands) - 1)])

    beside = [line for line in _large(outside) if frame.rows.start <= line.middle < frame.rows.stop]
    labels = []
    for side in (
        [line for line in beside if 0 < frame.columns.start - line.centre < LABEL_REACH],
        [line for line in beside if 0 <= line.centre - frame.columns.stop < LABEL_REACH],
    ):
        middles = defaultdict(list)
        for line in side:
            middles[band_of(line)].append(line.middle)
        is_stacked = any(np.ptp(each) > ROW_REACH for each in middles.values())
        if not is_stacked and len(middles) >= MIN_LABELLED_SHARE * len(set(map(band_of, inside))):
            labels += side
    return labels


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
    across = [phrase.centre for row in rows for phrase in row if phrase.is_number] or [0]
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
    regular = _without_half_rows(_large(phrases))
    across, down = _spans(regular)
    left, right, first, last = (max(int(side), 0) for side in (across.min(), across.max(), down.min(), down.max()))
    horizontals, verticals = page.horizontals[:, left : right + 1].copy(), page.verticals[first : last + 1]
    horizontals[:top] = False
    is_horizontal, is_vertical = horizontals.mean(1) > MIN_RULED_SHARE, verticals.mean(0) > MIN_RULED_SHARE
    if is_squared_paper(is_horizontal, down, is_vertical, across):
        is_horizontal, is_vertical = np.zeros_like(is_horizontal), np.zeros_like(is_vertical)
    across, down = _spans([phrase for phrase in regular if not _is_end_of_ruling(phrase, is_vertical)] or regular)
    is_horizontal = without_lines_through(is_horizontal, down)
    rows = lane_edges(down, across, is_horizontal, page.verticals[:, left : right + 1].max(1))
    columns = lane_edges(across, down, is_vertical, page.horizontals[first : last + 1].max(0))
    table = TableLayout(rows=with_outer_edges(rows, down, is_horizontal))
    table.columns = with_outer_edges(columns, across, is_vertical)
    for column, edge in enumerate(table.columns[:-1]):
        if not column or is_vertical[max(int(edge) - 2, 0) : int(edge) + 3].any():
            table.ruled_columns.add(column)

    numbers_per_column = Counter[int]()
    for phrase in phrases:
        _place(phrase, table, page)
        numbers_per_column[_lane_at(table.columns, phrase.centre)] += phrase.is_number
    filled = Counter(row for row, _ in table.cells)
    is_ruled = bool(is_vertical.any() and is_horizontal[first:last].any())
    is_aligned = max(numbers_per_column.values()) > 1 and sum(count > 1 for count in filled.values()) > 1
    return table if is_aligned or (is_ruled and numbers_per_column.total()) else None


def _is_end_of_ruling(phrase: Phrase, is_vertical: Array) -> bool:
    """Return whether a narrow mark lies on a vertical ruling line. It may be read as a 1, but makes no column."""
    near = slice(max(round(phrase.centre - ON_A_RULING), 0), round(phrase.centre + ON_A_RULING) + 1)
    return phrase.right - phrase.left < HEIGHT and bool(is_vertical[near].any())


def _place(phrase: Phrase, table: TableLayout, page: Straightened) -> None:
    """Put a phrase in its cell. If it runs well into others, they are all in doubt."""
    row, column = _lane_at(table.rows, phrase.middle), _lane_at(table.columns, phrase.centre)
    table.cells[row, column] += phrase.lines
    if phrase.is_number:
        table.column_ends[column] = max(table.column_ends.get(column, 0), phrase.right)
    extent = [phrase.left, phrase.right], [phrase.middle - phrase.height / 2, phrase.middle + phrase.height / 2]
    covered = table.covered_by(np.array(extent))
    if len(covered) > 1 and phrase.height > SMALL:
        table.doubtful.update(covered)
        for line in phrase.lines:
            start, end = page.boxes[line][0]
            inside = [edge for edge in sorted(set(table.columns[1:-1])) if start + SMALL < edge < end - SMALL]
            table.crossings[line] = [(edge - start) / (end - start) for edge in inside]


def _lane_at(edges: list[float], position: float) -> int:
    return bisect(edges, position, 1, len(edges) - 1) - 1


def _lanes_under(edges: list[float], start: float, end: float, reach: float) -> range:
    """Return the lanes that a span reaches into by more than `reach`. There are none if it lies beside them all."""
    if end < edges[0] or start > edges[-1]:
        return range(0)
    return range(_lane_at(edges, start + reach), _lane_at(edges, max(end - reach, start + reach)) + 1)


def _without_half_rows(phrases: TextRow) -> TextRow:
    """Leave out the few phrases that stand halfway between two rows, as a value for both does. They make no row."""
    middles = np.array([phrase.middle for phrase in phrases])
    row_of = np.searchsorted(valleys(_spans(phrases)[1]), middles)
    rows, counts = np.unique(row_of, return_counts=True)
    steps = np.diff([np.median(middles[row_of == row]) for row in rows])
    half_rows = []
    for index in range(1, len(rows) - 1):
        is_squeezed = steps[index - 1] + steps[index] < HALF_ROW_STEPS * np.quantile(steps, 0.75)
        if is_squeezed and counts[index] <= min(counts[index - 1], counts[index + 1]):
            half_rows.append(rows[index])
    return [phrase for phrase, row in zip(phrases, row_of, strict=True) if row not in half_rows]


def _large(phrases: TextRow) -> TextRow:
    """Return the phrases that are not small, or all of them if every one is."""
    return [phrase for phrase in phrases if phrase.height > SMALL] or phrases


def _spans(phrases: TextRow) -> tuple[Array, Array]:
    """Return the phrases' horizontal and vertical extents, each [N, 2]."""
    down = [(phrase.middle - ROW_REACH, phrase.middle + ROW_REACH) for phrase in phrases]
    return np.array([(phrase.left, phrase.right) for phrase in phrases]), np.array(down)


def _middle(row: TextRow) -> float:
    return float(np.median([phrase.middle for phrase in row]))
