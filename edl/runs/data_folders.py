"""What a run's --data folder holds."""

from pathlib import Path

from edl.data.catalogue import DATASETS, NOT_MNIST
from edl.data.formats.listing import Listing
from edl.data.formats.sources import has_images


def holds_own_images(place: Path) -> bool:
    """Whether a path is somebody's images, rather than a folder that has the named sets or could take them."""
    if not place.is_dir():
        return place.exists()
    if any((place / named.folder).is_dir() for named in (*DATASETS.values(), NOT_MNIST)):
        return False
    if any(place.glob("*t10k-images*")) or any(place.glob("emnist-*")):
        return False
    files = Listing(on_error=lambda error: None).files_below(place)
    return any(entry.kind == "archive" or has_images(entry) for entry in files)
