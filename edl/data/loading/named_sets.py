"""Reading a split of any named data set."""

from pathlib import Path

from edl.data.catalogue import ColourSet, NamedSet
from edl.data.loading.colour_sets import read_colour_split
from edl.data.loading.fetch import ByteArray, read_split


def read_named(named: NamedSet | ColourSet, split: str, data: Path | None) -> tuple[ByteArray, ByteArray, list[str]]:
    """Return the images and labels of "train" or "test", and the class names."""
    if isinstance(named, ColourSet):
        return read_colour_split(named, split, data)
    return *read_split(named, split, data), list(named.class_names)
