"""Checksums of the images that a run has used, so that they are never mistaken for held-out ones."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from edl.data.dataset import Dataset
from edl.data.images import Images, checksums_of, is_blank
from edl.errors import UserError
from edl.runs.folder import RunFolder
from edl.runs.run_data import reopen_dataset
from edl.runs.tensor_files import read_tensors, write_tensors


@dataclass(frozen=True)
class SeenImages:
    fitted: Tensor  # checksums of the training and validation images
    calibrated: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))

    @classmethod
    def of_dataset(cls, dataset: Dataset, earlier: "SeenImages | None" = None) -> Self:
        """Record a run's training and validation images, with those of the run that it started from."""
        checksums = [checksums_of(dataset.train.images), checksums_of(dataset.valid.images)]
        if earlier:
            checksums.append(earlier.fitted)
        return cls(torch.cat(checksums).unique())

    @classmethod
    def of_run(
        cls, folder: RunFolder, data: Path | None, reopen: Callable[[RunFolder, Path | None], Dataset] = reopen_dataset
    ) -> Self:
        """Read a run's record. If it kept none, read its data again with `reopen`."""
        if folder.seen.exists():
            return cls(**read_tensors(folder.seen, "seen")[0])
        return cls.of_dataset(reopen(folder, data))

    @classmethod
    def of_init(cls, init: str, reopen: Callable[[RunFolder, Path | None], Dataset] = reopen_dataset) -> Self | None:
        """Read the record of the run that `init=` names. None without one, or if its record and data are gone."""
        if init:
            with suppress(UserError):
                return cls.of_run(RunFolder.named(init), None, reopen)
        return None

    def were_fitted(self, images: Images) -> Tensor:
        """Return a mask of the images that were used in training or validation. Blank images never count."""
        return torch.isin(checksums_of(images), self.fitted) & ~is_blank(images)

    def were_used(self, images: Images) -> Tensor:
        """Return a mask of the images that were used in training, validation or calibration."""
        return torch.isin(checksums_of(images), torch.cat([self.fitted, self.calibrated])) & ~is_blank(images)

    def with_calibration(self, images: Images) -> Self:
        return replace(self, calibrated=torch.cat([self.calibrated, checksums_of(images)]).unique())

    def save(self, folder: RunFolder) -> None:
        write_tensors(folder.seen, "seen", vars(self), {})
