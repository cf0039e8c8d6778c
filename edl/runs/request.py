"""What a user asked to train."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from edl.console import command_line
from edl.errors import UserError
from edl.files import Place, project_file
from edl.runs.config_files import find_config, read_config
from edl.runs.folder import DEFAULT_RUNS, RunFolder
from edl.runs.options import FIELDS, INCIDENTAL, Options, RunOptions, parse_options
from edl.runs.own_options import may_be_own
from edl.runs.resolution import LayeredOptions, layered

if TYPE_CHECKING:
    from edl.data.dataset import Dataset

# Takes a port, and keeps a dashboard open there during the block. It yields a function that adds a run to it, or None.
Watcher = Callable[[int], AbstractContextManager[Callable[[RunFolder], None] | None]]


@dataclass(frozen=True)
class Request:
    """The checked arguments of `edl train` or `edl.train`, which an experiment starts from."""

    overrides: dict[str, Any]  # the options that labml applies over the experiment's defaults
    given: frozenset[str]  # the options that the user set
    folder: RunFolder
    uuid: str
    data: Path | None = None
    resume: bool = False
    config_run: Path | None = None  # the folder of `--config`; if it is a run, it may hold the backbone
    dataset: "Dataset | None" = field(default=None, repr=False)  # an audit's fold: already split, and never scored
    flags: tuple[str, ...] = ()  # command-line flags to repeat in the resume command
    optional: frozenset[str] = frozenset()  # own options in `overrides` that the experiment need not declare
    experiment: Path | None = None  # the file that is run, if it is not the project's experiment.py
    watcher: Watcher = lambda port: nullcontext()

    def edits_in(self, chosen: RunOptions) -> dict[str, Any]:
        """Return the options whose values an edited experiment has changed from those requested."""
        built_in = {name: value for name, value in self.overrides.items() if name in FIELDS}
        asked = type(chosen)().changed(built_in).flat()
        return {name: value for name, value in chosen.flat().items() if value != asked.get(name, value)}

    def require_as_saved(self, chosen: RunOptions) -> None:
        """Refuse to resume a run with options that differ from its own."""
        saved = type(chosen).of(self.folder.read_config()).flat()
        for name, value in chosen.flat().items():
            if value != saved.get(name, value) and name not in INCIDENTAL:
                raise UserError(
                    f"A resumed run cannot change {name} from {saved[name]}. "
                    f"Start a new one with --config {self.folder.config} {name}=..."
                )


def config_folder(config: str | None) -> Path | None:
    return find_config(config).parent if config else None


def make_request(
    overrides: Mapping[str, Any],
    config: str | None = None,
    data: Place | None = None,
    out: Place | None = None,
    resume: Place | None = None,
    *,
    kind: type[RunOptions] = Options,
    layer: Callable[[str | None, Mapping[str, Any]], LayeredOptions] = layered,
) -> Request:
    """Check the arguments of `edl train`. `kind` is the experiment's options class, and `layer` merges them."""
    uuid = uuid4().hex
    data_path = Path(data).expanduser().resolve() if data else None
    if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0" and out and RunFolder(out).config.exists():
        overrides, config, resume = {}, None, out  # torchrun --max-restarts repeats the first command
    if resume is None:
        values, given, optional = layer(config, overrides)
        folder = RunFolder(out or DEFAULT_RUNS / uuid)
        if os.environ.get("RANK", "0") == "0":  # under torchrun the first rank may have filled the folder by now
            folder.require_unused()
        return Request(values, given, folder, uuid, data_path, config_run=config_folder(config), optional=optional)

    if config or (out and Path(out).resolve() != Path(resume).resolve()):
        raise UserError(
            "--resume continues a run in its own folder with its own options. Leave out --config and --out."
        )
    folder = RunFolder.existing(resume)
    values = kind.of(folder.read_config()).changed(overrides).flat()
    return Request(values, frozenset(values), folder, folder.read_info().get("uuid", uuid), data_path, resume=True)


def request_for_classifier(
    overrides: Mapping[str, Any],
    config: str | None,
    data: Place | None,
    out: Place | None,
    resume: Place | None,
    experiment: Path | None,
) -> Request:
    """Make a request for the file `experiment`, or else the project's. Refuse what that file plainly cannot train."""
    source = experiment or project_file("experiment.py")
    if resume:
        _require_its_experiment(RunFolder.existing(resume), experiment)
    else:
        parse_options(overrides, own=may_be_own(overrides, source))
    if config:
        path = find_config(config)
        configured = read_config(path)
        parse_options(configured, str(path), may_be_own(configured, source))
    return replace(make_request(overrides, config, data, out, resume), experiment=experiment)


def _require_its_experiment(folder: RunFolder, experiment: Path | None) -> None:
    """Refuse to continue the run of an edited file with the project's step."""
    trained_by = folder.read_info().get("experiment")
    if trained_by and not experiment:
        cure = command_line("python", trained_by, "--resume", folder.path)
        raise UserError(f"{folder.path} was trained by an edited experiment. Continue it with that file: {cure}")
