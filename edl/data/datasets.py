"""From `dataset=` to training, validation and test images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edl.console import warn
from edl.data.catalogue import DATASETS, NamedSet
from edl.data.fetch import read_split
from edl.data.form import ImageForm
from edl.data.imageset import Dataset, ImageSet
from edl.errors import UserError, suggestion
from edl.formats.labelled import read_labelled
from edl.formats.streams import MAX_UNPACKED_BYTES
from edl.handwriting.mnist_form import MNIST_SHAPE, is_centred_mark

# The split is the same for every seed, so that runs can be compared and pooled.
SPLIT_SEED = 0
TEST_SHARE = 0.15
SMALLEST_SIDE, LARGEST_SIDE = 16, 64


def load_dataset(
    dataset: str = "mnist",
    data: str | Path | None = None,
    *,
    classes: Sequence[str] = (),
    train_samples: int = 0,
    valid_samples: int = 5000,
    image_size: int = 0,
    preparation: str = "auto",
) -> Dataset:
    """A named set or a path, split as training splits it. The arguments are the options of the same names."""
    if preparation == "digit" and image_size not in (0, 28):
        raise UserError("preparation=digit makes images of 28 × 28. Leave image_size out.")
    if dataset in DATASETS:
        if image_size not in (0, 28):
            raise UserError(f"{dataset}'s images are 28 × 28. image_size is for your own data; leave it out.")
        named = DATASETS[dataset]
        train, test = (named_split(named, split, Path(data) if data else None) for split in ("train", "test"))
        names = list(named.class_names)
        form = ImageForm(MNIST_SHAPE, named.preparation if preparation == "auto" else preparation)
    else:
        train, test, names, form = _own(Path(dataset), image_size, preparation)
    if not len(test):
        test, train = stratified_split(train, round(TEST_SHARE * len(train)))

    left_out = test.images[:0]
    if classes:
        renumbered = _renumbering(names, classes)
        left_out = test.images[renumbered[test.labels] < 0]
        train, test = (ImageSet(part.images, renumbered[part.labels]) for part in (train, test))
        train, test, names = train[train.labels >= 0], test[test.labels >= 0], list(classes)
    valid, train = stratified_split(train, min(valid_samples, len(train) // 5))
    if 0 < train_samples < len(train):
        train, _ = stratified_split(train, train_samples)
    if not (len(valid) and len(test) and len(train) > 1):
        raise UserError(f"{dataset} has too few images to train, validate and test. Give at least three a class.")
    return Dataset(train, valid, test, names, form, left_out)


def named_split(named: NamedSet, split: str, data: Path | None) -> ImageSet:
    images, labels = read_split(named, split, data)
    return ImageSet(torch.from_numpy(images), torch.from_numpy(labels).long())


def stratified_split(whole: ImageSet, count: int) -> tuple[ImageSet, ImageSet]:
    """About `count` images in the classes' proportions, and the rest. A class of two or more is in both."""
    order = torch.randperm(len(whole), generator=torch.Generator().manual_seed(SPLIT_SEED))
    sizes = whole.labels.bincount()
    ends = (sizes.cumsum(0).double() * count / max(len(whole), 1)).round().long()
    quotas = ends.diff(prepend=ends.new_zeros(1)).clamp(min=1).minimum((sizes - 1).clamp(min=0))
    taken = torch.zeros(len(whole), dtype=torch.bool)
    for members, quota in zip(
        order[whole.labels[order].argsort(stable=True)].split(sizes.tolist()), quotas, strict=True
    ):
        taken[members[:quota]] = True
    return whole[taken], whole[~taken]


def _renumbering(names: list[str], classes: Sequence[str]) -> Tensor:
    for name in classes:
        if name not in names:
            raise UserError(f"classes names {name!r}.{suggestion(name, names)} The data has: {', '.join(names[:50])}.")
    return torch.tensor([classes.index(name) if name in classes else -1 for name in names])


def _own(path: Path, image_size: int, preparation: str) -> tuple[ImageSet, ImageSet, list[str], ImageForm]:
    if not path.exists():
        raise UserError(f"{path} does not exist.{suggestion(str(path), DATASETS)} Give a named set or a path.")
    form = _choose_form(path, image_size, preparation)
    parts, labels, marks, size = [], [], [], 0
    for block, is_test in read_labelled(path, warn):
        parts.append(form.of(block))
        labels += block.labels or []
        marks += [is_test] * len(block.images)
        if (size := size + parts[-1].nbytes) > MAX_UNPACKED_BYTES:
            raise UserError(f"{path} passes {MAX_UNPACKED_BYTES >> 30} GiB in memory, the limit. Lower image_size.")
    names = sorted(set(labels), key=lambda name: (not name.isdecimal(), len(name) if name.isdecimal() else 0, name))
    if set(names) <= set(block.classes):
        names.sort(key=block.classes.index)
    if not 2 <= len(names) <= max(len(labels) // 2, 2):
        raise UserError(f"{path} has {len(names)} classes in {len(labels)} images. Give several images of two or more.")
    numbers = {name: number for number, name in enumerate(names)}
    whole = ImageSet(torch.from_numpy(np.concatenate(parts)), torch.tensor([numbers[label] for label in labels]))
    in_test = torch.tensor(marks) & (not all(marks))
    counts = whole.labels[~in_test].bincount(minlength=len(names))
    if rare := [name for name, count in zip(names, counts, strict=True) if count < 3]:
        warn(f"These classes have under three training images, too few to learn and check: {', '.join(rare[:20])}.")
    return whole[~in_test], whole[in_test], names, form


def _choose_form(path: Path, image_size: int, preparation: str) -> ImageForm:
    if preparation == "digit":
        return ImageForm(MNIST_SHAPE, "digit")
    centred: list[bool] = []
    sides, shapes, is_colour = [], set(), False
    # A first pass, so that large pictures never need to be in memory together.
    for block, _ in read_labelled(path, warn=lambda _: None):
        images = block.images[:200]
        shapes.add(images.shape[1:3])
        sides.append(max(images.shape[1:3]))
        is_colour = is_colour or (images.ndim == 4 and bool(np.ptp(images[..., :3], axis=-1).any()))
        grey = images[..., 0] if images.ndim == 4 else images
        centred += is_centred_mark(grey).tolist() if grey.shape[1:] == MNIST_SHAPE else [False]
    if not shapes:
        raise UserError(f"{path} holds no images. Give a folder per class, or IDX, CSV or .npz files.")
    if preparation == "auto" and image_size in (0, 28) and not is_colour and np.mean(centred) > 0.9:
        return ImageForm(MNIST_SHAPE, "digit")
    shape = shapes.pop()
    if image_size or shapes or not SMALLEST_SIDE <= min(shape) <= max(shape) <= LARGEST_SIDE:
        shape = (image_size or int(np.clip(np.median(sides), 28, LARGEST_SIDE)),) * 2
    return ImageForm((*shape, 3) if is_colour else shape, "resize")
