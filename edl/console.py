"""Progress and warnings, on standard error."""

import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from edl.errors import printable

PIPE_SECONDS = 10.0  # between progress lines, where no bar is drawn
Advance = Callable[[int, str], None]  # takes the number of items just done, and a note to show

_is_quiet = ContextVar("is_quiet", default=False)


def say(message: str) -> None:
    if not _is_quiet.get():
        print(message, file=sys.stderr, flush=True)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence messages and progress, for a task inside another that shows its own progress."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def command_line(*words: object) -> str:
    """Join words into a command that the user can paste, quoted for this system's shell."""
    if sys.platform != "win32":
        return shlex.join(map(str, words))
    return " ".join(word if re.fullmatch(r"[\w\\/:.=-]+", word) else f'"{word}"' for word in map(str, words))


def warn(message: str) -> None:
    say(f"warning: {printable(message)}")


@contextmanager
def progress(title: str, total: int | None = None, done: int = 0, live: bool = True) -> Iterator[Advance]:
    """Show progress, and yield the function that advances it.

    A terminal gets a bar. A pipe gets a plain line every `PIPE_SECONDS`, so short work prints nothing.
    """
    title = printable(title)
    can_draw = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    if live and can_draw and not _is_quiet.get():
        from rich import progress as bars
        from rich.console import Console

        text = bars.TextColumn("{task.description}", markup=False)
        columns = (bars.BarColumn(20), bars.MofNCompleteColumn(), bars.TimeRemainingColumn(compact=True), text)
        console = Console(stderr=True, soft_wrap=True, markup=False, highlight=False, emoji=False)
        with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=total, completed=done)
            yield lambda count, note: bar.update(task, advance=count, description=f"{title}  {note}")
        return
    last_printed = time.monotonic()

    def advance(count: int, note: str) -> None:
        nonlocal done, last_printed
        done += count
        if time.monotonic() - last_printed > PIPE_SECONDS:
            last_printed = time.monotonic()
            of_total = f" of {total:,}" if total else ""
            say(f"{title}: {done:,}{of_total}  {note}".rstrip())

    yield advance
