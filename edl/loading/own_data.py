"""A user's labelled images, read once and brought to one form."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from edl.apps.handwriting.mnist_form import MNIST_SHAPE, border, is_centred_mark
from edl.apps.photos.spool import Images
from edl.console import warn
from edl.data.form import ImageForm
from edl.data.imageset import Sample, in_form
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.labelled import LabelledReader
from edl.formats.pictures import Depth
from edl.formats.streams import MAX_UNPACKED_BYTES, Pixels

SMALLEST_SIDE, LARGEST_SIDE = 16, 64
MOST_WARNINGS = 10


class Known(NamedTuple):
    """What a trained model expects."""

    form: ImageForm
    names: list[str]


@dataclass
class OwnData:
    """A label, a source and a split's name for each image."""

    images: Images
    labels: list[str]
    sources: list[str]
    splits: list[str]
    form: ImageForm
    declared: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    is_complete: bool = False  # whether a declared class counts even without images
    may_be_photos: bool = False

    @property
    def class_names(self) -> list[str]:
        if self.is_complete:
            return list(self.declared)
        names = sorted(set(self.labels), key=lambda name: (not name.isdecimal(), len(name) * name.isdecimal(), name))
        return sorted(names, key=self.declared.index) if set(names) <= set(self.declared) else names

    @property
    def sample(self) -> Sample:
        return Sample(self.images, self.sources, self.labels)

    def matched(self, names: list[str]) -> "OwnData":
        """With labels spelt as these names are, where that is all that differs."""
        keys, labels = [_name_key(name) for name in names], set(self.labels)
        alike = {key: name for key, name in zip(keys, names, strict=True) if keys.count(key) == 1}
        # A letter's case is its meaning, where the other case is there too.
        exact = {label for label in labels if label in names or (label.swapcase() in labels and len(label) == 1)}
        spelt = {label: label if label in exact else alike.get(_name_key(label), label) for label in labels}
        return replace(self, labels=[spelt[label] for label in self.labels], is_complete=False)

    def after(self, known: Known) -> "OwnData":
        """A model's classes keep their places, and new ones follow."""
        if self.form.shape != known.form.shape:
            raise UserError(f"These images have shape {self.form.shape}, and the run of init takes {known.form.shape}.")
        own = self.matched(known.names)
        new = [name for name in own.class_names if name not in known.names]
        own.notes += [f"New classes: {', '.join(new)}."] * bool(new)
        return replace(own, form=known.form, declared=(*known.names, *new), is_complete=True)

    def where(self, kept: Iterable[bool]) -> "OwnData":
        rows = [row for row, keep in enumerate(kept) if keep]
        lists = {name: [getattr(self, name)[row] for row in rows] for name in ("labels", "sources", "splits")}
        return replace(self, images=self.images[rows], is_complete=False, **lists)  # type: ignore[arg-type]


def labelled_reader(form: ImageForm | None, expected: Collection[str], as_version_1: bool = False) -> LabelledReader:
    """One that leaves unreadable pictures out, and names the first few."""

    def leave_out(error: UserError) -> None:
        reader.skipped.add("unreadable", str(error).removeprefix("Cannot read ").partition(": ")[0])
        if len(reader.skipped.names["unreadable"]) <= MOST_WARNINGS:
            warn(f"{error} It is left out.")

    reader = LabelledReader(leave_out, Depth(form.white if form else 0), expected=expected, as_version_1=as_version_1)
    return reader


