"""The description of a classifier that its model file stores."""

from dataclasses import dataclass, field

from edl.data.preprocessing.resize import Preprocessing
from edl.user_code import OwnValue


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
    flip: bool = False
    has_own_network: bool = False  # whether `network` is the user's, even if a built-in one has its name
    is_wrapped: bool = False  # whether that network was trained elsewhere, and its features are its logits
    # The keyword arguments of the user's own network and evidence function, by option, such as `model.width`.
    arguments: dict[str, OwnValue] = field(default_factory=dict)

    @property
    def image_shape(self) -> list[int]:
        return list(self.preprocessing.shape)
