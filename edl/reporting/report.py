"""A run's report: `report.html`, `scores.csv` and the figures' files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from matplotlib.figure import Figure

from edl.core.rule import Rule
from edl.evaluation.assessment import Assessment
from edl.files import make_folder, write_atomically
from edl.reporting import figures, tables
from edl.reporting.curves import Lines, training_curves
from edl.reporting.page import Picture, render_page
from edl.reporting.rows import scores_csv
from edl.reporting.style import rendered, styled
from edl.reporting.verdict import verdict
from edl.runs.folder import RunFolder

if TYPE_CHECKING:
    from edl.apps.numbers.assessment import NumberAssessment

UNCERTAINTY, TRUST, TRAINING = "Does it know what it doesn't know?", "Where it goes wrong", "Training"
SHIFTS = "When images get worse"
SHIFT_TITLES = {"noise": "Noise", "blur": "Blur", "contrast": "Loss of contrast", "rotation": "Rotation"}


class Plan(NamedTuple):
    section: str
    name: str
    title: str
    reading: str
    draw: Callable[[Assessment], Figure]


def plans(lines: Lines) -> list[Plan]:
    def curves(y_label: str, names: dict[str, str]) -> Callable[[Assessment], Figure]:
        return lambda _: training_curves(lines, y_label, names)

    # fmt: off
    return [
        Plan(UNCERTAINTY, "uncertainty_histograms", "Uncertainty by kind of input",
             "Right answers should sit at the left and everything else at the right. Past the dotted line the answer "
             "is unknown. Heights are square roots, to show the tails.", figures.uncertainty_histograms),
        Plan(UNCERTAINTY, "rotating_digit", "A rotating image",
             "As the image turns into something never seen, u should rise and no class should take over.",
             figures.rotating_digit),
        Plan(UNCERTAINTY, "accuracy_by_threshold", "Accuracy against the threshold",
             "Answering only below a threshold on u buys accuracy with coverage. The dotted line is the saved one.",
             figures.accuracy_by_threshold),
        Plan(UNCERTAINTY, "entropy_cdf", "Entropy on unfamiliar images",
             "The nearer a set's curve lies to the bottom right corner, the less the model claims about it.",
             figures.entropy_cdf),
        Plan(TRUST, "reliability", "Reliability",
             "On the diagonal, probabilities mean what they say; above it the model is too modest. Larger dots hold "
             "more images.", figures.reliability_diagram),
        Plan(TRUST, "fgsm", "Under attack (FGSM)",
             "Accuracy falls as the attack grows. An honest model's entropy rises as it does.", figures.under_attack),
        Plan(TRUST, "most_uncertain", "The most uncertain test images",
             "True class → answer; mistakes are orange. These should be hard for you too.", figures.most_uncertain),
        Plan(TRUST, "confident_mistakes", "The most confident mistakes",
             "True class → answer. These are the errors that a threshold catches last.", figures.confident_mistakes),
        Plan(TRUST, "confusion_matrix", "Confusion matrix",
             "Each row is a true class. Whatever is off the diagonal was mistaken for that column's class.",
             figures.confusion_matrix),
        *(Plan(SHIFTS, f"shift_{name}", title, "The share answered should fall, and u rise, before accuracy falls.",
               partial(figures.under_shift, name)) for name, title in SHIFT_TITLES.items()),
        Plan(TRAINING, "training_accuracy", "Accuracy",
             "Validation should climb and level off. Training is measured with dropout and augmentation on.",
             curves("accuracy", {"accuracy": ""})),
        Plan(TRAINING, "training_loss", "Loss and KL term",
             "The KL term, before its weight, measures evidence for wrong classes. It should fall as its weight grows.",
             curves("loss", {"loss": "loss, ", "kl_div_loss": "KL, "})),
        Plan(TRAINING, "training_uncertainty", "Uncertainty when right and wrong",
             "The wider the gap, the better u tells mistakes from right answers.",
             curves("mean u", {"u.succ": "right, ", "u.fail": "wrong, "})),
        Plan(TRAINING, "training_probability", "Top probability when right and wrong",
             "Right answers should approach 1, and mistakes stay well below.",
             curves("mean top probability", {"prob.succ": "right, ", "prob.fail": "wrong, "})),
    ]
    # fmt: on


def _is_drawn(plan: Plan, depth: str, assessment: Assessment) -> bool:
    if plan.name in ("rotating_digit", "fgsm"):
        return assessment.rotation is not None
    if depth == "first look":
        is_colour = assessment.truth.images[0].ndim == 3
        return plan.name in ("uncertainty_histograms", "training_accuracy", *["most_uncertain"] * is_colour)
    return depth == "full" or plan.section not in (SHIFTS, TRAINING)


def write_report(
    folder: RunFolder, assessment: "Assessment | NumberAssessment", results: dict[str, Any], out: RunFolder, depth: str
) -> None:
    """`depth` is "first look", "quick" or "full"."""
    if not isinstance(assessment, Assessment):
        from edl.apps.numbers.report import write_number_report  # which loads OpenCV

        return write_number_report(folder.name, assessment, results, out)
    lines, options = folder.read_metrics(), folder.read_options().flat()
    sections: dict[str, list[Picture]] = {}
    with styled():
        for plan in plans(lines):
            if _is_drawn(plan, depth, assessment) and (lines or plan.section != TRAINING):
                figure = plan.draw(assessment)
                sections.setdefault(plan.section, []).append(
                    picture := Picture(plan.title, plan.reading, rendered(figure))
                )
                if depth != "first look":
                    write_atomically(make_folder(out.figures) / f"{plan.name}.png", picture.png)
                if depth == "full":
                    write_atomically(out.figures / f"{plan.name}.pdf", rendered(figure, "pdf"))
    if depth != "first look":
        write_atomically(out.scores, scores_csv(assessment))
    page = render_page(
        "report.html",
        title=folder.name,
        subtitle=" · ".join(
            Path(options[key]).name for key in ("dataset", "model", "outputs_to_evidence", "loss_func")
        ),
        depth=depth,
        verdict=verdict(results),
        warnings=results.get("warnings", []),
        promises=Rule(promises=results["promises"]).statements,
        limits_doubt=results["limits_doubt"],
        threshold=results["threshold"],
        classes=tables.class_table(results),
        headline=_headline(results),
        sections=sections,
        familiar=tables.familiar_table(results),
        unfamiliar=tables.unfamiliar_table(results),
        unfamiliar_note=tables.UNFAMILIAR_NOTE,
        skipped=results.get("skipped", {}),
        options=tables.Table(
            ["Option", "Value"], [[key, str(value)] for key, value in options.items() if key != "app_url"]
        ),
    )
    write_atomically(out.report, page)


def _headline(results: dict[str, Any]) -> list[tuple[str, str]]:
    test, shown = results["test"], tables.shown
    headline = [
        (shown(test["accuracy"], ".2%"), "accuracy"),
        (shown(test["accuracy_when_answered"], ".2%"), f"right on the {test['coverage']:.1%} that it answers"),
        (shown(test["ece"], ".2%"), "calibration error"),
    ]
    for name, scores in list(results.get("unfamiliar", {}).items())[:2]:
        headline.append((shown(scores["unknown"], ".1%"), f"of {tables.set_title(name)} called unknown"))
    return headline
