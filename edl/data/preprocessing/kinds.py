"""The kinds of preprocessing, by the name that a model file records."""

from dataclasses import dataclass
from typing import ClassVar

from PIL import Image

from edl.data.preprocessing.digits import DigitPreprocessing
from edl.data.preprocessing.photos import PhotoPreprocessing
from edl.data.preprocessing.resize import ModelInput, Preprocessing
from edl.errors import UserError

EXPORT_AGAIN = "Export it again with this release: edl export RUN --onnx FILE"


@dataclass(frozen=True)
class UnrecordedPreprocessing(Preprocessing):
    """For an ONNX file that does not record its preprocessing. It takes only arrays of the model's input shape."""

    name: ClassVar[str] = "unrecorded"

    def apply(self, image: Image.Image, prepare: str = "auto") -> ModelInput:
        raise UserError(f"This model file does not record how to preprocess an image. {EXPORT_AGAIN}")


PREPROCESSING_KINDS: dict[str, type[Preprocessing]] = {
    kind.name: kind for kind in (Preprocessing, DigitPreprocessing, PhotoPreprocessing, UnrecordedPreprocessing)
}
