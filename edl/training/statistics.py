"""Accuracy, and u and the top probability of right and wrong predictions, in labml's tracker."""

from abc import ABC, abstractmethod

import torch
from labml import tracker
from torch import Tensor, nn

from edl.core.losses import STATISTICS
from edl.core.opinion import Opinion, prediction_from
from edl.core.targets import as_examples
from edl.training.ranks import Ranks
from edl.training.session import ClassifierSession


class TrackStatistics(nn.Module):
    """Tracks `accuracy.`, `u.succ.`, `u.fail.`, `prob.succ.` and `prob.fail.`.

    labml appends the tracker's namespace, such as `train`, after the final dot.
    """

    def __init__(self, *, prior: float = 1.0, ignore_index: int = -100) -> None:
        super().__init__()
        self.prior, self.ignore_index = prior, ignore_index

    def forward(self, evidence: Tensor, target: Tensor) -> None:
        examples = as_examples(evidence.detach(), target, self.ignore_index)
        opinion = Opinion(examples.evidence[examples.counted], self.prior)
        correct = opinion.evidence.argmax(-1) == examples.target[examples.counted].argmax(-1)
        _track_by_outcome(correct, opinion.uncertainty, opinion.probability.amax(-1))


class Statistics(ABC):
    """Collects tensors over several steps and all ranks, since reading them at each step would synchronise the GPU."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.batches: list[dict[str, Tensor]] = []

    def keep(self, values: dict[str, Tensor]) -> None:
        self.batches.append({name: torch.atleast_1d(value.detach()) for name, value in values.items()})

    def pooled(self) -> dict[str, Tensor]:
        """Return all that every rank has kept since the last call."""
        own = _joined(self.batches)
        self.batches.clear()
        return _joined(self.ranks.gather(own))

    @abstractmethod
    def add_to_tracker(self, namespace: str) -> None:
        """Summarise what was kept, under `train` or `valid`."""


class BatchStatistics(Statistics):
    """Tracks what `TrackStatistics` does, for a classifier's run.

    Each keyword is tracked too: a tensor by its mean, and a plain number by its last value in training.
    """

    def __init__(self, session: ClassifierSession) -> None:
        super().__init__(session.ranks)
        self.session = session
        self.numbers: dict[str, float] = {}

    def __call__(self, outputs: Tensor, opinion: Opinion, target: Tensor, **others: Tensor | float) -> None:
        values = {"outputs": outputs, "evidence": opinion.evidence, "target": target, **others}
        self.numbers = {name: value for name, value in others.items() if not isinstance(value, Tensor)}
        self.keep({name: value for name, value in values.items() if isinstance(value, Tensor)})

    def add_to_tracker(self, namespace: str) -> None:
        pooled = self.pooled()
        outputs, evidence, target = pooled.pop("outputs"), pooled.pop("evidence"), pooled.pop("target")
        options = self.session.options
        opinion = Opinion(evidence, options.prior)
        prediction = prediction_from(evidence[None], outputs[None], options.prior, options.uncertainty)
        pooled |= {name: statistic(opinion, target) for name, statistic in STATISTICS.items()}
        means = {name: values.double().mean().item() for name, values in pooled.items()}
        if namespace == "train":
            means |= self.numbers
        means["no_evidence"] = opinion.is_vacuous.double().mean().item()
        correct = prediction.label == target.argmax(-1)
        track(namespace, means, correct, prediction.uncertainty, prediction.probabilities.amax(-1))


def track(namespace: str, means: dict[str, float], correct: Tensor, u: Tensor, top_probability: Tensor) -> None:
    """Add these means to the tracker, with accuracy, and u and the top probability of right and wrong predictions."""
    with tracker.namespace(namespace):
        for name, value in means.items():
            tracker.add(f"{name}.", value)
        _track_by_outcome(correct, u, top_probability)


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Concatenate the tensors of the same name, on the CPU."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: torch.cat([part[name] for part in parts if name in part]).cpu() for name in names}


def _track_by_outcome(correct: Tensor, uncertainty: Tensor, top_probability: Tensor) -> None:
    if len(correct):
        tracker.add("accuracy.", correct.float().mean().cpu())
    for outcome, chosen in (("succ", correct), ("fail", ~correct)):
        if chosen.any():  # the tracker turns an empty tensor into NaN
            tracker.add(f"u.{outcome}.", uncertainty[chosen].float().cpu())
            tracker.add(f"prob.{outcome}.", top_probability[chosen].float().cpu())
