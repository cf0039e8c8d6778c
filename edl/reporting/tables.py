"""Results as tables of text, for the terminal, Markdown, spreadsheets and pages."""

import csv
import io
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from edl.core.intervals import wilson_interval
from edl.errors import printable

FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")
UNEVEN = 1.5  # times as many images in one class as in another
SET_TITLES = {
    "fashion_mnist": "Fashion-MNIST",
    "notmnist": "notMNIST",
    "mnist": "MNIST",
    "left_out_classes": "left-out classes",
}
TEST_ROWS = {
    "accuracy": ("Accuracy", ".2%"),
    "coverage": ("Answered at the saved threshold", ".2%"),
    "accuracy_when_answered": ("Accuracy when answered", ".2%"),
    "u_right": ("Mean u when right", ".3f"),
    "u_wrong": ("Mean u when wrong", ".3f"),
    "mistake_auroc": ("AUROC for spotting its mistakes", ".2%"),
    "aurc": ("Area under the risk-coverage curve", ".5f"),
    "ece": ("Calibration error (ECE, 15 bins)", ".2%"),
    "nll": ("Negative log-likelihood", ".4f"),
    "brier": ("Brier score", ".4f"),
}
UNFAMILIAR_COLUMNS = {
    "auroc": "AUROC",
    "aupr_unfamiliar_positive": "AUPR",
    "fpr_at_95": "FPR at 95%",
    "unknown": "Unknown",
}
UNFAMILIAR_NOTE = (
    "AUPR counts the unfamiliar images as positive. FPR at 95% is the share of them that passes "
    "the threshold that keeps 95% of test images."
)


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]

    def as_text(self) -> str:
        from rich import console, table

        grid = table.Table(*map(printable, self.header), box=None, pad_edge=False)
        for row in self.rows:
            grid.add_row(*map(printable, row))
        # Wide enough that no figure is ever cut, and plain, since names are the user's.
        plain = console.Console(width=10_000, color_system=None, markup=False, emoji=False, force_jupyter=False)
        with plain.capture() as captured:
            plain.print(grid)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())

    def as_markdown(self) -> str:
        lines = [
            [re.sub(r"[\\|<>*`\[\]&]", r"\\\g<0>", printable(cell)) for cell in row]
            for row in (self.header, *self.rows)
        ]
        return "\n".join(f"| {' | '.join(line)} |" for line in (lines[0], ["---"] * len(self.header), *lines[1:]))


def csv_line(cells: Iterable[object]) -> str:
    """Numbers stay numbers; text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in cells)
    return buffer.getvalue().removesuffix("\r\n")


def shown(value: float | None, form: str) -> str:
    return "n/a" if value is None or math.isnan(value) else format(value, form)


def set_title(name: str) -> str:
    return SET_TITLES.get(name, name)


def class_title(name: str) -> str:
    """In quotes where it could be taken for a refusal."""
    return f'"{printable(name)}"' if name.strip().lower() == "unknown" else printable(name)


def share_of(hits: int, count: int) -> str:
    if not count:
        return "n/a (no images)"
    low, high = wilson_interval(hits, count)
    return f"{hits / count:.2%} ({hits:,} of {count:,}; 95% interval {100 * low:.1f} to {high:.1%})"


def summary_table(results: dict[str, Any]) -> Table:
    test, classes = results["test"], results.get("classes", {})
    count, answered = test["images"], round(test["coverage"] * test["images"])
    rows = [
        ["Answered", share_of(answered, count)],
        [
            "Right when answered",
            share_of(round((test["accuracy_when_answered"] or 0) * answered) if answered else 0, answered),
        ],
        ["Uncertainty u", f"{shown(test['u_right'], '.3f')} when right, {shown(test['u_wrong'], '.3f')} when wrong"],
    ]
    sizes = [each["images"] for each in classes.values()] or [0]
    if max(sizes) > UNEVEN * min(sizes):
        by_recall = sorted(classes.items(), key=lambda item: item[1]["right"] / max(item[1]["images"], 1))
        rows += [
            [f"Recall of {class_title(name)}", share_of(each["right"], each["images"])] for name, each in by_recall[:20]
        ]
    return Table(["Test accuracy", share_of(round(test["accuracy"] * count), count)], rows)


def familiar_table(results: dict[str, Any]) -> Table:
    rows = [[title, shown(results["test"][key], form)] for key, (title, form) in TEST_ROWS.items()]
    return Table([f"Test set, {results['test']['images']:,} images", ""], rows)


def unfamiliar_table(results: dict[str, Any]) -> Table:
    rows = [
        [
            set_title(name),
            *(shown(figures[key], ".2%") for key in UNFAMILIAR_COLUMNS),
            shown(figures["median_u"], ".3f"),
        ]
        for name, figures in results.get("unfamiliar", {}).items()
    ]
    return Table(["Unfamiliar set", *UNFAMILIAR_COLUMNS.values(), "Median u"], rows)
