"""A user's own network, loss, evidence function or statistic: `@edl.register` and `--code FILE`."""

import copy
import importlib.util
import pkgutil
import re
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from edl.errors import UserError, suggestion

Part = TypeVar("Part", bound=Callable[..., Any])

REGISTRIES = {
    "model": "edl.models.layers:NETWORKS",
    "outputs_to_evidence": "edl.core.evidence:EVIDENCE_FUNCTIONS",
    "loss_func": "edl.core.losses:LOSSES",
    "statistic": "edl.core.losses:STATISTICS",
}
TRACKED_ALREADY = ("loss", "kl_div_loss", "annealing_coef", "accuracy", "u", "prob", "no_evidence", "step")
_users: set[tuple[str, str]] = set()


def register(kind: str) -> Callable[[Part], Part]:
    """Offer a function by its name as a `model`, `loss_func`, `outputs_to_evidence` or `statistic`."""
    if not isinstance(kind, str) or kind not in REGISTRIES:
        hint = suggestion(kind, REGISTRIES) if isinstance(kind, str) else ""
        raise UserError(f'Write @edl.register("KIND") with one of: {", ".join(REGISTRIES)}.{hint}')

    def add(part: Part) -> Part:
        name = getattr(part, "__name__", "")
        if not _is_free(kind, name):
            raise UserError(f"A {kind} cannot be called {name!r}: it needs a name that edl does not use. Rename it.")
        _add(kind, name, part)
        return part

    return add


def name_of(kind: str, part: Any) -> str:
    """The name of a part that was given as itself, which is registered if need be."""
    from torch import nn

    for name, registered in registry(kind).items():
        if registered is part:
            return name
    name = getattr(part, "__name__", type(part).__name__)
    if not _is_free(kind, name) or name in ("partial", "Sequential"):
        code = getattr(part, "__code__", None)
        content = re.sub(r" at 0x\w+", "", repr((code.co_code, code.co_consts, code.co_names) if code else part))
        name = f"{name.strip('<>')}_{zlib.crc32(content.encode()):08x}"
    if kind == "model" and isinstance(part, nn.Module):
        _add(kind, name, lambda shape: copy.deepcopy(part))  # training leaves the caller's module as it was
    else:
        _add(kind, name, part)
    return str(name)


def registry(kind: str) -> dict[str, Any]:
    table: dict[str, Any] = pkgutil.resolve_name(REGISTRIES[kind])
    return table


def is_users(kind: str, name: str) -> bool:
    return (kind, name) in _users


def how_to_register(kind: str) -> str:
    return f'For one of your own, give --code with the file that has it under @edl.register("{kind}").'


def import_file(path: Path) -> ModuleType:
    """Only ever for a file that the user names on the command line, and for experiment.py."""
    loader = SourceFileLoader(f"edl_code_{path.stem}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def import_code(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"--code {path} is not a file. Give the Python file that registers your parts.")
    sys.path.append(str(path.resolve().parent))  # for the modules beside it
    with explain_failure(f"--code {path}", "Mend the file."):
        import_file(path.resolve())


@contextmanager
def explain_failure(what: str, cure: str) -> Iterator[None]:
    """Tell a failure in the user's code in one line, with its place."""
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
    from torch import Tensor

    found = list(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
    if found != shape:
        expected = f"[{', '.join(map(str, shape))}]"
        raise UserError(f"{name} gives {found} for N = {shape[0]}, where {expected} is expected. It must {duty}.")


def _is_free(kind: str, name: str) -> bool:
    if not name.isidentifier():
        return False
    if kind == "statistic":
        return name not in TRACKED_ALREADY
    return name not in registry(kind) or is_users(kind, name)


def _add(kind: str, name: str, part: Any) -> None:
    registry(kind)[name] = part
    _users.add((kind, name))
