"""What follows a reader's training: setting its decision rule, and `edl evaluate` and `edl calibrate`."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edl.apps.numbers.batches import SyntheticNumbers
from edl.apps.numbers.model_files import open_reader, reader_in, save_reader
from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.options import ReaderOptions
from edl.apps.numbers.own_data import NumberImages, reopen_images
from edl.apps.numbers.rule import ReaderRule
from edl.apps.numbers.scoring import NumberAssessment
from edl.core.rule import UnknownCount, threshold_for
from edl.errors import UserError
from edl.evaluation.calibration import unseen_mask
from edl.evaluation.guarantees import LENIENT_COVERAGE, GuaranteeLevels, percent
from edl.evaluation.scoring import Evaluation, Scores, warn_of_seen_images
from edl.files import Write
from edl.runs.datasets import open_dataset
from edl.runs.folder import RunFolder
from edl.runs.model_files import device_named, read_model_file
from edl.runs.options import Options
from edl.runs.run_data import named_datasets_folder
from edl.runs.seen import SeenImages
from edl.training.session import Session
from edl.workflows.calibrate import Calibration, calibrated_run
from edl.workflows.finishing import publish

FINE_TUNING_DIGITS = 4000  # of MNIST, in each split
FINE_TUNING_NUMBERS = 250  # synthetic ones, on which the threshold is set


def synthetic_numbers(folder: RunFolder, options: ReaderOptions, data: Path | None) -> SyntheticNumbers:
    mnist = open_dataset(Options(), named_datasets_folder(folder, data))
    # A finished run is scored again with the bundled fonts alone if its own are gone, as those of `numbers` are.
    has_fonts = not folder.is_finished or Path(options.fonts).is_dir()
    count = options.valid_samples
    if options.dataset != "mnist":  # fine-tuning replays only a few thousand lines
        mnist = replace(mnist, train=mnist.train[:FINE_TUNING_DIGITS], valid=mnist.valid[:FINE_TUNING_DIGITS])
        count = min(count, FINE_TUNING_NUMBERS)
    return SyntheticNumbers(mnist, count, options.fonts if has_fonts else "")


def finish_run(
    session: Session, reader: NumberReader, own: NumberImages, synthetic: SyntheticNumbers, train_seconds: float
) -> None:
    """Set the decision rule, save the model, score the test set, and write the report."""
    options, folder = session.options, session.folder
    # The threshold on u is set on synthetic numbers, of which there are always enough.
    looks_again = reader.rule.looks_again and not own.whole_images  # u does not depend on it
    alone = NumberReader(reader.networks, replace(reader.rule, looks_again=looks_again), [], options.coverage)
    valid = NumberAssessment.of(alone, synthetic.labelled_images("valid"))
    reader.valid_uncertainty = sorted(each.uncertainty for each in valid.readings if each.doubt < 1) or [1.0]
    threshold = threshold_for(options.coverage, reader.valid_uncertainty)
    reader.rule = replace(reader.rule, most_uncertainty=threshold, threshold=threshold)
    save_reader(reader, folder.model)
    SeenImages.of_dataset(own, SeenImages.of_init(options.init, reopen_images)).save(folder)

    if own.whole_images:
        valid = NumberAssessment.of(reader, own.labelled_images(own.valid))
        scores = scores_of(NumberAssessment.of(reader, own.labelled_images(own.test)))
    else:
        valid = valid.judged(reader.rule)
        scores = _on_synthetic_numbers(reader, synthetic)
    publish(folder, scores, train_seconds=train_seconds, valid=valid.results["test"])


def score_reader(folder: RunFolder, asked: Evaluation, recognizer: str = "") -> Scores:
    """Score a reader on the images of `--test`, or else on its run's test set."""
    if asked.unfamiliar:
        raise UserError("--unfamiliar is for a classifier, and this is a reader of numbers. Run edl read on them.")
    file = read_model_file(folder.path)
    reader = reader_in(file, device_named(asked.device), recognizer)
    reader.require_guarantee_holds("recognizer" in file.facts)
    if asked.test:
        scores = scores_of(NumberAssessment.at(reader, Path(asked.test), test_only=True))
        scores.results["scored_on"] = asked.test
    else:
        own = reopen_images(folder, asked.data)
        if own.whole_images:
            scores = scores_of(NumberAssessment.of(reader, own.labelled_images(own.test)))
        else:
            options = ReaderOptions().changed(folder.read_config())
            scores = _on_synthetic_numbers(reader, synthetic_numbers(folder, options, asked.data))
    with suppress(UserError):  # the run kept no record of its images, and they are gone
        warn_of_seen_images(scores, SeenImages.of_run(folder, asked.data, reopen_images))
    return scores


