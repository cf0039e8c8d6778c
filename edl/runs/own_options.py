"""A researcher's own options: attributes of an edited `Configs`, and keyword arguments of registered parts."""

import ast
import inspect
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, get_args

from edl.errors import UserError
from edl.runs.parts import PART_KINDS, is_user_part, registry
from edl.user_code import OwnValue

# The kinds of part that an option selects, each with the number of arguments that edl passes to it.
PASSED_ARGUMENTS = {"model": 1, "outputs_to_evidence": 1, "loss_func": 2}
# A run's config, and a comparison, use these names for other things.
RESERVED_NAMES = ("format_version", "own", "members", "promise", "images", "seeds", "runs", "experiment")


def as_default(value: object, annotation: object) -> OwnValue | None:
    """Return an own option's default, whose type is the option's type, or None if `value` cannot be one."""
    if type(value) is int and annotation in (float, "float"):
        return float(value)
    return value if isinstance(value, OwnValue) and type(value) in get_args(OwnValue) else None


def require_free_name(name: str) -> None:
    if name in RESERVED_NAMES:
        raise UserError(f"An option cannot be called {name}, as a run's records use that name. Rename it.")


def is_part_argument(name: str) -> bool:
    """Return whether a name has the form of `loss_func.gamma`."""
    kind, dot, _ = name.partition(".")
    return bool(dot) and kind in PART_KINDS


def arguments_of(kind: str, name: str) -> dict[str, OwnValue]:
    """Return the defaults of the options that one of the user's parts brings. A built-in part brings none."""
    if not is_user_part(kind, name):
        return {}
    try:
        parameters = list(inspect.signature(registry(kind)[name]).parameters.values())
    except (ValueError, TypeError):  # a function written in C
        return {}
    defaults = {}
    for parameter in parameters[PASSED_ARGUMENTS[kind] :]:
        default = as_default(parameter.default, parameter.annotation)
        if default is not None and parameter.kind != parameter.POSITIONAL_ONLY:
            defaults[f"{kind}.{parameter.name}"] = default
    return defaults


def overridden(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two sources of options. Where the later chooses another part, the earlier part's arguments are dropped."""
    replaced = [kind for kind in PASSED_ARGUMENTS if kind in later and kind in earlier and later[kind] != earlier[kind]]
    kept = {name: value for name, value in earlier.items() if name.partition(".")[0] not in replaced}
    return kept | dict(later)


def may_be_own(names: Collection[str], experiment: Path) -> set[str]:
    """Return those of `names` that could turn out to be own options, judging by the experiment's source alone.

    The others can be refused as mistyped without waiting for torch to load.
    """
    if _may_declare_options(experiment):
        return set(names)
    return set(filter(is_part_argument, names))


def _may_declare_options(experiment: Path) -> bool:
    """Return False only if a file's classes plainly declare no option, as in the unedited experiment.py."""
    if not experiment.is_file():
        return True
    classes = [node for node in ast.walk(ast.parse(experiment.read_bytes())) if isinstance(node, ast.ClassDef)]
    for node in classes:
        has_default = any(isinstance(line, ast.AnnAssign) and line.value for line in ast.walk(node))
        if has_default or list(map(ast.unparse, node.bases)) != ["RunConfigs"]:
            return True
    return not classes
