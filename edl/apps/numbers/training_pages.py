"""A reader's training data: pages of one size, labelled with their lines. A synthetic one may hold several sheets."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from edl.apps.numbers.decoding import ALPHABET, OOD_SYMBOL
from edl.apps.numbers.regions import Region, paper_level
from edl.apps.numbers.synthetic.glyphs import Hands
from edl.apps.numbers.synthetic.paper import synthetic_photo
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.apps.numbers.synthetic.sheets import Sheet, Written
from edl.data.formats.streams import Pixels

PAGE = (128, 256)  # rows and columns
MAX_LINES = 128  # on a page
LONGEST_TEXT = 48  # characters
# The kinds of line, as the detector's loss treats them. A page whose lines are RECOGNIZER_ONLY is not shown to the
# detector. A RULING_LINE stores the x and y of its two ends in place of a region.
UNUSED, WRITING, EMPTY, PHOTO, RECOGNIZER_ONLY, RULING_LINE = range(6)
# The record of one line. The recognizer trains on it if `is_read`, cropping the region `cut`. `free` has the characters
# that its label leaves unspecified.
LINE = np.dtype(
    [
        ("kind", "u1"),
        ("is_read", "?"),
        ("region", "f4", len(Region._fields)),
        ("cut", "f4", len(Region._fields)),
        ("text", f"S{LONGEST_TEXT}"),
        ("free", f"S{len(ALPHABET)}"),
    ]
)
Lines = NDArray[Any]  # of LINE
TrainingPage = tuple[Pixels, Lines]

# Ranges of digit heights, in pixels. The detector learns to leave tiny and huge writing to another scale.
CELL_HEIGHTS = (8, 42)
TABLE_HEIGHTS = (10, 30)
LIST_HEIGHTS = (17, 36)
SINGLE_NUMBER_HEIGHTS = (18, 70)
TINY_HEIGHTS = (2.5, 5)
HUGE_HEIGHTS = (64, 120)

LIST_SHARE = 0.67  # of pages; the recognizer has the most to learn, and lists are its cheapest data
PHOTO_SHARE = 0.015  # of pages
TABLE_SHARE = 0.1  # of pages; the remaining ones are grids of separate cells
TINY_SHARE = 0.06  # of those cells
HUGE_SHARE = 0.04  # of those grids
TRUNCATED_SHARE = 0.015  # of numbers, whose crop loses about half of them
SIGN_MISSED_SHARE = 0.15  # of negative numbers, whose region starts too late for the sign
MAX_LINES_READ = 5  # by the recognizer, on a page that also trains the detector
MIN_READ_HEIGHT = 9  # pixels; the recognizer does not train on lower lines
GRID_WEIGHTS = {(1, 1): 1, (1, 2): 3, (1, 3): 2, (2, 1): 6, (3, 1): 4, (2, 2): 4, (3, 2): 2}  # by rows and columns

# Augmentation of a user's number. Lengths are in digit heights.
LOCAL_DEVIATIONS = (0.1, 0.055, 0.065, 0.09)  # of its digits' size, rise, shift and slant, which vary along it
SLANT_DEVIATION = 0.22  # of the whole number
MAX_STRETCH = 1.3  # a factor on its width
MAX_DISTORTION = 0.085  # elastic
MAX_NOISE = 0.3  # relative to the standard deviation of its grey levels


def synthetic_page(hands: Hands, seed: int) -> TrainingPage:
    """Generate a labelled page: a list, a table, a grid of separate cells, or an OOD photo."""
    sampler = Sampler(seed)
    choice = sampler.random()
    if choice < PHOTO_SHARE:
        regions = [_random_region(sampler) for _ in range(2)]
        return synthetic_photo(PAGE, sampler), packed([(PHOTO, True, each, each, OOD_SYMBOL, "") for each in regions])
    is_list = choice > 1 - LIST_SHARE
    if is_list:
        sheet = Sheet(PAGE, sampler.uniform(*LIST_HEIGHTS), hands, sampler, printed_share=0.13)
        sheet.fill_as_list()
        page, written, ruling_lines = sheet.image(), sheet.written, []
    elif choice < PHOTO_SHARE + TABLE_SHARE:
        is_tiny = sampler.chance(TINY_SHARE / 2)
        height = TINY_HEIGHTS[1] if is_tiny else sampler.log_uniform(*TABLE_HEIGHTS)
        sheet = Sheet(PAGE, height, hands, sampler, printed_share=0.5)
        sheet.fill_as_table()
        page, written, ruling_lines = sheet.image(), [] if is_tiny else sheet.written, sheet.ruling_lines
    else:
        page, written, ruling_lines = _grid_of_cells(hands, sampler)
    sampler.shuffle(written)
    lines, count = [], 0
    for region, text in written:
        is_read = text is not None and region.height > MIN_READ_HEIGHT and (is_list or count < MAX_LINES_READ)
        count += is_read
        cut, free = jittered(region, sampler), ""
        if text and text.isdecimal() and len(text) > 2 and sampler.chance(TRUNCATED_SHARE):
            cut, text, free = _truncated(cut, sampler), OOD_SYMBOL, ALPHABET[1:]
        elif text and text.startswith("-") and sampler.chance(SIGN_MISSED_SHARE):
            cut = cut._replace(left=region.left + region.height * sampler.uniform(0.2, 0.55))
        kind = EMPTY if text == "" else WRITING
        if is_list:
            kind = RECOGNIZER_ONLY
        lines.append((kind, is_read, region, cut, text or "", free))
    lines += [(RULING_LINE, False, Region(*ends), Region(*ends), "", "") for ends in ruling_lines]
    return page, packed(lines)


def synthetic_number(hands: Hands, seed: int) -> tuple[Pixels, str]:
    """Generate an image of one number, with its text."""
    sampler = Sampler(seed)
    while True:
        height = sampler.log_uniform(*SINGLE_NUMBER_HEIGHTS)
        shape = int(height * sampler.log_uniform(1.3, 4)), int(height * sampler.log_uniform(3, 12))
        sheet = Sheet(shape, height, hands, sampler)
        sheet.fill_as_cell()
        text = sheet.written[0].text if sheet.written else None
        if text and OOD_SYMBOL not in text:
            return sheet.image(), text.rstrip(".,")


def augmented(page: TrainingPage, seed: int) -> TrainingPage:
    """Augment a user's page, as if it were written and scanned anew. Size, position and slant vary by digit."""
    sampler, lines = Sampler(seed), page[1].copy()
    left, right, middle, height, slope = lines["region"][0].tolist()
    rows, columns = (np.arange(side, dtype=np.float32) for side in PAGE)
    across, down = columns - PAGE[1] / 2, rows[:, None] - middle
    taller, rise, shift, slant = (each * sampler.smooth_noise((1, PAGE[1]), height) for each in LOCAL_DEVIATIONS)
    bends = [height * sampler.uniform(0, MAX_DISTORTION) * sampler.smooth_noise(PAGE, height / 2) for _ in range(2)]
    stretch = min(sampler.log_uniform(1 / MAX_STRETCH, MAX_STRETCH), (PAGE[1] - height) / (right - left))
    across = across / stretch + (sampler.normal(SLANT_DEVIATION) + slant) * down + height * shift + bends[0]
    down = down * (1 + taller) + height * rise + bends[1] + slope * across
    image = cv2.remap(page[0], across + PAGE[1] / 2, down + middle, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    if sampler.chance(0.5):  # a bolder or a finer pen
        changed = sampler.choice([cv2.erode, cv2.dilate])(image, np.ones((2, 2), np.uint8))
        share = sampler.uniform(0.3, 1)
        image = cv2.addWeighted(changed, share, image, 1 - share, 0)
    noise_level = sampler.uniform(0, MAX_NOISE) * float(image[PAGE[0] // 2].std())
    noise = noise_level * sampler.smooth_noise(PAGE, sampler.log_uniform(1.2, 8))
    reach = stretch * (right - left) / 2
    lines["cut"][0] = jittered(Region(PAGE[1] / 2 - reach, PAGE[1] / 2 + reach, middle, height), sampler)
    return (image + noise).clip(0, 255).astype(np.uint8), lines


def stacked(pages: Sequence[TrainingPage]) -> tuple[torch.Tensor, torch.Tensor]:
    """Stack pages into the trainer's images and labels. A label is the page's `LINE` records, viewed as bytes."""
    images, lines = (np.stack(parts) for parts in zip(*pages, strict=True))
    return torch.from_numpy(images), torch.from_numpy(lines.view(np.uint8))


def packed(lines: Sequence[tuple[int, bool, Region, Region, str, str]]) -> Lines:
    """Return the lines as a fixed-length array of `LINE` records, padded with UNUSED ones."""
    page = np.zeros(MAX_LINES, LINE)
    page[: len(lines)] = list(lines[:MAX_LINES])
    return page


def jittered(region: Region, sampler: Sampler) -> Region:
    """Perturb a region by errors like the detector's."""
    left, right = (end + region.height * float(np.clip(sampler.normal(0.13), -0.3, 0.3)) for end in region[:2])
    slope = region.slope + sampler.normal(0.1) * region.height / max(right - left, region.height)
    middle = region.middle + region.height * sampler.normal(0.055)
    height = region.height * float(np.exp(sampler.normal(0.1)))
    return Region(left, max(right, left + 0.3 * height), middle, height, slope)


def _truncated(region: Region, sampler: Sampler) -> Region:
    """Drop about half of a region. A number that goes on beyond its region must be read as OOD."""
    lost = (region.right - region.left) * sampler.uniform(0.4, 0.65)
    if sampler.chance(0.5):
        return region._replace(left=region.left + lost)
    return region._replace(right=region.right - lost)


def _grid_of_cells(hands: Hands, sampler: Sampler) -> tuple[Pixels, list[Written], list[Any]]:
    """Generate a grid of separate cells, each padded with plain paper as the detector's input is.

    Return the page, its texts and its ruling lines.
    """
    is_huge = sampler.chance(HUGE_SHARE)
    ((down, across),) = [(1, 1)] if is_huge else sampler.choices(list(GRID_WEIGHTS), list(GRID_WEIGHTS.values()))
    page, written, ruling_lines = np.empty(PAGE, np.uint8), [], []
    for rows, columns in product(*map(np.array_split, map(np.arange, PAGE), (down, across))):
        top = sampler.randint(3, 6)
        left = sampler.randint(6, 10) if across == 1 else sampler.randint(10, 14)
        shape = len(rows) - 2 * top, len(columns) - 2 * left
        is_tiny = sampler.chance(TINY_SHARE)
        if is_tiny:  # a large image, much reduced
            height = sampler.uniform(*TINY_HEIGHTS)
            shape = min(shape[0], sampler.randint(20, 46)), sampler.randint(12, 56)
        elif is_huge:
            height = sampler.uniform(*HUGE_HEIGHTS)
        else:
            highest = min(CELL_HEIGHTS[1], 0.95 * shape[0])
            height = max(sampler.log_uniform(CELL_HEIGHTS[0], highest) for _ in range(2 if down > 1 else 1))
        sheet = Sheet(shape, height, hands, sampler)
        sheet.fill_as_cell()
        image, cell = sheet.image(), page[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        cell[:] = paper_level(image)
        cell[top : top + shape[0], left : left + shape[1]] = image
        ruling_lines += [np.add(ends, 2 * (columns[0] + left, rows[0] + top)) for ends in sheet.ruling_lines]
        if not (is_tiny or is_huge):
            written += [Written(each.moved(columns[0] + left, rows[0] + top), text) for each, text in sheet.written]
    return page, written, ruling_lines


def _random_region(sampler: Sampler) -> Region:
    height, left = sampler.log_uniform(*CELL_HEIGHTS), sampler.uniform(0, PAGE[1] / 2)
    return Region(left, left + height * sampler.uniform(0.6, 3), sampler.uniform(0.2, 0.8) * PAGE[0], height)
