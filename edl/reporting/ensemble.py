"""A deep ensemble, as a run made from the runs of several seeds."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from edl.errors import UserError
from edl.evaluation.assessment import Assessment
from edl.models.storage import save_model
from edl.reporting.comparison import NOT_COMPARED
from edl.reporting.evaluate import write_report
from edl.runs.contents import open_dataset, open_model
from edl.runs.folder import RunFolder
from edl.runs.request import saved_data
from edl.training.fitting import fit_threshold


def make_ensemble(folders: Sequence[RunFolder], out: RunFolder, data: Path | None) -> None:
    options = folders[0].read_options()
    if len(folders) < 2:
        raise UserError("An ensemble needs two or more runs. Make them with: edl sweep seed=0,1,2")
    for folder in folders[1:]:
        for name, value in folder.read_options().items():
            if name not in NOT_COMPARED and value != options[name]:
                raise UserError(
                    f"{folder.path} differs from {folders[0].path} in {name}. Give runs that differ only in seed."
                )
    out.require_unused()
    data = data or saved_data(folders[0])
    dataset = open_dataset(options, data, folders[0])
    classifiers = [open_model(folder.path) for folder in folders]
    ensemble = classifiers[0]
    ensemble.members = nn.ModuleList(member for classifier in classifiers for member in classifier.members)
    ensemble.spec = replace(ensemble.spec, members=len(ensemble.members))
    valid = fit_threshold(ensemble, dataset.valid, options["coverage"])
    assessment = Assessment(ensemble, dataset)
    assessment.add_validation(valid)
    seconds = sum(folder.read_results().get("train_seconds", 0) for folder in folders)
    with out.claimed():
        out.write_options(options)
        save_model(ensemble, out.model)
        write_report(out, assessment, {"train_seconds": seconds, "members": ensemble.spec.members})
        facts = {"uuid": uuid.uuid4().hex, "status": "completed", "started": time.time()}
        out.update_info(**folders[0].read_info() | facts)
