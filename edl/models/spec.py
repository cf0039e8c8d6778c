"""The description of a classifier that its model file stores."""

from dataclasses import dataclass

from edl.data.preprocessing.resize import Preprocessing


@dataclass(frozen=True)
class ModelSpec:
    """Everything but the weights and the decision rule that is needed to rebuild a classifier."""

    network: str
    evidence_function: str
    prior: float
    mean: list[float]
    deviation: list[float]
    class_names: list[str]
    preprocessing: Preprocessing
    dropout: float = 0.0
    spectral_norm: bool = False
    density: str = "none"
    uncertainty: str = "vacuity"
    mc_samples: int = 0
    members: int = 1
    views: int = 1

    @property
    def image_shape(self) -> list[int]:
        return list(self.preprocessing.shape)
