"""What a reader trains on: pages of one size, each labelled with its lines. Several sheets share a synthetic one."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from edl.apps.numbers.decoding import ALPHABET, OOD_SYMBOL
from edl.apps.numbers.regions import Region, paper_of
from edl.apps.numbers.synthetic.glyphs import Hands
from edl.apps.numbers.synthetic.paper import no_paper
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.apps.numbers.synthetic.sheets import Sheet, Written
from edl.data.formats.streams import Pixels

PAGE = (128, 256)
MOST_LINES, LONGEST_TEXT = 128, 48
# What a line shows the finder. A page that is UNSEARCHED is for the line reader alone. A RULE has its ends as a region.
UNUSED, WRITING, NOTHING, NO_PAPER, UNSEARCHED, RULING_LINE = range(6)
# `cut` is the region as the line reader gets it, and `free` are characters that the text says nothing of.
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

# Digits' heights, in pixels. The finder leaves the last two to another size of the image.
HEIGHTS, IN_TABLES, IN_LISTS, ALONE, TINY, HUGE = (8, 42), (10, 30), (17, 36), (18, 70), (2.5, 5), (64, 120)
# Of the pages. The line reader has the most to learn, and lists teach it at the least cost.
LIST_SHARE, PHOTO_SHARE, TABLE_SHARE = 0.67, 0.015, 0.1
TINY_SHARE, HUGE_SHARE, CUT_SHORT_SHARE, SIGN_MISSED_SHARE = 0.06, 0.04, 0.015, 0.15
MOST_READ, LEAST_READ_HEIGHT = 5, 9  # lines of a page that the finder has too, and their pixels
# Pages are parted into so many rows and columns of cells, each with its weight.
PARTINGS = {(1, 1): 1, (1, 2): 3, (1, 3): 2, (2, 1): 6, (3, 1): 4, (2, 2): 4, (3, 2): 2}
# Of a user's number. Along it, the deviations of its digits' size, rise, shift and slant, in heights; then of it all.
WANDERING = (0.1, 0.055, 0.065, 0.09)
SLANT, MOST_STRETCH, MOST_BEND, MOST_GRAIN = 0.22, 1.3, 0.085, 0.3


def synthetic_page(hands: Hands, seed: int) -> TrainingPage:
    sampler = Sampler(seed)
    choice = sampler.random()
    if choice < PHOTO_SHARE:
        places = [_anywhere(sampler) for _ in range(2)]
        return no_paper(PAGE, sampler), packed([(NO_PAPER, True, place, place, OOD_SYMBOL, "") for place in places])
    is_list = choice > 1 - LIST_SHARE
    if is_list:
        sheet = Sheet(PAGE, sampler.uniform(*IN_LISTS), hands, sampler, printed_share=0.13)
        sheet.fill_as_list()
        page, written, rules = sheet.image(), sheet.written, []
    elif choice < PHOTO_SHARE + TABLE_SHARE:
        is_tiny = sampler.chance(TINY_SHARE / 2)
        sheet = Sheet(PAGE, TINY[1] if is_tiny else sampler.ratio(*IN_TABLES), hands, sampler, printed_share=0.5)
        sheet.fill_as_table()
        page, written, rules = sheet.image(), [] if is_tiny else sheet.written, sheet.rules
    else:
        page, written, rules = _cells(hands, sampler)
    sampler.shuffle(written)
    lines, count = [], 0
    for region, text in written:
        is_read = text is not None and region.height > LEAST_READ_HEIGHT and (is_list or count < MOST_READ)
        count += is_read
        cut, free = jittered(region, sampler), ""
        if text and text.isdecimal() and len(text) > 2 and sampler.chance(CUT_SHORT_SHARE):
            cut, text, free = _cut_short(cut, sampler), OOD_SYMBOL, ALPHABET[1:]
        elif text and text.startswith("-") and sampler.chance(SIGN_MISSED_SHARE):
            cut = cut._replace(left=region.left + region.height * sampler.uniform(0.2, 0.55))
        kind = UNSEARCHED if is_list else NOTHING if text == "" else WRITING
        lines.append((kind, is_read, region, cut, text or "", free))
    lines += [(RULING_LINE, False, Region(*ends), Region(*ends), "", "") for ends in rules]
    return page, packed(lines)


def synthetic_number(hands: Hands, seed: int) -> tuple[Pixels, str]:
    """An image of one number, and its text."""
    sampler = Sampler(seed)
    while True:
        height = sampler.ratio(*ALONE)
        sheet = Sheet((int(height * sampler.ratio(1.3, 4)), int(height * sampler.ratio(3, 12))), height, hands, sampler)
        sheet.fill_as_cell()
        text = sheet.written[0].text if sheet.written else None
        if text and OOD_SYMBOL not in text:
            return sheet.image(), text.rstrip(".,")


def varied(page: TrainingPage, seed: int) -> TrainingPage:
    """A user's page as if written and scanned anew. The size, place and slant change from digit to digit."""
    sampler, lines = Sampler(seed), page[1].copy()
    left, right, middle, height, slope = lines["region"][0].tolist()
    rows, columns = (np.arange(side, dtype=np.float32) for side in PAGE)
    across, down = columns - PAGE[1] / 2, rows[:, None] - middle
    taller, rise, shift, slant = (each * sampler.clouds((1, PAGE[1]), height) for each in WANDERING)
    bends = [height * sampler.uniform(0, MOST_BEND) * sampler.clouds(PAGE, height / 2) for _ in range(2)]
    stretch = min(sampler.ratio(1 / MOST_STRETCH, MOST_STRETCH), (PAGE[1] - height) / (right - left))
    across = across / stretch + (sampler.around(SLANT) + slant) * down + height * shift + bends[0]
    down = down * (1 + taller) + height * rise + bends[1] + slope * across
    image = cv2.remap(page[0], across + PAGE[1] / 2, down + middle, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    if sampler.chance(0.5):  # a bolder or a finer pen
        changed = sampler.choice([cv2.erode, cv2.dilate])(image, np.ones((2, 2), np.uint8))
        image = cv2.addWeighted(changed, share := sampler.uniform(0.3, 1), image, 1 - share, 0)
    grain = (
        sampler.uniform(0, MOST_GRAIN) * float(image[PAGE[0] // 2].std()) * sampler.clouds(PAGE, sampler.ratio(1.2, 8))
    )
    reach = stretch * (right - left) / 2
    lines["cut"][0] = jittered(Region(PAGE[1] / 2 - reach, PAGE[1] / 2 + reach, middle, height), sampler)
    return (image + grain).clip(0, 255).astype(np.uint8), lines


def stacked(pages: Sequence[TrainingPage]) -> tuple[torch.Tensor, torch.Tensor]:
    """As the trainer takes them: images, and as their labels the bytes of their lines."""
    images, lines = (np.stack(parts) for parts in zip(*pages, strict=True))
    return torch.from_numpy(images), torch.from_numpy(lines.view(np.uint8))


def packed(lines: Sequence[tuple[int, bool, Region, Region, str, str]]) -> Lines:
    page = np.zeros(MOST_LINES, LINE)
    page[: len(lines)] = list(lines[:MOST_LINES])
    return page


def jittered(region: Region, sampler: Sampler) -> Region:
    """As the finder might give it."""
    left, right = (end + region.height * float(np.clip(sampler.around(0.13), -0.3, 0.3)) for end in region[:2])
    slope = region.slope + sampler.around(0.1) * region.height / max(right - left, region.height)
    middle, height = (
        region.middle + region.height * sampler.around(0.055),
        region.height * float(np.exp(sampler.around(0.1))),
    )
    return Region(left, max(right, left + 0.3 * height), middle, height, slope)


def _cut_short(region: Region, sampler: Sampler) -> Region:
    """A number that goes on beyond its region is no number that can be read."""
    lost = (region.right - region.left) * sampler.uniform(0.4, 0.65)
    return (
        region._replace(left=region.left + lost) if sampler.chance(0.5) else region._replace(right=region.right - lost)
    )


def _cells(hands: Hands, sampler: Sampler) -> tuple[Pixels, list[Written], list[Any]]:
    """Each lies on plain grey, as an image does that the finder is given."""
    is_huge = sampler.chance(HUGE_SHARE)
    ((down, across),) = [(1, 1)] if is_huge else sampler.choices(list(PARTINGS), list(PARTINGS.values()))
    page, written, rules = np.empty(PAGE, np.uint8), [], []
    for rows, columns in product(*map(np.array_split, map(np.arange, PAGE), (down, across))):
        top, left = sampler.randint(3, 6), sampler.randint(6, 10) if across == 1 else sampler.randint(10, 14)
        shape = len(rows) - 2 * top, len(columns) - 2 * left
        is_tiny = sampler.chance(TINY_SHARE)
        if is_tiny:  # a large image, much reduced
            height, shape = sampler.uniform(*TINY), (min(shape[0], sampler.randint(20, 46)), sampler.randint(12, 56))
        elif is_huge:
            height = sampler.uniform(*HUGE)
        else:
            height = max(sampler.ratio(HEIGHTS[0], min(HEIGHTS[1], 0.95 * shape[0])) for _ in range(1 + (down > 1)))
        sheet = Sheet(shape, height, hands, sampler)
        sheet.fill_as_cell()
        image, cell = sheet.image(), page[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        cell[:] = paper_of(image)
        cell[top : top + shape[0], left : left + shape[1]] = image
        rules += [np.add(ends, 2 * (columns[0] + left, rows[0] + top)) for ends in sheet.rules]
        if not (is_tiny or is_huge):
            written += [Written(each.moved(columns[0] + left, rows[0] + top), text) for each, text in sheet.written]
    return page, written, rules


def _anywhere(sampler: Sampler) -> Region:
    height, left = sampler.ratio(*HEIGHTS), sampler.uniform(0, PAGE[1] / 2)
    return Region(left, left + height * sampler.uniform(0.6, 3), sampler.uniform(0.2, 0.8) * PAGE[0], height)
