"""A model's answer for one image, as JSON."""

import base64
from functools import cached_property
from typing import IO, Any

from PIL import Image

from edl.apps.numbers.number_reader import CANNOT_CLASSIFY, NumberReader
from edl.apps.numbers.results import ReadImage
from edl.apps.numbers.text_output import reading_row
from edl.core.prediction import Prediction
from edl.core.rule import statements_of
from edl.data.formats.blocks import Block
from edl.data.formats.entries import reading
from edl.data.formats.image_files import image_block, open_pages, png_of
from edl.data.formats.streams import Pixels, peek
from edl.data.preprocessing.digits import DigitPreprocessing
from edl.data.preprocessing.resize import Preprocessing
from edl.errors import UserError
from edl.evaluation.reports.rows import Row, rows_of
from edl.models.predictor import CANNOT_READ_NUMBERS, Predictor
from edl.workflows.predict import neighbours_of

SOURCE = "picture"  # what a response calls the request's image


def data_address(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def opinion_of(answer: Prediction, seen: Pixels, predictor: Predictor) -> Row:
    """Return one image's prediction for the page, with its beliefs and the input that the network saw."""
    row = next(rows_of([SOURCE], answer, predictor.class_names)) | next(predictor.model.rule.explanations(answer))
    return row | {"belief": answer.belief[0].tolist(), "seen": data_address(png_of(seen))}


def number_view(seen: ReadImage, reader: NumberReader) -> Row:
    """Return a reading for the page, with an opinion on each digit."""
    opinions = [
        {
            "unknown": digit.uncertainty > reader.threshold,
            "uncertainty": max(1 - sum(view.belief), 0),
            "belief": view.belief,
            "seen": data_address(png_of(view.pixels)),
        }
        for digit, view in zip(seen.reading.digits, seen.digit_views, strict=True)
    ]
    return {"opinions": opinions, "number": reading_row(seen.reading), "scale": seen.scale}


class ModelViews:
    """Decodes a request's image, and returns the model's answer as JSON. It is not thread-safe."""

    def __init__(self, model: Predictor | NumberReader, run: str) -> None:
        self.model, self.run, self.has_pad = model, run, True
        if isinstance(model, Predictor):
            self.has_pad = isinstance(model.model.preprocessing, DigitPreprocessing)
            model.model.rule = model.model.rule.for_prepare_mode("auto")

    def description(self) -> dict[str, Any]:
        rule = self.model.model.rule if isinstance(self.model, Predictor) else self.model.rule
        return {
            "class_names": self.model.class_names,
            "has_pad": self.has_pad,
            "is_reader": isinstance(self.model, NumberReader),
            "guarantees": statements_of(rule.guarantees),
        }

    def predict(self, content: IO[bytes]) -> Row:
        if not isinstance(self.model, Predictor):
            raise UserError(CANNOT_CLASSIFY)
        (answers,) = self.model.stream([self._block(content)])
        return next(rows_of([SOURCE], answers.prediction, self.model.class_names))

    def read(self, content: IO[bytes], digits: int | None) -> Row:
        if not isinstance(self.model, NumberReader):
            raise UserError(CANNOT_READ_NUMBERS)
        (number,) = self.model.stream([self._block(content)], digits)
        return reading_row(number.reading)

    def look(self, content: IO[bytes], with_image: bool) -> Row:
        """Return what the page shows: one opinion, or a number with an opinion on each digit."""
        block = self._block(content)
        if isinstance(self.model, NumberReader):
            (number,) = self.model.answer([block])
            found = number_view(number, self.model)
        else:
            (answers,) = self.model.answer([block])
            found = {"opinions": [opinion_of(answers.prediction, answers.inputs[0], self.model)]}
        if with_image:
            found["image"] = data_address(png_of(block.images[0]))
        return found

    def nearest(self, seen: IO[bytes]) -> Row:
        """Return the training images nearest to a network's input, which an opinion gives as `seen`."""
        if not (isinstance(self.model, Predictor) and self._neighbours):
            return {"nearest": None}
        preprocessing = Preprocessing(self.model.model.preprocessing.shape)
        image = preprocessing.apply(Image.fromarray(self._block(seen).images[0])).image
        (found,) = self._neighbours.nearest_to(image[None])
        return {"nearest": [each.facts() | {"image": data_address(png_of(each.image))} for each in found]}

    @cached_property
    def _neighbours(self) -> Any:
        assert isinstance(self.model, Predictor)
        return neighbours_of(self.model, self.run)

    def _block(self, content: IO[bytes]) -> Block:
        """Decode a request's body, which must be a single image."""
        with reading("the image"):
            if not peek(content, 1):
                raise UserError("it is empty. Send an image's bytes as the body")
            with open_pages(content, self.model.decoding()) as pages:
                if len(pages) > 1:
                    raise UserError("it has several pages. Send one at a time")
                return image_block(SOURCE, pages[0].decode())
