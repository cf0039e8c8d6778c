"""What a user asked to train, resolved and checked before any work."""

import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edl.errors import UserError
from edl.runs.config_files import find_config, presets, read_config
from edl.runs.folder import DEFAULT_RUNS, RunFolder
from edl.runs.options import OPTIONS, Options, check_choices, defaults, parse_options


@dataclass(frozen=True)
class Request:
    options: Options
    folder: RunFolder
    uuid: str
    data: Path | None
    resume: bool
    dashboard: bool
    # False when the count comes from a default or a preset, which were chosen for MNIST's size.
    epochs_chosen: bool


def make_request(
    overrides: Mapping[str, Any],
    config: str | None = None,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: str | os.PathLike[str] | None = None,
    dashboard: bool = False,
) -> Request:
    """Precedence: defaults, then `config`, then `overrides`."""
    chosen = parse_options(overrides)
    run_id = uuid.uuid4().hex
    data_path = Path(data).expanduser().resolve() if data else None
    if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0" and out and RunFolder(out).config.exists():
        chosen, config, resume = {}, None, out  # torchrun --max-restarts repeats the first command
    if resume is None:
        path = find_config(config) if config else None
        configured = read_config(path) if path else {}
        folder = RunFolder(out or DEFAULT_RUNS / run_id)
        # Under torchrun the first rank owns the folder, and may have filled it by now.
        if os.environ.get("RANK", "0") == "0":
            folder.require_unused()
        options = check_choices(defaults() | configured | chosen)
        epochs_chosen = "epochs" in chosen or ("epochs" in configured and path not in presets().values())
        return Request(options, folder, run_id, data_path, False, dashboard, epochs_chosen)

    if config or (out and Path(out).resolve() != Path(resume).resolve()):
        raise UserError(
            "--resume continues a run in its own folder with its own options. Leave out --config and --out."
        )
    folder = RunFolder.existing(resume)
    saved, info = folder.read_options(), folder.read_info()
    for name, value in chosen.items():
        if value != saved[name] and not OPTIONS[name].incidental:
            raise UserError(
                f"A resumed run cannot change {name} from {saved[name]}. "
                f"Start a new one with --config {folder.config} {name}=..."
            )
    options = check_choices(saved | chosen)
    return Request(options, folder, info.get("uuid", run_id), data_path or saved_data(folder), True, dashboard, True)


def saved_data(folder: RunFolder) -> Path | None:
    """The --data folder that a run was trained with, if it is still there."""
    data = folder.read_info().get("data")
    return Path(data) if data and Path(data).is_dir() else None
