"""Tracking, checkpoints and progress messages during training, and stopping cleanly on a signal."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from labml import tracker

from edl.console import Advance, progress, say, warn
from edl.training.collapse import COLLAPSE_CURE, COLLAPSED_SHARE, quick_ramp
from edl.training.session import Session
from edl.training.state import TrainingState
from edl.training.writers import attach_writers

MAX_EPOCH_LINES = 25  # a run with more epochs prints only some of them


class Recorder:
    """Records a run as it trains. Every rank tracks and stops, but only the first writes files and prints."""

    def __init__(
        self, session: Session, state: TrainingState, last_step: int, advance: Advance, stop: threading.Event
    ) -> None:
        self.session, self.state, self.last_step, self.advance, self.stop = session, state, last_step, advance, stop
        self.metrics = attach_writers(session, state.samples_seen)
        self.samples_shown = state.samples_seen
        self.has_warned = False

    def after_window(self) -> None:
        self._track()
        self._stop_if_asked()

    def after_epoch(self, epoch: int) -> None:
        self._track()
        self._save()
        epochs = self.session.options.epochs
        print_interval = math.ceil(epochs / MAX_EPOCH_LINES)
        if self.session.ranks.is_first and (epoch % print_interval == 0 or epoch == epochs):
            say(
                f"epoch {epoch}/{epochs}  valid loss {self._last('loss.valid')}  "
                f"accuracy {self._last('accuracy.valid', '.2%')}  "
                f"u right {self._last('u.succ.valid')}, wrong {self._last('u.fail.valid')}  {self.state.seconds:.0f} s"
            )
        self._stop_if_asked()

    def _track(self) -> None:
        tracker.save(self.state.samples_seen)
        if not self.session.ranks.is_first:
            return
        accuracy = self._last("accuracy.train", ".2%")
        self.advance(self.state.samples_seen - self.samples_shown, f"accuracy.train {accuracy}")
        self.samples_shown = self.state.samples_seen
        # Early in a run, and above all with many classes, evidence often falls away and comes back.
        share = self.metrics.last.get("no_evidence.train", 0)
        is_second_half = 2 * self.state.step >= self.last_step
        if share > COLLAPSED_SHARE and is_second_half and not self.has_warned:
            self.has_warned = True
            finding = f"{share:.0%} of training images get none, so the model learns little from them"
            cure = quick_ramp(self.session.options, self.last_step) or COLLAPSE_CURE
            warn(f"Evidence has collapsed: {finding}. {cure}")

    def _save(self) -> None:
        if self.session.ranks.is_first:
            self.session.folder.sync_metrics()
            self.state.save(self.session.folder.checkpoint)

    def _stop_if_asked(self) -> None:
        if any(self.session.ranks.gather(self.stop.is_set())):
            self._save()
            if self.session.ranks.is_first:
                say(f"Saved at step {self.state.step}. Continue with: {self.session.resume_command}")
            raise KeyboardInterrupt

    def _last(self, key: str, format_spec: str = ".4f") -> str:
        """Format the latest value of a metric."""
        return format(self.metrics.last[key], format_spec) if key in self.metrics.last else "none"


@contextmanager
def recording(session: Session, state: TrainingState, last_step: int) -> Iterator[Recorder]:
    """Yield a `Recorder`. Ctrl-C or SIGTERM stops at the end of the window, and a second Ctrl-C stops at once."""
    stop = threading.Event()

    def request_stop(number: int, frame: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    total = session.options.epochs * session.epoch_size
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, request_stop)
                stack.callback(signal.signal, number, previous)
        advance = stack.enter_context(progress("Training", total, state.samples_seen, live=session.ranks.is_first))
        yield Recorder(session, state, last_step, advance, stop)
