"""Results as tables of text, for the terminal, Markdown, spreadsheets and pages."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from edl.core.intervals import wilson_interval
from edl.errors import printable

TEXT_WIDTH = 100  # in characters
U_FORMAT = "#.3g"  # significant digits, as u spans many orders of magnitude
# The start of a cell that a spreadsheet would run as a formula. A signed number is not one.
FORMULA = re.compile(r"(?![+-][\d.,]*\Z)(\s*[=+\-@]|[\t\r])")
IMBALANCE_RATIO = 1.5  # classes are imbalanced if the largest is more than this many times the smallest
MOST_RECALLS = 20  # rows in the summary of a run with imbalanced classes
SET_TITLES = {
    "fashion_mnist": "Fashion-MNIST",
    "notmnist": "notMNIST",
    "mnist": "MNIST",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "svhn": "SVHN",
    "left_out_classes": "left-out classes",
    "other_classes": "classes that the model lacks",
}
BASELINES = {"top_probability": "top probability (MSP)", "energy": "energy", "mahalanobis": "Mahalanobis distance"}
# The Dirichlet's measures, which are attributes of `Opinion`.
MEASURES = {
    name: name.replace("_", " ")
    for name in ("entropy", "expected_entropy", "mutual_information", "differential_entropy", "dissonance")
}
OTHER_SCORES = MEASURES | BASELINES  # what images can be ranked by, besides u
REJECTIONS = {
    "threshold": "u above the threshold",
    "no_evidence": "no evidence for any class",
    "doubt": "too much doubt about the top class",
}
NOTABLE_REJECTIONS = 0.01  # the share of images that the other tests must reject for the summary to list them
# Each metric's title, number format, better direction and definition.
TEST_ROWS = {
    "accuracy": ("Accuracy", ".2%", "higher", "The share whose top class is right, whether answered or not."),
    "coverage": ("Coverage", ".2%", "higher", 'The share that is answered, rather than called "unknown".'),
    "accuracy_when_answered": ("Selective accuracy", ".2%", "higher", "The accuracy on the images that are answered."),
    "among_candidates": ("Conformal set coverage", ".2%", "higher", "The share whose true class is a candidate."),
    "candidates": ("Mean conformal set size", ".2f", "near 1", "The number of candidates for an image, on average."),
    "u_right": ("Mean u when right", U_FORMAT, "lower", "The uncertainty on images that are classified correctly."),
    "u_wrong": ("Mean u when wrong", U_FORMAT, "higher", "The uncertainty on images that are misclassified."),
    "mistake_auroc": ("Misclassification AUROC", ".2%", "higher", "How often an error has more u than a right answer."),
    "aurc": ("Risk-coverage area (AURC)", ".5f", "lower", "The selective error, averaged over every threshold on u."),
    "ece": ("Calibration error (ECE)", ".2%", "lower", "The gap between top probability and accuracy, in 15 bins."),
    "nll": ("Negative log-likelihood", ".4f", "lower", "The mean of −ln p of the true class."),
    "brier": ("Brier score", ".4f", "lower", "The mean squared error of the probabilities."),
}
OOD_NOTE = (
    "AUROC is how often an out-of-distribution (OOD) image has more u than a test image; 50% is chance. AUPR-In is "
    "the average precision with the test images as positives, and AUPR-Out with the OOD images. FPR95, the FPR at 95% "
    "TPR, is the share of OOD images accepted at the threshold that accepts 95% of the test images. Lower is better "
    "for FPR95, and higher for the rest."
)
LATEX_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*"}
LATEX_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "×": r"$\times$"}
LATEX_ESCAPES |= {"↑": r"$\uparrow$", "↓": r"$\downarrow$"}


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
        # Wide enough that no number is truncated. No markup, since the user's names may look like it.
        plain = console.Console(width=10_000, color_system=None, markup=False, emoji=False, force_jupyter=False)
        with plain.capture() as captured:
            plain.print(grid)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())

    def as_markdown(self) -> str:
        header, *rows = self._marked_up(escaped_markdown, "__{}__")
        return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))

    def as_latex(self) -> str:
        """Return a LaTeX tabular, which needs the booktabs package."""
        cells = self._marked_up(lambda cell: cell.translate(str.maketrans(LATEX_ESCAPES)), r"\textbf{{{}}}")
        header, *rows = (" & ".join(line) + r" \\" for line in cells)
        begin = rf"\begin{{tabular}}{{l{'c' * (len(self.header) - 1)}}}"
        return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])

    def _marked_up(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """Return the header and the rows with every cell escaped, and the strong cells formatted with `bold`."""
        lines = [[escape(printable(cell)) for cell in line] for line in (self.header, *self.rows)]
        for row, column in self.strong:
            lines[row + 1][column] = bold.format(lines[row + 1][column])
        return lines


def escaped_markdown(text: str) -> str:
    return re.sub(r"[\\|<>*`\[\]&]", r"\\\g<0>", printable(text))


def csv_line(cells: Iterable[object]) -> str:
    """Return one CSV row. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in cells)
    return buffer.getvalue().removesuffix("\r\n")


def paragraph(*sentences: str) -> str:
    """Join sentences and wrap them for the terminal."""
    return textwrap.fill(printable(" ".join(sentences)), TEXT_WIDTH, break_long_words=False, break_on_hyphens=False)


def format_number(value: float | None, number_format: str) -> str:
    """Format a number, or return "n/a" for None or NaN."""
    return "n/a" if value is None or math.isnan(value) else format(value, number_format)


