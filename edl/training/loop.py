"""The training loop."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property

import torch
from torch import Tensor, nn

from edl.core.schedules import interpolate
from edl.data.imageset import ImageSet
from edl.errors import RunError
from edl.hardware import uses_bfloat16
from edl.models.networks import BATCH_NORMS
from edl.parts import is_users
from edl.training.batches import Batches, derived_seed
from edl.training.optimizers import regularise
from edl.training.session import Session
from edl.training.state import TrainingState

Step = Callable[[Tensor, Tensor], Tensor]  # images and labels to each image's loss
SETTLING_STEPS = 150


class _StepModule(nn.Module):
    """A step and its network as one module, which is what torch shares between ranks."""

    def __init__(self, network: nn.Module, step: Step) -> None:
        super().__init__()
        self.network, self.step = network, step

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.step(images, labels)


class Trainer:
    def __init__(self, session: Session, state: TrainingState, step: Step) -> None:
        self.session, self.state, self.step, options = session, state, step, session.options
        self.batches = Batches(
            session.dataset,
            session.device,
            options,
            state.network.inputs_of,
            smallest=2 * session.ranks.size,
            is_version_1=session.folder.is_version_1,
        )
        self.shared_step = session.ranks.wrap(
            _StepModule(state.network, step), session.device, is_users("model", options.model) or options.unfrozen > 0
        )
        self.trained = [parameter for parameter in state.network.parameters() if parameter.requires_grad]
        self.last_step = options.epochs * self.batches.per_epoch
        if options.focus and not options.balance and state.losses is None:
            state.losses = torch.zeros(len(session.dataset.train))
        self.bfloat16 = uses_bfloat16(options.precision, session.device)

    def windows(self) -> Iterator[bool]:
        """Train to the end of the run, pausing after each window of steps to say whether an epoch has ended."""
        state, options = self.state, self.session.options
        while state.step < self.last_step:
            started, window, losses = time.perf_counter(), self.batches.window_from(state.step), []
            self.shared_step.train()
            rows, each = self.batches.rows_of(window, state.losses), []
            for images, labels in self.batches.of(window, rows):
                state.samples_seen += len(labels)
                loss, of_images = self._backward(images, labels)
                losses.append(loss)
                each.append(of_images)
                factor = interpolate(options.optimizer.schedule, (state.step + 0.5) / self.last_step)
                for group in state.optimizer.param_groups:
                    group["lr"] = factor * group["peak_lr"]
                regularise(state.optimizer, options.optimizer)
                state.optimizer.step()
                for parameter in self.trained:
                    parameter.grad = None
                state.step += 1
            self._require_finite(losses, window)
            self._note_losses(rows, each)
            epoch_ended = state.step % self.batches.per_epoch == 0
            if epoch_ended and state.step <= SETTLING_STEPS and not self.batches.is_version_1:
                self._settle_batch_norm()
            state.seconds += time.perf_counter() - started
            yield epoch_ended

    @torch.no_grad()
    def validate(self) -> None:
        network, done = self.state.network.eval(), 0
        for images in network.batches_of(self._own_valid.images, self.session.options.valid_batch_size):
            self.step(images, self._own_valid.labels[done : (done := done + len(images))])

    @cached_property
    def _own_valid(self) -> ImageSet:
        own = self.session.dataset.valid[self.session.ranks.rank :: self.session.ranks.size]
        return ImageSet(self.state.network.inputs_of(own.images), own.labels).to(self.session.device)

    @torch.no_grad()
    def _settle_batch_norm(self) -> None:
        """Its running statistics trail the weights by dozens of steps, which is all that a short run has."""
        network = self.state.network
        norms = {
            layer: layer.momentum for layer in network.modules() if isinstance(layer, BATCH_NORMS) and layer.training
        }
        window = self.batches.window_from(self.state.step)
        for count, (images, _) in enumerate(
            self.batches.of(window, self.batches.rows_of(window, None)) if norms else [], 1
        ):
            for layer in norms:
                layer.momentum = 1 / count  # a plain mean over these batches
            network(images)
        for layer, momentum in norms.items():
            layer.momentum = momentum

    def _note_losses(self, rows: list[Tensor], losses: list[Tensor]) -> None:
        if self.state.losses is not None:
            own = torch.cat([self.session.ranks.part(each) for each in rows]).cpu(), torch.cat(losses).float().cpu()
            for their_rows, their_losses in self.session.ranks.gather(own):
                self.state.losses[their_rows] = their_losses

    def _backward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """This rank's part of one batch: its loss, and each image's. The ranks' mean gradient is the whole batch's."""
        ranks, known, outliers = self.session.ranks, images[: len(labels)], images[len(labels) :]
        own_labels = ranks.part(labels)
        # Ranks share the random numbers that make a batch, but not those of dropout.
        with torch.random.fork_rng([images.device] if images.is_cuda else [], enabled=ranks.size > 1):
            if ranks.size > 1:
                torch.manual_seed(derived_seed(self.session.options.seed, 2, self.state.step, ranks.rank))
                images = torch.cat([ranks.part(known), ranks.part(outliers)])
            with torch.autocast(images.device.type, torch.bfloat16, enabled=self.bfloat16):
                losses: Tensor = self.shared_step(images, own_labels)
        if not losses.ndim:  # the step took the mean itself
            losses = losses.expand(len(own_labels))
        shares = losses.new_full((len(losses),), ranks.size / max(len(outliers), 1))
        shares[: len(own_labels)] = ranks.size / len(known)
        (loss := (shares @ losses).sum()).backward()
        return loss.detach(), losses.detach()[: len(own_labels)]

    def _require_finite(self, losses: list[Tensor], window: range) -> None:
        weights = torch.stack([parameter.detach().sum() for parameter in self.trained])
        is_finite = torch.stack(self.session.ranks.gather(torch.stack(losses).cpu())).isfinite().all(0).tolist()
        if all(is_finite) and weights.isfinite().all():
            return
        step = window[is_finite.index(False) if False in is_finite else -1]
        raise RunError(
            f"The loss turned NaN or infinite at step {step + 1}, in epoch {step // self.batches.per_epoch + 1}. "
            "The last good checkpoint is kept. Start again with a lower optimizer.learning_rate."
        )
