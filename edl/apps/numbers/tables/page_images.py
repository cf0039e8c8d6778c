"""Images of a page that was read: with its boxes, and of one cell alone or in its surroundings."""

import io
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from edl.apps.numbers.regions import END_MARGIN
from edl.apps.numbers.tables.page_reading import Cell, PageBox, ReadPage
from edl.data.formats.streams import Pixels
from edl.errors import UserError
from edl.runs.outputs import Outputs

ANSWERED, UNKNOWN, WORDS = "#0072B2", "#D55E00", "#8A8A8A"
SURROUNDINGS, OWN_MARGIN, BARE_MARGIN = (7, 3.5), (END_MARGIN, 0.25), 0.3  # in heights: beside and above a cell
SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".pdf": "PDF"}
DOTS_AN_INCH = 200


class PageSheet:
    """A PDF has all the pages. Otherwise the second goes to NAME-2, and so on."""

    def __init__(self, path: Path, outputs: Outputs) -> None:
        if path.suffix.lower() not in SHEET_FORMATS:
            raise UserError(f"With --table, --sheet must end in one of: {', '.join(SHEET_FORMATS)}.")
        self.path, self.outputs, self.format = path, outputs, SHEET_FORMATS[path.suffix.lower()]
        self.content, self.count = io.BytesIO(), 0
        if self.format != "PDF":  # before the work, though it is not yet known how many pages there are
            later_name = re.compile(rf"{re.escape(path.stem)}-([2-9]|[1-9]\d+){re.escape(path.suffix)}")
            outputs.require_replaceable(each for each in path.parent.iterdir() if later_name.fullmatch(each.name))

    def add(self, page: ReadPage) -> None:
        self.count += 1
        if self.format == "PDF":
            _with_boxes(page).save(self.content, "PDF", append=self.count > 1, resolution=DOTS_AN_INCH)
            return
        path = self.path.with_stem(f"{self.path.stem}-{self.count}") if self.count > 1 else self.path
        _with_boxes(page).save(content := io.BytesIO(), self.format, compress_level=1)
        self.outputs.write({path: content.getvalue()})

    def finish(self) -> None:
        if self.content.getvalue():
            self.outputs.write({self.path: self.content.getvalue()})


def _with_boxes(page: ReadPage) -> Image.Image:
    image = Image.fromarray(page.image).convert("RGB")
    image = Image.blend(image, Image.new("RGB", image.size, "white"), 0.35)
    pen = ImageDraw.Draw(image)
    for box in page.words:
        pen.rectangle(box, outline=WORDS, width=2)
    for cell in (cell for cells in page.tables for cell in cells.values()):
        reading = cell.seen.reading
        colour, size = UNKNOWN if reading.unknown else ANSWERED, max(cell.height / 2, 10)
        corner = cell.box[0], cell.box[1]
        pen.rectangle(cell.box, outline=colour, width=3 if reading.unknown else 1)
        pen.text(corner, "?" * reading.unknown + reading.written, colour, anchor="ld", font_size=round(size))
    return image


def cell_alone(cell: Cell) -> Pixels:
    """What the line reader saw, on bare paper. It is read, learnt from and calibrated on as any image of a number."""
    own = _crop(cell, OWN_MARGIN)[0]
    margin, paper = round(BARE_MARGIN * cell.height), np.median(own, (0, 1)).astype(np.uint8)
    framed = np.full((len(own) + 2 * margin, own.shape[1] + 2 * margin, *own.shape[2:]), paper)
    framed[margin : margin + len(own), margin : margin + own.shape[1]] = own
    return framed


def crop_corner(cell: Cell) -> tuple[float, float]:
    """Where the top left corner of `cell_alone` lies on the page."""
    left, top = np.subtract(cell.box, _crop(cell, OWN_MARGIN)[1])[:2] - round(BARE_MARGIN * cell.height)
    return float(left), float(top)


def cell_in_place(cell: Cell) -> Pixels:
    around, box = _crop(cell, SURROUNDINGS)
    image, gap = Image.fromarray(around).convert("RGB"), 0.2 * cell.height
    outline = np.add(box, (-gap, -gap, gap, gap)).tolist()
    ImageDraw.Draw(image).rectangle(outline, outline=UNKNOWN, width=max(round(cell.height / 14), 2))
    return np.asarray(image)


def _crop(cell: Cell, margins: tuple[float, float]) -> tuple[Pixels, PageBox]:
    """Also the cell's box in it."""
    reach = cell.height * np.array(margins)
    (left, top), (right, bottom) = (cell.box[:2] - reach).clip(0).astype(int), (cell.box[2:] + reach).astype(int)
    return cell.seen.image[top : bottom + 1, left : right + 1], tuple(np.subtract(cell.box, (left, top, left, top)))
