"""Keep a table's review supplied while the person works: with pages, and with the readings of a reader that learns."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from edl.apps.serve.tables.review import TableReview
from edl.apps.serve.tables.stack_reader import Correction, StackReader
from edl.errors import UserError

CORRECTIONS_PER_ROUND = 5
MAX_CORRECTIONS = 1000  # the latest ones, that a round learns from
PAGES_AHEAD = 2  # of the person's page, that are read before anything else is done


class Background:
    """Chooses the next piece of slow work, has `reader` do it, and gives the result to the review."""

    def __init__(self, review: TableReview, reader: StackReader) -> None:
        self.review, self.reader = review, reader
        self.tried: set[Correction] | None = None  # the corrections of the last round, kept or not
        self.stale: set[str] = set()  # pages that the reader has not read since it last changed
        self.has_learnt = self.is_closing = False

    def run(self) -> None:
        while True:
            self.review.has_changed.clear()
            try:
                self.work_until_idle()
            except Exception as error:  # whatever went wrong, the person can go on editing, and must be told
                if self.is_closing:
                    return
                reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
                self.review.stop_reading(reason)
                return
            self.review.has_changed.wait()

    def work_until_idle(self) -> None:
        while job := self._next_job():
            job()

    def _next_job(self) -> Callable[[], None] | None:
        review = self.review
        names, corrections = review.names_from_the_shown_page(), review.corrections()
        stale = [name for name in names if name in self.stale]
        if stale and stale[0] == names[0]:
            return partial(self._read_again, stale[0])
        if review.is_reading and len(review.pages) <= review.shown + PAGES_AHEAD:
            return self.read_next_page
        # The first round comes at once. It is too small to learn anything, but loads torch while the person types.
        is_due = self.tried is None or len(set(corrections.values()) - self.tried) >= CORRECTIONS_PER_ROUND
        if corrections and is_due and not review.why_no_learning:
            return partial(self._learn, corrections)
        if review.is_reading:
            return self.read_next_page
        return partial(self._read_again, stale[0]) if stale else None

    def read_next_page(self) -> None:
        found, notes = self.reader.next_page()
        for note in notes:
            self.review.add_note(note)
        if found is None:
            self.review.finish_reading()
            return
        name = self.review.add_page(found)
        if self.has_learnt:
            self.stale.add(name)

    def _learn(self, corrections: dict[str, Correction]) -> None:
        self.tried, self.review.is_learning = set(corrections.values()), True
        if self.reader.learn(dict(list(corrections.items())[-MAX_CORRECTIONS:])):
            self.stale, self.has_learnt = set(self.review.names_from_the_shown_page()), True
        self.review.is_learning = False

    def _read_again(self, name: str) -> None:
        self.stale.remove(name)
        waiting = self.review.waiting_boxes(name)
        if waiting:
            self.review.take_readings(name, self.reader.read_again(self.review.images[name], waiting))


class InOtherProcess:
    """Calls the methods of an object that lives in a process of its own, so that they never hold the server's GIL."""

    def __init__(self, make: Callable[[], object]) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with_the_parent)
        others = set(multiprocessing.active_children())
        self.made = self.pool.submit(_make, make)
        self.processes = set(multiprocessing.active_children()) - others

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            self.made.result()
            return self.pool.submit(_call, method, *arguments).result()

        return call

    def close(self) -> None:
        """End the process at once. It writes nothing that must last."""
        for process in self.processes:
            process.kill()
        self.pool.shutdown()


_objects: list[object] = []  # in the other process


def _make(make: Callable[[], object]) -> None:
    _objects.append(make())


def _call(method: str, *arguments: object) -> object:
    return getattr(_objects[0], method)(*arguments)


def _end_with_the_parent() -> None:
    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends this process
    threading.Thread(target=wait, daemon=True).start()
