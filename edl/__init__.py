"""Train and use an evidential classifier: a network that says "I don't know".

Names load on first use, so that `import edl` and `edl --help` wait for nothing.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

# OpenMP reads these as torch loads. Left alone, its threads spin for each other, and one busy program makes a run
# several times slower.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    os.environ.setdefault("KMP_BLOCKTIME", "1")

if TYPE_CHECKING:
    from edl.core.modules import CrossEntropyBayesRisk, KLDivergenceLoss, MaximumLikelihoodLoss, SquaredErrorBayesRisk
    from edl.core.opinion import Opinion
    from edl.core.prediction import Prediction
    from edl.errors import UserError
    from edl.inference import load
    from edl.loading.datasets import load_dataset
    from edl.parts import register
    from edl.preparation import prepare
    from edl.training.statistics import TrackStatistics
    from edl.workflows.calibrate import calibrate
    from edl.workflows.evaluate import evaluate
    from edl.workflows.train import train

_HOMES = {
    "CrossEntropyBayesRisk": "core.modules",
    "KLDivergenceLoss": "core.modules",
    "MaximumLikelihoodLoss": "core.modules",
    "Opinion": "core.opinion",
    "Prediction": "core.prediction",
    "SquaredErrorBayesRisk": "core.modules",
    "TrackStatistics": "training.statistics",
    "UserError": "errors",
    "calibrate": "workflows.calibrate",
    "evaluate": "workflows.evaluate",
    "load": "inference",
    "load_dataset": "loading.datasets",
    "prepare": "preparation",
    "register": "parts",
    "train": "workflows.train",
}
__all__ = [
    "CrossEntropyBayesRisk",
    "KLDivergenceLoss",
    "MaximumLikelihoodLoss",
    "Opinion",
    "Prediction",
    "SquaredErrorBayesRisk",
    "TrackStatistics",
    "UserError",
    "calibrate",
    "evaluate",
    "load",
    "load_dataset",
    "prepare",
    "register",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"edl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
