"""Checking a caller's evidence and target, and converting both to one layout with the classes last."""

from typing import NamedTuple

import torch
from torch import Tensor

from edl.core.opinion import NEGATIVE_EVIDENCE, precise
from edl.errors import UserError


class Examples(NamedTuple):
    evidence: Tensor  # [..., K]
    target: Tensor  # [..., K], one-hot or probabilities
    counted: Tensor  # [...], false where the target is ignored
    from_indices: bool  # whether the target was given as class indices


def as_examples(evidence: Tensor, target: Tensor, ignore_index: int = -100, validate: bool = True) -> Examples:
    """Check and convert the shapes that `cross_entropy` accepts: evidence [K], [B, K] or [B, K, ...]."""
    class_dim = min(1, evidence.ndim - 1)
    if evidence.ndim == 0 or evidence.shape[class_dim] < 2:
        raise UserError(
            f"Evidence of shape {list(evidence.shape)} has fewer than two classes. "
            "Give the network one output per class: two for a binary task."
        )
    from_indices = target.shape != evidence.shape
    evidence = precise(evidence).movedim(class_dim, -1)
    n_classes = evidence.shape[-1]
    if validate and (evidence < 0).any():
        raise UserError(NEGATIVE_EVIDENCE)

    if not from_indices:
        target = target.to(evidence.dtype).movedim(class_dim, -1)
        if validate and not ((target >= 0).all() and ((target.sum(-1) - 1).abs() < 0.01).all()):
            raise UserError("Each target must be one-hot, or probabilities that sum to 1; multi-hot is not supported.")
        return Examples(evidence, target, torch.ones_like(target[..., 0], dtype=torch.bool), from_indices)

    if target.shape != evidence.shape[:-1] or target.is_floating_point():
        raise UserError(
            f"A {target.dtype} target of shape {list(target.shape)} does not fit the evidence. Give integer class "
            f"indices of shape {list(evidence.shape[:-1])}, or a one-hot target of the evidence's shape."
        )
    target = target.long()
    counted = target != ignore_index
    if validate and (counted & ((target < 0) | (target >= n_classes))).any():
        raise UserError(f"A class index is out of range: with {n_classes} classes they run from 0 to {n_classes - 1}.")
    one_hot = torch.zeros_like(evidence).scatter_(-1, (target * counted).unsqueeze(-1), 1.0)
    return Examples(evidence, one_hot, counted, from_indices)
