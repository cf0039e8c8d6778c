"""The report's figures of a classifier's predictions. Their titles and captions are in templates/report.html."""

import math

import torch
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from edl.core.prediction import Prediction
from edl.evaluation.assessment import Assessment
from edl.evaluation.metrics import reliability
from edl.evaluation.reports.style import (
    BLUE,
    GREY,
    INK,
    RIGHT,
    SIZE,
    WRONG,
    add_legend,
    chart,
    line_style,
    shorten_name,
    use_plain_log_labels,
)
from edl.evaluation.reports.tables import U_FORMAT, set_title
from edl.evaluation.studies import Rotation, normalised_entropy

BINS = 40  # in each histogram of u
SMALL_THRESHOLD = 0.1  # a threshold up to this makes the u axis logarithmic
SMALLEST_U = 1e-12  # on a logarithmic axis
GALLERY_ROWS, GALLERY_COLUMNS = 3, 6
MOST_LABELLED_CLASSES = 20  # tick labels on each axis of the confusion matrix
MOST_COUNTED_CLASSES = 12  # with more classes, the confusion matrix's cells show no counts
CORRUPTION_AXIS_LABELS = {
    "noise": "standard deviation of the noise (pixels are 0 to 1)",
    "blur": "standard deviation of the blur (% of the image's side)",
    "contrast": "share of the contrast removed",
    "rotation": "rotation (degrees)",
}


def uncertainty_histograms(assessment: Assessment) -> Figure:
    """Plot u for right answers, wrong answers and each OOD set, in separate rows so that none hides another."""
    u = assessment.test.uncertainty
    sets = [("right", u[assessment.correct]), ("wrong", u[~assessment.correct])]
    sets += [(set_title(name), answers.uncertainty) for name, answers in assessment.ood.items()]
    figure = Figure((SIZE[0], max(SIZE[1], 0.55 * len(sets))), layout="constrained")
    rows = figure.subplots(len(sets), sharex=True, sharey=True)
    edges = _set_up_u_axis(rows[-1], assessment, BINS + 1)
    for index, (axes, (name, values)) in enumerate(zip(rows, sets, strict=True)):
        shares = torch.bucketize(values, edges[1:-1]).bincount(minlength=BINS) / max(len(values), 1)
        axes.stairs(shares.sqrt(), edges, fill=True, color=line_style(index)["color"])
        axes.axvline(assessment.results["threshold"], color=INK, linestyle=":", linewidth=1)
        axes.set_ylabel(f"{shorten_name(name, 16)}\n({len(values):,})", rotation=0, ha="right", va="center")
        axes.set(yticks=[])
    rows[-1].set_xlabel("uncertainty u")
    return figure


def _set_up_u_axis(axes: Axes, assessment: Assessment, count: int) -> Tensor:
    """Make the x axis an axis of u, and return `count` values that are evenly spaced along it.

    The axis is logarithmic if the threshold is small, since a linear one would squeeze it against 0.
    """
    threshold = assessment.results["threshold"]
    if threshold > SMALL_THRESHOLD:
        axes.set_xlim(0, 1)
        return torch.linspace(0, 1, count)
    lowest = max(min(float(assessment.test.uncertainty.quantile(0.01)), threshold) / 2, SMALLEST_U)
    axes.set(xscale="log", xlim=(lowest, 1))
    use_plain_log_labels(axes.xaxis)
    return torch.logspace(math.log10(lowest), 0, count)


def rotating_digit(rotation: Rotation, class_names: list[str]) -> Figure:
    """Plot u and the three most probable classes against the angle, above a strip of the rotated images."""
    degrees, images, answers = rotation
    figure = Figure((SIZE[0], 3.4), layout="constrained")
    axes, strip = figure.subplots(2, height_ratios=(7, 1))
    likeliest = answers.probabilities.amax(0).argsort(descending=True)[:3].tolist()
    for index, label in enumerate(likeliest):
        name = shorten_name(class_names[label], 10)
        axes.plot(degrees, answers.probabilities[:, label], label=f"p({name})", **line_style(index))
    axes.plot(degrees, answers.uncertainty, "--", color=INK, label="uncertainty u")
    axes.set(xlim=(-10, 190), ylim=(-0.02, 1.02), xticks=range(0, 181, 20), ylabel="probability, or u")
    axes.xaxis.set_major_formatter("{x:.0f}°")
    _show_image(strip, torch.cat(list(images[::4]), 2).permute(1, 2, 0), white=1)
    strip.set_aspect("auto")
    return add_legend(figure, axes, 4)


