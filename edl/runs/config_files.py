"""Options in YAML: the presets, a user's file, and a run's `config.yaml`."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from edl.errors import UserError, suggestion
from edl.files import decoded, project_file
from edl.migrations import VERSIONS, check_version, upgrade_run_config
from edl.runs.options import FIELDS, RunOptions, parse_options
from edl.user_code import OwnValue

MAX_CONFIG_BYTES = 1 << 18


def presets() -> dict[str, Path]:
    """Return the YAML file of each preset, by name."""
    return {path.stem: path for path in sorted(project_file("configs").glob("*.yaml"))}


def find_config(name: str) -> Path:
    """Return the file that `--config` means: a preset, a YAML file, or the config.yaml in a run's folder."""
    known, path = presets(), Path(name).expanduser()
    if name in known:
        return known[name]
    path = path / "config.yaml" if path.is_dir() else path
    if not path.exists():
        raise UserError(
            f"--config {name} is neither a preset nor a file.{suggestion(name, known)} Presets: {', '.join(known)}."
        )
    return path


def read_config(path: Path) -> dict[str, Any]:
    """Return the options that a YAML file sets, converted to their types.

    Names that are not built in may be own options, so they are kept for the caller to check.
    """
    return _read(path)[0]


def is_run_config(path: Path) -> bool:
    """Return whether a YAML file was written by a run, rather than by a person."""
    return _read(path)[1]


@lru_cache(maxsize=256)  # a command reads each run's config many times
def _node_tree(content: bytes) -> yaml.Node | None:
    """Parse YAML, but keep every scalar as text, so that 1e-3 and 007 mean what their option needs."""
    root: yaml.Node | None = yaml.compose(decoded(content)[0].replace("\xa0", " ").expandtabs(4), yaml.BaseLoader)
    return root


def _read(path: Path) -> tuple[dict[str, Any], bool]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise UserError(f"{path} is over {MAX_CONFIG_BYTES >> 10} KiB, too large for a config. Give a YAML file.")
        root = _node_tree(content)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"Cannot read {path}: {reason}. Write one option a line, as in 'epochs: 5'.") from None
    raw = {} if root is None else _flatten(root, path)
    if "format_version" not in raw:  # only a run's own config has one
        return parse_options(raw, str(path), own=raw), False
    check_version("config", path, raw.pop("format_version"))
    assert root
    for key, node in root.value:  # a run opens without the file that declared its own options, so YAML types them
        if key.value in raw and key.value not in FIELDS and isinstance(node, yaml.ScalarNode) and not node.style:
            with suppress(yaml.YAMLError):
                raw[key.value] = yaml.safe_load(node.value)
    for name, value in raw.items():
        if name not in FIELDS and not isinstance(value, OwnValue):
            raise UserError(f"{path} is damaged: {name} has no plain value. Restore it from a copy.")
    return upgrade_run_config(parse_options(raw, str(path), own=raw)), True


def config_text(options: RunOptions) -> str:
    content = {"format_version": VERSIONS["config"], **options.flat()}
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _flatten(node: yaml.Node, path: Path, prefix: str = "") -> dict[str, Any]:
    """Return a YAML mapping as a flat dict, with dotted names such as `optimizer.learning_rate`."""
    if not isinstance(node, yaml.MappingNode):
        raise UserError(f"{path} does not hold options. Write one option a line, as in 'epochs: 5'.")
    flat: dict[str, Any] = {}
    for key, value in node.value:
        name = f"{prefix}{_value_of(key, depth=0)}"
        nested = isinstance(value, yaml.MappingNode) and not prefix
        entries = _flatten(value, path, f"{name}.") if nested else {name: _value_of(value)}
        if repeated := flat.keys() & entries.keys():
            raise UserError(f"{path} sets {min(repeated)} twice (line {key.start_mark.line + 1}). Keep one.")
        flat |= entries
    return flat


def _value_of(node: yaml.Node, depth: int = 2) -> Any:
    """Convert a YAML node to text, or to lists of text that are nested at most `depth` deep."""
    if isinstance(node, yaml.SequenceNode) and depth:
        # An inner list can only be a pair. Cutting it short stops YAML aliases from expanding exponentially.
        items = node.value if depth == 2 else node.value[:3]
        return [_value_of(item, depth - 1) for item in items]
    if isinstance(node, yaml.ScalarNode):
        return "" if node.style is None and node.value in ("~", "null") else node.value
    return ["?", ["?"]]  # a value that every option refuses
