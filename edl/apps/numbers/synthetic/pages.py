"""Synthetic training pages and lines, made from sheets."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from edl.apps.numbers.alphabet import ALPHABET, OOD_SYMBOL, is_one_number
from edl.apps.numbers.examples import PAGE, TrainingLine, TrainingPage
from edl.apps.numbers.regions import Region, cut_line, paper_level
from edl.apps.numbers.synthetic.authors import random_author
from edl.apps.numbers.synthetic.glyphs import Hands
from edl.apps.numbers.synthetic.layouts import fill_as_cell, fill_as_grid, fill_as_row, fill_as_table
from edl.apps.numbers.synthetic.paper import synthetic_photo
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.apps.numbers.synthetic.sheets import Sheet, Written
from edl.data.formats.streams import Pixels

# Ranges of digit heights, in pixels. The detector learns to leave tiny and huge writing to another scale.
CELL_HEIGHTS = (8, 44)
TABLE_HEIGHTS = (10, 30)
GRID_HEIGHTS = (11, 34)
ROW_HEIGHTS = (17, 36)
SINGLE_NUMBER_HEIGHTS = (18, 70)
TINY_HEIGHTS = (2.5, 5)
HUGE_HEIGHTS = (64, 120)
ROW_SHAPE = (2.1, 19)  # in digit heights

# Shares of pages. The remaining ones are grids of separate cells.
PHOTO_SHARE = 0.03
TABLE_SHARE = 0.24
GRID_SHARE = 0.08
TINY_SHARE = 0.06  # of those cells
HUGE_SHARE = 0.04  # of those grids
GRID_WEIGHTS = {(1, 1): 1, (1, 2): 3, (1, 3): 2, (2, 1): 6, (3, 1): 4, (2, 2): 4, (3, 2): 2}  # by rows and columns

PRINTED_SHARE = 0.3  # of cells and rows
TRUNCATED_SHARE = 0.015  # of numbers, whose crop loses about half of them
SIGN_MISSED_SHARE = 0.15  # of negative numbers, whose region starts too late for the sign
TIGHT_SHARE = 0.22  # of lines, whose image ends at the writing and may shave it
MAX_LINES_READ = 5  # by the recognizer, from a page
MIN_READ_HEIGHT = 9  # pixels; the recognizer does not train on lower lines


def synthetic_page(hands: Hands, sampler: Sampler) -> tuple[TrainingPage, list[TrainingLine]]:
    """Generate a table, a grid of digits or of separate cells, or an OOD photo. Also return a few of its lines."""
    choice = sampler.random()
    if choice < PHOTO_SHARE:
        image = synthetic_photo(PAGE, sampler)
        lines = [TrainingLine(cut_line(image, _random_region(sampler)), OOD_SYMBOL) for _ in range(2)]
        return TrainingPage(image, [], [], is_photo=True), lines
    if choice < PHOTO_SHARE + TABLE_SHARE + GRID_SHARE:
        is_table, is_tiny = choice < PHOTO_SHARE + TABLE_SHARE, sampler.chance(TINY_SHARE)
        height = TINY_HEIGHTS[1] if is_tiny else sampler.log_uniform(*(TABLE_HEIGHTS if is_table else GRID_HEIGHTS))
        sheet = Sheet(PAGE, height, random_author(hands, sampler, printed_share=0.5))
        (fill_as_table if is_table else fill_as_grid)(sheet)
        image, written, ruling_lines = sheet.image(), [] if is_tiny else sheet.written, sheet.ruling_lines
    else:
        image, written, ruling_lines = _grid_of_cells(hands, sampler)
    writing = [each.region for each in written if each.text != "" and each.is_for_detector]
    legible = [each for each in written if each.text is not None and each.region.height > MIN_READ_HEIGHT]
    read = sampler.sample(legible, min(len(legible), MAX_LINES_READ))
    return TrainingPage(image, writing, ruling_lines), [_cropped(image, each, sampler) for each in read]


def synthetic_lines(hands: Hands, sampler: Sampler) -> Iterator[TrainingLine]:
    """Yield cropped lines without end. They come in rows of a few, which are the cheapest to make."""
    while True:
        height = sampler.uniform(*ROW_HEIGHTS)
        shape = int(ROW_SHAPE[0] * height), int(ROW_SHAPE[1] * height)
        sheet = Sheet(shape, height, random_author(hands, sampler, PRINTED_SHARE))
        fill_as_row(sheet)
        image = sheet.image()
        yield from (_cropped(image, each, sampler) for each in sheet.written if each.text is not None)


def synthetic_number(hands: Hands, seed: int) -> tuple[Pixels, str]:
    """Generate an image of one number, with its text."""
    sampler = Sampler(seed)
    while True:
        height = sampler.log_uniform(*SINGLE_NUMBER_HEIGHTS)
        shape = int(height * sampler.log_uniform(1.3, 4)), int(height * sampler.log_uniform(3, 12))
        sheet = Sheet(shape, height, random_author(hands, sampler, PRINTED_SHARE))
        fill_as_cell(sheet)
        text = sheet.written[-1].text if sheet.written else None
        if text and is_one_number(text):
            return sheet.image(), text.rstrip(".,")


def jittered(region: Region, sampler: Sampler) -> Region:
    """Perturb a region by errors like the detector's."""
    left, right = (end + region.height * min(max(sampler.normal(0.13), -0.3), 0.3) for end in region[:2])
    slope = region.slope + sampler.normal(0.1) * region.height / max(right - left, 2 * region.height)
    middle = region.middle + region.height * sampler.normal(0.055)
    height = region.height * float(np.exp(sampler.normal(0.1)))
    return Region(left, max(right, left + 0.3 * height), middle, height, slope)


