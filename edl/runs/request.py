"""What a user asked to train."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

from edl.errors import UserError
from edl.options import INCIDENTAL, Options
from edl.runs.config_files import find_config
from edl.runs.folder import DEFAULT_RUNS, RunFolder
from edl.runs.resolution import checked, layered, with_implied

if TYPE_CHECKING:
    from edl.data.dataset import Dataset

Place = str | os.PathLike[str]
# From a port to the function that shows a run there, for as long as the block lasts.
Watcher = Callable[[int], AbstractContextManager[Callable[[RunFolder], None] | None]]


@dataclass(frozen=True)
class Request:
    overrides: dict[str, Any]  # for labml, over the experiment's defaults
    given: frozenset[str]  # the options that the user set
    folder: RunFolder
    uuid: str
    data: Path | None = None
    resume: bool = False
    config_run: Path | None = None  # the folder of `--config`, which if it is a run may hold the backbone
    dataset: "Dataset | None" = field(default=None, repr=False)  # already split, for a fold that is never reported
    flags: tuple[str, ...] = ()  # that a resume should repeat
    watcher: Watcher = lambda port: nullcontext()

    def resolved(self, options: Options) -> tuple[Options, frozenset[str]]:
        """`options` are those that labml ended up with. What an edited experiment changed was given too."""
        asked = Options().changed(self.overrides).flat()
        edits = {name: value for name, value in options.flat().items() if value != asked[name]}
        if self.resume:
            saved = self.folder.read_options().flat()
            for name, value in options.flat().items():
                if value != saved[name] and name not in INCIDENTAL:
                    raise UserError(
                        f"A resumed run cannot change {name} from {saved[name]}. "
                        f"Start a new one with --config {self.folder.config} {name}=..."
                    )
        options = options.changed(with_implied(edits))
        return checked(options, data_may_be_gone=self.resume), self.given.union(edits)

    # The first release's experiment.py asks for these.
    @property
    def request(self) -> Self:
        return self

    @property
    def options(self) -> dict[str, Any]:
        return self.overrides


def config_folder(config: str | None) -> Path | None:
    return find_config(config).parent if config else None


def make_request(
    overrides: Mapping[str, Any],
    config: str | None = None,
    data: Place | None = None,
    out: Place | None = None,
    resume: Place | None = None,
) -> Request:
    uuid = uuid4().hex
    data_path = Path(data).expanduser().resolve() if data else None
    if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0" and out and RunFolder(out).config.exists():
        overrides, config, resume = {}, None, out  # torchrun --max-restarts repeats the first command
    if resume is None:
        values, given = layered(config, overrides)
        folder = RunFolder(out or DEFAULT_RUNS / uuid)
        if os.environ.get("RANK", "0") == "0":  # under torchrun the first rank may have filled the folder by now
            folder.require_unused()
        return Request(values, given, folder, uuid, data_path, config_run=config_folder(config))

    if config or (out and Path(out).resolve() != Path(resume).resolve()):
        raise UserError(
            "--resume continues a run in its own folder with its own options. Leave out --config and --out."
        )
    folder = RunFolder.existing(resume)
    values = folder.read_options().changed(overrides).flat()
    return Request(values, frozenset(values), folder, folder.read_info().get("uuid", uuid), data_path, resume=True)
