"""From `dataset=` to training, validation and test images."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edl.apps.handwriting.mnist_form import MNIST_SHAPE
from edl.apps.photos.spool import Images
from edl.console import warn
from edl.data.catalogue import DATASETS
from edl.data.form import ImageForm
from edl.data.imageset import Dataset, ImageSet, Sample, hashes_of
from edl.errors import UserError, suggestion
from edl.loading.fetch import read_split
from edl.loading.own_data import Known, OwnData, read_own
from edl.options import Options
from edl.parts import is_users

# The split is the same for every seed, so that runs can be compared and pooled.
SPLIT_SEED = 0
TEST_SHARE = 0.15


def load_dataset(
    dataset: str = "mnist",
    data: str | Path | None = None,
    *,
    classes: Sequence[str | int] = (),
    train_samples: int = 0,
    valid_samples: int = 5000,
    image_size: int = 0,
    preparation: str = "auto",
) -> Dataset:
    """A named set or a path, split as training splits it. The arguments are the options of the same names."""
    sizes = {"train_samples": train_samples, "valid_samples": valid_samples, "image_size": image_size}
    names = {"dataset": str(dataset), "classes": list(map(str, classes or ())), "preparation": preparation}
    options = Options().model_copy(update=names | sizes)
    return open_dataset(options, Path(data) if data else None)


def open_dataset(
    options: Options,
    data: Path | None,
    as_version_1: bool = False,
    known: Known | None = None,
    form: ImageForm | None = None,
) -> Dataset:
    """`as_version_1` reads and splits as that release did, to find its runs' images again. `form` is a backbone's."""
    is_named = options.dataset in DATASETS
    own = read_for(options, data, as_version_1, known, form)
    names, notes = own.class_names, own.notes
    if own.may_be_photos and not (known or is_users("model", options.model)):
        notes.append("If these are photos, --config photos does far better than a small network from scratch.")
    train, test = _parted(own, is_named, keep_copies=as_version_1)
    test_share, valid_parts = (0.1, 20) if known else (TEST_SHARE, 5)  # every image counts when adapting
    split = stratified_split if is_named or as_version_1 else _split_with_copies
    if not len(test):
        test, train = split(train, round(test_share * len(train)))
        notes.append(f"Nothing is named as a test set, so {test_share:.0%} is held out as one.")

    left_out = test[:0]
    if options.classes and known:
        raise UserError("classes cannot be chosen with init, which keeps all of the first run's. Leave it out.")
    if options.classes:
        renumbered = _renumbering(names, options.classes)
        left_out = test[renumbered[test.labels] < 0]
        train, test = (replace(part, labels=renumbered[part.labels]) for part in (train, test))
        train, test, names = train[train.labels >= 0], test[test.labels >= 0], options.classes
    valid, train = split(train, min(options.valid_samples, len(train) // valid_parts))
    if 0 < options.train_samples < len(train):
        train, _ = stratified_split(train, options.train_samples)
    if not (len(valid) and len(test) and len(train) > 1):
        raise UserError(
            f"{options.dataset} has too few different images to train, validate and test. Give at least three a class."
        )
    return Dataset(train, valid, test, names, own.form, _sample_of(test, own), _sample_of(left_out, own), notes)


def whole_sample(options: Options, data: Path | None, form: ImageForm | None) -> tuple[Sample, Dataset]:
    """Every image whatever its split, and the same as a data set that is all training images."""
    own = read_for(options, data, form=form)
    if options.classes:
        _renumbering(own.class_names, options.classes)
        own = own.where(label in options.classes for label in own.labels)
    whole, nothing = own.sample.numbered(own.class_names), own.sample.where([])
    return own.sample, Dataset(whole, whole[:0], whole[:0], own.class_names, own.form, nothing, nothing, own.notes)


def folds_of(whole: Dataset, count: int, valid_samples: int) -> Iterator[tuple[Tensor, Dataset]]:
    """Each image is a test image once, together with its copies. Also gives those images' rows."""
    rest = whole.train
    for remaining in range(count, 0, -1):
        test, rest = _split_with_copies(rest, len(rest) // remaining) if remaining > 1 else (rest, rest[:0])
        assert test.rows is not None
        others = whole.train[~torch.isin(torch.arange(len(whole.train)), test.rows)]
        valid, train = _split_with_copies(others, min(valid_samples, len(others) // 10))
        if not (len(test) and len(valid) and len(train) > 1):
            raise UserError(f"There are too few different images for {count} folds. Give at least {count + 1} a class.")
        yield test.rows, replace(whole, train=train, valid=valid, test=test)


def read_for(
    options: Options,
    data: Path | None,
    as_version_1: bool = False,
    known: Known | None = None,
    form: ImageForm | None = None,
) -> OwnData:
    """All the images of `dataset=`, before any split."""
    if options.dataset in DATASETS:
        return _named(options, data).after(known) if known else _named(options, data)
    path, is_digit = Path(options.dataset).expanduser(), options.preparation == "digit"
    if not path.exists():
        raise UserError(f"{path} does not exist.{suggestion(str(path), DATASETS)} Give a named set or a path.")
    if known:
        return read_own(path, known.form, expected=known.names).after(known)
    if is_digit and options.image_size not in (0, 28):
        raise UserError("preparation=digit makes images of 28 × 28. Leave image_size out.")
    form = ImageForm(MNIST_SHAPE, "digit") if is_digit else form
    own = read_own(path, form, options.image_size, options.preparation == "auto", options.classes, as_version_1)
    names, count = own.class_names, len(own.labels)
    if not 2 <= len(names) <= max(count // 2, 2):
        raise UserError(
            f"{path} has {len(names):,} classes ({', '.join(names[:5])}{', …' * (len(names) > 5)}) in {count:,} "
            "images. Give several of each of two or more."
        )
    is_all_test = set(own.splits) == {"test"}
    counts = Counter(
        label for label, split in zip(own.labels, own.splits, strict=True) if split != "test" or is_all_test
    )
    for name in [name for name in names if counts[name] < 3][:20]:
        hint = suggestion(name, [other for other in names if counts[other] >= 3]) if len(name) > 2 else ""
        warn(f"The class {name!r} has {counts[name]} training images, too few to learn and check.{hint}")
    return own


def stratified_split(whole: ImageSet, count: int) -> tuple[ImageSet, ImageSet]:
    """About `count` images in the classes' proportions, and the rest. A class of two or more is in both."""
    taken = _stratified(whole.labels, count)
    return whole[taken], whole[~taken]


def originals_of(images: Images) -> Tensor:
    """For each image, the index of the first that is identical to it."""
    first: dict[int, int] = {}
    return torch.tensor([first.setdefault(key, row) for row, key in enumerate(hashes_of(images))], dtype=torch.long)


def _split_with_copies(whole: ImageSet, count: int) -> tuple[ImageSet, ImageSet]:
    """Copies follow their original, so that no image is tested that was trained on."""
    originals, group = originals_of(whole.images).unique(return_inverse=True)
    taken = _stratified(whole.labels[originals], round(count * len(originals) / max(len(whole), 1)))[group]
    return whole[taken], whole[~taken]


def _stratified(labels: Tensor, count: int) -> Tensor:
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(SPLIT_SEED))
    sizes = labels.bincount()
    ends = (sizes.cumsum(0).double() * count / max(len(labels), 1)).round().long()
    quotas = ends.diff(prepend=ends.new_zeros(1)).clamp(min=1).minimum((sizes - 1).clamp(min=0))
    taken = torch.zeros(len(labels), dtype=torch.bool)
    for members, quota in zip(order[labels[order].argsort(stable=True)].split(sizes.tolist()), quotas, strict=True):
        taken[members[:quota]] = True
    return taken


def _named(options: Options, data: Path | None) -> OwnData:
    if options.image_size not in (0, 28):
        raise UserError(f"{options.dataset}'s images are 28 × 28. image_size is for your own data; leave it out.")
    named = DATASETS[options.dataset]
    form = ImageForm(MNIST_SHAPE, named.preparation if options.preparation == "auto" else options.preparation)
    parts = {split: read_split(named, split, data) for split in ("train", "test")}
    return OwnData(
        torch.from_numpy(np.concatenate([images for images, _ in parts.values()])),
        [named.class_names[label] for _, labels in parts.values() for label in labels.tolist()],
        [f"{options.dataset}:{split}[{row}]" for split, (_, labels) in parts.items() for row in range(len(labels))],
        [split for split, (_, labels) in parts.items() for _ in range(len(labels))],
        form,
        named.class_names,
        is_complete=True,
    )


def _sample_of(part: ImageSet, own: OwnData) -> Sample:
    rows = [] if part.rows is None else part.rows.tolist()
    return Sample(part.images, [own.sources[row] for row in rows], [own.labels[row] for row in rows])


def _parted(own: OwnData, is_named: bool, keep_copies: bool) -> tuple[ImageSet, ImageSet]:
    """What may be trained on, and what is named as a test set. A named set is left as everybody uses it."""
    whole = own.sample.numbered(own.class_names)
    in_test = torch.tensor([split == "test" for split in own.splits]) & (set(own.splits) != {"test"})
    if is_named:
        return whole[~in_test], whole[in_test]
    originals = originals_of(own.images)
    leaked = torch.isin(originals, originals[in_test]) & ~in_test & (not keep_copies)
    if len(copies := (originals != torch.arange(len(whole))).nonzero()[:, 0]):
        conflicts = copies[whole.labels[copies] != whole.labels[originals[copies]]]
        example = int(conflicts[0] if len(conflicts) else copies[0])
        own.notes.append(
            f"{len(copies):,} images are duplicates, and stay in one split with their originals "
            f"({own.sources[example]} is {own.sources[int(originals[example])]})."
            + f" {len(conflicts):,} of them have another label than the original." * bool(len(conflicts))
            + f" {int(leaked.sum()):,} copies of test images are left out of training." * bool(leaked.any())
        )
    if "valid" in own.splits:
        own.notes.append("Images named as validation data join the training images, from which validation is drawn.")
    return whole[~in_test & ~leaked], whole[in_test]


def _renumbering(names: list[str], classes: Sequence[str]) -> Tensor:
    for name in classes:
        if name not in names:
            raise UserError(f"classes names {name!r}.{suggestion(name, names)} The data has: {', '.join(names[:50])}.")
    return torch.tensor([classes.index(name) if name in classes else -1 for name in names])
