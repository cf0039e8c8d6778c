"""Importing the user's Python files, and reporting failures in their code."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from edl.errors import UserError

Result = TypeVar("Result")
OwnValue = bool | int | float | str  # the value of an option that the user has declared


def import_file(path: Path) -> ModuleType:
    """Import a Python file. Use this only for experiment.py, or a file that the user names on the command line."""
    loader = SourceFileLoader(f"edl_code_{path.stem}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    # Cached bytecode is recognised by the file's size and the second of its change, so it can miss a quick edit.
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module


def import_code(path: Path, flag: str = "--code") -> ModuleType:
    """Import the file given to `flag`, and report a failure in one line."""
    if not path.is_file():
        raise UserError(f"{flag} {path} is not a file. Give the path of your Python file.")
    sys.path.append(str(path.resolve().parent))  # for the modules beside it
    with explain_failure(f"{flag} {path}", "Fix the file."):
        return import_file(path.resolve())


def with_arguments(part: Callable[..., Result], kind: str, values: Mapping[str, OwnValue]) -> Callable[..., Result]:
    """Bind a part's keyword arguments to those `values` that are named after its kind, such as `loss_func.gamma`."""
    prefix = f"{kind}."
    arguments = {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
    return partial(part, **arguments) if arguments else part


@contextmanager
def explain_failure(what: str, cure: str) -> Iterator[None]:
    """Turn an exception into a one-line `UserError`, which names the line of the user's code that raised it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        libraries = (str(Path(__file__).parent), sys.prefix, sys.base_prefix, "<frozen")
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)
        ]
        place = f" at line {frames[-1].lineno} of {Path(frames[-1].filename).name}" if frames else ""
        reason = str(error).partition("\n")[0].rstrip(".")
        raise UserError(f"{what} failed{place} ({type(error).__name__}: {reason}). {cure}") from error


def require_shape(name: str, result: Any, shape: list[Any], duty: str) -> None:
    """Refuse a result of the user's code that is not a tensor of this shape. `duty` completes "It must ..."."""
    from torch import Tensor

    found = list(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
    if found != shape:
        expected = f"[{', '.join(map(str, shape))}]"
        raise UserError(f"{name} gives {found} for N = {shape[0]}, where {expected} is expected. It must {duty}.")
