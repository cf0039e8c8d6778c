"""Telling whether `--data` points at the user's own images or at the named datasets."""

from pathlib import Path

from edl.data.catalogue import DATASETS, NOT_MNIST
from edl.data.formats.listing import Listing
from edl.data.formats.sources import has_images


def holds_own_images(place: Path) -> bool:
    """Return whether a path holds the user's images, rather than being a folder for the named datasets."""
    if not place.is_dir():
        return place.exists()
    if any((place / named.folder).is_dir() for named in (*DATASETS.values(), NOT_MNIST)):
        return False
    if any(place.glob("*t10k-images*")) or any(place.glob("emnist-*")):
        return False
    files = Listing(on_error=lambda error: None).files_below(place)
    return any(entry.kind == "archive" or has_images(entry) for entry in files)
