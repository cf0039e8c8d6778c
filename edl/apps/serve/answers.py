"""What a model says of one picture, as JSON."""

import base64
import io
from functools import cached_property
from typing import IO, Any

from PIL import Image

from edl.apps.handwriting.form import DigitForm
from edl.apps.numbers.output import reading_row
from edl.apps.numbers.reading import is_reader, read_numbers, reads_numbers
from edl.apps.numbers.readings import ReadPicture
from edl.core.prediction import Prediction
from edl.data.form import Form
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.entries import reading
from edl.formats.pictures import open_pages, picture_block
from edl.formats.streams import Pixels, peek
from edl.inference import DriftWatch, neighbours_of
from edl.loading.preparing import prepared
from edl.models.model import Model
from edl.reporting.rows import Row, rows_of

SOURCE = "picture"


def png_of(pixels: Pixels) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=1)
    return content.getvalue()


def data_address(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def opinion_of(answer: Prediction, seen: Pixels, model: Model) -> Row:
    """For the page: one image's row, with its beliefs and what the network saw."""
    row = next(rows_of([SOURCE], answer, model.spec.class_names)) | next(model.rule.explanations(answer))
    return row | {"belief": answer.belief[0].tolist(), "seen": data_address(png_of(seen))}


def number_view(seen: ReadPicture, model: Model) -> Row:
    """For the page: a reading, with an opinion on each digit."""
    opinions = [
        {
            "unknown": digit.uncertainty > model.rule.threshold,
            "uncertainty": max(1 - sum(shown.belief), 0) if is_reader(model) else digit.uncertainty,
            "belief": shown.belief,
            "seen": data_address(png_of(shown.pixels)),
        }
        for digit, shown in zip(seen.reading.digits, seen.shown, strict=True)
    ]
    return {"opinions": opinions, "number": reading_row(seen.reading), "scale": seen.scale}


class Answering:
    """Answers one picture at a time. It is for one thread alone."""

    def __init__(self, model: Model, run: str) -> None:
        self.model, self.names, self.run = model, model.spec.class_names, run
        self.has_pad = is_reader(model) or isinstance(model.form, DigitForm)
        model.rule = model.rule.under("auto")
        self.drift = DriftWatch(model.rule.calibration_unknowns)
        self.number_drift = DriftWatch(model.rule.number_unknowns)

    def description(self) -> dict[str, Any]:
        rule = self.model.rule
        return {
            "class_names": self.names,
            "has_pad": self.has_pad,
            "is_reader": is_reader(self.model),
            "reads_numbers": reads_numbers(self.model),
            "promises": rule.statements,
        }

    def predict(self, content: IO[bytes]) -> Row:
        answer = self.model.answer_blocks([self._prepared(content)])
        self.drift.count_in(answer.unknown.tolist())
        self.drift.check()
        return next(rows_of([SOURCE], answer, self.names))

    def read(self, content: IO[bytes], digits: int | None) -> Row:
        number = next(read_numbers(self.model, [self._block(content)], digits)).reading
        self.number_drift.count_in([number.unknown])
        self.number_drift.check()
        return reading_row(number)

    def look(self, content: IO[bytes], with_picture: bool, is_finished: bool = True) -> Row:
        """One opinion, or a number with an opinion on each digit."""
        if is_reader(self.model):
            block = self._block(content)
            found = number_view(next(read_numbers(self.model, [block])), self.model)
        else:
            block = self._prepared(content)
            found = self._classified(block, is_finished)
        if with_picture:
            found["picture"] = data_address(png_of(block.images[0]))
        return found

    def _classified(self, block: Block, is_finished: bool) -> Row:
        """What may be one digit is so until the pen lifts."""
        opinion = opinion_of(self.model.answer_blocks([block]), block.inputs[0], self.model)
        is_plainly_several = opinion["reason"] == "several"
        may_be_several = opinion["reason"] in ("unfamiliar", "ambiguous") and is_finished
        if (is_plainly_several or may_be_several) and reads_numbers(self.model):
            seen = next(read_numbers(self.model, [block]))
            if bool(seen.shown) if is_plainly_several else len(seen.shown) > 1 and not seen.reading.unknown:
                return number_view(seen, self.model)
        return {"opinions": [opinion]}

    def nearest(self, seen: IO[bytes]) -> Row:
        """`seen` is an opinion's picture of what the network saw."""
        if not self._neighbours:
            return {"nearest": None}
        image = Form(self.model.form.shape).conform(Image.fromarray(self._block(seen).images[0])).image
        (found,) = self._neighbours.nearest_to(image[None])
        return {"nearest": [each.facts() | {"picture": data_address(png_of(each.image))} for each in found]}

    @cached_property
    def _neighbours(self) -> Any:
        return neighbours_of(self.model, self.run)

    def _prepared(self, content: IO[bytes]) -> Block:
        return next(prepared([self._block(content)], self.model.form))

    def _block(self, content: IO[bytes]) -> Block:
        with reading("the picture"):
            if not peek(content, 1):
                raise UserError("it is empty. Send a picture's bytes as the body")
            with open_pages(content, self.model.form.tones()) as pages:
                if len(pages) > 1:
                    raise UserError("it has several pages. Send one at a time")
                return picture_block(SOURCE, pages[0].decode())
