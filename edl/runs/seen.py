"""Checksums of the images that a run has used, so that they are never taken for new ones."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from edl.data.dataset import Dataset
from edl.data.images import Images, hashes_of, is_blank
from edl.errors import UserError
from edl.runs.contents import reopen_dataset
from edl.runs.folder import RunFolder
from edl.runs.tensor_files import read_tensors, write_tensors


@dataclass(frozen=True)
class SeenImages:
    fitted: Tensor  # training and validation
    calibrated: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))

    @classmethod
    def of_dataset(cls, dataset: Dataset, init: str = "") -> Self:
        """With those of the run that this one started from."""
        hashes = [_hashes(dataset.train.images), _hashes(dataset.valid.images)]
        if init:
            with suppress(UserError):  # it kept no record, and its data is gone
                hashes.append(cls.of_run(RunFolder.named(init), None).fitted)
        return cls(torch.cat(hashes).unique())

    @classmethod
    def of_run(cls, folder: RunFolder, data: Path | None) -> Self:
        """Where the run kept no record of them, its data is read again."""
        if folder.seen.exists():
            return cls(**read_tensors(folder.seen, "seen")[0])
        return cls.of_dataset(reopen_dataset(folder, data))

    def were_fitted(self, images: Images) -> Tensor:
        return torch.isin(_hashes(images), self.fitted) & ~is_blank(images)

    def were_used(self, images: Images) -> Tensor:
        return torch.isin(_hashes(images), torch.cat([self.fitted, self.calibrated])) & ~is_blank(images)

    def with_calibration(self, images: Images) -> Self:
        return replace(self, calibrated=torch.cat([self.calibrated, _hashes(images)]).unique())

    def save(self, folder: RunFolder) -> None:
        write_tensors(folder.seen, "seen", vars(self), {})


def _hashes(images: Images) -> Tensor:
    return torch.tensor(hashes_of(images), dtype=torch.long)
