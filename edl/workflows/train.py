"""`edl train`: the steps of experiment.py's recipe, and starting it."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from edl.core.prediction import Prediction
from edl.files import project_file
from edl.loading.torch_datasets import with_saved_dataset
from edl.parts import import_file
from edl.runs.model_files import save_model
from edl.runs.request import Place, Request, make_request
from edl.training.configs import RunConfigs
from edl.training.isolation import isolated_labml
from edl.workflows.finishing import score_run
from edl.workflows.preparation import load

__all__ = ["conduct", "fit", "launch", "load", "project_experiment", "score", "train"]


def train(
    options: Mapping[str, Any] | None = None,
    *,
    config: Place | None = None,
    data: Place | None = None,
    out: Place | None = None,
    resume: Place | None = None,
) -> Path:
    """Do what `edl train` does, with `options` such as `{"epochs": 2}`, and return the run's folder."""
    request = make_request(with_saved_dataset(options or {}), os.fspath(config) if config else None, data, out, resume)
    launch(request)
    return request.folder.path


def launch(request: Request, experiment: Callable[[Request], None] | None = None) -> None:
    with isolated_labml():
        (experiment or project_experiment().run_experiment)(request)


def fit(conf: RunConfigs) -> Prediction:
    """Fit the density and the rule for "unknown", and save the model. Returns its answers on validation data."""
    session = conf.session
    valid = session.task.fit(conf.classifier, session.dataset, session.options)
    save_model(conf.classifier, session.folder.model)
    return valid


def score(conf: RunConfigs, valid: Prediction) -> None:
    """Score the test set, and write the report. A fold of an audit ends at its model."""
    session = conf.session
    if conf.request.dataset is None:
        seconds = conf.state.seconds
        score_run(session.folder, conf.classifier, session.dataset, session.options, valid, train_seconds=seconds)


def conduct(conf: RunConfigs) -> None:
    """The whole recipe, for released copies of experiment.py, whose `run` is this one call."""
    project_experiment().Configs.run(conf)


@cache
def project_experiment() -> ModuleType:
    return import_file(project_file("experiment.py"))
