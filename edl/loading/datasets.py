"""From `dataset=` to training, validation and test images."""

import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edl.applications import form_class
from edl.console import warn
from edl.data.catalogue import DATASETS
from edl.data.conventions import CURRENT, Conventions
from edl.data.dataset import Dataset
from edl.data.form import MNIST_SHAPE, Form
from edl.data.images import NO_CLASS, ImageSet
from edl.data.splits import originals_of, split, split_among_fresh
from edl.errors import UserError, suggestion
from edl.formats.choices import place_of
from edl.loading.class_names import FEWEST_IMAGES, are_numbers, matched
from edl.loading.fetch import read_split
from edl.loading.own_data import PHOTOS_HINT, read_own, read_stored_split
from edl.models.spec import ModelSpec
from edl.options import PREPARATIONS, Options
from edl.parts import is_users

# The share that tests, where none is named; and the most that validates, as one in so many.
TEST_SHARE, VALID_PARTS = 0.15, 5
ADAPTING_TEST_SHARE, ADAPTING_VALID_PARTS = 0.1, 20  # every image counts then
MOST_WARNINGS = 20
TEACH_A_READER = "To learn from whole numbers, start from a reader: edl train init=numbers dataset=PATH"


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
    options = Options().changed(names | sizes)
    if preparation not in PREPARATIONS:
        raise UserError(f"preparation cannot be {preparation!r}. Choose from: {', '.join(PREPARATIONS)}.")
    return open_dataset(options, Path(data) if data else None)


def open_dataset(
    options: Options,
    data: Path | None,
    form: Form | None = None,
    init: ModelSpec | None = None,
    conventions: Conventions = CURRENT,
    learnt: Tensor | None = None,
) -> Dataset:
    """Read and split the images of `dataset=`.

    `form` is one that the model dictates. `init` describes the model that is being fine-tuned, and `learnt` has the
    checksums of the images that it was fitted on.
    """
    if conventions.split and options.dataset in DATASETS:
        return conventions.split.applied_to(_read_named(options, data).train)
    if conventions.split:
        chose_its_form = not (form or options.init or options.preparation == "digit")
        image_size = options.image_size if chose_its_form else None
        return read_stored_split(Path(options.dataset), conventions.split, image_size)
    return split_up(read_unsplit(options, data, form, init, conventions), options, conventions, learnt)


def split_up(
    found: Dataset, options: Options, conventions: Conventions = CURRENT, learnt: Tensor | None = None
) -> Dataset:
    """Keep the test and validation sets that the files name, and hold out those that they do not."""
    is_own = options.dataset not in DATASETS
    groups_copies = conventions.groups_copies and is_own  # named sets stay as everybody uses them
    whole, notes = found.train, list(found.notes)
    in_test = torch.from_numpy(whole.splits == "test")
    in_valid = torch.from_numpy(whole.splits == "valid") & conventions.keeps_own_validation
    if in_test.all():
        in_test = ~in_test
    if (in_test | in_valid).all():  # with nothing else to train on
        in_valid = torch.zeros_like(in_valid)
    leaked = torch.zeros_like(in_test)
    if is_own:
        originals = originals_of(whole.images)
        leaked = torch.isin(originals, originals[in_test]) & ~in_test
        leaked |= torch.isin(originals, originals[in_valid]) & ~in_test & ~in_valid
        leaked &= groups_copies
        notes += _notes_on_copies(whole, originals, int(leaked.sum()))
    train, valid, test = whole[~(in_test | in_valid | leaked)], whole[in_valid & ~leaked], whole[in_test]
    has_own_validation = len(valid) > 0

    def held_out(images: ImageSet, count: int) -> tuple[ImageSet, ImageSet]:
        if learnt is None or not is_own:
            return split(images, count, groups_copies)
        return split_among_fresh(images, count, learnt)

    if not len(test):
        share = ADAPTING_TEST_SHARE if options.init else TEST_SHARE
        test, train = held_out(train, round(share * len(train)))
        notes.append(f"Nothing is named as a test set, so {share:.0%} is held out as one.")

    left_out = test[:0]
    if options.classes:
        train, valid, test = (part.numbered(options.classes) for part in (train, valid, test))
        left_out = test[test.labels == NO_CLASS]
        train, valid, test = (part[part.labels != NO_CLASS] for part in (train, valid, test))
    if not has_own_validation:
        most_valid = len(train) // (ADAPTING_VALID_PARTS if options.init else VALID_PARTS)
        valid, train = held_out(train, min(options.valid_samples, most_valid))
    if 0 < options.train_samples < len(train):
        train, _ = split(train, options.train_samples, groups_copies=False)
    if not (len(valid) and len(test) and len(train) > 1):
        which = f"images that {options.init} has not learnt" if options.init else "different images"
        raise UserError(
            f"{options.dataset} has too few {which} to train, validate and test. Give at least three a class."
        )
    class_names = options.classes or found.class_names
    return Dataset(train, valid, test, left_out, class_names, found.form, notes, has_own_validation, found.files)


