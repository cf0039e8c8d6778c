"""What goes into labml's tracker, and the writers that take it to disk."""

from typing import Any

from labml import tracker
from labml.internal.tracker.writers import Writer

from edl.core.opinion import Opinion
from edl.core.prediction import Prediction
from edl.lab.statistics import track_splits
from edl.runs.folder import RunFolder
from edl.runs.options import Options
from edl.training.advice import share_without_evidence
from edl.training.objective import Observed


def declare_indicators() -> None:
    """Only what fits a terminal's line is printed."""
    tracker.set_scalar("*", False)
    for name in ("loss.train", "accuracy.train"):
        tracker.set_scalar(name, True)
    for name in ("u.*", "prob.*"):
        tracker.set_histogram(name, False)
    for name in ("loss.*", "accuracy.*", "kl_div_loss.*", "annealing_coef.*", "no_evidence.*"):
        tracker.set_scalar(name, False)


def track(namespace: str, observed: Observed, options: Options) -> None:
    prior = options["prior"]
    answer = Prediction.from_evidence(observed.evidence[None], observed.outputs[None], prior, options["uncertainty"])
    with tracker.namespace(namespace):
        tracker.add("loss.", observed.loss.mean())
        tracker.add("kl_div_loss.", observed.kl_div_loss.mean())
        tracker.add("no_evidence.", share_without_evidence(Opinion(observed.evidence, prior)))
        track_splits(answer.label == observed.labels, answer.uncertainty, answer.probabilities.amax(-1))


class MetricsWriter(Writer):
    """`metrics.jsonl`. labml's own file writer logs every raw value, writes bare NaN, and loses its tail."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.last: dict[str, float] = {}

    def write(self, *, global_step: int, indicators: dict[str, Any]) -> None:
        self.last = {name: entry.get_mean() for name, entry in sorted(indicators.items()) if not entry.is_empty()}
        self.folder.append_metrics({"step": global_step, **self.last})


class TensorBoardWriter(Writer):
    def __init__(self, folder: RunFolder, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Events past the checkpoint are hidden, as a resumed run writes them again.
        self.events = SummaryWriter(str(folder.path / "tensorboard"), purge_step=step + 1 if step else 0)

    def write(self, *, global_step: int, indicators: dict[str, Any]) -> None:
        for name, entry in indicators.items():
            if not entry.is_empty():
                self.events.add_scalar(name, entry.get_mean(), global_step)
                if name.startswith("u."):
                    self.events.add_histogram(f"histogram/{name}", entry.get_histogram(), global_step, bins="sqrt")

    def finish(self) -> None:
        self.events.close()
