"""A run from its first epoch to its report."""

import math
import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from labml import monit, tracker
from labml.internal.tracker import tracker_singleton

from edl.errors import printable, say, warn
from edl.evaluation.assessment import Assessment
from edl.lab.session import Session
from edl.lab.tracking import MetricsWriter, TensorBoardWriter, declare_indicators, track
from edl.models.classifier import Classifier
from edl.models.storage import save_model
from edl.training.advice import advice_before, advice_during
from edl.training.fitting import fit_after_training, fit_threshold
from edl.training.loop import Trainer


def train_epochs(session: Session, trainer: Trainer, valid_batch_size: int) -> None:
    state, recorder = trainer.state, Recorder(session, trainer)
    with _stop_requests() as stop:
        epochs = range(int(trainer.epochs_done), trainer.epochs)
        # Tracked timings would make two runs of one seed differ.
        for epoch in monit.loop(epochs, is_track=False, is_print_iteration_time=False):
            with monit.section("train"):
                for observed in trainer.train_epoch():
                    monit.progress(trainer.epochs_done - epoch)
                    track("train", observed, session.options)
                    tracker.add("annealing_coef.train", trainer.objective.annealing_coef(trainer.progress))
                    if epoch_ended := trainer.epochs_done == epoch + 1:
                        track("valid", trainer.validate(session.dataset.valid, valid_batch_size), session.options)
                    tracker.save(state.samples_seen)
                    stopping = any(session.ranks.gather(stop.is_set()))
                    recorder.after_window(epoch_ended, stopping)
                    if stopping:
                        raise KeyboardInterrupt


class Recorder:
    """The first rank's duties while training: files, progress lines and advice."""

    def __init__(self, session: Session, trainer: Trainer) -> None:
        self.session, self.trainer = session, trainer
        self.metrics = MetricsWriter(session.folder)
        self.has_advised = False
        declare_indicators()
        tracker.set_global_step(trainer.state.samples_seen)
        if not session.ranks.is_first:
            return
        session.folder.rewind_metrics(trainer.state.samples_seen)
        tracker_singleton().add_writer(self.metrics)
        if session.options["tensorboard"]:
            tracker_singleton().add_writer(TensorBoardWriter(session.folder, trainer.state.samples_seen))
        dataset, ranks = session.dataset, f" ({session.ranks.size} ranks)" if session.ranks.size > 1 else ""
        say(
            f"Training on {len(dataset.train):,} images of {len(dataset.class_names)} classes, validating on "
            f"{len(dataset.valid):,}, on {session.device}{ranks}, in {printable(str(session.folder.path))}"
        )
        if advice := advice_before(session.options, len(dataset.class_names)):
            warn(advice)

    def after_window(self, epoch_ended: bool, stopping: bool) -> None:
        if not self.session.ranks.is_first:
            return
        folder, state, line = self.session.folder, self.trainer.state, self.metrics.last
        if not self.has_advised and (advice := advice_during(line["no_evidence.train"], state.step)):
            self.has_advised = True
            warn(advice)
        if epoch_ended or stopping:
            folder.settle_metrics()
            state.save(folder.checkpoint)
        epoch, epochs = int(self.trainer.epochs_done), self.trainer.epochs
        if epoch_ended and (epoch % math.ceil(epochs / 50) == 0 or epoch == epochs):
            right, wrong = (f"{line[key]:.3f}" if key in line else "none" for key in ("u.succ.valid", "u.fail.valid"))
            say(
                f"epoch {epoch}/{epochs}  valid loss {line['loss.valid']:.4f}  accuracy {line['accuracy.valid']:.2%}  "
                f"u right {right}, wrong {wrong}  {state.seconds:.0f} s"
            )
        if stopping:
            say(f"Saved at step {state.step}. Continue with: edl train --resume {shlex.quote(str(folder.path))}")


def finish(session: Session, classifier: Classifier, trainer: Trainer) -> None:
    """Fit what is fitted on validation data, and only then score the test set, once."""
    if not session.ranks.is_first:
        return
    from edl.reporting.evaluate import write_report  # matplotlib loads only once there is something to draw

    options, batch_size = session.options, session.options["valid_batch_size"]
    fit_after_training(classifier, session.dataset, options["calibrate"], batch_size)
    valid = fit_threshold(classifier, session.dataset.valid, options["coverage"], batch_size)
    save_model(classifier, session.folder.model)
    assessment = Assessment(classifier, session.dataset, batch_size)
    assessment.add_validation(valid)
    write_report(session.folder, assessment, {"train_seconds": trainer.state.seconds})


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