def read_unsplit(
    options: Options,
    data: Path | None,
    form: Form | None = None,
    init: ModelSpec | None = None,
    conventions: Conventions = CURRENT,
) -> Dataset:
    """All the images of `dataset=`, whatever their split and class."""
    path = Path(options.dataset).expanduser()
    if options.dataset in DATASETS:
        found = _read_named(options, data)
    elif not place_of(path).exists():
        raise UserError(f"{path} does not exist.{suggestion(str(path), DATASETS)} Give a named set or a path.")
    elif init:
        adapting = replace(CURRENT, reader=conventions.reader, prepare=conventions.prepare)
        found = read_own(path, init.form, init.class_names, conventions=adapting)
    else:
        found = _read_new(path, options, form, conventions)
    if init:
        return _after(found, init, options)
    for name in options.classes:
        if name not in found.class_names:
            listed = ", ".join(found.class_names[:50])
            raise UserError(f"classes names {name!r}.{suggestion(name, found.class_names)} The data has: {listed}.")
    return found


def _read_named(options: Options, data: Path | None) -> Dataset:
    if options.image_size not in (0, 28):
        raise UserError(f"{options.dataset}'s images are 28 × 28. image_size is for your own data; leave it out.")
    named = DATASETS[options.dataset]
    parts = []
    for name in ("train", "test"):
        images, labels = read_split(named, name, data)
        truths = np.array(named.class_names, dtype=object)[labels].tolist()
        sources = [f"{options.dataset}:{name}[{row}]" for row in range(len(labels))]
        parts.append(ImageSet.of(images, None, truths, sources, [name] * len(labels)))
    form = form_class(named.preparation if options.preparation == "auto" else options.preparation)(MNIST_SHAPE)
    return Dataset.unsplit(ImageSet.join(parts), list(named.class_names), form, [])


def _read_new(path: Path, options: Options, form: Form | None, conventions: Conventions) -> Dataset:
    """Images whose classes no model has yet."""
    if options.preparation == "digit":
        if options.image_size not in (0, 28):
            raise UserError("preparation=digit makes images of 28 × 28. Leave image_size out.")
        form = form_class("digit")(MNIST_SHAPE)
    may_be_digits = options.preparation == "auto"
    found = read_own(path, form, options.classes, options.image_size, may_be_digits, conventions=conventions)
    if is_users("model", options.model) and PHOTOS_HINT in found.notes:
        found.notes.remove(PHOTOS_HINT)
    whole, names = found.train, found.class_names
    if not 2 <= len(names) <= max(len(whole) // 2, 2):
        listed = ", ".join(names[:5] if len(names) <= 5 else [*names[:5], "…"])
        raise UserError(
            f"{path} has {len(names):,} classes ({listed}) in {len(whole):,} images. "
            + (TEACH_A_READER if are_numbers(names, ()) else "Give several of each of two or more.")
        )
    counts = Counter(whole.truths[whole.splits != "test"]) or Counter(whole.truths)
    common = [name for name in names if counts[name] >= FEWEST_IMAGES]
    rare = [name for name in names if counts[name] < FEWEST_IMAGES]
    for name in rare[:MOST_WARNINGS]:
        hint = suggestion(name, common) if len(name) > 2 else ""
        warn(f"The class {name!r} has {counts[name]} training images, too few to learn and check.{hint}")
    return found


def _after(found: Dataset, init: ModelSpec, options: Options) -> Dataset:
    if options.classes:
        raise UserError("classes cannot be chosen with init, which keeps all of the first run's. Leave it out.")
    if found.form.shape != init.form.shape:
        raise UserError(f"These images have shape {found.form.shape}, and the run of init takes {init.form.shape}.")
    found = replace(matched(found, init.class_names), form=init.form)
    if set(string.digits) <= set(init.class_names) and are_numbers(found.train.truths.tolist(), init.class_names):
        raise UserError(f"These labels are whole numbers, and {options.init} knows single digits. {TEACH_A_READER}")
    if new := found.class_names[len(init.class_names) :]:
        found.notes.append(f"New classes: {', '.join(new)}.")
    return found


def _notes_on_copies(whole: ImageSet, originals: Tensor, n_leaked: int) -> list[str]:
    copies = (originals != torch.arange(len(whole))).nonzero()[:, 0]
    if not len(copies):
        return []
    conflicts = copies[whole.labels[copies] != whole.labels[originals[copies]]]
    example = int(conflicts[0] if len(conflicts) else copies[0])
    note = (
        f"{len(copies):,} images are duplicates, and stay in one split with their originals "
        f"({whole.sources[example]} is {whole.sources[int(originals[example])]})."
    )
    if len(conflicts):
        note += f" {len(conflicts):,} of them have another label than the original."
    if n_leaked:
        note += f" {n_leaked:,} copies of held-out images are left out."
    return [note]