def _cropped(image: Pixels, written: Written, sampler: Sampler) -> TrainingLine:
    """Crop a line as the detector might find it. A number that goes on beyond its region must be read as OOD."""
    region, text, free = jittered(written.region, sampler), written.text or "", ""
    width = region.right - region.left
    if text.isdecimal() and len(text) > 2 and width < len(text) * region.height and sampler.chance(TRUNCATED_SHARE):
        lost = width * sampler.uniform(0.35, 0.65)
        ends = (region.left + lost, region.right) if sampler.chance(0.5) else (region.left, region.right - lost)
        region, text, free = region.between(*ends), OOD_SYMBOL, ALPHABET[1:]
    elif text.startswith("-") and len(text) > 1 and sampler.chance(SIGN_MISSED_SHARE):
        region = region._replace(left=written.region.left + region.height * sampler.uniform(0.2, 0.5))
    if text and sampler.chance(TIGHT_SHARE):
        left, top, right, bottom = _tight_box(written.region, sampler)
        if left < image.shape[1] and top < len(image):
            image, region = image[top:bottom, left:right], region.moved(-left, -top)
    return TrainingLine(cut_line(image, region), text, free)


def _tight_box(region: Region, sampler: Sampler) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of an image that someone has cropped closely around a line."""
    margins = [sampler.uniform(-0.05, 0.25), sampler.uniform(0.03, 0.3)] * 2
    sides = np.add(region.box(), region.height * np.array(margins) * (-1, -1, 1, 1))
    left, top, right, bottom = sides.round().clip(0).astype(int).tolist()
    return left, top, max(right, left + 4), max(bottom, top + 4)


def _grid_of_cells(hands: Hands, sampler: Sampler) -> tuple[Pixels, list[Written], list[tuple[int, ...]]]:
    """Generate a grid of separate cells, each padded with plain paper as the detector's input is.

    Return the page, its texts and its ruling lines.
    """
    is_huge = sampler.chance(HUGE_SHARE)
    ((down, across),) = [(1, 1)] if is_huge else sampler.choices(list(GRID_WEIGHTS), list(GRID_WEIGHTS.values()))
    page, written, ruling_lines = np.empty(PAGE, np.uint8), [], []
    for rows, columns in product(*map(np.array_split, map(np.arange, PAGE), (down, across))):
        top = sampler.randint(3, 6)
        left = sampler.randint(6, 10) if across == 1 else sampler.randint(14, 18)
        shape = len(rows) - 2 * top, len(columns) - 2 * left
        is_tiny = sampler.chance(TINY_SHARE)
        if is_tiny:  # a large image, much reduced
            height = sampler.uniform(*TINY_HEIGHTS)
            shape = min(shape[0], sampler.randint(20, 46)), sampler.randint(12, 50)
        elif is_huge:
            height = sampler.uniform(*HUGE_HEIGHTS)
        else:
            highest = min(CELL_HEIGHTS[1], 0.95 * shape[0])
            height = max(sampler.log_uniform(CELL_HEIGHTS[0], highest) for _ in range(2 if down > 1 else 1))
        sheet = Sheet(shape, height, random_author(hands, sampler, PRINTED_SHARE))
        fill_as_cell(sheet)
        image, cell = sheet.image(), page[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        cell[:] = paper_level(image)
        if len(sheet.written) == 1 and not (sheet.ruling_lines or is_tiny or is_huge) and sampler.chance(0.5):
            first, above, last, below = _tight_box(sheet.written[0].region, sampler)
            whole, image = image, np.full_like(image, paper_level(image))
            image[above:below, first:last] = whole[above:below, first:last]
        cell[top : top + shape[0], left : left + shape[1]] = image
        x, y = int(columns[0] + left), int(rows[0] + top)
        ruling_lines += [tuple(np.add(ends, (x, y, x, y)).tolist()) for ends in sheet.ruling_lines]
        if not (is_tiny or is_huge):
            written += [each._replace(region=each.region.moved(x, y)) for each in sheet.written]
    return page, written, ruling_lines


def _random_region(sampler: Sampler) -> Region:
    height, left = sampler.log_uniform(*CELL_HEIGHTS), sampler.uniform(0, PAGE[1] / 2)
    return Region(left, left + height * sampler.uniform(0.6, 3), sampler.uniform(0.2, 0.8) * PAGE[0], height)
