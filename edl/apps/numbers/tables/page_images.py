"""Images of a page that was read: the page with its boxes, and a cell alone or in its surroundings."""

import io
import re
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from edl.apps.numbers.regions import END_MARGIN
from edl.apps.numbers.tables.page_reading import Cell, PageBox, ReadPage
from edl.data.formats.streams import Pixels
from edl.errors import UserError
from edl.runs.outputs import Outputs

ANSWERED_COLOUR, UNKNOWN_COLOUR, WORDS_COLOUR, GRID_COLOUR = "#0072B2", "#D55E00", "#8A8A8A", "#009E73"
# Margins around a cell, in digit heights. A pair is (beside, above).
CONTEXT_MARGIN = (7, 3.5)  # the surroundings that a person is shown
CROP_MARGIN = (END_MARGIN, 0.25)  # what the recognizer saw
PAPER_MARGIN = 0.3  # plain paper added around that
SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".pdf": "PDF"}
PDF_DPI = 200


class PageSheet:
    """Writes pages with their boxes, for `--sheet`. A PDF holds them all; otherwise page 2 goes to NAME-2, etc."""

    def __init__(self, path: Path, outputs: Outputs) -> None:
        if path.suffix.lower() not in SHEET_FORMATS:
            raise UserError(f"With --table, --sheet must end in one of: {', '.join(SHEET_FORMATS)}.")
        self.path, self.outputs, self.format = path, outputs, SHEET_FORMATS[path.suffix.lower()]
        self.content, self.count = io.BytesIO(), 0
        if self.format != "PDF":  # check before the work starts, when the number of pages is not yet known
            later_name = re.compile(rf"{re.escape(path.stem)}-([2-9]|[1-9]\d+){re.escape(path.suffix)}")
            outputs.require_replaceable(each for each in path.parent.iterdir() if later_name.fullmatch(each.name))

    def add(self, page: ReadPage) -> None:
        self.count += 1
        if self.format == "PDF":
            _with_boxes(page).save(self.content, "PDF", append=self.count > 1, resolution=PDF_DPI)
            return
        path = self.path.with_stem(f"{self.path.stem}-{self.count}") if self.count > 1 else self.path
        content = io.BytesIO()
        _with_boxes(page).save(content, self.format, compress_level=1)
        self.outputs.write({path: content.getvalue()})

    def finish(self) -> None:
        if self.content.getvalue():
            self.outputs.write({self.path: self.content.getvalue()})


def _with_boxes(page: ReadPage) -> Image.Image:
    """Draw the page twice, side by side: with a box around all that was found, and with each reading in its place."""
    scan = Image.fromarray(page.image).convert("RGB")
    found = Image.blend(scan, Image.new("RGB", scan.size, "white"), 0.3)
    read = Image.new("RGB", scan.size, "white")
    on_scan, on_paper = ImageDraw.Draw(found), ImageDraw.Draw(read)
    for pen in (on_scan, on_paper):
        for box in page.words:
            pen.rectangle(box, outline=WORDS_COLOUR, width=2)
        for _, corners in page.tables:
            for edge in [] if corners is None else [*corners, *corners.transpose(1, 0, 2)]:
                pen.line(edge.flatten().tolist(), GRID_COLOUR, max(round(max(scan.size) / 1200), 1))
    for cell in (cell for cells, _ in page.tables for cell in cells.values()):
        reading, (left, top, right, bottom) = cell.seen.reading, cell.box
        colour = UNKNOWN_COLOUR if reading.unknown else ANSWERED_COLOUR
        on_scan.rectangle(cell.box, outline=colour, width=3 if reading.unknown else 1)
        text = "?" * reading.unknown + reading.written
        size = max(min(cell.height, 1.7 * (right - left + cell.height / 2) / max(len(text), 1)), 8)
        font = _font(round(size))
        on_paper.text(((left + right) / 2, (top + bottom) / 2), text, colour, font, "mm")
    sheet = Image.new("RGB", (2 * scan.width, scan.height))
    sheet.paste(found)
    sheet.paste(read, (scan.width, 0))
    return sheet


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Return matplotlib's font, which has the currency signs and the accents that Pillow's lacks."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def cell_alone(page: Pixels, box: PageBox, height: float) -> Pixels:
    """Return what the recognizer saw of a cell whose digits have this height, padded with plain paper.

    The result can be read, trained on and calibrated on like any image of a number.
    """
    crop = _crop(page, box, height, CROP_MARGIN)[0]
    margin, paper = round(PAPER_MARGIN * height), np.median(crop, (0, 1)).astype(np.uint8)
    framed = np.full((len(crop) + 2 * margin, crop.shape[1] + 2 * margin, *crop.shape[2:]), paper)
    framed[margin : margin + len(crop), margin : margin + crop.shape[1]] = crop
    return framed


def crop_corner(cell: Cell) -> tuple[float, float]:
    """Return where the top left corner of `cell_alone` lies on the page."""
    _, within = _crop(cell.seen.image, cell.box, cell.height, CROP_MARGIN)
    left, top = np.subtract(cell.box, within)[:2] - round(PAPER_MARGIN * cell.height)
    return float(left), float(top)


def cell_in_place(cell: Cell) -> Pixels:
    """Return the cell, outlined, in its surroundings."""
    around, box = _crop(cell.seen.image, cell.box, cell.height, CONTEXT_MARGIN)
    image, gap = Image.fromarray(around).convert("RGB"), 0.2 * cell.height
    outline = np.add(box, (-gap, -gap, gap, gap)).tolist()
    ImageDraw.Draw(image).rectangle(outline, outline=UNKNOWN_COLOUR, width=max(round(cell.height / 14), 2))
    return np.asarray(image)


def _crop(page: Pixels, box: PageBox, height: float, margins: tuple[float, float]) -> tuple[Pixels, PageBox]:
    """Return a crop of the cell with these margins, and the cell's box within the crop."""
    reach = height * np.array(margins)
    (left, top), (right, bottom) = (box[:2] - reach).clip(0).astype(int), (box[2:] + reach).astype(int)
    return page[top : bottom + 1, left : right + 1], tuple(np.subtract(box, (left, top, left, top)))
