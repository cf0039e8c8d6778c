"""Scoring and calibrating any model that reads, on pictures that are labelled with whole numbers."""

import math
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from edl.apps.application import Application, Evaluation, Scores
from edl.apps.numbers.assessment import NumberAssessment
from edl.core.rule import Rule
from edl.errors import UserError
from edl.evaluation.calibration import are_fresh, lenient_threshold
from edl.evaluation.promises import Levels, percent
from edl.files import Write
from edl.models.classifier import Classifier
from edl.runs.folder import RunFolder
from edl.runs.seen import SeenImages


class ScoredOnNumbers(Application):
    def evaluate(self, classifier: Classifier, folder: RunFolder, asked: Evaluation) -> Scores:
        if asked.unfamiliar:
            raise UserError(
                "--unfamiliar is for single images, and these labels are whole numbers. Try those with edl read."
            )
        return scores_of(NumberAssessment.at(classifier, Path(asked.test), test_only=True))

    def calibrate(self, classifier: Classifier, seen: SeenImages, path: Path, levels: Levels, prepare: str) -> Scores:
        """Sets the part of the classifier's rule that `edl read` follows."""
        if levels.sets:
            raise UserError(
                "--sets gives candidates for single digits, and these labels are whole numbers. Use --risk."
            )
        numbers = NumberAssessment.at(classifier, path, test_only=False)
        numbers = numbers.where(are_fresh(numbers.thumbnails, True, seen).tolist())
        rule = _keeping(levels, classifier.rule, lenient_threshold(classifier), numbers)
        numbers = numbers.judged(rule)
        unknown = sum(reading.unknown for reading in numbers.readings)
        classifier.rule = replace(rule, number_unknowns=[unknown, len(numbers.readings)])
        return scores_of(numbers)


def _keeping(levels: Levels, rule: Rule, threshold: float, numbers: NumberAssessment) -> Rule:
    """`threshold` is on each digit's u, and was set without these pictures."""
    rule = replace(rule, promises={kind: each for kind, each in rule.promises.items() if not kind.startswith("number")})
    doubts = np.array([reading.doubt if reading.doubt < 1 else math.inf for reading in numbers.readings])
    if levels.coverage:
        rule = replace(rule, number_limits=[1.0, levels.coverage_limit(doubts)])
        statement = f"It answers {percent(levels.coverage)} of the numbers, on average"
        return levels.promising(rule, "number_coverage", statement, len(doubts))
    familiar = np.array([reading.uncertainty <= threshold for reading in numbers.readings]) & (doubts < 1)
    limit = levels.risk_limit(doubts[familiar], np.array(numbers.wrong)[familiar], len(doubts))
    rule = replace(rule, number_limits=[threshold, limit])
    checks_marks = numbers.are_labels_complete or not any(
        truth.isdecimal() and not reading.written.isdecimal()
        for reading, truth in compress(zip(numbers.readings, numbers.truths, strict=True), familiar & (doubts <= limit))
    )
    statement = levels.of_risk("the numbers that it answers")
    if not checks_marks:
        statement = statement.replace("are wrong", "have a wrong digit (the labels do not show signs and separators)")
    return levels.promising(rule, "number_risk", statement, len(doubts))


def scores_of(numbers: NumberAssessment) -> Scores:
    def report(folder: RunFolder, results: dict[str, Any], out: RunFolder, depth: str, write: Write) -> None:
        from edl.apps.numbers.report import write_number_report  # which loads matplotlib

        write_number_report(folder, numbers, results, out, write)

    return Scores(numbers.results, numbers.thumbnails, report)
