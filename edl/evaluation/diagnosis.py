"""Warnings about a trained model that performs badly, with the likely cause."""

import math
from typing import Any

from edl.core.intervals import wilson_interval
from edl.data.dataset import Dataset
from edl.data.formats.entries import first_few
from edl.runs.options import Options, is_pretrained
from edl.training.collapse import COLLAPSE_CURE, COLLAPSED_SHARE, quick_ramp

FEW_IMAGES = 20  # training images of one class
FEW_PHOTOS = 10_000  # training images, for a network that is not pretrained
FEW_STEPS = 50  # optimiser steps
FEW_TEST_IMAGES = 10
FEW_FOR_AUROC = 20  # an AUROC is judged only with this many errors, or OOD images
FEW_OF_A_CLASS = 5  # a class is judged only with this many test images
# An AUROC is inverted below the first, at chance up to the second, and weak up to the third.
INVERTED_AUROC, CHANCE_AUROC, WEAK_AUROC = 0.44, 0.56, 0.62
COVERAGE_MARGIN = 0.02  # a smaller shortfall from the coverage that was asked for is not worth a warning
CHANCE_MARGIN = 0.15  # a mean recall counts as chance within this share of the way from guessing to 100%
POOR_ACCURACY = 0.75  # selective accuracy
SHIFT_CAUSE = "The likely cause is that these images are unlike its training images. Look with edl predict --sheet."
WRAPPED_CAUSE = "Check that the Dataset has the transform and the order of classes that the network was trained with."
MISCLASSIFICATION_FINDINGS = {
    "inverted": "u is inverted: it is lower for wrong answers than for right ones ({}), so it will not catch errors.",
    "chance": "u is about the same for right and wrong answers ({}), so it will not catch errors.",
    "weak": "u is only a weak sign of a wrong answer ({}), so it will catch few errors.",
}
LEARNT_LITTLE = (
    "The likely cause is that the network learnt too little about its own images. Give it more, or use a better preset."
)
OOD_FINDINGS = {
    "inverted": "u is inverted for {}: those images get more evidence than the test images. The likely cause is that "
    "the network's outputs grow far from its training data. Try density=distance, or outliers=0.1.",
    "chance": f"u is no better than chance at telling {{}} from the test images. {LEARNT_LITTLE}",
    "weak": f"u is weak at telling {{}} from the test images. {LEARNT_LITTLE}",
}


def diagnose(results: dict[str, Any], options: Options, dataset: Dataset | None) -> list[str]:
    """Return the warnings for these results. `dataset` is the run's own, or None if other images were scored."""
    test = results["test"]
    count, accuracy = test["images"], test["accuracy"]
    classes = {name: each for name, each in results["classes"].items() if each["images"]}
    recall = math.fsum(each["right"] / each["images"] for each in classes.values()) / len(classes)
    chance = 1 / len(results["classes"])
    findings = []
    if count >= FEW_TEST_IMAGES and recall < chance + CHANCE_MARGIN * (1 - chance):
        findings.append(f"The model is near chance: its mean recall is {recall:.0%}, and guessing gives {chance:.0%}.")
    elif count < FEW_TEST_IMAGES or wilson_interval(round(accuracy * count), count)[0] <= chance:
        return [f"{count} test images are too few to tell this model from guessing. Give more images."]
    if _has_collapsed(test):
        findings.append(f"{test['no_evidence']:.0%} of the test images get no evidence.")
    elif dataset and _lacks_coverage(test, options):
        findings.append(
            f"Coverage is {test['coverage']:.0%}, though coverage={options.coverage:g}: {test['no_evidence']:.0%} of "
            "the test images get no evidence for any class, and those are unknown whatever the threshold on u."
        )
    judged = {name: each for name, each in classes.items() if each["images"] >= FEW_OF_A_CLASS}
    never_predicted = [name for name, each in judged.items() if not each["predicted"]]
    never_right = [name for name, each in judged.items() if not each["right"]]
    if never_predicted:
        findings.append(f"It never predicts {first_few(never_predicted, 10)}.")
    elif never_right:
        findings.append(f"It gets no image of {', '.join(never_right[:10])} right.")
    if min(accuracy, 1 - accuracy) * count >= FEW_FOR_AUROC and test["mistake_auroc"] < WEAK_AUROC:
        finding = MISCLASSIFICATION_FINDINGS[_grade(test["mistake_auroc"])]
        findings.append(finding.format(f"AUROC {test['mistake_auroc']:.0%}"))
    elif not findings and count >= 2 * FEW_FOR_AUROC and test["accuracy_when_answered"] < POOR_ACCURACY:
        wrong = 1 - test["accuracy_when_answered"]
        findings.append(f"Even with the unknowns left out, {wrong:.0%} of its answers are wrong.")

    warnings = []
    if findings:
        cause = _likely_cause(results, dataset, options) if dataset else SHIFT_CAUSE
        warnings.append(" ".join([*findings, cause]))
    return warnings + _ood_warnings(results)


