"""The number reader's labml experiment: `edl train --config numbers`.

A detector finds the lines of writing on a page, and a line recognizer reads each. Both are evidential. They train
together on synthetic pages, with the library's training loop and run folder.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from labml import experiment
from labml_helpers.seed import SetSeed
from torch import Tensor

from edl.apps.numbers.batches import PageBatches, SyntheticNumbers, UsersPages
from edl.apps.numbers.losses import detector_loss, recognizer_losses
from edl.apps.numbers.model_files import network_of, open_reader
from edl.apps.numbers.networks import ReaderNetwork
from edl.apps.numbers.options import ReaderOptions, checked
from edl.apps.numbers.own_data import NumberImages, open_images, reopen_images, replayed_images, users_pages
from edl.apps.numbers.training_pages import LINE, RECOGNIZER_ONLY
from edl.apps.numbers.workflows import finish_run, synthetic_numbers
from edl.data.conventions import CURRENT
from edl.runs.request import Request
from edl.runs.seen import SeenImages
from edl.runs.stored_splits import conventions_of
from edl.training.configs import ExperimentConfigs
from edl.training.loop import Trainer
from edl.training.optimizers import make_optimizer
from edl.training.session import Session
from edl.training.state import TrainingState
from edl.training.statistics import Statistics, track
from edl.workflows.run_context import hardware_for, is_finished, resume_command, run_opened

DEFAULT_EPOCH_PAGES = 5000  # per epoch, if train_samples is 0


class LineStatistics(Statistics):
    """Tracks the losses, and the accuracy, u and belief of the lines that hold a number."""

    def add_to_tracker(self, namespace: str) -> None:
        pooled = self.pooled()
        is_right, u, belief = pooled.pop("is_right"), pooled.pop("u"), pooled.pop("belief")
        track(namespace, {name: values.mean().item() for name, values in pooled.items()}, is_right, u, belief)


class ReaderConfigs(ExperimentConfigs):
    vars().update(ReaderOptions().model_dump(exclude={"optimizer", "own"}))
    # Set by `load`.
    network: ReaderNetwork
    stats: LineStatistics
    own_images: NumberImages
    synthetic: SyntheticNumbers
    batches: PageBatches

    def step(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the loss of each page. `labels` are each page's `LINE` records, viewed as bytes."""
        lines = labels.cpu().numpy().view(LINE)
        losses, tracked = images.new_zeros(len(images)), {}

        for_detector = np.flatnonzero(lines["kind"][:, 0] != RECOGNIZER_ONLY)
        if len(for_detector) and not self.network.is_detector_frozen:
            tracked["finder_loss"] = detector_loss(self.network, images[for_detector], lines[for_detector])
            losses[for_detector] = tracked["finder_loss"]

        pages_of_lines = np.nonzero(lines["is_read"])[0]
        if len(pages_of_lines):
            pixels = (255 * images[:, 0]).round().byte().cpu().numpy()
            tracked |= recognizer_losses(self.network, pixels[pages_of_lines], lines[lines["is_read"]])
            losses = losses.index_add(0, torch.tensor(pages_of_lines, device=images.device), tracked["loss"])

        self.stats.keep(tracked)
        return losses

    def run(self) -> None:
        with load(self) as session:
            if session.is_finished:
                return
            Trainer(session, self.state, self.step, self.stats, self.batches).train()
            if session.ranks.is_first:
                finish_run(session, self.network, self.own_images, self.synthetic, self.state.seconds)


@contextmanager
def load(conf: ReaderConfigs) -> Iterator[Session]:
    """Resolve the options, load the data, build the networks, and open the run's folder."""
    request, folder = conf.request, conf.request.folder
    folder.require_resumable()
    chosen = conf.chosen_options(ReaderOptions)
    if request.resume:
        request.require_as_saved(chosen)
    options = checked(chosen, data_may_be_gone=request.resume)
    data = request.data or folder.saved_data()

    with hardware_for(options) as (device, ranks):
        if request.resume:
            own = reopen_images(folder, request.data)
        else:
            own = open_images(options, seen=SeenImages.of_init(options.init, reopen_images))
        initial_network = network_of(open_reader(options.init)) if options.init else None
        pages = UsersPages([], [])
        if initial_network and own.whole_images:
            replayed = replayed_images(options.init, data, folder if request.resume else None) if options.replay else []
            pages = users_pages(initial_network, own, replayed)

        session = Session(
            options=options,
            folder=folder,
            device=device,
            ranks=ranks,
            epoch_size=options.train_samples or DEFAULT_EPOCH_PAGES,
            conventions=conventions_of(folder) if request.resume else CURRENT,
            has_unused_parameters=True,
            is_finished=is_finished(request),
            resume_command=resume_command(request, options),
        )
        conf.start(session)
        conf.own_images = own
        conf.synthetic = synthetic_numbers(folder, options, request.data)
        conf.batches = PageBatches(session, conf.synthetic, pages)
        conf.stats = LineStatistics(ranks)

        SetSeed(options.seed)()
        # A user's label does not say where the writing is, so fine-tuning leaves the detector as it is.
        conf.network = ReaderNetwork(options.dropout, is_detector_frozen=options.dataset != "mnist")
        if initial_network:
            conf.network.load_state_dict(initial_network.state_dict())
        conf.network.to(device)
        conf.state = TrainingState(conf.network, make_optimizer(conf.network, options.optimizer))
        with run_opened(conf, own):
            yield session


def run_experiment(request: Request) -> None:
    experiment.create(name="number_reader", uuid=request.uuid, writers={"screen"})
    conf = ReaderConfigs(request)
    experiment.configs(conf, request.overrides)
    with experiment.start():
        conf.run()
