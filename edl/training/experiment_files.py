"""Looking into an experiment's file: its `Configs` class, and whether that differs from the project's."""

from functools import cache
from pathlib import Path
from types import ModuleType

from edl.errors import UserError
from edl.files import project_file
from edl.training.configs import RunConfigs, edited_defaults
from edl.user_code import import_code, import_file


@cache
def project_experiment() -> ModuleType:
    return import_file(project_file("experiment.py"))


def configs_in(module: ModuleType) -> type[RunConfigs] | None:
    """Return the module's most derived subclass of `RunConfigs`, if it has one."""
    classes = [each for each in vars(module).values() if isinstance(each, type) and issubclass(each, RunConfigs)]
    return max((each for each in classes if each is not RunConfigs), key=lambda each: len(each.__mro__), default=None)


def configs_of_file(path: Path | None) -> type[RunConfigs]:
    """Import the file given to `--experiment`, or else the project's, and return its `Configs` class."""
    configs = configs_in(import_code(path, "--experiment") if path else project_experiment())
    if configs is None:
        raise UserError(
            f"--experiment {path} has no Configs class. Give a copy of experiment.py; a file of parts goes to --code."
        )
    return configs


def edits_the_experiment(module: ModuleType) -> bool:
    """Return whether a module has a `Configs` whose step or defaults differ from those of the project's."""
    configs = configs_in(module)
    if configs is None:
        return False
    return _behaviour(configs) != _behaviour(project_experiment().Configs)


def _behaviour(configs: type[RunConfigs]) -> object:
    """Return what decides the training of a class, leaving out its comments and docstrings."""
    code = configs.step.__code__
    constants = [each for each in code.co_consts if each is not None and each != configs.step.__doc__]
    return code.co_code, code.co_names, constants, edited_defaults(configs)