def calibrate_reader(asked: Calibration, recognizer: str = "") -> None:
    """Fit the decision rule to a guarantee on labelled images, and save the calibrated run."""
    if asked.levels.sets:
        raise UserError("--sets gives candidates for single digits, and these labels are whole numbers. Use --risk.")
    reader = open_reader(asked.source.path, asked.device, recognizer)
    reader.columns_may_help = False  # a sample of cells is scored as the calibrated run will read it
    seen = SeenImages.of_run(asked.source, asked.data, reopen_images)
    numbers = NumberAssessment.at(reader, asked.path, test_only=False)
    numbers = numbers.where(unseen_mask(numbers.thumbnails, True, seen).tolist())
    if asked.levels.coverage:
        rule = _rule_for_coverage(reader, numbers, asked.levels)
    else:
        rule = _rule_for_risk(reader, numbers, asked.levels)
    numbers = numbers.judged(rule)
    unknown = sum(reading.unknown for reading in numbers.readings)
    reader.rule = replace(rule, calibration_unknowns=UnknownCount(unknown, len(numbers.readings)))
    with calibrated_run(asked, scores_of(numbers), seen.with_calibration(numbers.thumbnails)):
        save_reader(reader, asked.target.model)


def scores_of(numbers: NumberAssessment) -> Scores:
    def report(folder: RunFolder, results: dict[str, Any], out: RunFolder, depth: str, write: Write) -> None:
        from edl.apps.numbers.report import write_number_report  # which loads matplotlib

        write_number_report(folder, numbers, results, out, write)

    return Scores(numbers.results, numbers.thumbnails, report)


def _on_synthetic_numbers(reader: NumberReader, synthetic: SyntheticNumbers) -> Scores:
    scores = scores_of(NumberAssessment.of(reader, synthetic.labelled_images("test")))
    scores.results["scored_on"] = "synthetic numbers"
    return scores


def _rule_for_coverage(reader: NumberReader, numbers: NumberAssessment, levels: GuaranteeLevels) -> ReaderRule:
    """Return the decision rule that answers the requested share of numbers."""
    doubts = np.array([reading.doubt if reading.doubt < 1 else math.inf for reading in numbers.readings])
    limit = levels.coverage_limit(doubts)
    statement = f"It answers {percent(levels.coverage or 0)} of the numbers, on average"
    guarantee = levels.guarantee("coverage", statement, len(doubts))
    return replace(reader.rule, most_uncertainty=1.0, most_doubt=limit, guarantees={"number_coverage": guarantee})


def _rule_for_risk(reader: NumberReader, numbers: NumberAssessment, levels: GuaranteeLevels) -> ReaderRule:
    """Return the decision rule that bounds the selective error.

    The limit on u is set without these images, so that only the limit on doubt is tested on them.
    """
    most_uncertainty = threshold_for(max(LENIENT_COVERAGE, reader.coverage), reader.valid_uncertainty)
    doubts = np.array([reading.doubt for reading in numbers.readings])
    is_eligible = np.array([reading.uncertainty <= most_uncertainty for reading in numbers.readings]) & (doubts < 1)
    most_doubt = levels.risk_limit(doubts[is_eligible], np.array(numbers.wrong)[is_eligible], len(doubts))

    statement = levels.risk_statement("the numbers that it answers")
    answered = numbers.where((is_eligible & (doubts <= most_doubt)).tolist())
    pairs = zip(answered.readings, answered.truths, strict=True)
    has_unchecked_marks = any(truth.isdecimal() and not reading.written.isdecimal() for reading, truth in pairs)
    if has_unchecked_marks and not numbers.are_labels_complete:
        statement = statement.replace("are wrong", "have a wrong digit (the labels do not show signs and separators)")
    guarantee = levels.guarantee("risk", statement, len(doubts))
    return replace(
        reader.rule, most_uncertainty=most_uncertainty, most_doubt=most_doubt, guarantees={"number_risk": guarantee}
    )
