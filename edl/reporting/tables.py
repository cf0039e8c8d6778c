"""Results as tables of text, for the terminal, Markdown, spreadsheets and pages."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable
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
    "other_classes": "classes that the model lacks",
}
TEST_ROWS = {
    "accuracy": ("Accuracy", ".2%", "higher", "The share whose best class is right, whether answered or not."),
    "coverage": ("Answered", ".2%", "higher", 'The share that is not called "unknown".'),
    "accuracy_when_answered": ("Accuracy when answered", ".2%", "higher", "The share of the answers that is right."),
    "among_candidates": ("Among the candidates", ".2%", "higher", "The share whose true class is a candidate."),
    "candidates": ("Candidates", ".2f", "near 1", "How many an image has, on average."),
    "u_right": ("Mean u when right", ".3f", "lower", "The uncertainty about images that it gets right."),
    "u_wrong": ("Mean u when wrong", ".3f", "higher", "The uncertainty about its mistakes."),
    "mistake_auroc": ("AUROC for mistakes", ".2%", "higher", "How often a mistake has more u than a right answer."),
    "aurc": ("Risk-coverage area", ".5f", "lower", "The error among answers, averaged over every threshold on u."),
    "ece": ("Calibration error (ECE)", ".2%", "lower", "The gap between top probability and accuracy, in 15 bins."),
    "nll": ("Negative log-likelihood", ".4f", "lower", "The mean of −ln p of the true class."),
    "brier": ("Brier score", ".4f", "lower", "The mean squared error of the probabilities."),
}
UNFAMILIAR_COLUMNS = {
    "auroc": "AUROC",
    "aupr_unfamiliar_positive": "AUPR",
    "fpr_at_95": "FPR at 95%",
    "unknown": "Unknown",
}
UNFAMILIAR_NOTE = (
    "AUROC is how often an unfamiliar image has more u than a test image; 50% is chance. AUPR is the mean precision of "
    "u in finding them. FPR at 95% is the share of them that passes the threshold that keeps 95% of test images. "
    "Lower is better for that, and higher for the rest."
)
LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "[": "{[}", "]": "{]}", "*": "{*}"},
}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    strong: frozenset[tuple[int, int]] = frozenset()  # the row and column of each cell in bold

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
        header, *rows = self._marked_up(lambda cell: re.sub(r"[\\|<>*`\[\]&]", r"\\\g<0>", cell), "__{}__")
        return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))

    def as_latex(self) -> str:
        """With the rules of the booktabs package."""
        cells = self._marked_up(lambda cell: cell.translate(str.maketrans(LATEX)), r"\textbf{{{}}}")
        header, *rows = (" & ".join(line) + r" \\" for line in cells)
        begin = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])

    def _marked_up(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        return [
            [
                (bold if (row, column) in self.strong else "{}").format(escape(printable(cell)))
                for column, cell in enumerate(line)
            ]
            for row, line in enumerate((self.header, *self.rows), -1)
        ]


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


def answered_counts(results: dict[str, Any]) -> tuple[int, int]:
    """How many were answered, and how many of those wrongly."""
    answered = round(results["test"]["coverage"] * results["test"]["images"])
    return answered, round(answered * (1 - results["test"]["accuracy_when_answered"])) if answered else 0


def summary_table(results: dict[str, Any]) -> Table:
    test, classes = results["test"], results.get("classes", {})
    count, (answered, wrong) = test["images"], answered_counts(results)
    rows = [
        ["Answered", share_of(answered, count)],
        ["Right when answered", share_of(answered - wrong, answered)],
        ["Uncertainty u", f"{shown(test['u_right'], '.3f')} when right, {shown(test['u_wrong'], '.3f')} when wrong"],
    ]
    sizes = [each["images"] for each in classes.values()] or [0]
    if max(sizes) > UNEVEN * min(sizes):
        by_recall = sorted(classes.items(), key=lambda item: item[1]["right"] / max(item[1]["images"], 1))
        rows += [
            [f"Recall of {class_title(name)}", share_of(each["right"], each["images"])] for name, each in by_recall[:20]
        ]
    return Table(["Test accuracy", share_of(round(test["accuracy"] * count), count)], rows)


def class_table(results: dict[str, Any]) -> Table:
    rows = [
        [
            class_title(name),
            share_of(each["right"], each["images"]),
            f"{each['answered'] / each['images']:.1%}",
            f"{each['answered_wrongly']:,}",
        ]
        for name, each in results["classes"].items()
        if each["images"]
    ]
    first = ["Length", "Wholly right"] if "of_numbers" in results else ["Class", "Recall: the share that is right"]
    return Table([*first, "Answered", "Answered wrongly"], rows)


def familiar_table(results: dict[str, Any], explained: bool = True) -> Table:
    test, width = results["test"], 4 if explained else 3
    rows = [
        [title, shown(test[key], form), *rest][:width] for key, (title, form, *rest) in TEST_ROWS.items() if key in test
    ]
    return Table([f"{test['images']:,} images", "", "Better is", "What it is"][:width], rows)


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


def suspects_table(rows: list[dict[str, Any]]) -> Table:
    cells = [
        [f"{row['suspicion']:.4f}", row["label"], "(no class)" if row["no_class"] else row["suggested"], row["source"]]
        for row in rows
    ]
    return Table(["suspicion", "label", "suggested", "source"], cells)
