"""Digits and other characters as pen strokes. `shapes.yaml` holds them, and explains the notation."""

from pathlib import Path

import yaml

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # quicker, where PyYAML was built with it
_TABLES = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), _LOADER)

DIGITS: dict[str, tuple[str, ...]] = {digit: tuple(shapes) for digit, shapes in _TABLES["digits"].items()}
OTHERS: tuple[str, ...] = tuple(_TABLES["others"])
NEAR_DIGITS: tuple[str, ...] = tuple(_TABLES["near_digits"])
CURSIVE: dict[str, tuple[str, ...]] = {digit: tuple(shapes) for digit, shapes in _TABLES["cursive"].items()}
ANGULAR: dict[str, tuple[str, ...]] = {digit: tuple(shapes) for digit, shapes in _TABLES["angular"].items()}
_DASHES = ("03 93|06 96", "05 23 45 67 95", "05 95")  # in the number reader's alphabet, so not outliers for it
LETTERS: tuple[str, ...] = (*(shape for shape in OTHERS if shape not in _DASHES), *NEAR_DIGITS[:5], *_TABLES["letters"])
