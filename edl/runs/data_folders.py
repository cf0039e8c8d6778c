"""Telling the user's own images from the named datasets, in `--data` and in `dataset=`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edl.data.catalogue import COLOUR_SETS, IDX_SETS, NOT_MNIST


def holds_own_images(place: Path) -> bool:
    """Return whether a path holds the user's images, rather than being a folder for the named datasets."""
    from edl.data.formats.listing import Listing  # slow to load, and most runs never ask
    from edl.data.formats.sources import has_images

    if not place.is_dir():
        return place.exists()
    if any((place / named.folder).is_dir() for named in (*IDX_SETS.values(), NOT_MNIST)):
        return False
    if any(place.glob("*t10k-images*")) or any(place.glob("emnist-*")):
        return False
    for named in COLOUR_SETS.values():
        if any(place.glob(named.files)) or any(place.glob(f"*/{named.files}")):
            return False
    files = Listing(on_error=lambda error: None).files_below(place)
    return any(entry.kind == "archive" or has_images(entry) for entry in files)


def with_own_folder(values: Mapping[str, Any]) -> dict[str, Any]:
    """Make `dataset` a path if it is the name of a colour set, and the user has images of that name here."""
    name = str(values.get("dataset"))
    if name not in COLOUR_SETS:
        return dict(values)
    path = Path(name)
    is_run = (path / "config.yaml").exists()
    # SVHN's published files can also be read as the user's own.
    if is_run or not (holds_own_images(path) or any(path.glob("*.mat"))):
        return dict(values)
    return {**values, "dataset": str(path.resolve())}
