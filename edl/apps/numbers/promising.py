"""Scoring and calibrating any model that reads, on pictures that are labelled with whole numbers."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edl.apps.application import Application, Evaluation, Scores
from edl.apps.numbers.assessment import NumberAssessment
from edl.console import say
from edl.core.rule import Rule
from edl.errors import UserError
from edl.evaluation import promises
from edl.evaluation.calibration import is_copy, lenient_threshold
from edl.evaluation.promises import Levels, percent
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
        fitted = seen.were_fitted(numbers.thumbnails)
        if fitted.all():
            raise UserError("The run was trained or fitted on all these pictures. Give some that it has never seen.")
        if fitted.any():
            say(f"Left out {int(fitted.sum()):,} pictures that the run was trained or fitted on.")
        numbers = numbers.where((~fitted & ~is_copy(numbers.thumbnails)).tolist())
        kept = {kind: promise for kind, promise in classifier.rule.promises.items() if not kind.startswith("number")}
        rule = replace(classifier.rule, promises=kept)
        if levels.risk:
            rule = promise_number_risk(rule, numbers, lenient_threshold(classifier), levels.risk, levels.confidence)
        elif levels.coverage:
            rule = promise_number_coverage(rule, numbers, levels.coverage)
        numbers = numbers.judged(rule)
        unknown = sum(reading.unknown for reading in numbers.readings)
        classifier.rule = replace(rule, number_unknowns=[unknown, len(numbers.readings)])
        return scores_of(numbers)


def promise_number_risk(
    rule: Rule, numbers: NumberAssessment, threshold: float, risk: float, confidence: float
) -> Rule:
    """`threshold` is on each digit's u, and was set without these pictures."""
    doubts = np.array([reading.doubt for reading in numbers.readings])
    u = np.array([reading.uncertainty for reading in numbers.readings])
    familiar = (u <= threshold) & (doubts < 1)
    limit = promises.limit_for_risk(doubts[familiar], np.array(numbers.wrong)[familiar], len(u), risk, confidence)
    said = f"At most {percent(risk)} of the numbers that it answers are wrong, with {percent(confidence)} confidence"
    limited = replace(rule, number_limits=[threshold, limit])
    return promises.with_promise(limited, "number_risk", risk, said, len(u), confidence=confidence)


def promise_number_coverage(rule: Rule, numbers: NumberAssessment, coverage: float) -> Rule:
    doubts = np.array([reading.doubt if reading.doubt < 1 else math.inf for reading in numbers.readings])
    limited = replace(rule, number_limits=[1.0, promises.limit_for_coverage(doubts, coverage)])
    said = f"It answers {percent(coverage)} of the numbers, on average"
    return promises.with_promise(limited, "number_coverage", coverage, said, len(doubts))


def scores_of(numbers: NumberAssessment) -> Scores:
    def write(folder: RunFolder, results: dict[str, Any], out: RunFolder, depth: str) -> None:
        from edl.apps.numbers.report import write_number_report  # which loads matplotlib

        write_number_report(folder, numbers, results, out)

    return Scores(numbers.results, numbers.thumbnails, write)
