"""Accuracy, and u and the top probability of right and wrong predictions, in labml's tracker."""

from labml import tracker
from torch import Tensor, nn

from edl.core.opinion import Opinion
from edl.core.targets import as_examples


class TrackStatistics(nn.Module):
    """Adds `accuracy.`, `u.succ.`, `u.fail.`, `prob.succ.` and `prob.fail.`; the dot takes the tracker's namespace."""

    def __init__(self, *, prior: float = 1.0, ignore_index: int = -100) -> None:
        super().__init__()
        self.prior, self.ignore_index = prior, ignore_index

    def forward(self, evidence: Tensor, target: Tensor) -> None:
        examples = as_examples(evidence.detach(), target, self.ignore_index)
        opinion = Opinion(examples.evidence[examples.counted], self.prior)
        correct = opinion.evidence.argmax(-1) == examples.target[examples.counted].argmax(-1)
        track_splits(correct, opinion.uncertainty, opinion.probability.amax(-1))


def track_splits(correct: Tensor, uncertainty: Tensor, top_probability: Tensor) -> None:
    if len(correct):
        tracker.add("accuracy.", correct.float().mean().cpu())
    for outcome, chosen in (("succ", correct), ("fail", ~correct)):
        if chosen.any():  # the tracker turns an empty tensor into NaN
            tracker.add(f"u.{outcome}.", uncertainty[chosen].float().cpu())
            tracker.add(f"prob.{outcome}.", top_probability[chosen].float().cpu())
