"""Fill a synthetic sheet: as one cell, a row of texts, a table, or a grid of single digits."""

from itertools import pairwise, product

import numpy as np

from edl.apps.numbers.synthetic.authors import Printer, Writer
from edl.apps.numbers.synthetic.sheets import Sheet, Text
from edl.apps.numbers.synthetic.texts import FAR

EMPTY_SHARE = 0.12  # of cells
PLAIN_ONE_SHARE = 0.1  # of handwritten cells
FAR_SIGN_SHARE = 0.08  # of wide cells
BOXED_SHARE = 0.05  # of cells and rows have a box for each digit
CRAMPED_SHARE = 0.1  # of handwritten ones are squeezed between ruling lines


def fill_as_cell(sheet: Sheet) -> None:
    """Write one text, anywhere between the margins."""
    sampler, (rows, columns), height = sheet.sampler, sheet.shape, sheet.height
    sheet.empty_share = EMPTY_SHARE
    if columns > 3.5 * height and rows > 1.3 * height and sampler.chance(2 * BOXED_SHARE):
        text = sheet.boxed_within(columns / height - 0.2)
        first, last = (text.boxes or [])[0][0], (text.boxes or [])[-1][1]
        start = sampler.uniform(0, columns - (last - first) * height) - first * height
        sheet.write(text, start, rows / 2 + sampler.uniform(-0.5, 0.5) * max(rows - 2 * height, 0), 0)
        return

    left, right = 0.0, float(columns)
    if columns > 3 * height:
        left = sheet.margin(at_left=True) if sampler.chance(0.25) else left
        right = sheet.margin(at_left=False) if sampler.chance(0.2) else right
    text = _text_for_cell(sheet, (right - left) / height)
    width, room = text.line.width * height, max(rows - 1.1 * height, 0)
    slope = sampler.normal(0.035) if sampler.chance(0.8) else sampler.normal(0.14)
    rise = float(np.clip(slope * width, -room, room))
    row = rows / 2 + sampler.uniform(-0.5, 0.5) * (room - abs(rise))
    start = sampler.uniform(left, max(right - width, left))
    sheet.write(text, start, row - rise / 2, rise / width, may_be_cut=True)
    if sheet.author.is_by_hand and sampler.chance(CRAMPED_SHARE):
        _cramp(sheet, start, start + width, row)
        return
    for down, share in ((sampler.gauss(0.6, 0.15), 0.3), (sampler.gauss(-0.8, 0.15), 0.15), (sampler.normal(2), 0.2)):
        if sampler.chance(share) and (abs(down) > 0.4 or len(text.line.glyphs) > 1):
            y = row + down * height
            sheet.draw_ruling((0, y), (columns, y + columns * sampler.normal(0.012)))
    if sampler.chance(0.15):  # a neighbouring cell's text intrudes
        other, reach = sheet.text_within(8).line, height * sampler.uniform(0.1, 0.35)
        if sampler.chance(0.5) and start + width < columns - 1.5 * height:
            sheet.ink.write(other, columns - reach, sampler.uniform(0, rows), 0)
        else:
            edge = sampler.choice([reach - height / 2, rows - reach + height / 2])
            if abs(edge - row) > 1.3 * height:
                sheet.ink.write(other, sampler.uniform(-height, columns), edge, 0)


def _text_for_cell(sheet: Sheet, width: float) -> Text:
    """Choose a text, and often one that a detector could miss a part of: a plain 1, or a minus that stands apart."""
    sampler, author = sheet.sampler, sheet.author
    if isinstance(author, Writer) and sampler.chance(PLAIN_ONE_SHARE):
        author.write_plain_ones()
        form = sampler.choice(["1", "1", "1{}", "{}1"]) if width > 2 else "1"
        return sheet.laid_out(form.format(sampler.randint(0, 9)), width)
    if width > 4 and sampler.chance(FAR_SIGN_SHARE):
        return sheet.laid_out(f"-{FAR}{sampler.randint(1, 999)}", width)
    return sheet.text_within(width, tries=sampler.choice([1, 1, 3]))


def fill_as_row(sheet: Sheet) -> None:
    """Write as many texts as fit in one row. Handwriting is by several writers who share a pen."""
    sampler, (rows, columns), height = sheet.sampler, sheet.shape, sheet.height
    left, row = height * sampler.uniform(0.5, 0.9), rows / 2
    is_boxed, is_cramped = sampler.chance(BOXED_SHARE), sheet.author.is_by_hand and sampler.chance(CRAMPED_SHARE)
    while columns - left > 2.5 * height:
        if isinstance(sheet.author, Writer):
            sheet.author = Writer(sheet.author.hands, sampler)
        room = (columns - left) / height - 0.5
        text = sheet.boxed_within(room) if is_boxed else sheet.text_within(room, tries=sampler.choice([1, 1, 2]))
        left -= height * text.boxes[0][0] if text.boxes else 0
        slope, width = sampler.normal(0.1 / max(text.line.width, 2)), text.line.width * height
        sheet.write(text, left, row - slope * width / 2, slope, may_be_cut=True)
        if is_cramped and not is_boxed:
            _cramp(sheet, left, left + width, row)
        elif sampler.chance(0.08):  # the tails of the row above, or the tops of the row below
            down = sampler.choice([-1, 1]) * sampler.uniform(1.15, 1.35)
            sheet.ink.write(sheet.text_within(text.line.width + 1).line, left, row + down * height, 0)
        left += width + height * (sampler.uniform(1.3, 1.6) + 0.6 * is_boxed)
    if sampler.chance(0.2) and not is_boxed:
        down = row + height * sampler.gauss(0.58, 0.12)
        sheet.draw_ruling((0, down), (columns, down + columns * sampler.normal(0.004)))


