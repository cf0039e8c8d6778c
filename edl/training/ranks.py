"""The processes of a run under torchrun. A run on its own is a group of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from edl.errors import RunError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """This process's rank, and the number of processes."""

    rank: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        """Whether this is the first rank, which owns the run's folder, the tracker and the terminal."""
        return self.rank == 0

    def part(self, batch: Tensor) -> Tensor:
        """Return this rank's share of a batch."""
        return batch[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def wrap(self, network: nn.Module, device: torch.device, has_unused_parameters: bool) -> nn.Module:
        """Wrap a network in DistributedDataParallel, if there are several ranks."""
        if self.size == 1:
            return network
        if device.type == "cuda":  # torch has no synchronised batch norm for CPUs
            network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=has_unused_parameters)


@contextmanager
def joined_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join torchrun's process group, if there is one, until the block ends."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks()
        return
    has_nccl = device.type == "cuda" and dist.is_nccl_available()  # which Windows lacks
    dist.init_process_group("nccl" if has_nccl else "gloo")
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size())
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise RunError("Lost contact with another rank. Launch again with --resume to continue.") from error
        raise
    finally:
        dist.destroy_process_group()