def set_title(name: str) -> str:
    return SET_TITLES.get(name, name)


def class_title(name: str) -> str:
    """Return a class's name for display. A class named "unknown" is quoted, to tell it from an abstention."""
    return f'"{printable(name)}"' if name.strip().lower() == "unknown" else printable(name)


def interval_of(hits: int, count: int) -> str:
    low, high = wilson_interval(hits, count)
    return f"95% interval {100 * low:.1f} to {high:.1%}"


def format_share(hits: int, count: int) -> str:
    """Format a share with its counts and its 95% Wilson interval."""
    return f"{hits / count:.2%} ({hits:,} of {count:,}; {interval_of(hits, count)})" if count else "n/a (no images)"


def answered_counts(results: dict[str, Any]) -> tuple[int, int]:
    """Return the number of test images that were answered, and the number answered wrongly."""
    answered = round(results["test"]["coverage"] * results["test"]["images"])
    wrong = round(answered * (1 - results["test"]["accuracy_when_answered"])) if answered else 0
    return answered, wrong


def summary_table(results: dict[str, Any]) -> Table:
    """Return the short table that is printed at the end of training."""
    test = results["test"]
    count = test["images"]
    answered, wrong = answered_counts(results)
    rows = [
        ["Coverage", format_share(answered, count)],
        ["Selective accuracy", format_share(answered - wrong, answered)],
        [
            "Uncertainty u",
            ", ".join(f"{format_number(test[f'u_{kind}'], U_FORMAT)} when {kind}" for kind in ("right", "wrong")),
        ],
    ]
    return Table(["Test accuracy", format_share(round(test["accuracy"] * count), count)], rows)


def rejection_rows(results: dict[str, Any]) -> list[list[str]]:
    """Return a row for `summary_table` on which test rejected the unknowns, unless it was the threshold alone."""
    counts = results.get("unknown_because", {})
    if sum(counts.values()) - counts.get("threshold", 0) <= NOTABLE_REJECTIONS * results["test"]["images"]:
        return []
    return [["Unknown", ", ".join(f"{counts[key]:,} for {title}" for key, title in REJECTIONS.items() if counts[key])]]


def ood_rows(results: dict[str, Any]) -> list[list[str]]:
    """Return a row for `summary_table` on the classes that were left out of training, if any."""
    metrics = results.get("unfamiliar", {}).get("left_out_classes")
    if not metrics:
        return []
    return [["Left-out classes", f"AUROC {metrics['auroc']:.2%}, {metrics['unknown']:.2%} unknown"]]


def recall_rows(results: dict[str, Any]) -> list[list[str]]:
    """Return rows for `summary_table` with the lowest recalls, if the classes are imbalanced."""
    classes = results.get("classes", {})
    sizes = [each["images"] for each in classes.values()]
    if not sizes or max(sizes) <= IMBALANCE_RATIO * min(sizes):
        return []
    by_recall = sorted(classes.items(), key=lambda item: item[1]["right"] / max(item[1]["images"], 1))
    rows = []
    for name, each in by_recall[:MOST_RECALLS]:
        rows.append([f"Recall of {class_title(name)}", format_share(each["right"], each["images"])])
    return rows


def class_table(results: dict[str, Any], kind: str = "Class", right: str = "Recall") -> Table:
    """Return a row for each class that has test images. `kind` and `right` title the first two columns."""
    rows = []
    for name, each in results["classes"].items():
        if each["images"]:
            recall, answered = format_share(each["right"], each["images"]), each["answered"] / each["images"]
            rows.append([class_title(name), recall, f"{answered:.1%}", f"{each['answered_wrongly']:,}"])
    return Table([kind, right, "Coverage", "Accepted errors"], rows)


def metrics_table(results: dict[str, Any], explained: bool = True) -> Table:
    """Return the test metrics, each with its definition if `explained`."""
    test = results["test"]
    lines = [[f"{test['images']:,} images", "", "Better is", "What it is"]]
    for key, (title, number_format, better, meaning) in TEST_ROWS.items():
        if key in test:
            lines.append([title, format_number(test[key], number_format), better, meaning])
    if not explained:
        lines = [line[:-1] for line in lines]
    return Table(lines[0], lines[1:])


def ood_table(results: dict[str, Any]) -> Table:
    rows = []
    for name, metrics in results["unfamiliar"].items():
        keys = ("auroc", "aupr_familiar_positive", "aupr_unfamiliar_positive", "fpr_at_95", "unknown")
        shares = [format_number(metrics[key], ".2%") for key in keys]
        rows.append([set_title(name), *shares, format_number(metrics["median_u"], U_FORMAT)])
    return Table(["OOD set", "AUROC", "AUPR-In", "AUPR-Out", "FPR95", "Unknown", "Median u"], rows)


def ranking_table(results: dict[str, Any]) -> Table:
    """Return the AUROC for misclassifications and for each OOD set, by u and by each other score."""
    rows = []
    for suffix, title in ranking_suffixes().items():
        aurocs = [results["test"].get(f"mistake_auroc{suffix}")]
        aurocs += [metrics.get(f"auroc{suffix}") for metrics in results["unfamiliar"].values()]
        rows.append([title, *(format_number(each, ".2%") for each in aurocs)])
    return Table(["AUROC, ranked by", "Misclassification", *map(set_title, results["unfamiliar"])], rows)


def ranking_suffixes() -> dict[str, str]:
    """Return the title of u and of each other score, by the ending of its AUROC's key in the results."""
    return {"": "u"} | {f"_by_{score}": title for score, title in OTHER_SCORES.items()}
