"""Finding the 8-bit images, and the normalisation, behind the tensors that a Dataset gives to a user's network."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from edl.data.loading.torch_datasets import Normalisation, normalisation_of, require_within_limit, visit_items
from edl.data.preprocessing.resize import MAX_SIDE
from edl.errors import UserError

ROUNDING = 0.05  # how far a value may lie from a grey level, or outside 0 to 255, and still count as that level
BATCH_SIZE = 256
TENSOR_REQUIREMENT = (
    "Give the Dataset that your network is tested on: (tensor [C, H, W], class index) at each index, "
    f"with 1 or 3 channels, and one size of at most {MAX_SIDE} × {MAX_SIDE}."
)
NORMALISATION_CURE = "Use 8-bit images, and end the Dataset's transform with ToTensor() and Normalize()."


class NetworkInputs(NamedTuple):
    tensors: Tensor  # [N, C, H, W], as the Dataset gave them
    labels: Tensor
    pixels: Tensor  # uint8 [N, H, W] or [N, H, W, 3]
    normalisation: Normalisation  # turns those pixels, on a scale of 0 to 1, back into the tensors
    is_rounded: bool  # whether it does so only roughly, as the tensors lie between grey levels


def network_inputs(dataset: Any) -> NetworkInputs:
    """Read a Dataset of tensors and class indices."""
    tensors, labels = _tensors_and_labels(dataset)
    normalisation = _normalisation_behind(tensors, normalisation_of(dataset))
    batches = [_levels(batch, normalisation).round().clamp(0, 255).byte() for batch in tensors.split(BATCH_SIZE)]
    pixels = torch.cat(batches).movedim(1, -1).squeeze(-1).contiguous()
    return NetworkInputs(tensors, labels, pixels, normalisation, not _are_grey_levels(tensors, normalisation))


def _tensors_and_labels(dataset: Any) -> tuple[Tensor, Tensor]:
    tensors = torch.empty(0)
    labels: list[int] = []

    def add(item: Any, name: str) -> None:
        nonlocal tensors
        image, label = item
        if not isinstance(image, Tensor):
            raise UserError(f"{name} has a {type(image).__name__}, not a tensor. {TENSOR_REQUIREMENT}")
        if not labels and image.ndim == 3 and len(image) in (1, 3) and max(image.shape) <= MAX_SIDE:
            require_within_limit(dataset, len(dataset) * image.numel())
            tensors = torch.empty(len(dataset), *image.shape)
        if image.shape != tensors.shape[1:]:
            raise UserError(f"{name} has the shape {list(image.shape)}. {TENSOR_REQUIREMENT}")
        if not image.isfinite().all() or int(label) != label or label < 0:
            raise UserError(f"{name} has a value that is not finite, or the label {label}. {TENSOR_REQUIREMENT}")
        tensors[len(labels)] = image
        labels.append(int(label))

    visit_items(dataset, add)
    return tensors, torch.tensor(labels)


def _normalisation_behind(tensors: Tensor, declared: Normalisation | None) -> Normalisation:
    """Return the normalisation of pixels from 0 to 1 that gives these tensors, or refuse them.

    If the Dataset declares none that fits, it is deduced, but only where the values lie on exactly 256 levels.
    """
    ones = torch.ones(tensors.shape[1], 1, 1)
    mean, deviation = declared or (0 * ones, ones)
    if len(mean) not in (1, len(ones)):
        raise UserError(f"The Dataset's Normalize has {len(mean)} channels, and its images {len(ones)}. Match them.")
    lowest, highest = tensors.amin((0, 2, 3)).view(-1, 1, 1), tensors.amax((0, 2, 3)).view(-1, 1, 1)

    of_unit_range = Normalisation(mean * ones, deviation * ones)
    extremes = _levels(torch.stack([lowest, highest]), of_unit_range)
    if extremes.min() > -ROUNDING and extremes.max() < 255 + ROUNDING:
        return of_unit_range
    of_byte_range = Normalisation(mean * ones / 255, deviation * ones / 255)
    deduced = Normalisation(-lowest / (highest - lowest), 1 / (highest - lowest))
    for normalisation in (of_byte_range, deduced):
        if _are_grey_levels(tensors, normalisation):
            return normalisation
    raise UserError(
        f"The Dataset's values, from {float(lowest.min()):.3g} to {float(highest.max()):.3g}, are not those of "
        f"normalised pixels, so new images could not be given to the network in the same way. {NORMALISATION_CURE}"
    )


def _levels(tensors: Tensor, normalisation: Normalisation) -> Tensor:
    return 255 * normalisation.undone(tensors)


def _are_grey_levels(tensors: Tensor, normalisation: Normalisation) -> bool:
    for batch in tensors.split(BATCH_SIZE):
        levels = _levels(batch, normalisation)
        if not ((levels - levels.round().clamp(0, 255)).abs() < ROUNDING).all():
            return False
    return True
