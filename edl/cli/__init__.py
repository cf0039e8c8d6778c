"""Arguments in, text out."""

import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from edl.cli.arguments import parse_arguments
from edl.errors import UserError, printable, say

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None, experiment: Callable[[Any], None] | None = None) -> int:
    """Run a command and return its exit status. With `experiment`, the command is `train`."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = parse_arguments(list(sys.argv[1:] if argv is None else argv), experiment)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status: int | None = arguments.command(arguments)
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
