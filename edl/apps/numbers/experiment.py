"""The number reader's labml experiment: `edl train --config numbers`.

A detector finds the lines of writing on a page, and a line recognizer reads each. Both are evidential. They train
together on synthetic pages, with the library's training loop and run folder.
"""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import numpy as np
import torch
from labml import experiment
from labml_helpers.seed import SetSeed
from torch import Tensor

from edl.apps.numbers.adaptation import fine_tuned
from edl.apps.numbers.batches import ExampleBatches, SyntheticNumbers, UsersLines
from edl.apps.numbers.examples import LABEL
from edl.apps.numbers.losses import detector_loss, recognizer_losses
from edl.apps.numbers.model_files import network_of, open_reader
from edl.apps.numbers.networks import ReaderNetwork, ReaderShape, log_opinion
from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.options import ReaderOptions, checked
from edl.apps.numbers.own_data import NumberImages, open_images, reopen_images, replayed_images, users_lines
from edl.apps.numbers.rule import ReaderRule
from edl.apps.numbers.second_opinion import SecondOpinion
from edl.apps.numbers.workflows import finish_run, synthetic_numbers
from edl.data.conventions import CURRENT
from edl.errors import UserError
from edl.runs.folder import RunFolder
from edl.runs.request import Request
from edl.runs.seen import SeenImages
from edl.runs.stored_splits import conventions_of
from edl.runs.tensor_files import read_tensors
from edl.training.configs import ExperimentConfigs
from edl.training.loop import Trainer
from edl.training.optimizers import make_optimizer
from edl.training.session import Session
from edl.training.state import TrainingState
from edl.training.statistics import Statistics, track
from edl.workflows.run_context import hardware_for, is_finished, resume_command, run_opened

DEFAULT_EPOCH_SIZE = 5000  # examples, if train_samples is 0
EXAMPLES_PER_ROOT_LINE = 16  # in fine-tuning, times the square root of the number of labelled lines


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
    second_opinion: SecondOpinion | None
    batches: ExampleBatches

    def step(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the loss of each example. It has a page and a strip of lines, and a `LABEL` record viewed as bytes."""
        network, records = self.network, labels.numpy().view(LABEL)[:, 0]
        losses, tracked = images.new_zeros(len(images)), {}

        of_pages, of_lines = network(images)
        if of_pages is not None:
            targets = torch.tensor(np.ascontiguousarray(records["targets"]), device=images.device).float()
            losses = tracked["finder_loss"] = detector_loss(of_pages, targets)

        tracked |= recognizer_losses(log_opinion(of_lines), records["lines"], network.alphabet)
        examples_of_lines = torch.tensor(np.nonzero(records["lines"]["length"])[0], device=losses.device)
        self.stats.keep(tracked)
        return losses.index_add(0, examples_of_lines, tracked["loss"].to(losses.device))

    def run(self) -> None:
        with load(self) as session:
            if session.is_finished:
                return
            with closing(self.batches):
                Trainer(session, self.state, self.step, self.stats, self.batches).train()
            if session.ranks.is_first:
                rule = ReaderRule(1.0, self.doubt, looks_again=session.conventions.reader_looks_again)
                reader = NumberReader(self.network.eval(), rule, [], self.coverage)
                if self.second_opinion:
                    torch.manual_seed(self.seed)
                    reader.second_opinion = fine_tuned(self.second_opinion, reader, *self.batches.users)
                finish_run(session, reader, self.own_images, self.synthetic, self.state.seconds)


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
        initial = open_reader(options.init, recognizer=options.recognizer) if options.init else None
        initial_network = network_of(initial) if initial else None
        lines = UsersLines([], [])
        if initial_network and own.whole_images:
            replayed = replayed_images(options.init, data, folder if request.resume else None) if options.replay else []
            lines = users_lines(initial_network, own, replayed)

        session = Session(
            options=options,
            folder=folder,
            device=device,
            ranks=ranks,
            epoch_size=options.train_samples or _epoch_size(len(lines.train)),
            conventions=conventions_of(folder) if request.resume else CURRENT,
            has_unused_parameters=True,
            is_finished=is_finished(request),
            resume_command=resume_command(request, options),
        )
        conf.start(session)
        conf.own_images, conf.second_opinion = own, initial.second_opinion if initial else None
        conf.synthetic = synthetic_numbers(folder, options, request.data)
        shape = _shape_of(folder, initial_network)
        conf.batches = ExampleBatches(session, options.reuse, conf.synthetic, lines, shape.alphabet)
        conf.stats = LineStatistics(ranks)

        SetSeed(options.seed)()
        # A user's label does not say where the writing is, so fine-tuning leaves the detector as it is.
        conf.network = ReaderNetwork(shape, options.dropout, is_detector_frozen=options.dataset != "mnist")
        if initial_network and initial_network.shape == shape:
            conf.network.load_state_dict(initial_network.state_dict())
        conf.network.to(device)
        conf.state = TrainingState(conf.network, make_optimizer(conf.network, options.optimizer))
        with run_opened(conf, own):
            yield session


def _epoch_size(users_lines: int) -> int:
    """Return the examples in an epoch. A few labelled lines are learnt in seconds, and many deserve longer."""
    return round(EXAMPLES_PER_ROOT_LINE * math.sqrt(users_lines)) if users_lines else DEFAULT_EPOCH_SIZE


def _shape_of(folder: RunFolder, initial_network: ReaderNetwork | None) -> ReaderShape:
    """Return the shape of the network to train. A resumed run keeps its own, even if `numbers` has changed."""
    with suppress(UserError, KeyError):  # a damaged checkpoint is reported when it is restored
        tensors, _ = read_tensors(folder.checkpoint, "checkpoint")
        return ReaderShape.of_weights({name.removeprefix("network:"): value for name, value in tensors.items()})
    return initial_network.shape if initial_network else ReaderShape()


def run_experiment(request: Request) -> None:
    experiment.create(name="number_reader", uuid=request.uuid, writers={"screen"})
    conf = ReaderConfigs(request)
    experiment.configs(conf, request.overrides)
    with experiment.start():
        conf.run()
