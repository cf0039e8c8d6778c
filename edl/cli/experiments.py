"""What the commands need to know about an edited experiment: its file, its own options and its step."""

import inspect
import sys
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from edl.console import command_line
from edl.errors import UserError
from edl.evaluation.reports.tables import TEXT_WIDTH
from edl.files import project_file
from edl.runs.choices import choices_of
from edl.runs.config_files import presets
from edl.runs.options import FIELDS, OPTION_GROUPS
from edl.runs.own_options import PASSED_ARGUMENTS, arguments_of
from edl.user_code import OwnValue

if TYPE_CHECKING:
    from edl.workflows.sweep import EditedExperiment

Experiment = Callable[[Any], None]  # the `run_experiment` of an experiment's file
TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def edited_file(experiment: Experiment | None) -> Path | None:
    """Return the file that defines this experiment, or None if it is the project's experiment.py."""
    if experiment is None:
        return None
    path = Path(inspect.getfile(experiment))
    return None if path.resolve() == project_file("experiment.py").resolve() else path


def refuse_edited_code(modules: Mapping[str, ModuleType], cure: str) -> None:
    """Refuse a `--code` file that edits the experiment, since its edits would be ignored. `cure` takes its path."""
    for path, module in modules.items():
        from edl.training.experiment_files import edits_the_experiment  # loads torch

        if edits_the_experiment(module):
            fault = f"{path} edits the experiment's Configs, but --code only registers parts."
            raise UserError(f"{fault} {cure.format(command_line(path))}")


def to_sweep(path: Path | None) -> tuple[dict[str, OwnValue], "EditedExperiment | None"]:
    """Import the file of `--experiment`, or else the project's. Return its own options, and what identifies it."""
    from edl.training.configs import own_options
    from edl.training.experiment_files import configs_of_file
    from edl.workflows.run_context import step_facts
    from edl.workflows.sweep import EditedExperiment

    configs = configs_of_file(path)
    edited = EditedExperiment(path, step_facts(configs.step, "")["step"]) if path else None
    return own_options(configs), edited


def list_options(experiment: Experiment | None) -> None:
    """Print every option with its default, the user's own first, and then the presets."""
    from edl.training.configs import edited_defaults, own_options
    from edl.training.experiment_files import configs_in, configs_of_file

    configs = (configs_in(sys.modules[experiment.__module__]) if experiment else None) or configs_of_file(None)
    own = [(name, default, "Declared in Configs") for name, default in own_options(configs).items()]
    for kind in PASSED_ARGUMENTS:
        for part in choices_of(kind):
            own += [(*each, f"An argument of {kind}={part}") for each in arguments_of(kind, part).items()]
    if own:
        lines = [(name, default, f"{origin}: {TYPE_NAMES[type(default)]}.") for name, default, origin in own]
        _print_group("Your own options", lines)

    edited = edited_defaults(configs)
    for title, names in OPTION_GROUPS.items():
        lines = []
        for name in names:
            choices = f" Choices: {', '.join(choices_of(name))}." if choices_of(name) else ""
            lines.append((name, edited.get(name, FIELDS[name].default), f"{FIELDS[name].description}{choices}"))
        _print_group(title, lines)
    print("Presets, for --config:")
    for name, path in presets().items():
        print(f"    {name:<14}{path.read_text('utf-8').splitlines()[0].lstrip('# ')}")


def _print_group(title: str, options: list[tuple[str, Any, str]]) -> None:
    """Print a heading, and each option's name, default and meaning."""
    print(f"{title}\n{'-' * len(title)}")
    for name, default, meaning in options:
        shown = str(default).lower() if isinstance(default, bool) else default
        print(f"{name}={shown}\n{textwrap.indent(textwrap.fill(meaning, TEXT_WIDTH - 4), '    ')}")
    print()
