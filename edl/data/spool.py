"""Images kept in a temporary file, because together they are too large for memory."""

import hashlib
import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self, overload

import torch
from torch import Tensor

from edl.data.formats.streams import Pixels
from edl.files import cache_folder, write_error


class _File:
    """A temporary file that the system deletes however the process ends. It avoids /tmp, which is often in RAM."""

    def __init__(self) -> None:
        self.content = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, self.content.close)


class Slot(NamedTuple):
    """Where one image is stored."""

    file: _File
    offset: int
    digest: bytes  # SHA-256 of the pixels


class Spooled:
    """uint8 images on disk, indexed like a tensor's rows. Only `split`, `loaded` and an int index read pixels."""

    def __init__(self, image_shape: Sequence[int], slots: Sequence[Slot] = ()) -> None:
        self.image_shape = tuple(image_shape)
        self.slots = list(slots)

    def add(self, images: Pixels) -> None:
        file = self.slots[-1].file if self.slots else _File()
        try:
            for image in images:
                pixels = image.tobytes()
                offset = file.content.seek(0, os.SEEK_END)
                self.slots.append(Slot(file, offset, hashlib.sha256(pixels).digest()))
                file.content.write(pixels)
            file.content.flush()
        except OSError as error:
            raise write_error(cache_folder(), error) from error

    def __len__(self) -> int:
        return len(self.slots)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: Tensor | slice | list[int]) -> "Spooled": ...
    def __getitem__(self, index: int | Tensor | slice | list[int]) -> "Tensor | Spooled":
        if isinstance(index, int):
            return self[[index]].loaded()[0]
        rows = torch.arange(len(self))[index.cpu() if isinstance(index, Tensor) else index]
        return Spooled(self.image_shape, [self.slots[row] for row in rows.tolist()])

    def split(self, size: int) -> Iterator[Tensor]:
        return (self[start : start + size].loaded() for start in range(0, max(len(self), 1), size))

    def loaded(self) -> Tensor:
        images = torch.empty(len(self), math.prod(self.image_shape), dtype=torch.uint8)
        for image, slot in zip(images.numpy(), self.slots, strict=True):
            slot.file.content.seek(slot.offset)
            slot.file.content.readinto(image)
        return images.view(len(self), *self.image_shape)

    def hashes(self) -> list[int]:
        return [int.from_bytes(slot.digest[:8]) >> 1 for slot in self.slots]

    def followed_by(self, others: Sequence["Spooled"]) -> Self:
        return type(self)(self.image_shape, self.slots + [slot for other in others for slot in other.slots])
