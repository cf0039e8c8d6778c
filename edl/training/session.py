"""The options, data and hardware of a run, all fixed before its first step."""

from dataclasses import dataclass, field

import torch

from edl.data.conventions import Conventions
from edl.data.dataset import Dataset
from edl.models.networks import PretrainedModel
from edl.models.spec import ModelSpec
from edl.runs.folder import RunFolder
from edl.runs.options import Options, RunOptions
from edl.training.ranks import Ranks


@dataclass(frozen=True)
class Session:
    """What the training loop needs."""

    options: RunOptions
    folder: RunFolder
    device: torch.device
    ranks: Ranks
    epoch_size: int  # in images
    conventions: Conventions
    has_unused_parameters: bool  # whether a step may leave some without a gradient, which DDP must be told
    is_finished: bool  # true for a resumed run that has nothing left to do
    resume_command: str


@dataclass(frozen=True)
class ClassifierSession(Session):
    options: Options
    dataset: Dataset = field(repr=False)
    spec: ModelSpec
    backbone: PretrainedModel | None = field(repr=False)
