"""What a model file says of its model."""

from dataclasses import dataclass

from edl.data.preprocessing.resize import Preprocessing


@dataclass(frozen=True)
class ModelSpec:
    """With the weights, all that prediction needs."""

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
