"""`edl.prepare`: pictures in MNIST's form, without torch, for use with an ONNX file."""

import numpy as np

from edl.apps.handwriting.mnist_form import MNIST_SHAPE
from edl.data.form import ImageForm, check_prepare_mode
from edl.formats.sources import Inputs, Reader
from edl.formats.streams import Pixels


def prepare(images: Inputs, prepare: str = "auto") -> Pixels:
    """uint8 [N, 28, 28], exactly as `edl predict` gives them to a model of digits."""
    stretches = ImageForm(MNIST_SHAPE, "digit").stream(Reader().read(images), check_prepare_mode(prepare))
    return np.concatenate([np.empty((0, *MNIST_SHAPE), np.uint8), *(stretch.images for stretch in stretches)])
