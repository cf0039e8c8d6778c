"""`edl ensemble`: a deep ensemble, as a run made from the runs of several seeds."""

from collections.abc import Sequence
from pathlib import Path

from edl.applications import application_named
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.options import READER
from edl.runs.contents import open_on, reopen_dataset
from edl.runs.folder import RunFolder
from edl.runs.model_files import save_model
from edl.runs.replay import training_data
from edl.workflows.finishing import score_run


def make_ensemble(folders: Sequence[RunFolder], out: RunFolder, data: Path | None, device: str) -> None:
    first, options = folders[0], folders[0].read_options()
    if len(folders) < 2:
        raise UserError("An ensemble needs two or more runs. Make them with: edl sweep seed=0,1,2")
    if options.model == READER:
        raise UserError("Readers of numbers cannot be pooled. Train one for longer instead.")
    for folder in folders[1:]:
        for name, value in folder.read_options().recipe().items():
            if value != options.recipe()[name]:
                raise UserError(
                    f"{folder.path} differs from {first.path} in {name}. Give runs that differ only in seed."
                )
    out.require_unused()
    if len({folder.read_info().get("fingerprint") for folder in folders}) > 1:
        raise UserError("These runs were trained on different images, so none are held out from all. Train them anew.")
    dataset = training_data(reopen_dataset(first, data), options, data, first)
    ensemble = Classifier.pooling([open_on(folder.path, device) for folder in folders])
    seconds = sum(folder.read_results().get("train_seconds", 0) for folder in folders)
    with out.made_from(first, data, members=ensemble.spec.members):
        seeds = [folder.read_options().seed for folder in folders]
        valid = application_named(ensemble.form.name).fit_ensemble(ensemble, dataset, options, seeds)
        save_model(ensemble, out.model)
        score_run(out, ensemble, dataset, options, valid, train_seconds=seconds, members=ensemble.spec.members)
