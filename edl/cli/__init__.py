"""Arguments in, text out."""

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
from edl.user_code import import_code

INTERRUPTED = 130  # the exit status that shells give to Ctrl-C
# Between two searches for garbage, each of which may walk all of torch. Training's imports alone make 400,000.
USUAL_OBJECTS, OBJECTS_IN_TRAINING = 20_000, 600_000


def check_arguments() -> None:
    """For experiment.py, before its imports: exit on `--help`, or on a flag or option that cannot be right."""
    arguments = parse_arguments(sys.argv[1:], is_experiment=True)
    try:
        parse_options(commands.split_assignments(arguments.options))
    except UserError as error:
        say(f"error: {printable(str(error))}")
        sys.exit(error.exit_status)
    gc.set_threshold(OBJECTS_IN_TRAINING)


def main(argv: Sequence[str] | None = None, experiment: Callable[[Any], None] | None = None) -> int:
    """Run a command and return its exit status. With `experiment`, the command is `train`."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would write to a file or a pipe in its ANSI code page.
            is_ansi = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
            stream.reconfigure(encoding="utf-8" if is_ansi else None, errors="backslashreplace")
    keep_freed_memory()
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # images are shared among the cores already
    arguments = parse_arguments(list(sys.argv[1:] if argv is None else argv), is_experiment=experiment is not None)
    arguments.experiment = experiment
    if argv is None:
        gc.set_threshold(OBJECTS_IN_TRAINING if arguments.command == "train" else USUAL_OBJECTS)
        atexit.register(gc.freeze)  # the search at exit takes a second
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for path in arguments.code:
            import_code(Path(path).expanduser())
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
