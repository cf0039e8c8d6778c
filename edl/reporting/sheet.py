"""A contact sheet: each input, beside what the network saw and what it believes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from edl.files import write_atomically
from edl.formats.streams import Pixels
from edl.inference import Answers
from edl.reporting.rows import rows_of
from edl.reporting.style import BLUE, GREY, INK, WRONG, rendered, short, styled
from edl.reporting.tables import class_title

MOST_ENTRIES = 60
MOST_BARS = 10


class Entry(NamedTuple):
    source: str
    given: Image.Image
    seen: Pixels
    label: int
    unknown: bool
    uncertainty: float
    belief: Tensor
    candidates: list[str] | None


class Sheet:
    def __init__(self, class_names: list[str]) -> None:
        self.class_names = class_names
        self.entries: list[Entry] = []

    def add(self, answers: Answers) -> None:
        said = answers.prediction
        rows = rows_of([""] * len(said), said, self.class_names) if len(self.entries) < MOST_ENTRIES else iter(())
        inputs = (pair for block in answers.blocks for pair in zip(block.names(), block.images, strict=True))
        for index, (source, image) in zip(range(MOST_ENTRIES - len(self.entries)), inputs, strict=False):
            given = Image.fromarray(image).convert("RGB")
            given.thumbnail((200, 200))
            verdict = int(said.label[index]), bool(said.unknown[index]), float(said.uncertainty[index])
            self.entries.append(
                Entry(source, given, answers.seen[index], *verdict, said.belief[index], next(rows).get("candidates"))
            )

    def save(self, path: Path) -> None:
        columns = min(3, -(-len(self.entries) // 4))
        rows = -(-len(self.entries) // columns)
        with styled():
            figure = Figure((4.2 * columns, 1.3 * rows))
            for index, entry in enumerate(self.entries):
                row, column = divmod(index, columns)
                self._draw(figure, entry, (column / columns, 1 - (row + 1) / rows, 1 / columns, 1 / rows))
            write_atomically(path, rendered(figure, path.suffix.lower()[1:]))

    def _draw(self, figure: Figure, entry: Entry, cell: tuple[float, float, float, float]) -> None:
        left, bottom, width, height = cell
        given, seen, bars = (
            figure.add_axes((left + start * width, bottom + 0.17 * height, span * width, 0.62 * height))
            for start, span in ((0.03, 0.22), (0.26, 0.2), (0.49, 0.47))
        )
        for axes, image in ((given, np.asarray(entry.given)), (seen, entry.seen)):
            axes.imshow(image, cmap="gray", vmin=0, vmax=255)
            axes.set_axis_off()
        given.set_title(short(entry.source, 30), loc="left", fontsize=7, color=GREY, pad=3)
        shown = sorted(entry.belief.argsort(descending=True)[:MOST_BARS].tolist())
        names = [*(short(self.class_names[label], 7) for label in shown), "u"]
        bars.bar(
            range(len(names)), [*entry.belief[shown].tolist(), entry.uncertainty], color=[BLUE] * len(shown) + [WRONG]
        )
        bars.set(ylim=(0, 1), yticks=[])
        bars.set_xticks(range(len(names)), names, fontsize=6, rotation=30 if max(map(len, names)) > 2 else 0)
        bars.tick_params(length=0, pad=2)
        bars.grid(False)
        answer = "unknown" if entry.unknown else short(class_title(self.class_names[entry.label]))
        if entry.candidates is not None:
            answer += f" ({short(' or '.join(entry.candidates), 20) or 'no candidate'})"
        bars.set_title(
            f"{answer}   u {entry.uncertainty:.3f}", fontsize=8, pad=3, color=WRONG if entry.unknown else INK
        )
