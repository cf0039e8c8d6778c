"""Running labml without its side effects: state that outlives a run, console output, and files of its own."""

import os
import pkgutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from labml import lab

REPLACEMENTS = {
    # Fresh singletons: steps and indicators would carry over to the next run in this process.
    **{f"labml.internal.{name}._internal": None for name in ("lab", "tracker", "monitor", "logger", "experiment")},
    # labml's console writes colour codes to pipes, and progress to standard output.
    "labml.internal.logger.create_destination": list,
    # It writes to ~/.labml, and crashes where the home is read-only.
    "labml.internal.computer.configs._internal": SimpleNamespace(add_project=lambda path: None),
    # It finds its caller by reading the source of every frame, which takes longer than an epoch on small data.
    **{f"labml.internal.{name}.get_caller_file": lambda *ignored: __file__ for name in ("lab", "experiment")},
    # It rewrites its own configs file on each option's first use; config.yaml is the record.
    "labml.internal.configs.processor.ConfigProcessor._on_configs_updated": lambda self: None,
}


@contextmanager
def isolated_labml() -> Iterator[None]:
    """Patch labml with `REPLACEMENTS`, and point it at a temporary folder, until the block ends."""
    with ExitStack() as stack:
        for target, replacement in REPLACEMENTS.items():
            owner_name, _, name = target.rpartition(".")
            owner = pkgutil.resolve_name(owner_name)
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        if "labml_app_url" in os.environ:  # only the app_url option sends a run anywhere
            stack.callback(os.environ.update, labml_app_url=os.environ.pop("labml_app_url"))
        # labml's own files go outside any repository, where it finds no remote's token and no diff to record.
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="edl-labml-"))
        lab.configure({"path": scratch, "experiments_path": "logs", "app_url": "", "check_repo_dirty": False})
        yield
