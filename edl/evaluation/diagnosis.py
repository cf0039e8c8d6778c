"""Warnings about a trained model that performs badly, with the likely cause."""

import math
from typing import Any

from edl.core.intervals import wilson_interval
from edl.data.dataset import Dataset
from edl.data.formats.entries import first_few
from edl.runs.options import Options, is_pretrained
from edl.training.checks import COLLAPSE_CURE, COLLAPSED_SHARE

FEW_IMAGES = 20  # training images of one class
FEW_PHOTOS = 10_000  # training images, for a network that is not pretrained
FEW_STEPS = 50  # optimiser steps
FEW_TEST_IMAGES = 10
FEW_FOR_AUROC = 20  # an AUROC is judged only with this many errors, or OOD images
CHANCE_AUROC = 0.62  # a lower AUROC counts as chance
CHANCE_MARGIN = 0.15  # a mean recall counts as chance within this share of the way from guessing to 100%
POOR_ACCURACY = 0.75  # selective accuracy
SHIFT_CAUSE = "The likely cause is that these images are unlike its training images. Look with edl predict --sheet."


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
    never_predicted = [name for name, each in classes.items() if not each["predicted"]]
    never_right = [name for name, each in classes.items() if not each["right"] and each["images"] > 1]
    if never_predicted:
        findings.append(f"It never predicts {first_few(never_predicted, 10)}.")
    elif never_right:
        findings.append(f"It gets no image of {', '.join(never_right[:10])} right.")
    if min(accuracy, 1 - accuracy) * count >= FEW_FOR_AUROC and test["mistake_auroc"] < CHANCE_AUROC:
        findings.append(
            f"u is about the same for right and wrong answers (AUROC {test['mistake_auroc']:.0%}), "
            "so it will not catch errors."
        )
    elif not findings and count >= 2 * FEW_FOR_AUROC and test["accuracy_when_answered"] < POOR_ACCURACY:
        wrong = 1 - test["accuracy_when_answered"]
        findings.append(f"Even with the unknowns left out, {wrong:.0%} of its answers are wrong.")

    warnings = []
    if findings:
        cause = _likely_cause(results, dataset, options) if dataset else SHIFT_CAUSE
        warnings.append(" ".join([*findings, cause]))
    undetected = [
        f"{name} (AUROC {each['auroc']:.0%})"
        for name, each in results.get("unfamiliar", {}).items()
        if each["images"] >= FEW_FOR_AUROC and each["auroc"] < CHANCE_AUROC
    ]
    if undetected:
        warnings.append(
            f"u is no better than chance at telling {', '.join(undetected)} from the test images. The likely cause "
            "is that the network learnt too little about its own images. Give it more, or use a better preset."
        )
    return warnings


def _has_collapsed(test: dict[str, Any]) -> bool:
    """Return whether the share of test images with no evidence is above COLLAPSED_SHARE, beyond chance."""
    return wilson_interval(round(test["no_evidence"] * test["images"]), test["images"])[0] > COLLAPSED_SHARE


def _likely_cause(results: dict[str, Any], dataset: Dataset, options: Options) -> str:
    rate, usual = options.optimizer.learning_rate, Options().optimizer.learning_rate
    highest = usual * (250 if options.optimizer.optimizer == "SGD" else 10)
    if not usual / 100 <= rate <= highest:
        return f"The likely cause is optimizer.learning_rate={rate:g}; {usual:g} is usual."
    if _has_collapsed(results["test"]):
        return f"The evidence has collapsed. {COLLAPSE_CURE}"
    steps = options.epochs * math.ceil(len(dataset.train) / options.train_batch_size)
    if steps < FEW_STEPS:
        return f"The likely cause is that it took only {steps} steps. Raise epochs."
    counts = dataset.training_counts()
    if counts.min() < FEW_IMAGES:
        rare = dataset.class_names[int(counts.argmin())]
        return f"The likely cause is that {rare} has only {int(counts.min())} training images. Give it more."
    if is_pretrained(options.model):
        return "The likely cause is labels that do not match the images, or a difference that needs unfrozen=2."
    if dataset.preprocessing.kind == "colour" and len(dataset.train) < FEW_PHOTOS:
        return "The likely cause is that a small network learns little from this few photos. Use a pretrained one."
    return "The likely cause is labels that do not match the images, or a difference too fine for this image_size."
