"""Whether a calibration set can support a guarantee, and how far that guarantee reaches."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from edl.data.formats.entries import first_few
from edl.data.formats.reviews import reviews_at
from edl.data.images import Images, loaded, picked, to_unit
from edl.errors import UserError
from edl.runs.folder import RunFolder
from edl.runs.run_data import reopen_dataset

SKETCH_SIDE, LOOKED_AT, CHUNK = 14, 500, 250
# A near copy is this much nearer to one training image than to those that come next.
NEARER, NEXT_IMAGES = 0.55, 4
HONEST_NEAR_COPIES, CHANCE_DEVIATIONS = 0.04, 3  # up to that share of new images looks so, give or take chance


def require_fair_sample(path: Path) -> None:
    """Refuse a review's folder whose labels cannot show all of a model's errors."""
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
            continue  # where a cell without a label counts as wrong
        unseen = review.decisions.keys() - review.filed_labels.keys() - review.unfiled_images.keys()
        if unseen:
            raise UserError(
                f"{review.name} lacks the images of {len(unseen):,} of its sample, such as emptied cells, words and "
                f"skips, so it cannot show the errors on those. {reopen}, which saves them."
            )
    if len({review.is_sample_of_cells for review in reviews}) > 1:
        raise UserError(f"{path} holds samples of cells and of single images. Calibrate on one kind.")


def require_new_images(run: RunFolder, data: Path | None, path: Path, images: Images) -> None:
    """Refuse images, from `path`, of which many are the run's training images in another encoding or size."""
    share = _share_of_near_copies(run, data, images)
    by_chance = CHANCE_DEVIATIONS * math.sqrt(HONEST_NEAR_COPIES / min(len(images), LOOKED_AT))
    if share > HONEST_NEAR_COPIES + by_chance:
        raise UserError(
            f"At least {share:.0%} of the images of {path} look like near copies of the run's training images, so "
            "they cannot show its errors on new ones. Calibrate on images that it has never seen."
        )


def scope_of(results: dict[str, Any]) -> list[str]:
    """Say which classes a guarantee does not cover. `results` are the model's on the calibration images."""
    absent = [name for name, each in results["classes"].items() if not each["images"]]
    return [f"It does not cover images of {first_few(absent, 10)}, as there were none among those."] if absent else []


def _share_of_near_copies(run: RunFolder, data: Path | None, images: Images) -> float:
    """Checksums miss an image that was compressed, resized or prepared anew."""
    fitted = []
    with suppress(UserError):  # the images may be gone
        for each in run.lineage():
            dataset = reopen_dataset(each, data)
            fitted += [_sketches(dataset.train.images), _sketches(dataset.valid.images)]
    known = torch.cat(fitted).unique(dim=0) if fitted else torch.empty(0)
    if len(known) <= NEXT_IMAGES:
        return 0
    rows = torch.linspace(0, len(images) - 1, min(LOOKED_AT, len(images))).long()
    distances = torch.cdist(_sketches(picked(images, rows)), known).topk(1 + NEXT_IMAGES, largest=False).values
    return float((distances[:, 0] < NEARER * distances[:, 1:].mean(1)).double().mean())


def _sketches(images: Images) -> Tensor:
    """Small, grey and of one contrast."""
    parts = []
    for rows in torch.arange(len(images)).split(CHUNK):
        small = adaptive_avg_pool2d(to_unit(loaded(picked(images, rows))), SKETCH_SIDE).mean(1).flatten(1)
        parts.append(normalize(small - small.mean(1, keepdim=True)))
    return torch.cat(parts)
