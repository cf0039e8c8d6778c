"""What a user asked to train, resolved and checked before any work."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from edl.errors import UserError
from edl.options import INCIDENTAL, Options, is_pretrained, parse_options
from edl.runs.config_files import find_config, presets, read_config
from edl.runs.folder import DEFAULT_RUNS, RunFolder

if TYPE_CHECKING:
    from edl.data.imageset import Dataset

OF_THE_DATA = ("classes", "image_size", "preparation", "train_samples", "balance")
ADAPTING = {
    "epochs": 2,
    "train_batch_size": 128,
    "optimizer.optimizer": "Muon",
    "optimizer.learning_rate": 0.0012,
    "optimizer.schedule": [[0.0, 0.1], [0.1, 1.0], [1.0, 0.0]],
}

# From a port to the function that shows a run there, for as long as the block lasts.
Watcher = Callable[[int], AbstractContextManager[Callable[[RunFolder], None] | None]]


@dataclass(frozen=True)
class Request:
    overrides: dict[str, Any]  # for labml, over the experiment's defaults
    folder: RunFolder
    uuid: str
    data: Path | None = None
    resume: bool = False
    # A count that nobody chose for this data: a default's or a preset's, which suit MNIST's size.
    inherited_epochs: int | None = None
    dataset: "Dataset | None" = field(default=None, repr=False)  # already split, for a fold that is never reported
    lender: Path | None = None  # the folder of `--config`, which as a run holds its backbone
    flags: tuple[str, ...] = ()  # that a resume should repeat
    watcher: Watcher = lambda port: nullcontext()

    def settled(self, options: Options) -> Options:
        """`options` are those that labml ended up with."""
        saved = self.folder.read_options().flat() if self.resume else {}
        for name, value in options.flat().items():
            if value != saved.get(name, value) and name not in INCIDENTAL:
                raise UserError(
                    f"A resumed run cannot change {name} from {saved[name]}. "
                    f"Start a new one with --config {self.folder.config} {name}=..."
                )
        return options.checked(data_may_be_gone=self.resume)


def layered(config: str | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The one order of precedence: the defaults, the run of `init=`, a preset or file, then `key=value`."""
    chosen = (read_config(find_config(config)) if config else {}) | parse_options(overrides)
    if not chosen.get("init"):
        return chosen
    if "dataset" not in chosen:
        raise UserError("init adapts a run to new images. Give them with dataset=PATH.")
    if not RunFolder(chosen["init"]).config.exists():
        raise UserError(
            f"init={chosen['init']} is not a run: it has no config.yaml. Give the folder that training printed."
        )
    first = RunFolder(chosen["init"]).read_options()
    inherited = {name: value for name, value in first.recipe().items() if name not in OF_THE_DATA}
    if is_pretrained(first.model):
        return inherited | {"epochs": 3, "unfrozen": 0} | chosen
    # The first run's drawn digits are replayed with its data; these few bring the outliers that go with them.
    return inherited | ADAPTING | {"augment": max(first.augment, 0.7), "drawn": min(first.drawn, 0.01)} | chosen


def lender_of(config: str | None) -> Path | None:
    return find_config(config).parent if config else None


def make_request(
    overrides: Mapping[str, Any],
    config: str | None = None,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: str | os.PathLike[str] | None = None,
) -> Request:
    uuid, data_path = uuid4().hex, Path(data).expanduser().resolve() if data else None
    if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0" and out and RunFolder(out).config.exists():
        overrides, config, resume = {}, None, out  # torchrun --max-restarts repeats the first command
    if resume is None:
        chosen, folder = layered(config, overrides), RunFolder(out or DEFAULT_RUNS / uuid)
        # Under torchrun the first rank owns the folder, and may have filled it by now.
        if os.environ.get("RANK", "0") == "0":
            folder.require_unused()
        is_preset = config and find_config(config) in presets().values()
        are_inherited = "epochs" not in (overrides if is_preset else chosen)
        epochs = Options().changed(chosen).epochs if are_inherited else None
        return Request(chosen, folder, uuid, data_path, inherited_epochs=epochs, lender=lender_of(config))

    if config or (out and Path(out).resolve() != Path(resume).resolve()):
        raise UserError(
            "--resume continues a run in its own folder with its own options. Leave out --config and --out."
        )
    folder = RunFolder.existing(resume)
    chosen = folder.read_options().changed(overrides).flat()
    return Request(chosen, folder, folder.read_info().get("uuid", uuid), data_path, resume=True)
