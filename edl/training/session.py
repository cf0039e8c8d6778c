"""What a run works with. All of it is settled before the first step."""

from dataclasses import dataclass, field

import torch

from edl.data.conventions import Conventions
from edl.data.dataset import Dataset
from edl.models.spec import ModelSpec
from edl.options import Options
from edl.runs.folder import RunFolder
from edl.training.ranks import Ranks
from edl.training.task import Task


@dataclass(frozen=True)
class Session:
    options: Options
    task: Task
    dataset: Dataset = field(repr=False)
    spec: ModelSpec
    folder: RunFolder
    device: torch.device
    ranks: Ranks
    conventions: Conventions
    is_finished: bool  # so that resuming it has nothing to do
    resume_command: str

    @property
    def epoch_size(self) -> int:
        return self.task.epoch_size(self.dataset, self.options)
