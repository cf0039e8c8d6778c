"""What a run works with. All of it is settled before the first step."""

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
    has_unused_parameters: bool  # whether a step may leave some without a gradient, which torchrun must be told
    is_finished: bool  # so that resuming it has nothing to do
    resume_command: str


@dataclass(frozen=True)
class ClassifierSession(Session):
    options: Options
    dataset: Dataset = field(repr=False)
    spec: ModelSpec
    backbone: PretrainedModel | None = field(repr=False)
