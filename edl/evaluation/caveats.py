"""What a promise does not cover, as far as the images that it rests on can tell."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from edl.data.images import Images, loaded, picked, to_unit
from edl.errors import UserError
from edl.formats.choices import place_of
from edl.formats.entries import REVIEW_RECORD, first_few
from edl.runs.contents import reopen_dataset
from edl.runs.folder import RunFolder

SKETCH_SIDE, LOOKED_AT, CHUNK = 14, 500, 250
# A near copy is this much nearer to one training image than to those that come next.
NEARER, NEXT_IMAGES = 0.55, 4
MOST_NEAR_COPIES = 0.05


def caveats_of(run: RunFolder, data: Path | None, path: Path, images: Images, results: dict[str, Any]) -> list[str]:
    """`images` came from `path`, and `results` are the calibrated model's on them."""
    caveats = []
    record = place_of(path.expanduser()) / REVIEW_RECORD
    if record.exists() and not re.search(rb'"is_sample":\s*true', record.read_bytes()):
        caveats.append("Those were a review's unknowns, so it does not cover pictures as they usually come.")
    if results.get("of_numbers"):
        return caveats
    if absent := [name for name, each in results["classes"].items() if not each["images"]]:
        caveats.append(f"It does not cover images of {first_few(absent, 10)}, as there were none among those.")
    share = _share_of_near_copies(run, data, images)
    if share > MOST_NEAR_COPIES:
        caveats.append(
            f"At least {share:.0%} of those look like near copies of its training images, so it may not hold for "
            "new ones. Calibrate on pictures that it has never seen."
        )
    return caveats


def _share_of_near_copies(run: RunFolder, data: Path | None, images: Images) -> float:
    """Checksums miss a picture that was compressed, resized or prepared anew."""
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