def read_own(
    path: Path,
    form: ImageForm | None,
    image_size: int = 0,
    may_be_digits: bool = True,
    expected: Collection[str] = (),
    as_version_1: bool = False,
    prepare: str = "auto",
) -> OwnData:
    """In `form`, or without one in the form that suits the images."""
    reader = labelled_reader(form, expected, as_version_1)
    given, shapes, classes = reader.read_labelled(path), list[tuple[int, ...]](), list[tuple[str, ...]]()
    labels, sources, splits = list[str](), list[str](), list[str]()

    def limited(blocks: Iterable[Block]) -> Iterator[Block]:
        size = 0
        for block in blocks:
            if (size := size + block.images.nbytes) > MAX_UNPACKED_BYTES:
                raise UserError(f"{path} passes {MAX_UNPACKED_BYTES >> 30} GiB in memory, the limit. Lower image_size.")
            yield block

    def shrunk(block: Block) -> Block:
        shapes.append(block.images.shape[1:3])
        return _shrunk(block, image_size)

    def noted(block: Block) -> Pixels:
        labels.extend(block.labels or [])
        sources.extend(block.names())
        splits.extend([block.split] * len(block.images))
        classes.append(block.classes)
        return block.images

    if form:
        blocks: Iterable[Block] = (each for stretch in form.stream(given, prepare) for each in stretch.prepared())
        blocks = blocks if form.preparation == "photo" else limited(blocks)
    else:
        held = list(limited(map(shrunk, given)))
        form = _form_for(held, shapes, image_size, may_be_digits)
        # Version 1 left any small picture on black as it was.
        modes = ("never" if as_version_1 and _is_small_on_black(block) else "auto" for block in held)
        blocks = [replace(block, images=form.of(block, mode)) for block, mode in zip(held, modes, strict=True)]
    images = in_form(form, map(noted, blocks))
    notes = [line] if (line := reader.skipped.line()) else []
    data = OwnData(images, labels, sources, splits, replace(form, white=reader.depth.white), classes[0], notes)
    data.may_be_photos = form.preparation == "resize" and (
        len(form.shape) == 3 or max(map(min, shapes), default=0) > LARGEST_SIDE
    )
    if not (as_version_1 or data.declared):
        _unify_spellings(data)
    return data


def _name_key(name: str) -> str:
    """A folder's name has %2F for a slash."""
    return str(int(name)) if name.isdecimal() and len(name) < 20 else _spelling_key(unquote(name))


def _spelling_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.strip().casefold())


def _shrunk(block: Block, image_size: int) -> Block:
    """At the largest size that can still be chosen, so that large pictures are never in memory together."""
    if not image_size and max(block.images.shape[1:3]) <= LARGEST_SIDE:
        return block
    side = image_size or LARGEST_SIDE
    return replace(block, images=ImageForm((side, side, 3)[: block.images.ndim - 1], "resize").of(block))


def _is_small_on_black(block: Block) -> bool:
    grey = np.atleast_3d(block.images[0])[..., 0]
    return grey.shape == MNIST_SHAPE and bool(np.median(border(grey)) < 16)


def _form_for(blocks: list[Block], shapes: list[tuple[int, ...]], image_size: int, may_be_digits: bool) -> ImageForm:
    centred, is_colour = list[bool](), False
    for block, shape in zip(blocks, shapes, strict=True):
        images = block.images[:200]
        is_colour = is_colour or (images.ndim == 4 and bool(np.ptp(images[..., :3], axis=-1).any()))
        grey = images[..., 0] if images.ndim == 4 else images
        centred += is_centred_mark(grey).tolist() if shape == grey.shape[1:] == MNIST_SHAPE else [False]
    if may_be_digits and not is_colour and np.mean(centred) > 0.9:
        return ImageForm(MNIST_SHAPE, "digit")
    shape = shapes[0]
    if image_size or len(set(shapes)) > 1 or not SMALLEST_SIDE <= min(shape) <= max(shape) <= LARGEST_SIDE:
        shape = (image_size or int(np.clip(np.median([max(each) for each in shapes]), 28, LARGEST_SIDE)),) * 2
    return ImageForm((*shape, 3) if is_colour else shape, "resize")


def _unify_spellings(data: OwnData) -> None:
    """`Seven` among `seven`s is a slip, and so is `Shirt` in one split and `shirt` in another. `A` and `a` are not."""
    counts, by_split = Counter(data.labels), Counter(zip(data.labels, data.splits, strict=True))
    usual, mended = dict[str, str](), dict[str, str]()
    for name, count in counts.most_common():
        if (main := usual.setdefault(_spelling_key(name), name)) == name:
            continue
        side_by_side = any(by_split[name, split] and by_split[main, split] for split in set(data.splits))
        if side_by_side and count >= 3 and len(name) == 1:
            continue
        if side_by_side and count >= 3 and main.casefold() != name.casefold():
            data.notes.append(f"{main!r} and {name!r} are taken as two classes. If they are one, spell them alike.")
            continue
        mended[name] = main
        data.notes.append(f"{name!r} ({count:,}) is read as {main!r} ({counts[main]:,}).")
    data.labels = [mended.get(label, label) for label in data.labels]
