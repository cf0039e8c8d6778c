"""How images reach a number reader: whole, in grey, and no larger than it needs. Nothing here needs torch."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from edl.data.formats.blocks import Block
from edl.data.formats.image_files import DecodeSettings, plain_images
from edl.data.formats.streams import Pixels
from edl.data.preprocessing.ink import grey_of

LARGEST_SIDE = 2560  # pixels; in a larger image, writing is found down to about 1/250 of its side


class SourceImage(NamedTuple):
    source: str
    pixels: Pixels  # grey or RGB
    scale: float  # the original image's pixels per pixel of this one
    page: int | None  # from 0, in a file of several pages


def reader_decoding() -> DecodeSettings:
    """Return the settings with which image files are decoded for a reader."""
    return DecodeSettings(side=LARGEST_SIDE)


def images_among(blocks: Iterable[Block]) -> Iterator[SourceImage]:
    """Yield each image of these blocks, reduced to the size that a reader needs."""
    decoding = reader_decoding()
    for block in blocks:
        for name, image in zip(block.names(), plain_images(block, decoding), strict=True):
            scale = block.scale * block.images.shape[1] / image.height
            yield SourceImage(name, np.asarray(image), scale, block.page)


def in_grey(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 2 else grey_of(pixels)