def _cramp(sheet: Sheet, left: float, right: float, row: float) -> None:
    """Draw a cell that is hardly wider than its text, with a dotted line to write on and tails from the row above."""
    sampler, height = sheet.sampler, sheet.height
    is_bold = sampler.chance(0.6)
    for x in (left - height * sampler.uniform(-0.02, 0.5), right + height * sampler.uniform(-0.05, 0.5)):
        sheet.draw_ruling((x, 0), (x + sampler.normal(1), sheet.shape[0]), is_solid=True, is_bold=is_bold)
    for down in (sampler.gauss(0.62, 0.18), sampler.gauss(-1.1, 0.25)):
        ends = [(x, row + down * height) for x in (left - 0.6 * height, right + 0.6 * height)]
        sheet.draw_ruling(*ends, is_dotted=sampler.chance(0.6))
    if sampler.chance(0.4):
        above = sheet.text_within((right - left) / height).line
        top = row - height * sampler.uniform(1.2, 1.6)
        sheet.ink.write(above, left, top, 0)
        sheet.ink.erase(left - height / 2, 0, right + height / 2, top + height * sampler.uniform(0.1, 0.3))


def fill_as_table(sheet: Sheet) -> None:
    sampler, (rows, columns), height = sheet.sampler, sheet.shape, sheet.height
    is_printed = not sheet.author.is_by_hand
    pitch = height * (sampler.log_uniform(1.3, 2.6) if is_printed else sampler.log_uniform(1.4, 3))
    has_verticals = sampler.chance(0.7)
    has_horizontals = sampler.chance(0.6)
    slope = sampler.normal(sampler.choice([0.02, 0.08]))
    sheet.empty_share = sampler.choice([0.03, 0.12, 0.4])
    gap = sampler.uniform(0.9, 1.6) if is_printed else sampler.uniform(1.6, 2.3)
    if has_verticals:
        gap = sampler.uniform(0.2, 0.9)
    edges, top = [height * sampler.uniform(-1, 1)], pitch * sampler.uniform(-0.4, 0.3)
    while edges[-1] < columns:
        edges.append(edges[-1] + height * (gap + sampler.uniform(1.8, 7)))
    middles = np.arange(top - pitch / 2, rows + pitch, pitch) - slope * columns / 2
    for left, right in pairwise(edges):
        if has_verticals:
            sheet.draw_ruling((left + slope * rows / 2, 0), (left - slope * rows / 2, rows))
        for row in middles.tolist():
            if not -height < row + slope * (left + right) / 2 < rows + height:
                continue
            text = _text_for_cell(sheet, (right - left) / height - gap)
            spare = max(right - left - height * (gap + text.line.width), 0)
            start = left + height * gap / 2 + spare * sampler.random() + slope * (rows / 2 - row)
            wobble = 0 if is_printed else sampler.normal(0.1) * (pitch - height)
            line_slope = slope + sampler.normal(0.025) * (not is_printed)
            sheet.write(text, start, row + slope * start + wobble, line_slope)
    for row in (middles + pitch / 2).tolist() if has_horizontals else []:
        sheet.draw_ruling((0, row), (columns, row + slope * columns))


def fill_as_grid(sheet: Sheet) -> None:
    """Write a digit in some squares of a grid. Unlike those in a single row of boxes, each is a number of its own."""
    sampler, (rows, columns), height, hands = sheet.sampler, sheet.shape, sheet.height, sheet.author.hands
    authors = [sheet.author, sheet.author]
    if sheet.author.is_by_hand:
        authors.append(Printer(hands, sampler, sampler.choice(hands.fonts.print)))
    if isinstance(sheet.author, Writer):
        sheet.author.write_in_boxes()
    side, slope, period = height * sampler.uniform(1.4, 2.4), sampler.normal(0.04), sampler.choice([3, 3, 100])
    lefts = np.arange(-side * sampler.uniform(0.3, 1.3), columns + side, side * sampler.uniform(0.95, 1.2)).tolist()
    tops = np.arange(-side * sampler.uniform(0.3, 1.3), rows + side, side).tolist()
    sheet.empty_share, lean = sampler.choice([0, 0.3, 0.6]), -slope + sampler.normal(0.02)
    for number, x in enumerate(lefts):
        sheet.draw_ruling((x, 0), (x + lean * rows, rows), is_solid=True, is_bold=number % period == 1)
    for number, y in enumerate(tops):
        sheet.draw_ruling((0, y), (columns, y + slope * columns), is_solid=True, is_bold=number % period == 2)
    for (left, right), (top, bottom) in product(pairwise(lefts), pairwise(tops)):
        digit, author = sampler.choice("0123456789"), sampler.choice(authors)
        line, wobble = author.lay_out(digit), 0.1 * (side - height) * (1 + author.is_by_hand)
        x, y = (left + right) / 2 + sampler.normal(wobble), (top + bottom) / 2 + sampler.normal(wobble)
        sheet.write(Text(digit, line, boxes=[]), x + lean * y - height * line.width / 2, y + slope * x, 0)
