"""`edl calibrate`: a copy of a run, whose "unknown" keeps a promise on the user's images."""

from pathlib import Path

from edl.console import warn
from edl.evaluation.calibration_sets import require_fair_sample, require_new_images, scope_of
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
    require_fair_sample(Path(path))
    classifier = open_on(run, device)
    data_folder, earlier = Path(data) if data else None, classifier.rule.promises
    seen = SeenImages.of_run(source, data_folder)
    scores = application_scoring(classifier, path).calibrate(classifier, seen, Path(path), levels, prepare)
    if not scores.results.get("of_numbers"):
        require_new_images(source, data_folder, Path(path), scores.images)
    caveats = scope_of(scores.results)
    for kind, promise in classifier.rule.promises.items():
        if promise is not earlier.get(kind):
            promise |= {"prepare": prepare, "statement": " ".join([promise["statement"], *caveats])}
    for caveat in caveats:
        warn(f"The promise rests on the images of {path}. {caveat}")

    facts = {key: value for key, value in source.read_results().items() if key in ("train_seconds", "members")}
    origin = {"calibrated_from": source.reference, "calibrated_on": str(Path(path).resolve())}
    with target.made_from(source, None, **origin):
        if source.metrics.exists():
            write_atomically(target.metrics, source.metrics.read_bytes())
        seen.with_calibration(scores.images).save(target)
        save_model(classifier, target.model)
        publish(target, scores, **facts, scored_on="the calibration images")
    return target.path
