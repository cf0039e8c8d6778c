"""The command line: parse the arguments, run the command, and turn errors into messages and exit statuses."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from edl.cli import commands
from edl.cli.arguments import parse_arguments
from edl.console import say
from edl.errors import UserError, printable
from edl.parallel import keep_freed_memory
from edl.runs.options import parse_options
from edl.runs.own_options import may_be_own
from edl.user_code import import_code

INTERRUPTED = 130  # the exit status that shells give to Ctrl-C
# Allocations between garbage collections, each of which may walk all of torch's objects.
GC_THRESHOLD = 20_000
TRAINING_GC_THRESHOLD = 600_000  # training's imports alone allocate 400,000 objects


def check_arguments() -> None:
    """Exit on `--help`, or on an invalid flag or option. experiment.py calls this before its slow imports."""
    arguments = parse_arguments(sys.argv[1:], is_experiment=True)
    try:
        overrides = commands.split_assignments(arguments.options)
        parse_options(overrides, own=may_be_own(overrides, Path(sys.argv[0])))
    except UserError as error:
        say(f"error: {printable(str(error))}")
        sys.exit(error.exit_status)
    gc.set_threshold(TRAINING_GC_THRESHOLD)


def main(argv: Sequence[str] | None = None, experiment: Callable[[Any], None] | None = None) -> int:
    """Run a command and return its exit status. With `experiment`, the command is `train`."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would write to a file or a pipe in its ANSI code page.
            is_ansi = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
            stream.reconfigure(encoding="utf-8" if is_ansi else None, errors="backslashreplace")
    keep_freed_memory()
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # images are already processed in parallel
    arguments = parse_arguments(list(sys.argv[1:] if argv is None else argv), is_experiment=experiment is not None)
    arguments.run_experiment = experiment
    if argv is None:
        gc.set_threshold(TRAINING_GC_THRESHOLD if arguments.command == "train" else GC_THRESHOLD)
        atexit.register(gc.freeze)  # skips the collection at exit, which takes a second
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments.modules = {path: import_code(Path(path).expanduser()) for path in arguments.code}
        status: int | None = getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except UserError as error:
        say(f"error: {printable(str(error))}")
        return error.exit_status
    except KeyboardInterrupt:
        say("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # as with "| head"
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, MemoryError) as error:
        say(f"error: {printable(str(error)) or 'Out of memory. Use smaller batches or images.'}")
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return status or 0
