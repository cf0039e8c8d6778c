"""The training loop."""

import time
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from edl.core.schedules import interpolate
from edl.errors import RunError
from edl.hardware import uses_bfloat16
from edl.models.networks import BATCH_NORMS, Network
from edl.training.batches import DROPOUT, Batches, derived_seed
from edl.training.cuda_graphs import graphed_layers
from edl.training.image_batches import ImageBatches
from edl.training.optimizers import regularise
from edl.training.recorder import recording
from edl.training.session import ClassifierSession, Session
from edl.training.state import TrainingState
from edl.training.statistics import Statistics

Step = Callable[[Tensor, Tensor], Tensor]  # takes images and labels, and returns each image's loss
SETTLING_STEPS = 150  # for this many steps, batch norm's running statistics lag behind the weights


class Trainer:
    """Minimises `step`. Without `batches`, it takes them from a classifier's dataset."""

    def __init__(
        self, session: Session, state: TrainingState, step: Step, stats: Statistics, batches: Batches | None = None
    ) -> None:
        self.session, self.state, self.step, self.stats = session, state, step, stats
        self.options, self.ranks, self.network = session.options, session.ranks, state.network
        if batches is None:
            assert isinstance(session, ClassifierSession) and isinstance(self.network, Network)
            batches = ImageBatches(session, self.network)
        self.batches = batches
        self.last_step = self.options.epochs * batches.per_epoch
        self.trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        step_module = _StepModule(self.network, step)
        self.shared_step = self.ranks.wrap(step_module, session.device, session.has_unused_parameters)
        bfloat16 = uses_bfloat16(self.options.precision, session.device)
        # A CUDA graph must cast the weights afresh at each replay, so the casts are not cached.
        self.autocast = torch.autocast(session.device.type, torch.bfloat16, enabled=bfloat16, cache_enabled=False)
        self.graphed = None
        if isinstance(self.network, Network) and self.ranks.size == 1:
            self.graphed = graphed_layers(self.network.features, session.device)

    def train(self) -> None:
        """Train from the state's current step to the end of the run."""
        first_epoch = self.state.step // self.batches.per_epoch + 1
        # Autograd would hand each backward pass on a GPU to another thread, which takes longer than a small one does.
        in_this_thread = torch.autograd.set_multithreading_enabled(False)
        with in_this_thread, recording(self.session, self.state, self.last_step) as recorder:
            for epoch in range(first_epoch, self.options.epochs + 1):
                windows = self.batches.windows_from(self.state.step)
                for window in windows:
                    self._train_on(window)
                    self.stats.add_to_tracker("train")
                    if window != windows[-1]:  # the last window is logged after validation
                        recorder.after_window()

                if self.state.step <= SETTLING_STEPS and self.session.conventions.settles_batch_norm:
                    self._settle_batch_norm()
                self._validate()
                self.stats.add_to_tracker("valid")
                recorder.after_epoch(epoch)

    def _train_on(self, window: range) -> None:
        state, optimizer = self.state, self.state.optimizer
        started = time.perf_counter()
        self.shared_step.train()
        batch_losses, image_losses, image_rows = [], [], []
        for images, labels, rows in self.batches.training(window, state.losses):
            state.samples_seen += len(labels)
            loss, per_image = self._loss_of(images, labels)
            loss.backward()

            factor = interpolate(self.options.optimizer.schedule, (state.step + 0.5) / self.last_step)
            for group in optimizer.param_groups:
                group["lr"] = factor * group["peak_lr"]
            regularise(optimizer, self.options.optimizer)
            optimizer.step()
            for parameter in self.trained:
                parameter.grad = None
            state.step += 1

            batch_losses.append(loss.detach())
            if rows is not None:
                image_losses.append(per_image)
                image_rows.append(rows)
        # Only once per window, because reading a loss synchronises the GPU.
        self._require_finite(batch_losses, window)
        self._remember_losses(image_rows, image_losses)
        state.seconds += time.perf_counter() - started

    def _loss_of(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss of this rank's part of a batch, and the loss of each of its labelled images.

        The loss is weighted so that the mean gradient over the ranks is that of the whole batch.
        """
        ranks = self.ranks
        labelled, outliers = images[: len(labels)], images[len(labels) :]
        own_labels = ranks.part(labels)
        # Ranks share the random numbers that make a batch, but not those of dropout.
        with torch.random.fork_rng([images.device] if images.is_cuda else [], enabled=ranks.size > 1):
            if ranks.size > 1:
                torch.manual_seed(derived_seed(self.options.seed, DROPOUT, self.state.step, ranks.rank))
                images = torch.cat([ranks.part(labelled), ranks.part(outliers)])
            with self.autocast, self.graphed.for_one_step() if self.graphed else nullcontext():
                losses: Tensor = self.shared_step(images, own_labels)
        if not losses.ndim:  # the step took the mean itself
            losses = losses.expand(len(own_labels))
        # The mean over the labelled images, plus the mean over the outliers.
        weights = losses.new_full((len(losses),), ranks.size / max(len(outliers), 1))
        weights[: len(own_labels)] = ranks.size / len(labelled)
        return (weights @ losses).sum(), losses.detach()[: len(own_labels)]

    @torch.no_grad()
    def _validate(self) -> None:
        self.network.eval()
        for batch in self.batches.validation():
            self.step(batch.images, batch.labels)

    @torch.no_grad()
    def _settle_batch_norm(self) -> None:
        """Re-estimate batch norm's running statistics as a plain mean over the next window's batches."""
        norms = [layer for layer in self.network.modules() if isinstance(layer, BATCH_NORMS) and layer.training]
        if not norms:
            return
        started = time.perf_counter()
        momenta = [layer.momentum for layer in norms]
        window = self.batches.windows_from(self.state.step)[0]
        for count, batch in enumerate(self.batches.training(window), 1):
            for layer in norms:
                layer.momentum = 1 / count
            self.network(batch.images)
        for layer, momentum in zip(norms, momenta, strict=True):
            layer.momentum = momentum
        self.state.seconds += time.perf_counter() - started

    def _remember_losses(self, rows: list[Tensor], losses: list[Tensor]) -> None:
        """Store each image's latest loss, from all ranks, for `focus`."""
        if self.state.losses is None:
            return
        own_rows = torch.cat([self.ranks.part(of_step) for of_step in rows]).cpu()
        for their_rows, their_losses in self.ranks.gather((own_rows, torch.cat(losses).float().cpu())):
            self.state.losses[their_rows] = their_losses

    def _require_finite(self, losses: list[Tensor], window: range) -> None:
        """Stop the run if a loss on any rank, or a weight, is NaN or infinite."""
        weights = torch.stack([parameter.detach().sum() for parameter in self.trained])
        is_finite = torch.stack(self.ranks.gather(torch.stack(losses).cpu())).isfinite().all(0).tolist()
        if all(is_finite) and weights.isfinite().all():
            return
        step = window[-1] if all(is_finite) else window[is_finite.index(False)]
        raise RunError(
            f"The loss turned NaN or infinite at step {step + 1}, in epoch {step // self.batches.per_epoch + 1}. "
            "The last good checkpoint is kept. Start again with a lower optimizer.learning_rate."
        )


class _StepModule(nn.Module):
    """A step and its network as one module, so that DistributedDataParallel can wrap them."""

    def __init__(self, network: nn.Module, step: Step) -> None:
        super().__init__()
        self.network, self.step = network, step

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.step(images, labels)
