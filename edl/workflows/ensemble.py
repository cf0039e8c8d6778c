"""`edl ensemble`: a deep ensemble, as a run made from the runs of several seeds."""

from collections.abc import Sequence
from pathlib import Path

from edl.core.prediction import Prediction
from edl.data.dataset import Dataset
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.runs.folder import RunFolder
from edl.runs.model_files import open_classifier, save_model
from edl.runs.options import Options
from edl.runs.replay import training_data
from edl.runs.run_data import reopen_dataset
from edl.training.fitting import fit_rule
from edl.workflows.finishing import score_run


def make_ensemble(folders: Sequence[RunFolder], out: RunFolder, data: Path | None, device: str) -> None:
    first, options = folders[0], folders[0].read_options()
    if len(folders) < 2:
        raise UserError("An ensemble needs two or more runs. Make them with: edl sweep seed=0,1,2")
    for folder in folders[1:]:
        recipe = folder.read_options().recipe()
        for name in recipe | options.recipe():
            if recipe.get(name) != options.recipe().get(name):
                raise UserError(
                    f"{folder.path} differs from {first.path} in {name}. Give runs that differ only in seed."
                )
    out.require_unused()
    if len({folder.read_info().get("fingerprint") for folder in folders}) > 1:
        raise UserError("These runs were trained on different images, so none are held out from all. Train them anew.")
    dataset = training_data(reopen_dataset(first, data), options, data, first)
    ensemble = Classifier.ensemble([open_classifier(folder.path, device) for folder in folders])
    seconds = sum(folder.read_results().get("train_seconds", 0) for folder in folders)
    with out.made_from(first, data, members=ensemble.spec.members):
        seeds = [folder.read_options().seed for folder in folders]
        valid = _fit_rule(ensemble, dataset, options, seeds)
        save_model(ensemble, out.model)
        score_run(out, ensemble, dataset, options, valid, train_seconds=seconds, members=ensemble.spec.members)


def _fit_rule(ensemble: Classifier, dataset: Dataset, options: Options, seeds: list[int]) -> Prediction:
    """Set the decision rule on images that no member was fitted on, and return the validation predictions."""
    if options.folds:  # these heads have seen the validation photos, so hold those out fold by fold again
        from edl.training.cross_validation import fit_by_folds  # loads scikit-learn

        if len(seeds) != len(ensemble.members):
            raise UserError("An ensemble that uses folds cannot be pooled again. Give the runs that it was made of.")
        valid = fit_by_folds(ensemble, dataset, options, seeds)
        if valid is not None:
            return valid
    return fit_rule(ensemble, dataset, options)
