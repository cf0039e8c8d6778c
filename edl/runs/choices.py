"""The valid values of options that take a name, such as `loss_func`. Looking them up loads torch."""

from pathlib import Path
from typing import TypeVar

from edl.data.catalogue import DATASETS
from edl.data.formats.selector import path_without_names
from edl.errors import UserError, suggestion
from edl.runs.folder import RunFolder
from edl.runs.options import OPTIMIZER_NAMES, PREPARATIONS, RunOptions, is_pretrained
from edl.runs.parts import PART_KINDS, how_to_register, registry

AnyOptions = TypeVar("AnyOptions", bound=RunOptions)


def choices_of(name: str) -> list[str]:
    """Return the names that an option accepts, or an empty list if its value is not a name."""
    from edl.core.opinion import UNCERTAINTIES
    from edl.hardware import PRECISIONS
    from edl.models.density import DENSITIES

    if name in PART_KINDS:
        return list(registry(name))
    choices = {
        "dataset": list(DATASETS),
        "preparation": list(PREPARATIONS),
        "optimizer.optimizer": list(OPTIMIZER_NAMES),
        "density": list(DENSITIES),
        "uncertainty": list(UNCERTAINTIES),
        "precision": list(PRECISIONS),
    }
    return choices.get(name, [])


def require_choice(name: str, value: object) -> None:
    """Refuse a value that is not among the option's choices, if it has any."""
    known = choices_of(name)
    if known and value not in known:
        others = {"dataset": ", or a path that exists", "model": ", or a pretrained one as OWNER/NAME"}
        listed = ", ".join(known) + others.get(name, "")
        cure = f" {how_to_register(name)}" if name in PART_KINDS else ""
        raise UserError(f"{name} cannot be {value!r}.{suggestion(str(value), known)} Choose from: {listed}.{cure}")


def with_names_checked(options: AnyOptions, data_may_be_gone: bool = False) -> AnyOptions:
    """Refuse an unknown name in any option but `model`, and make the options that are paths absolute."""
    paths = {}
    if options.init and not RunFolder.named(options.init).is_shipped:
        paths["init"] = options.init
    is_path = options.dataset and (data_may_be_gone or path_without_names(Path(options.dataset).expanduser()).exists())
    if is_path and options.dataset not in DATASETS:
        paths["dataset"] = options.dataset
    if is_pretrained(options.model) and Path(options.model).expanduser().is_dir():
        paths["model"] = options.model
    for name, value in options.flat().items():
        if name not in paths and name != "model":
            require_choice(name, value)
    return options.changed({name: Path(path).expanduser().resolve() for name, path in paths.items()})
