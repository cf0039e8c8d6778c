"""The state of training, and its checkpoint file."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import SGD, Optimizer

from edl.errors import DamagedError, UserError
from edl.parallel import usable_cores
from edl.runs.tensor_files import read_tensors, write_tensors

# The checkpoint's names for an optimiser's per-parameter state, mapped to torch's names and back.
ADAM_SLOTS = {"mean": "exp_avg", "square": "exp_avg_sq", "steps": "step"}
SLOTS = {theirs: ours for ours, theirs in ADAM_SLOTS.items()} | {"momentum_buffer": "mean"}


@dataclass
class TrainingState:
    """All that is needed to resume. There is no random state: each draw is seeded by the run's seed and the step."""

    network: nn.Module
    optimizer: Optimizer
    step: int = 0
    samples_seen: int = 0
    seconds: float = 0.0
    losses: Tensor | None = None  # each training image's latest loss, for `focus`

    def save(self, path: Path) -> None:
        tensors = {f"network:{name}": value for name, value in self.network.state_dict().items()}
        for name, parameter in self.network.named_parameters():
            slots = self.optimizer.state.get(parameter, {})
            tensors |= {f"optimizer:{SLOTS[slot]}/{name}": value for slot, value in slots.items()}
        if self.losses is not None:
            tensors["losses"] = self.losses
        facts = {"step": self.step, "samples_seen": self.samples_seen, "seconds": self.seconds}
        write_tensors(path, "checkpoint", tensors, facts | {"threads": torch.get_num_threads()})

    def restore(self, path: Path) -> None:
        """Load a checkpoint, if there is one, into the network, the optimiser and the counters."""
        if not path.exists():  # stopped within its first epoch
            return
        try:
            tensors, facts = read_tensors(path, "checkpoint")
        except DamagedError as error:
            raise DamagedError(error.fault, "Restore it from a copy, or delete it to train from the start.") from None

        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        try:
            self.network.load_state_dict(part("network:"))
            for key, saved in part("optimizer:").items():
                self._restore_slot(key, saved)
        except (RuntimeError, KeyError):
            raise UserError(
                "The checkpoint does not fit the run's config.yaml. Undo any edit to it or to your parts."
            ) from None
        self.step, self.samples_seen, self.seconds = int(facts["step"]), int(facts["samples_seen"]), facts["seconds"]
        self.losses = tensors.get("losses", self.losses)
        # The number of threads decides the order of floating-point sums, so an exact resume needs the same number.
        if "OMP_NUM_THREADS" not in os.environ and facts["threads"] <= usable_cores():
            torch.set_num_threads(int(facts["threads"]))

    def _restore_slot(self, key: str, saved: Tensor) -> None:
        kind, _, name = key.partition("/")
        parameter = dict(self.network.named_parameters())[name]
        slot = "momentum_buffer" if isinstance(self.optimizer, SGD) else ADAM_SLOTS[kind]
        # The fused kernels need each slot laid out as its parameter is.
        buffer = parameter.new_empty(()) if kind == "steps" else torch.empty_like(parameter)
        self.optimizer.state[parameter][slot] = buffer.copy_(saved)
