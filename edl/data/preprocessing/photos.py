"""Preprocessing a photo for a pretrained backbone."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from PIL import Image

from edl.data.formats.image_files import DecodeSettings
from edl.data.formats.streams import Pixels
from edl.data.preprocessing.resize import ModelInput, Preprocessing

if TYPE_CHECKING:
    from edl.data.spool import Spooled


@dataclass(frozen=True)
class PhotoPreprocessing(Preprocessing):
    name: ClassVar[str] = "photo"
    resized: tuple[int, ...] = ()  # the shorter side, or the height and width, before the centre crop
    resampling: int = Image.Resampling.LANCZOS.value

    @property
    def is_too_large(self) -> bool:
        return max(*self.shape, *self.resized) > 1024

    def with_side(self, side: int) -> Self:
        """Return a preprocessing that crops the same part of a photo, at another output size."""
        resized = tuple(round(each * side / own) for each, own in zip(self.resized, self.shape, strict=False))
        return replace(self, shape=(side, side, 3), resized=resized)

    def decoding(self) -> DecodeSettings:
        return DecodeSettings(self.white, ground="white")

    def apply(self, image: Image.Image, prepare: str = "auto") -> ModelInput:
        """Resize and centre-crop in one step, so that a long, thin image is never enlarged whole."""
        sides = np.array(image.size)
        wanted = np.array([self.shape[1], self.shape[0]])
        resized = self.resized[0] * sides // sides.min() if len(self.resized) == 1 else np.array(self.resized[::-1])
        corner = ((resized - wanted) // 2).clip(min=0)
        left, top = corner * sides / resized
        right, bottom = np.minimum(corner + wanted, resized) * sides / resized
        cropped = image.resize((self.shape[1], self.shape[0]), self.resampling, (left, top, right, bottom))
        return ModelInput(np.asarray(cropped.convert("RGB")))

    def gather(self, parts: Iterable[Pixels]) -> "Spooled":
        """Write the inputs to disk as they arrive."""
        from edl.data.spool import Spooled  # imported here because it loads torch

        spool = Spooled(self.shape)
        for part in parts:
            spool.add(part)
        return spool
