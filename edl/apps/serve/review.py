"""The state of a review: which image comes next, and what the person has decided."""

from typing import Any

from edl.apps.numbers.alphabet import FIGURES, MARKS
from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.tables.spreadsheets import Grid, GridCell, note_on_text_columns
from edl.apps.serve.label_store import LabelStore
from edl.apps.serve.page_views import data_address
from edl.apps.serve.review_queue import ReviewQueue, ReviewSource
from edl.console import warn
from edl.data.formats.reviews import Decision
from edl.data.formats.selector import path_without_names
from edl.errors import UserError
from edl.evaluation.reports.rows import Row
from edl.models.predictor import Predictor


def open_store(batch: ReviewSource) -> LabelStore:
    """Check a review's paths, and open the folder for its labels."""
    images, labelled = batch.images.resolve(), batch.labelled.resolve()
    if images.is_relative_to(labelled) or labelled.is_relative_to(images):
        raise UserError("--labelled and --review overlap, and the originals must stay apart. Choose another folder.")
    if not path_without_names(batch.images).exists():
        raise UserError(f"--review {batch.images} does not exist. Check the path.")
    store = LabelStore(batch.labelled, bool(batch.sample), can_place=batch.is_of_pages)
    for loss in store.losses:
        warn(loss)
    return store


class Review:
    """A person's review of a batch's unknowns, or of a random sample of its images or its tables' cells."""

    def __init__(self, model: Predictor | NumberReader, batch: ReviewSource) -> None:
        self.batch, self.class_names = batch, model.class_names
        self.takes_numbers = isinstance(model, NumberReader)
        self.store = open_store(batch)
        self.queue = ReviewQueue(model, batch, self.store)
        self.unknowns = self.queue.sources
        # By key, the browser tab that made each decision. Any tab may undo one from before this server started.
        self.tabs: dict[str, str] = {}
        self.reopened: set[str] = set()  # skipped images that come up again; the skips stay on disk until replaced

    @property
    def notes(self) -> list[str]:
        """Warnings for the person: files that yielded nothing, and labels that are lost or match no cell."""
        return self.store.losses + self.queue.notes

    def state(self, tab: str) -> dict[str, Any]:
        """Return what a browser tab shows: the counts, the next image, and the decision that it can undo."""
        unlabelled = [key for key in self.unknowns if self._label_of(key) is None]
        skipped = {key for key in unlabelled if self._decision_on(key) and key not in self.reopened}
        current: Row | None = None
        key = next((key for key in unlabelled if key not in skipped), None)
        if key:
            image = data_address(self.queue.png(key))
            current = {"image": image, **self.queue.view(key), "key": key, "source": self.unknowns[key]}
        last_key, last = self._last(tab), None
        if last_key:
            label = self._label_of(last_key)
            last = "skipped" if label is None else (label or "empty")
        return {
            "images": self.queue.count,
            "unknown": len(self.unknowns),
            "labelled": len(self.unknowns) - len(unlabelled),
            "skipped": len(skipped),
            "current": current,
            "added": [] if self.takes_numbers else sorted(self.store.filed_labels() - set(self.class_names)),
            "last": last,
            "last_key": last_key,
            "filed": len(self.store.images),
        }

    def decide(self, key: str, label: str | None, tab: str) -> None:
        """Save a label as it was typed. A label of None skips the image."""
        if key not in self.unknowns or self._label_of(key) is not None:
            raise UserError("That image is not waiting for a label, perhaps because another page gave it one. Reload.")
        is_filed = label is not None and self._is_learnable(label)
        origin = {"source": self.unknowns[key], "stack": self.batch.stack, "places": self.queue.places.get(key, [])}
        self.store.save(key, label, self.queue.png(key), is_filed, rank=self.queue.ranks[key], **origin)
        skipped_as = self.queue.decided_as.pop(key, key)
        if skipped_as != key and skipped_as in self.store.decisions:
            self.store.remove(skipped_as)
        self.reopened.discard(key)
        self.tabs[key] = tab

    def undo(self, tab: str, shown_key: str | None = None) -> None:
        """Undo this tab's last decision. `shown_key` identifies the decision that its page offers to undo."""
        key = self._last(tab)
        if shown_key and shown_key != key:
            raise UserError("That step was already undone, perhaps on another page. Reload.")
        if key:
            self.store.remove(self.queue.decided_as.pop(key, key))

    def reopen_skipped(self) -> None:
        self.reopened = {key for key in self.unknowns if self._decision_on(key) and self._label_of(key) is None}

    def corrected_grids(self) -> list[Grid]:
        """Return the tables, with the person's labels in place of the model's readings."""
        grids = []
        for grid, keys in self.queue.grids:
            labels = {place: self._label_of(key) for place, key in keys.items()}
            corrections = {place: GridCell(label) for place, label in labels.items() if label is not None}
            grids.append(grid._replace(entries=grid.entries | corrections))
        return grids

    def note_on_workbook(self) -> str:
        return note_on_text_columns(self.corrected_grids())

    def _is_learnable(self, label: str) -> bool:
        """Return whether a label can be trained on, and so gets a folder. Refuse one that makes no sense."""
        if not self.takes_numbers:
            if not label.strip():
                raise UserError("A class needs a name.")
            return True
        if not (FIGURES.fullmatch(label) or self.batch.is_of_pages):
            raise UserError(
                f"A label needs digits, and may have {' '.join(MARKS)} too. Skip an image of anything else."
            )
        return bool(FIGURES.fullmatch(label))

    def _decision_on(self, key: str) -> Decision | None:
        return self.store.decisions.get(self.queue.decided_as.get(key, key))

    def _label_of(self, key: str) -> str | None:
        decision = self._decision_on(key)
        return decision.label if decision else None

    def _last(self, tab: str) -> str | None:
        """Return the key of the latest decision that this tab may undo."""
        orders = {}
        for key in self.unknowns:
            decision = self._decision_on(key)
            if decision and key not in self.reopened and self.tabs.get(key, tab) == tab:
                orders[key] = decision.order
        return max(orders, key=orders.__getitem__, default=None)