def accuracy_by_threshold(assessment: Assessment) -> Figure:
    """Plot selective accuracy and coverage against the threshold on u."""
    u, order = assessment.test.uncertainty.sort()
    figure = Figure(SIZE, layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    thresholds = _set_up_u_axis(bottom, assessment, 401)
    answered = torch.searchsorted(u, thresholds, right=True)
    thresholds, answered = thresholds[answered > 0], answered[answered > 0]
    top.plot(thresholds, assessment.correct[order].cumsum(0)[answered - 1] / answered, color=BLUE)
    bottom.plot(thresholds, answered / len(u), color=GREY)
    for axes, name in ((top, "selective accuracy"), (bottom, "coverage")):
        axes.axvline(assessment.results["threshold"], color=INK, linestyle=":", linewidth=1)
        axes.set_ylabel(name)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    bottom.set(xlabel="threshold on u")
    figure.align_ylabels()
    return figure


def entropy_cdf(assessment: Assessment) -> Figure:
    figure, axes = chart("predictive entropy / maximum entropy", "cumulative share of images")
    shares = torch.linspace(0, 1, 501)

    def plot(name: str, answers: Prediction, style_index: int) -> None:
        axes.plot(
            normalised_entropy(answers).clamp(max=1).quantile(shares),
            shares,
            label=shorten_name(name),
            **line_style(style_index),
        )

    plot("test images", assessment.test, 0)
    for style_index, (name, answers) in enumerate(assessment.ood.items(), start=2):  # the histograms' colours
        plot(set_title(name), answers, style_index)
    axes.set(xlim=(-0.01, 1.01), ylim=(0, 1.01))
    return add_legend(figure, axes)


def under_attack(study: dict[str, list[float]]) -> Figure:
    curves = {"accuracy": study["accuracy"], "entropy / maximum": study["entropy"], "unknown": study["unknown"]}
    return _study_chart("FGSM step size ε (pixels are 0 to 1)", "share of images, or entropy", study["epsilon"], curves)


def under_corruption(name: str, study: dict[str, list[float]]) -> Figure:
    curves = {"accuracy": study["accuracy"], "mean u": study["u"], "coverage": study["answered"]}
    return _study_chart(CORRUPTION_AXIS_LABELS[name], "share of images, or u", study["level"], curves)


def _study_chart(x_label: str, y_label: str, levels: list[float], curves: dict[str, list[float]]) -> Figure:
    figure, axes = chart(x_label, y_label)
    for index, (name, values) in enumerate(curves.items()):
        axes.plot(levels, values, marker="os^"[index], markersize=4, label=name, **line_style(index))
    axes.set_ylim(-0.02, 1.02)
    return add_legend(figure, axes)


def reliability_diagram(assessment: Assessment) -> Figure:
    counts, confidences, accuracies = reliability(assessment.test.probabilities.amax(1), assessment.correct)
    figure, axes = chart("confidence (top probability)", "accuracy")
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    axes.plot(confidences, accuracies, color=BLUE, linewidth=0.8, alpha=0.5)
    axes.scatter(confidences, accuracies, 8 + 160 * (counts / counts.max()).sqrt(), BLUE, clip_on=False, zorder=3)
    axes.text(0.97, 0.04, f"ECE {assessment.results['test']['ece']:.2%}", ha="right", transform=axes.transAxes)
    axes.set(xlim=(0, 1.03), ylim=(-0.03, 1.05))
    return figure


def confusion_matrix(assessment: Assessment) -> Figure:
    names = [shorten_name(name, 11) for name in assessment.class_names]
    size = len(names)
    counts = (assessment.truth.labels * size + assessment.test.label).bincount(minlength=size**2).view(size, size)
    shares = counts / counts.sum(1, keepdim=True).clamp_min(1)
    figure, axes = chart("predicted class", "true class")
    figure.set_figheight(4.0)
    axes.imshow(shares.numpy(), cmap="Blues", norm=PowerNorm(0.4, 0, 1))
    axes.grid(False)
    ticks = range(0, size, math.ceil(size / MOST_LABELLED_CLASSES))
    axes.set_xticks(ticks, [names[tick] for tick in ticks], rotation=90 if max(map(len, names)) > 2 else 0)
    axes.set_yticks(ticks, [names[tick] for tick in ticks])
    if size <= MOST_COUNTED_CLASSES:
        for row, column in counts.nonzero().tolist():
            colour = "white" if shares[row, column] > 0.3 else INK
            axes.text(column, row, str(int(counts[row, column])), ha="center", va="center", color=colour, fontsize=7)
    return figure


def most_uncertain(assessment: Assessment) -> Figure:
    return _gallery(assessment, assessment.test.score.argsort(descending=True, stable=True))


def confident_mistakes(assessment: Assessment) -> Figure:
    order = assessment.test.score.argsort(stable=True)
    return _gallery(assessment, order[~assessment.correct[order]])


def _gallery(assessment: Assessment, order: Tensor) -> Figure:
    """Show the first test images in `order`, each with its true class, predicted class and u."""
    figure = Figure(SIZE)
    figure.subplots_adjust(0.01, 0.01, 0.99, 0.87, wspace=0.08, hspace=0.65)  # faster than an automatic layout
    names, test = assessment.class_names, assessment.truth
    for position, index in enumerate(order[: GALLERY_ROWS * GALLERY_COLUMNS].tolist()):
        axes = figure.add_subplot(GALLERY_ROWS, GALLERY_COLUMNS, position + 1)
        _show_image(axes, test.images[index])
        truth = shorten_name(names[int(test.labels[index])], 11)
        answer = shorten_name(names[int(assessment.test.label[index])], 11)
        arrow = " → " if len(truth + answer) < 9 else "\n→ "
        title = f"{truth}{arrow}{answer}\nu {assessment.test.uncertainty[index]:{U_FORMAT}}"
        axes.set_title(title, fontsize=7, pad=1, color=RIGHT if assessment.correct[index] else WRONG)
    if not len(order):
        figure.text(0.5, 0.5, "No mistakes on the test set", ha="center", color=GREY)
    return figure


def _show_image(axes: Axes, image: Tensor, white: float = 255) -> None:
    axes.imshow(image.numpy(), cmap="gray_r", vmin=0, vmax=white, interpolation="nearest")
    axes.set_axis_off()
