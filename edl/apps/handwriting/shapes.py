"""Digits and other characters as pen strokes. `shapes.yaml` holds them, and explains the notation."""

from pathlib import Path

import yaml

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # quicker, where PyYAML was built with it
_TABLES = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), _LOADER)

DIGITS: dict[str, tuple[str, ...]] = {digit: tuple(shapes) for digit, shapes in _TABLES["digits"].items()}
OTHERS: tuple[str, ...] = tuple(_TABLES["others"])
NEAR_DIGITS: tuple[str, ...] = tuple(_TABLES["near_digits"])
