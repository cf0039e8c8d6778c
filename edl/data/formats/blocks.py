"""The block of images that every format is read into."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, tee
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edl.data.formats.pixels import as_images, is_one_image
from edl.data.formats.selector import Selector
from edl.data.formats.streams import Pixels, check_size

Rows = tuple[NDArray[Any], list[str] | None]  # some images, with their labels if the file has any


@dataclass(frozen=True)
class Block:
    """Images before preprocessing: one image, or some rows of an array."""

    origin: str  # the name of the file, page or array
    images: Pixels  # [N, H, W] or [N, H, W, C]
    first_row: int | None = None  # the first image's row in its array, or None for an image file
    labels: list[str] | None = None
    split: str = ""  # "train", "valid" or "test", where a name says so
    scale: float = 1.0  # how much larger the image was before it was reduced
    page: int | None = None  # counted from 0, in a multi-page file
    # Set by preprocessing: the model's inputs, and whether each image may show more than one digit.
    inputs: Pixels = field(default_factory=lambda: np.empty(0, np.uint8))
    may_be_several: tuple[bool, ...] = ()

    def names(self) -> list[str]:
        """Return a name for each image, such as `digits.npy[17]`."""
        if self.first_row is None:
            return [self.origin]
        return [f"{self.origin}[{self.first_row + row}]" for row in range(len(self.images))]


def array_blocks(origin: str, chunks: Iterable[Rows], choices: Selector, has_labels: bool = False) -> Iterator[Block]:
    """Turn an array's chunks of rows into blocks. `has_labels` says that the rows have labels, stored elsewhere."""
    chunks = iter(chunks)
    first = next(chunks, None)
    if first is None:
        return
    chunks = chain([first], chunks)
    if is_one_image(first[0], has_labels or first[1] is not None, choices):
        whole = np.concatenate([values for values, _ in chunks])[None]
        check_size(whole.shape, whole.dtype)
        chunks = [(whole, None)]
    for_images, for_labels = tee(chunks)
    row = 0
    for images, (_, labels) in zip(as_images(values for values, _ in for_images), for_labels, strict=True):
        if len(images):
            yield Block(origin, images, row, labels)
        row += len(images)
