"""A user's own network, loss, evidence function or statistic: `@edl.register` and `--code FILE`."""

import copy
import re
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from edl.errors import UserError, suggestion

Part = TypeVar("Part", bound=Callable[..., Any])

PART_KINDS = ("model", "outputs_to_evidence", "loss_func", "statistic")
BUILT_IN_METRICS = ("loss", "kl_div_loss", "annealing_coef", "accuracy", "u", "prob", "no_evidence", "step")
_users: set[tuple[str, str]] = set()  # the kind and name of each part that the user registered


def register(kind: str) -> Callable[[Part], Part]:
    """Return a decorator that registers a `model`, `loss_func`, `outputs_to_evidence` or `statistic` by its name."""
    if not isinstance(kind, str) or kind not in PART_KINDS:
        hint = suggestion(kind, PART_KINDS) if isinstance(kind, str) else ""
        raise UserError(f'Write @edl.register("KIND") with one of: {", ".join(PART_KINDS)}.{hint}')

    def add(part: Part) -> Part:
        name = getattr(part, "__name__", "")
        if not _is_name_available(kind, name):
            raise UserError(f"A {kind} cannot be called {name!r}: it needs a name that edl does not use. Rename it.")
        _add(kind, name, part)
        return part

    return add


def name_of(kind: str, part: Any) -> str:
    """Return the name of a part that was passed as an object, and register it if it is new.

    A part without a usable name, such as a lambda, gets one with a checksum of its code.
    """
    from torch import nn

    for name, registered in registry(kind).items():
        if registered is part:
            return name
    name = getattr(part, "__name__", type(part).__name__)
    if not _is_name_available(kind, name) or name in ("partial", "Sequential"):
        code = getattr(part, "__code__", None)
        content = re.sub(r" at 0x\w+", "", repr((code.co_code, code.co_consts, code.co_names) if code else part))
        name = f"{name.strip('<>')}_{zlib.crc32(content.encode()):08x}"
    if kind == "model" and isinstance(part, nn.Module):
        _add(kind, name, lambda shape: copy.deepcopy(part))  # training leaves the caller's module as it was
    else:
        _add(kind, name, part)
    return str(name)


def register_copy(network: Any) -> str:
    """Register a wrapped network for this process, under a name that is particular to its layers."""
    name = f"{type(network).__name__}_{zlib.crc32(repr(network).encode()):08x}"
    _add("model", name, lambda shape: copy.deepcopy(network))
    return name


def user_parts(kind: str) -> list[str]:
    """Return the names of the user's parts of one kind, in the order of their registration."""
    return [name for name in registry(kind) if is_user_part(kind, name)]


def registry(kind: str) -> dict[str, Any]:
    """Return the functions of one of `PART_KINDS`, by name."""
    # Imported here, so that a misspelt option is refused without waiting for torch.
    from edl.core.evidence import EVIDENCE_FUNCTIONS
    from edl.core.losses import LOSSES, STATISTICS
    from edl.models.networks import NETWORKS

    registries: dict[str, dict[str, Any]] = {
        "model": NETWORKS,
        "outputs_to_evidence": EVIDENCE_FUNCTIONS,
        "loss_func": LOSSES,
        "statistic": STATISTICS,
    }
    return registries[kind]


def is_user_part(kind: str, name: str) -> bool:
    """Return whether a part was registered by the user, rather than built in."""
    return (kind, name) in _users


def how_to_register(kind: str) -> str:
    return f'For one of your own, give --code with the file that has it under @edl.register("{kind}").'


def _is_name_available(kind: str, name: str) -> bool:
    if not name.isidentifier():
        return False
    if kind == "statistic":
        return name not in BUILT_IN_METRICS
    from edl.models.cifar_layers import CIFAR_NETWORKS

    if kind == "model" and name in CIFAR_NETWORKS:  # people often call their own network resnet18
        return True
    return name not in registry(kind) or is_user_part(kind, name)


def _add(kind: str, name: str, part: Any) -> None:
    registry(kind)[name] = part
    _users.add((kind, name))
