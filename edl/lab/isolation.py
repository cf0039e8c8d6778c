"""Keeps labml to what a run wants from it."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from labml import lab
from labml.internal.logger.destinations import Destination


class StatusLine(Destination):
    """labml's live line, on standard error and within the terminal's width. A pipe gets none of it."""

    def __init__(self, visible: bool) -> None:
        self.visible = (
            visible and sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )

    def log(self, parts: list[Any], *, is_new_line: bool, is_reset: bool) -> None:
        if self.visible:
            text = "" if is_new_line else "".join(part if isinstance(part, str) else part[0] for part in parts)
            sys.stderr.write("\r\x1b[K" + " ".join(text.split())[: shutil.get_terminal_size().columns - 1])
            sys.stderr.flush()


@contextmanager
def isolated_labml(visible: bool) -> Iterator[None]:
    status_line = StatusLine(visible)
    replacements = {
        # Fresh singletons: steps and indicators would carry over to the next run in this process.
        **{f"labml.internal.{name}._internal": None for name in ("lab", "tracker", "monitor", "logger", "experiment")},
        # Its console writes colour codes to pipes, and progress to standard output.
        "labml.internal.logger.create_destination": lambda: [status_line],
        # It writes to ~/.labml, and crashes where the home is read-only.
        "labml.internal.computer.configs._internal": SimpleNamespace(add_project=lambda path: None),
        # It rewrites its own configs file on each option's first use; config.yaml is the record.
        "labml.internal.configs.processor.FileConfigsSaver.save": lambda self, configs: None,
    }
    with ExitStack() as stack:
        for target, replacement in replacements.items():
            stack.enter_context(patch(target, replacement))
        stack.enter_context(patch.dict(os.environ, labml_app_url=""))
        # labml's own files go outside any repository, where it finds no remote's token and no diff to record.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="edl-labml-")))
        lab.configure({"path": str(scratch), "experiments_path": "logs", "app_url": "", "check_repo_dirty": False})
        try:
            yield
        finally:
            status_line.log([], is_new_line=True, is_reset=True)
