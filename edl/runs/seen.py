"""Checksums of the images that a run has used, so that they are never taken for new ones."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from edl.data.dataset import Dataset
from edl.data.images import Images, checksums_of, is_blank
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
        hashes = [checksums_of(dataset.train.images), checksums_of(dataset.valid.images)]
        if init:
            hashes.append(cls.of_init(init))
        return cls(torch.cat(hashes).unique())

    @classmethod
    def of_init(cls, init: str) -> Tensor:
        """The checksums of the images that a starting run was fitted on."""
        with suppress(UserError):  # it kept no record, and its data is gone
            return cls.of_run(RunFolder.named(init), None).fitted
        return torch.empty(0, dtype=torch.long)

    @classmethod
    def of_run(cls, folder: RunFolder, data: Path | None) -> Self:
        """Where the run kept no record of them, its data is read again."""
        if folder.seen.exists():
            return cls(**read_tensors(folder.seen, "seen")[0])
        return cls.of_dataset(reopen_dataset(folder, data))

    def were_fitted(self, images: Images) -> Tensor:
        return torch.isin(checksums_of(images), self.fitted) & ~is_blank(images)

    def were_used(self, images: Images) -> Tensor:
        return torch.isin(checksums_of(images), torch.cat([self.fitted, self.calibrated])) & ~is_blank(images)

    def with_calibration(self, images: Images) -> Self:
        return replace(self, calibrated=torch.cat([self.calibrated, checksums_of(images)]).unique())

    def save(self, folder: RunFolder) -> None:
        write_tensors(folder.seen, "seen", vars(self), {})
