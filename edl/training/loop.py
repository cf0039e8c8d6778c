"""The training loop."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from edl.core.schedules import Knots, interpolate
from edl.data.imageset import ImageSet, to_unit
from edl.errors import RunError
from edl.models.classifier import Member
from edl.training.batches import Batches, derived_seed
from edl.training.objective import Objective, Observed
from edl.training.ranks import Ranks
from edl.training.state import TrainingState


@dataclass
class Trainer:
    member: Member
    state: TrainingState
    objective: Objective
    batches: Batches
    epochs: int
    rate_schedule: Knots
    bfloat16: bool = False
    ranks: Ranks = field(default_factory=Ranks)

    def __post_init__(self) -> None:
        self.network = self.ranks.wrap(self.state.network, self.batches.device)

    @property
    def progress(self) -> float:
        return self.state.samples_seen / (self.epochs * len(self.batches.dataset.train))

    @property
    def epochs_done(self) -> float:
        return self.state.step / self.batches.per_epoch

    def backward(self, images: Tensor, labels: Tensor) -> Observed:
        """This rank's part of one batch. The ranks' mean gradient is that of the whole batch."""
        known, outliers = images[: len(labels)], images[len(labels) :]
        own_labels = self.ranks.part(labels)
        if self.ranks.size > 1:
            images = torch.cat([self.ranks.part(known), self.ranks.part(outliers)])
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.bfloat16):
            outputs = self.network(self.member.normalised(images))

        losses, observed = self.objective(outputs[: len(own_labels)], own_labels, self.progress)
        loss = losses.sum() / len(known)
        if len(outliers):
            loss = loss + self.objective.for_outliers(outputs[len(own_labels) :]).sum() / len(outliers)
        (loss * self.ranks.size).backward()
        return observed

    def train_epoch(self) -> Iterator[Observed]:
        """Train to the end of the current epoch, pausing after each window of steps."""
        state, last_step = self.state, (int(self.epochs_done) + 1) * self.batches.per_epoch
        while state.step < last_step:
            started, window, seen = time.perf_counter(), self.batches.window_from(state.step), []
            self.network.train()
            for images, labels in self.batches.of(window):
                state.samples_seen += len(labels)
                seen.append(self._with_own_dropout(images, labels))
                halfway = (state.step + 0.5) / (self.epochs * self.batches.per_epoch)
                state.optimizer.step(interpolate(self.rate_schedule, halfway))
                state.step += 1
            observed = self._pooled(seen)
            self._require_finite(seen, observed, window)
            state.seconds += time.perf_counter() - started
            yield observed

    @torch.no_grad()
    def validate(self, valid: ImageSet, batch_size: int) -> Observed:
        network = self.state.network.eval()
        own = ImageSet(self.ranks.part(valid.images), self.ranks.part(valid.labels)).to(self.batches.device)
        outputs = torch.cat([network(self.member.normalised(to_unit(part))) for part in own.images.split(batch_size)])
        return self._pooled([self.objective(outputs, own.labels, self.progress)[1]])

    def _with_own_dropout(self, images: Tensor, labels: Tensor) -> Observed:
        """Ranks share the random numbers that make a batch, but not those of dropout."""
        if self.ranks.size == 1:
            return self.backward(images, labels)
        with torch.random.fork_rng([images.device] if images.is_cuda else []):
            torch.manual_seed(derived_seed(self.batches.seed, 2, self.state.step, self.ranks.rank))
            return self.backward(images, labels)

    def _pooled(self, seen: list[Observed]) -> Observed:
        """All steps and ranks together, on the CPU. The only place that waits for the device."""
        own = [torch.cat(column).cpu() for column in zip(*seen, strict=True)]
        return Observed(*(torch.cat(column) for column in zip(*self.ranks.gather(own), strict=True)))

    def _require_finite(self, seen: list[Observed], pooled: Observed, window: range) -> None:
        def is_finite(observed: Observed) -> bool:
            return bool((observed.loss + observed.kl_div_loss).isfinite().all())

        weights = torch.stack([parameter.detach().sum() for parameter in self.network.parameters()])
        if is_finite(pooled) and weights.isfinite().all():
            return
        step = next((step for step, observed in zip(window, seen, strict=True) if not is_finite(observed)), window[-1])
        raise RunError(
            f"The loss turned NaN or infinite at step {step + 1}, in epoch {step // self.batches.per_epoch + 1}. "
            "The last good checkpoint is kept. Start again with a lower optimizer.learning_rate."
        )
