"""What a model file says of its model."""

from dataclasses import dataclass, field

from edl.data.form import ImageForm


@dataclass(frozen=True)
class ModelSpec:
    """With the weights, all that prediction needs."""

    network: str
    evidence_function: str
    prior: float
    mean: list[float]
    deviation: list[float]
    class_names: list[str]
    image_shape: list[int]
    preparation: str
    dropout: float = 0.0
    spectral_norm: bool = False
    density: str = "none"
    uncertainty: str = "vacuity"
    mc_samples: int = 0
    members: int = 1
    white: int = 0  # in the training pictures, if they had over 8 bits
    resized: list[int] = field(default_factory=list)  # with `resampling`, as in `ImageForm`
    resampling: int = ImageForm.resampling

    @property
    def form(self) -> ImageForm:
        return ImageForm(tuple(self.image_shape), self.preparation, self.white, tuple(self.resized), self.resampling)
