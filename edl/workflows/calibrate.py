"""`edl calibrate`: a copy of a run, whose "unknown" keeps a promise on the user's images."""

from pathlib import Path

from edl.evaluation.promises import Levels
from edl.files import write_atomically
from edl.runs.contents import open_on
from edl.runs.folder import RunFolder
from edl.runs.model_files import save_model
from edl.runs.request import Place
from edl.runs.seen import SeenImages
from edl.workflows.evaluate import application_scoring
from edl.workflows.finishing import publish


def calibrate(
    run: Place,
    path: Place,
    *,
    out: Place,
    risk: float | None = None,
    confidence: float = 0.95,
    coverage: float | None = None,
    sets: float | None = None,
    prepare: str = "auto",
    data: Place | None = None,
    device: str = "auto",
) -> Path:
    """Do what `edl calibrate` does, and return the new run's folder."""
    levels = Levels(risk, confidence, coverage, sets)
    source, target = RunFolder.existing(run), RunFolder(out)
    target.require_unused()
    classifier = open_on(run, device)
    seen = SeenImages.of_run(source, Path(data) if data else None)
    scores = application_scoring(classifier, path).calibrate(classifier, seen, Path(path), levels, prepare)

    facts = {key: value for key, value in source.read_results().items() if key in ("train_seconds", "members")}
    with target.claimed():
        target.begin_from(source, source.read_options())
        with target.ending():
            target.update_info(calibrated_from=str(source.path.resolve()), calibrated_on=str(Path(path).resolve()))
            if source.metrics.exists():
                write_atomically(target.metrics, source.metrics.read_bytes())
            seen.with_calibration(scores.images).save(target)
            save_model(classifier, target.model)
            publish(target, scores, **facts, scored_on="the calibration images")
    return target.path
