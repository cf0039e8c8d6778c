"""The experiment of `experiment.py`, for an installed package and for Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from labml import experiment

from edl.lab.configs import Configs
from edl.lab.session import Session, conduct
from edl.runs.folder import EXPERIMENT_NAME
from edl.runs.options import as_text
from edl.runs.request import make_request


def run_experiment(session: Session) -> None:
    experiment.create(name=EXPERIMENT_NAME, uuid=session.request.uuid, writers={"screen"})
    conf = Configs(session)
    experiment.configs(conf, session.options)
    with experiment.start():
        conf.run()


def train(
    options: Mapping[str, Any] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: str | os.PathLike[str] | None = None,
) -> Path:
    """Do what `edl train` does, with `options` such as `{"epochs": 2}`, and return the run's folder."""
    overrides = {name: as_text(value) for name, value in (options or {}).items()}
    request = make_request(overrides, os.fspath(config) if config else None, data, out, resume)
    conduct(request, run_experiment)
    return request.folder.path
