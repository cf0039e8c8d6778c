"""Checks that a calibration set can support a guarantee, and which classes that guarantee covers."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from edl.data.formats.entries import first_few
from edl.data.formats.reviews import reviews_at
from edl.data.images import Images, loaded, select_rows, to_unit
from edl.errors import UserError
from edl.runs.folder import RunFolder
from edl.runs.run_data import reopen_dataset

THUMBNAIL_SIDE = 14  # pixels
MOST_CHECKED = 500  # calibration images that are compared with the training images
BATCH_SIZE = 250
# A near copy's distance to its nearest training image is below this share of its mean distance to the next few.
NEAR_COPY_RATIO = 0.55
NEXT_NEIGHBOURS = 4
FALSE_ALARM_SHARE = 0.04  # up to this share of truly new images look like near copies
CHANCE_DEVIATIONS = 3  # standard errors that are allowed on top of that share


def require_fair_sample(path: Path) -> None:
    """Refuse labels from a review that is not a complete random sample, as they would hide some of the errors."""
    reviews = reviews_at(path)
    for review in reviews:
        reopen = f"Open its review once more, with --labelled {review.name} and --sample N"
        if review.damaged or review.is_sample is None:
            raise UserError(f"{review.name} has lost part of its record, so it may hide errors. {reopen}.")
        if not review.is_sample:
            raise UserError(
                f"{review.name} holds a review's unknowns, which cannot show the errors among the answers. "
                "Label a random sample instead: add --sample 500 to edl serve, with another --labelled folder."
            )
        if review.is_sample_of_cells:
            continue  # a cell without a label counts as wrong, so no error is hidden
        missing = review.decisions.keys() - review.filed_labels.keys() - review.unfiled_images.keys()
        if missing:
            raise UserError(
                f"{review.name} lacks the images of {len(missing):,} of its sample, such as emptied cells, words and "
                f"skips, so it cannot show the errors on those. {reopen}, which saves them."
            )
    if len({review.is_sample_of_cells for review in reviews}) > 1:
        raise UserError(f"{path} holds samples of cells and of single images. Calibrate on one kind.")


def require_new_images(run: RunFolder, data: Path | None, path: Path, images: Images) -> None:
    """Refuse the images from `path` if many are the run's training images, re-encoded or resized."""
    share = _share_of_near_copies(run, data, images)
    by_chance = CHANCE_DEVIATIONS * math.sqrt(FALSE_ALARM_SHARE / min(len(images), MOST_CHECKED))
    if share > FALSE_ALARM_SHARE + by_chance:
        raise UserError(
            f"At least {share:.0%} of the images of {path} look like near copies of the run's training images, so "
            "they cannot show its errors on new ones. Calibrate on images that it has never seen."
        )


def uncovered_classes_note(results: dict[str, Any]) -> list[str]:
    """Return a sentence on the classes that the guarantee does not cover, if any, from the calibration results."""
    absent = [name for name, each in results["classes"].items() if not each["images"]]
    return [f"It does not cover images of {first_few(absent, 10)}, as the calibration set had none."] if absent else []


def _share_of_near_copies(run: RunFolder, data: Path | None, images: Images) -> float:
    """Estimate the share of `images` that are near copies of the run's training or validation images.

    Checksums would miss an image that was compressed, resized or preprocessed again.
    """
    fitted = []
    with suppress(UserError):  # the run's data may have been deleted
        for each in run.lineage():
            dataset = reopen_dataset(each, data)
            fitted += [_thumbnails(part.images) for part in (dataset.train, dataset.valid) if len(part)]
    known = torch.cat(fitted).unique(dim=0) if fitted else torch.empty(0)
    if len(known) <= NEXT_NEIGHBOURS:
        return 0
    rows = torch.linspace(0, len(images) - 1, min(MOST_CHECKED, len(images))).long()
    distances = (
        torch.cdist(_thumbnails(select_rows(images, rows)), known).topk(1 + NEXT_NEIGHBOURS, largest=False).values
    )
    return float((distances[:, 0] < NEAR_COPY_RATIO * distances[:, 1:].mean(1)).double().mean())


def _thumbnails(images: Images) -> Tensor:
    """Return each image as a small grey vector with mean 0 and length 1, so that contrast does not matter."""
    parts = []
    for rows in torch.arange(len(images)).split(BATCH_SIZE):
        small = adaptive_avg_pool2d(to_unit(loaded(select_rows(images, rows))), THUMBNAIL_SIDE).mean(1).flatten(1)
        parts.append(normalize(small - small.mean(1, keepdim=True)))
    return torch.cat(parts)
