"""What every format is read into."""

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
    """Images as they were given: one image, or some rows of an array."""

    origin: str
    images: Pixels  # [N, H, W] or [N, H, W, C]
    first_row: int | None = None  # None for an image
    labels: list[str] | None = None
    split: str = ""  # "train", "valid" or "test", where a name says so
    scale: float = 1.0  # how much larger the image was before it was reduced
    page: int | None = None  # counted from 0, in a file of several
    # Once they have been brought to a model's form.
    inputs: Pixels = field(default_factory=lambda: np.empty(0, np.uint8))
    may_be_several: tuple[bool, ...] = ()

    def names(self) -> list[str]:
        if self.first_row is None:
            return [self.origin]
        return [f"{self.origin}[{self.first_row + row}]" for row in range(len(self.images))]


def numbered(origin: str, stretches: Iterable[Rows], choices: Selector, has_labels: bool = False) -> Iterator[Block]:
    """An array that comes some rows at a time. `has_labels` says that its rows have some, kept elsewhere."""
    stretches = iter(stretches)
    first = next(stretches, None)
    if first is None:
        return
    stretches = chain([first], stretches)
    if is_one_image(first[0], has_labels or first[1] is not None, choices):
        whole = np.concatenate([values for values, _ in stretches])[None]
        check_size(whole.shape, whole.dtype)
        stretches = [(whole, None)]
    for_images, for_labels = tee(stretches)
    row = 0
    for images, (_, labels) in zip(as_images(values for values, _ in for_images), for_labels, strict=True):
        if len(images):
            yield Block(origin, images, row, labels)
        row += len(images)
