"""`edl calibrate`: write a copy of a run whose decision rule has a guarantee on the user's images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from edl.console import warn
from edl.evaluation.assessment import Assessment
from edl.evaluation.calibration import calibrate_on_images
from edl.evaluation.calibration_sets import require_fair_sample, require_new_images, uncovered_classes_note
from edl.evaluation.guarantees import GuaranteeLevels
from edl.evaluation.labelled_sets import read_sample
from edl.evaluation.scoring import Scores, scores_of
from edl.files import write_atomically
from edl.runs.folder import RunFolder
from edl.runs.model_files import open_classifier, save_model
from edl.runs.seen import SeenImages
from edl.workflows.finishing import publish


class Calibration(NamedTuple):
    """What `edl calibrate` was asked for."""

    source: RunFolder
    path: Path  # of the labelled images
    target: RunFolder
    levels: GuaranteeLevels
    prepare: str
    data: Path | None
    device: str

    def check(self) -> None:
        """Refuse an output folder that is in use, or a review's folder that is not a fair sample."""
        self.target.require_unused()
        require_fair_sample(self.path)


def calibrate_classifier(asked: Calibration) -> None:
    classifier = open_classifier(asked.source.path, asked.device)
    earlier = classifier.rule.guarantees
    seen = SeenImages.of_run(asked.source, asked.data)
    given = read_sample(asked.path, classifier, asked.prepare, test_only=False)
    sample = calibrate_on_images(classifier, given, seen, asked.levels)
    require_new_images(asked.source, asked.data, asked.path, sample.images)
    known = sample[sample.labels >= 0]
    scores = scores_of(Assessment.of(classifier, known, classifier.predict(known.images)))

    caveats = uncovered_classes_note(scores.results)
    for kind, guarantee in classifier.rule.guarantees.items():
        if guarantee is not earlier.get(kind):
            guarantee |= {"prepare": asked.prepare, "statement": " ".join([guarantee["statement"], *caveats])}
    for caveat in caveats:
        warn(f"The guarantee rests on the images of {asked.path}. {caveat}")
    with calibrated_run(asked, scores, seen.with_calibration(sample.images)):
        save_model(classifier, asked.target.model)


@contextmanager
def calibrated_run(asked: Calibration, scores: Scores, seen: SeenImages) -> Iterator[None]:
    """Write the calibrated run's folder, except for the model file, which the caller saves in the block."""
    source, target = asked.source, asked.target
    facts = {key: value for key, value in source.read_results().items() if key in ("train_seconds", "members")}
    with target.made_from(source, None, calibrated_from=source.reference, calibrated_on=str(asked.path.resolve())):
        if source.metrics.exists():
            write_atomically(target.metrics, source.metrics.read_bytes())
        seen.save(target)
        yield
        publish(target, scores, **facts, scored_on="the calibration images")
