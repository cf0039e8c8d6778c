"""`edl evaluate`: a saved run on its test set or another, on out-of-distribution images, and under corruption."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from edl.console import warn
from edl.errors import UserError
from edl.evaluation.scoring import Evaluation, Scores, evaluate_classifier, warn_of_seen_images
from edl.files import Place, plain_json
from edl.runs.folder import RunFolder
from edl.runs.model_files import open_classifier
from edl.runs.outputs import Outputs
from edl.runs.seen import SeenImages

TRAINING_RESULTS = ("train_seconds", "members", "valid")  # the results that an evaluation keeps


def score_classifier(folder: RunFolder, asked: Evaluation) -> Scores:
    classifier = open_classifier(folder.path, asked.device)
    classifier.rule = classifier.rule.for_prepare_mode(asked.prepare)
    scores = evaluate_classifier(classifier, folder, asked)
    if asked.test or folder.seen.exists():
        with suppress(UserError):  # the run kept no record of its images, and they are gone
            warn_of_seen_images(scores, SeenImages.of_run(folder, asked.data))
    return scores


class EvaluationFiles:
    """The output files of an evaluation. The constructor checks them, so that a refusal comes before the work."""

    def __init__(self, folder: RunFolder, asked: Evaluation, out: Place | None, overwrite: bool) -> None:
        self.folder, self.asked = folder, asked
        self.target = target = RunFolder(out) if out else folder
        self.is_written = bool(out) or not asked.test  # with --test, the run itself is never written to
        if not asked.test:
            target.require_not_shipped("Give --out DIR for the report.")
        if out and target.config.exists() and (asked.test or target.path.resolve() != folder.path.resolve()):
            raise UserError(f"{out} is a run, whose own results would be lost. Choose another --out.")
        # When images are listed, a `figures` folder beside a report is skipped as the report's own.
        if target.figures.exists() and not (target.report.exists() or target.config.exists()):
            raise UserError(f"{target.figures} is not a report's, and would be taken for one. Choose another --out.")

        labelled = [place for place in (asked.test, asked.data, folder.read_config().get("dataset")) if place]
        own_run = target if target.config.exists() else None
        self.outputs = Outputs(overwrite, images=asked.unfamiliar, labelled=labelled, run=own_run)
        if self.is_written:
            self.outputs.require_replaceable([target.report, target.scores, target.results])

    def write(self, scores: Scores) -> dict[str, Any]:
        """Write the report, if there is to be one, and return the content of `results.json`."""
        results = {key: value for key, value in self.folder.read_results().items() if key in TRAINING_RESULTS}
        results |= scores.results
        for warning in results["warnings"]:
            warn(warning)
        if self.is_written:
            files: dict[Path, bytes | str] = {}
            depth = "full" if self.asked.with_studies else "quick"
            scores.write_report(self.folder, results, self.target, depth, files.__setitem__)
            self.outputs.write(files | {self.target.results: self.target.results_text(results)})
        return dict(plain_json(results))
