"""The epochs of a run, with what is tracked, saved and said after each window of steps."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from labml import tracker

from edl.apps.photos.spool import joined
from edl.console import Advance, command_line, progress, say, warn
from edl.errors import printable
from edl.evaluation.diagnosis import advice_during
from edl.training.loop import Trainer
from edl.training.statistics import BatchStatistics
from edl.training.writers import MetricsWriter, attach_writers


def train_epochs(trainer: Trainer, stats: BatchStatistics, flags: tuple[str, ...]) -> None:
    """`flags` are those that a resume should repeat."""
    session, state = trainer.session, trainer.state
    metrics = attach_writers(session, state.samples_seen)
    recorder = Recorder(trainer, metrics) if session.ranks.is_first else None
    total = session.options.epochs * len(session.dataset.train)
    parts = (session.dataset.train, session.dataset.valid, session.dataset.test)
    if state.network.backbone:  # its features take the time, so they are computed first and counted together
        state.network.inputs_of(joined([part.images for part in parts]))
    with _stop_requests() as stop, progress("Training", total, state.samples_seen, live=bool(recorder)) as advance:
        for epoch_ended in trainer.windows():
            stats.add_to_tracker("train")
            if epoch_ended:
                trainer.validate()
                stats.add_to_tracker("valid")
            tracker.save(state.samples_seen)
            stopping = any(session.ranks.gather(stop.is_set()))
            if recorder:
                recorder.after_window(epoch_ended, stopping, advance)
            if stopping and recorder:
                port, saved = session.options.dashboard_port, session.folder.read_options().dashboard_port
                resume = ["--resume", session.folder.path, *flags, *[f"dashboard_port={port}"] * (port != saved)]
                say(f"Saved at step {state.step}. Continue with: {command_line('edl', 'train', *resume)}")
            if stopping:
                raise KeyboardInterrupt


class Recorder:
    """The first rank's duties while training: checkpoints, progress lines and advice."""

    def __init__(self, trainer: Trainer, metrics: MetricsWriter) -> None:
        self.trainer, self.metrics, session = trainer, metrics, trainer.session
        self.has_advised, self.shown = False, trainer.state.samples_seen
        ranks = f" ({session.ranks.size} ranks)" if session.ranks.size > 1 else ""
        for line in session.found.description():
            say(printable(line))
        say(f"Training on {session.device}{ranks}, in {printable(str(session.folder.path))}")

    def after_window(self, epoch_ended: bool, stopping: bool, advance: Advance) -> None:
        folder, state, line = self.trainer.session.folder, self.trainer.state, self.metrics.last
        advance(state.samples_seen - self.shown, f"accuracy.train {line['accuracy.train']:.2%}")
        self.shown = state.samples_seen
        if not self.has_advised and (
            advice := advice_during(line["no_evidence.train"], state.step / self.trainer.last_step)
        ):
            self.has_advised = True
            warn(advice)
        if epoch_ended or stopping:
            folder.settle_metrics()
            state.save(folder.checkpoint)
        epoch, epochs = state.step // self.trainer.batches.per_epoch, self.trainer.session.options.epochs
        if epoch_ended and (epoch % math.ceil(epochs / 25) == 0 or epoch == epochs):
            loss, right, wrong = (
                f"{line[key]:.4f}" if key in line else "none" for key in ("loss.valid", "u.succ.valid", "u.fail.valid")
            )
            say(
                f"epoch {epoch}/{epochs}  valid loss {loss}  accuracy {line['accuracy.valid']:.2%}  "
                f"u right {right}, wrong {wrong}  {state.seconds:.0f} s"
            )


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM ask for a stop at the window's end. A second Ctrl-C does not wait."""
    stop = threading.Event()

    def request_stop(number: int, frame: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request_stop) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
