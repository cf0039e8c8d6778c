from typing import Any

from edl.training.configs import RunConfigs, offer
from edl.workflows.train import project_experiment

__all__ = ["RunConfigs", "offer"]


def __getattr__(name: str) -> Any:
    if name == "Configs":  # which the first release's experiment.py took from here
        return project_experiment().Configs
    raise AttributeError(name)
