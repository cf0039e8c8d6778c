"""Where training stands, and its checkpoint."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from edl.errors import UserError
from edl.models.networks import Network
from edl.models.storage import read_tensors, write_tensors
from edl.training.optimizers import Optimizer


@dataclass
class TrainingState:
    """No random state is kept: every draw is seeded from the run's seed and the step."""

    network: Network
    optimizer: Optimizer
    step: int = 0
    samples_seen: int = 0
    seconds: float = 0.0

    def save(self, path: Path) -> None:
        tensors = {f"network:{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"optimizer:{name}": value for name, value in self.optimizer.state.items()}
        facts = {"step": self.step, "samples_seen": self.samples_seen, "seconds": self.seconds}
        write_tensors(path, "checkpoint", tensors, facts | {"threads": torch.get_num_threads()})

    def restore(self, path: Path) -> None:
        if not path.exists():  # stopped within its first epoch
            return
        tensors, facts = read_tensors(path, "checkpoint")

        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        try:
            self.network.load_state_dict(part("network:"))
            self.optimizer.load(part("optimizer:"))
        except (RuntimeError, KeyError):
            raise UserError("The checkpoint does not fit the run's config.yaml. Undo any edit to that file.") from None
        self.step, self.samples_seen, self.seconds = int(facts["step"]), int(facts["samples_seen"]), facts["seconds"]
        # The number of threads decides the order of sums, and so the last bits.
        if "OMP_NUM_THREADS" not in os.environ and facts["threads"] <= (os.cpu_count() or 1):
            torch.set_num_threads(int(facts["threads"]))
