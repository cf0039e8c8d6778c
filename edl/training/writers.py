"""The writers that take labml's tracker to disk."""

from typing import Any

from labml import tracker
from labml.internal.tracker import tracker_singleton
from labml.internal.tracker.writers import Writer

from edl.runs.folder import RunFolder
from edl.training.session import Session


def attach_writers(session: Session, step: int) -> "MetricsWriter":
    """Set up the tracker to write from `step` on, which is above 0 in a resumed run. Only the first rank writes."""
    tracker.set_scalar("*", False)
    for name in ("u.*", "prob.*"):
        tracker.set_histogram(name, False)
    tracker.set_global_step(step)
    metrics = MetricsWriter(session.folder)
    if session.ranks.is_first:
        session.folder.rewind_metrics(step)
        tracker_singleton().add_writer(metrics)
        if session.options.tensorboard:
            tracker_singleton().add_writer(TensorBoardWriter(session.folder, step))
    return metrics


class MetricsWriter(Writer):
    """Writes `metrics.jsonl`. labml's file writer logs every raw value, writes bare NaN and loses its last lines."""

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
