"""The errors that are shown to the user, and helpers for their messages."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

FOR_FEATURES = "for rows of features, use edl.EvidentialClassifier in Python"


class UserError(ValueError):
    """Bad input or options. The message names the cause and the cure, and is shown without a traceback."""

    exit_status = 2


class RunError(UserError):
    """A failure although the request was valid, such as a full disk or a diverged loss."""

    exit_status = 1


class DamagedError(UserError):
    """A stored file that has changed since it was written, or is incomplete."""

    def __init__(self, fault: str, cure: str = "") -> None:
        super().__init__(f"{fault} {cure or 'Restore it from a copy.'}")
        self.fault = fault


def printable(text: str) -> str:
    """Escape control characters, so that a file's name cannot send commands to the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return " Did you mean X?" for the nearest known name, or "" if none is near."""
    names = list(known)
    nearest = [name for name in names if wrong.lower() in (name.lower(), name.rpartition(".")[2])]
    nearest = nearest or difflib.get_close_matches(wrong, names, n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def missing_extra(feature: str, extra: str) -> UserError:
    return UserError(f'{feature} needs the {extra} extra. In the project\'s folder, run: pip install ".[{extra}]"')


def import_optional(module: str, feature: str, extra: str) -> ModuleType:
    """Import an optional dependency, or tell the user that `feature` needs this extra installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_extra(feature, extra) from None