def _ood_warnings(results: dict[str, Any]) -> list[str]:
    undetected: dict[str, list[str]] = {}
    for name, each in results.get("unfamiliar", {}).items():
        if each["images"] >= FEW_FOR_AUROC and each["auroc"] < WEAK_AUROC:
            undetected.setdefault(_grade(each["auroc"]), []).append(f"{name} (AUROC {each['auroc']:.0%})")
    return [OOD_FINDINGS[grade].format(", ".join(names)) for grade, names in undetected.items()]


def _grade(poor_auroc: float) -> str:
    if poor_auroc < INVERTED_AUROC:
        return "inverted"
    return "chance" if poor_auroc < CHANCE_AUROC else "weak"


def _lacks_coverage(test: dict[str, Any], options: Options) -> bool:
    """Return whether so many test images get no evidence that no threshold could give the coverage asked for."""
    return _least_without_evidence(test) > 1 - options.coverage + COVERAGE_MARGIN


def _has_collapsed(test: dict[str, Any]) -> bool:
    """Return whether the share of test images with no evidence is above COLLAPSED_SHARE, beyond chance."""
    return _least_without_evidence(test) > COLLAPSED_SHARE


def _least_without_evidence(test: dict[str, Any]) -> float:
    """Return the lower end of the 95% interval for the share of images that get no evidence."""
    return wilson_interval(round(test["no_evidence"] * test["images"]), test["images"])[0]


def _likely_cause(results: dict[str, Any], dataset: Dataset, options: Options) -> str:
    if not len(dataset.train):
        return WRAPPED_CAUSE
    rate, usual = options.optimizer.learning_rate, Options().optimizer.learning_rate
    highest = usual * (250 if options.optimizer.optimizer == "SGD" else 10)
    if not usual / 100 <= rate <= highest:
        return f"The likely cause is optimizer.learning_rate={rate:g}; {usual:g} is usual."
    steps = options.epochs * math.ceil(len(dataset.train) / options.train_batch_size)
    test = results["test"]
    ramp = quick_ramp(options, steps)
    if ramp:
        return ramp
    if _has_collapsed(test):
        return f"The evidence has collapsed. {COLLAPSE_CURE}"
    if steps < FEW_STEPS:
        return f"The likely cause is that it took only {steps} steps. Raise epochs."
    if _lacks_coverage(test, options):
        return "The likely cause is too strong a KL term. Lower kl_div_coef_schedule, or raise epochs."
    counts = dataset.training_counts()
    if counts.min() < FEW_IMAGES:
        rare = dataset.class_names[int(counts.argmin())]
        return f"The likely cause is that {rare} has only {int(counts.min())} training images. Give it more."
    if is_pretrained(options.model):
        return "The likely cause is labels that do not match the images, or a difference that needs unfrozen=2."
    if dataset.preprocessing.kind == "colour" and len(dataset.train) < FEW_PHOTOS:
        return "The likely cause is that a small network learns little from this few photos. Use a pretrained one."
    return "The likely cause is labels that do not match the images, or a difference too fine for this image_size."
