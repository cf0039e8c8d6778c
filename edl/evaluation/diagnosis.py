"""What is wrong with a trained model, and the likely cause."""

import math
from typing import Any

from edl.core.intervals import wilson_interval
from edl.data.imageset import Dataset
from edl.options import Options

COLLAPSED_SHARE = 0.25
COLLAPSE_CURE = (
    "Try outputs_to_evidence=exp loss_func=max_likelihood_loss kl_div_coef_schedule=0, "
    "which is --config many_classes, or a lower optimizer.learning_rate."
)
FEW_IMAGES = 20  # a class
FEW_MISTAKES = 20
NEAR_CHANCE = 0.62  # for an AUROC
OTHER_IMAGES = "The likely cause is that these images are unlike its training images. Look with edl predict --sheet."


def advice_during(without_evidence: float, progress: float) -> str | None:
    """Early in a run, and above all with many classes, evidence often falls away and comes back."""
    if progress >= 0.5 and without_evidence > COLLAPSED_SHARE:
        return (
            f"Evidence has collapsed: {without_evidence:.0%} of training images get none, and so teach little. "
            + COLLAPSE_CURE
        )
    return None


def diagnose(results: dict[str, Any], options: Options, dataset: Dataset | None) -> list[str]:
    """`dataset` is the run's own. Without it, the results are on other images."""
    test, classes = results["test"], {name: each for name, each in results["classes"].items() if each["images"]}
    recall = math.fsum(each["right"] / each["images"] for each in classes.values()) / len(classes)
    chance, count, cause = (
        1 / len(results["classes"]),
        test["images"],
        _likely_cause(results, dataset, options) if dataset else OTHER_IMAGES,
    )
    findings = []
    if recall < chance + 0.15 * (1 - chance):
        findings.append(
            f"The model is near chance: it finds {recall:.0%} of a class on average, and guessing {chance:.0%}."
        )
    elif wilson_interval(round(test["accuracy"] * count), count)[0] <= chance:
        return [f"{count} test images are too few to tell this model from guessing. Give more images."]
    if test["no_evidence"] > COLLAPSED_SHARE:
        findings.append(f"{test['no_evidence']:.0%} of the test images get no evidence.")
    if never := [name for name, each in classes.items() if not each["predicted"]]:
        findings.append(f"It never predicts {', '.join(never[:10])}{', …' * (len(never) > 10)}.")
    elif missed := [name for name, each in classes.items() if not each["right"] and each["images"] > 1]:
        findings.append(f"It gets no image of {', '.join(missed[:10])} right.")
    if min(test["accuracy"], 1 - test["accuracy"]) * count >= FEW_MISTAKES and test["mistake_auroc"] < NEAR_CHANCE:
        findings.append(f'u hardly tells its mistakes (AUROC {test["mistake_auroc"]:.0%}), so "unknown" means little.')
    elif not findings and count >= 2 * FEW_MISTAKES and test["accuracy_when_answered"] < 0.75:
        findings.append(
            f'"Unknown" protects little: {1 - test["accuracy_when_answered"]:.0%} of its answers are wrong.'
        )
    warnings = [f"{' '.join(findings)} {cause}"] if findings else []
    sets = {name: each for name, each in results.get("unfamiliar", {}).items() if each["images"] >= FEW_MISTAKES}
    if alike := [f"{name} (AUROC {each['auroc']:.0%})" for name, each in sets.items() if each["auroc"] < NEAR_CHANCE]:
        warnings.append(
            f"u is no better than chance at telling {', '.join(alike)} from the test images. The likely cause is a "
            "network that learnt too little of what its own images look like. More images, or a better preset, help."
        )
    return warnings


def _likely_cause(results: dict[str, Any], dataset: Dataset, options: Options) -> str:
    counts, rate = dataset.train.labels.bincount(minlength=len(dataset.class_names)), options.optimizer.learning_rate
    usual = Options().optimizer.learning_rate
    steps = options.epochs * math.ceil(len(dataset.train) / options.train_batch_size)
    if not usual / 100 <= rate <= usual * (250 if options.optimizer.optimizer == "SGD" else 10):
        return f"The likely cause is optimizer.learning_rate={rate:g}; {usual:g} is usual."
    if results["test"]["no_evidence"] > COLLAPSED_SHARE:
        return f"The evidence has collapsed. {COLLAPSE_CURE}"
    if steps < 50:
        return f"The likely cause is that it took only {steps} steps. Raise epochs."
    if counts.min() < FEW_IMAGES:
        rare = dataset.class_names[int(counts.argmin())]
        return f"The likely cause is that {rare} has only {int(counts.min())} training images. Give it more."
    if dataset.form.preparation == "photo":
        return "The likely cause is labels that do not match the images, or a difference that needs unfrozen=2."
    if len(dataset.form.shape) == 3 and len(dataset.train) < 10_000:
        return "The likely cause is that a small network learns little from this few photos. Use a pretrained one."
    return "The likely cause is labels that do not match the images, or a difference too fine for this image_size."
