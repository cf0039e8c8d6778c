"""Every option of a run, declared once: labml's configs, `--list` and the docs' check are all made from this."""

import math
import pkgutil
import re
import reprlib
from collections.abc import Mapping
from operator import attrgetter
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from edl.errors import UserError, suggestion
from edl.parts import REGISTRIES, name_of

SMALLEST_SIDE = 16  # pixels


def _class_names(raw: Any) -> list[str]:
    items = raw if isinstance(raw, list) else str(raw).strip().strip("[]()").split(",")
    names = [item.strip() for item in items if isinstance(item, str) and item.strip()]
    if len(names) == 1 or len(set(names)) < len(names) or not all(isinstance(item, str) for item in items):
        raise ValueError("two or more different class names, such as 0,1,2")
    return names


def _knots(raw: Any) -> list[list[float]]:
    """A schedule, as Python or YAML would write it. A lone number is a constant."""
    words = re.findall(r"""[^\s,()\[\]'"]+""", str(raw))
    if len(words) == 1:
        words.insert(0, "0")
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        numbers = []
    fractions, values = numbers[::2], numbers[1::2]
    in_range = all(0 <= fraction <= 1 for fraction in fractions) and all(0 <= value < math.inf for value in values)
    if not (values and len(fractions) == len(values) and in_range and fractions == sorted(fractions)):
        raise ValueError("a number, or (fraction of the run, value) pairs in order, such as [(0, 0), (0.5, 1)]")
    return [[fraction, value] for fraction, value in zip(fractions, values, strict=True)]


def _exponent_as_number(raw: Any) -> Any:
    return float(raw) if re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d+", str(raw)) else raw


def _side(side: int) -> int:
    if 0 < side < SMALLEST_SIDE:
        raise ValueError(f"{SMALLEST_SIDE} or more for the networks, or 0 to have it chosen")
    return side


def _folds(count: int) -> int:
    if count == 1:
        raise ValueError("2 or more, or 0 to keep the head that was trained")
    return count


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise ValueError("auto, cpu, mps, cuda or cuda:N")
    return name


def _address(url: str) -> str:
    if url and not (re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url) and urlsplit(url).port != 0):
        raise ValueError("an address such as http://HOST:5005/api/v1/default, without a password or a query")
    return url


Whole = Annotated[int, BeforeValidator(_exponent_as_number), Field(lt=2**32)]
Share = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]
Schedule = Annotated[list[list[float]], BeforeValidator(_knots)]


def option(default: Any, meaning: str, **limits: Any) -> Any:
    return Field(default, description=meaning, **limits)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True, defer_build=True)


class OptimizerOptions(Section):
    optimizer: str = option("Muon", "The optimiser.")
    learning_rate: float = option(
        0.004, "The peak rate of Adam and SGD. Muon takes 10 times it in hidden layers, and 4 times elsewhere.", gt=0
    )
    schedule: Schedule = option(
        [[0.0, 0.1], [0.1, 1.0], [1.0, 0.0]], "A factor on the learning rate, as (fraction of the run, value)."
    )
    weight_decay: Weight = option(0.0, "Decoupled weight decay.")
    dense_l2: Weight = option(0.0, "L2 penalty on the dense layers' weights.")


class Options(Section):
    dataset: str = option("mnist", "A named set, or the path of your own.")
    init: str = option("", "A trained run to start from, and to adapt to the data.")
    replay: bool = option(True, "With init, also train on that run's images, so that it keeps what it knew.")
    classes: Annotated[list[str], BeforeValidator(_class_names)] = option(
        [], "Train on these classes alone; the rest become an unfamiliar set."
    )
    image_size: Annotated[Whole, AfterValidator(_side)] = option(
        0, "The side that your own images are resized to; 0 chooses it.", ge=0, le=256
    )
    preparation: str = option("auto", "How a picture becomes an input: cut out as MNIST's were, or resized.")
    train_samples: Whole = option(0, "Train on this many images; 0 takes all.", ge=0)
    valid_samples: Whole = option(
        5000, "Training images held out for validation, at most a fifth, unless the data names its own.", ge=1
    )
    balance: bool = option(
        False, "Draw every class equally often. Unless set, it is turned on for uneven data of your own."
    )
    focus: Share = option(0.0, "After the first epoch, the share of draws that favours images with a high loss.")
    normalise: bool = option(True, "Standardise inputs by the training images; otherwise they span 0 to 1.")
    drawn: float = option(0.0, "Drawn digits per training image, in styles that MNIST lacks.", ge=0, le=1000)
    augment: float = option(0.0, "Strength of random warps; 1 is usual.", ge=0, le=3)
    bend: float = option(0.0, "How much those warps also bend the image; 1 is usual.", ge=0, le=3)
    wear: float = option(0.0, "The share of training images that are blurred, grainy or otherwise worn.", ge=0, le=1)
    outliers: Share = option(0.0, "Made-up unfamiliar images per training image.")
    letters: bool = option(False, "Drawn letters and symbols join the outliers of digits.")
    outlier_weight: Weight = option(0.1, "Weight of the loss that takes their evidence away.")
    model: str = option("lenet", "The network, or a pretrained backbone: OWNER/NAME on the hub, or a folder.")
    unfrozen: Whole = option(0, "How many of a pretrained backbone's last blocks are trained too.", ge=0)
    dropout: Share = option(0.6, "Dropout before the last layer, or within a reader's line layers.")
    spectral_norm: bool = option(False, "Spectral normalisation of the feature layers.")
    outputs_to_evidence: str = option("softplus", "The evidence function.")
    prior: Weight = option(1.0, "The α of a class with no evidence; 0 needs exp evidence.")
    loss_func: str = option("squared_error_bayes_risk", "The loss.")
    kl_div_coef_schedule: Schedule = option(
        [[0.0, 0.0], [1.0, 0.02]], "The KL weight, as (fraction of the run, value)."
    )
    epochs: Whole = option(10, "Passes over the training images.", ge=1, le=1_000_000)
    train_batch_size: Whole = option(384, "Images per step, over all processes.", ge=2)
    valid_batch_size: Whole = option(256, "Images per batch when scoring.", ge=1)
    optimizer: OptimizerOptions = Field(default_factory=OptimizerOptions)
    folds: Annotated[Whole, AfterValidator(_folds)] = option(
        0, "Fit a frozen backbone's head again on all its photos, cross-validated in so many folds.", ge=0, le=20
    )
    calibrate: bool = option(False, "Fit a scale and shift of the outputs on validation data.")
    density: str = option("none", "Lower the evidence far from training features.")
    uncertainty: str = option("vacuity", "The paper's u, or entropy.")
    mc_samples: Whole = option(0, "Dropout samples pooled in each prediction (MC dropout).", ge=0, le=1000)
    views: Whole = option(1, "Copies of an image, moved by a pixel, that each prediction averages.", ge=1, le=4)
    coverage: float = option(0.95, 'The share of validation images not called "unknown".', gt=0, le=1)
    doubt: float = option(1.0, 'An image is also "unknown" when 1 − p of its best class is above this.', gt=0, le=1)
    refused_mistakes: Share = option(
        0.0, "Lower that limit until it refuses this share of the mistakes. Setting coverage or doubt turns it off."
    )
    guard_rare: bool = option(
        True, "With balance, answer common classes only where surest if one is rare. Setting coverage turns it off."
    )
    seed: Whole = option(0, "Seeds the weights, the order of the images and every random draw.", ge=0)
    precision: str = option("float32", "auto takes bfloat16 where the hardware has it.")
    device: Annotated[str, AfterValidator(_device)] = option(
        "auto", "auto (CUDA, then MPS, then the CPU), cpu, mps, cuda or cuda:N."
    )
    app_url: Annotated[str, AfterValidator(_address)] = option("", "The address of a labml server to send the run to.")
    dashboard_port: Whole = option(5005, "The port that --dashboard uses.", ge=1, le=65535)
    tensorboard: bool = option(False, "Also write TensorBoard events into the run's folder.")

    def flat(self) -> dict[str, Any]:
        """By the names that users write, such as `optimizer.learning_rate`."""
        return {name: attrgetter(name)(self) for name in FIELDS}

    def recipe(self) -> dict[str, Any]:
        """What the seeds of one experiment have in common."""
        return {name: value for name, value in self.flat().items() if name not in ("seed", *INCIDENTAL)}

    def changed(self, values: Mapping[str, Any], origin: str = "") -> Self:
        """With these values, given as text or as Python's. Names, types and ranges are checked."""
        where = f" in {origin}" if origin else ""
        nested = self.model_dump()
        for name, value in values.items():
            if name not in FIELDS:
                raise UserError(f"Unknown option {name}{where}.{suggestion(name, FIELDS)} --list shows every option.")
            section, _, inner = name.rpartition(".")
            (nested[section] if section else nested)[inner] = _as_text(name, value)
        try:
            return self.model_validate(nested)
        except ValidationError as error:
            fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        shown = "" if name == "app_url" else f" is {reprlib.repr(values[name])}, but it"  # which may hold a password
        wanted = re.sub(r"^(Input should be|Value error,) |, (unable|got) .*", "", fault["msg"])
        wanted = wanted.replace("valid integer", "whole number").replace("a valid boolean", "true or false")
        raise UserError(f"{name}{where}{shown} must be {wanted}.")


FIELDS: dict[str, FieldInfo] = {}
for _name, _field in Options.model_fields.items():
    if _name == "optimizer":
        FIELDS |= {f"optimizer.{inner}": field for inner, field in OptimizerOptions.model_fields.items()}
    else:
        FIELDS[_name] = _field
# These leave the trained model's meaning alone, and may change on a resume.
INCIDENTAL = ("device", "app_url", "dashboard_port", "tensorboard")
PREPARATIONS = ("auto", "digit", "resize")
# Named rather than imported, so that a misspelt option is refused without waiting for torch.
CHOICES = REGISTRIES | {
    "dataset": "edl.data.catalogue:DATASETS",
    "preparation": "edl.options:PREPARATIONS",
    "optimizer.optimizer": "edl.training.optimizers:OPTIMIZERS",
    "density": "edl.models.density:DENSITIES",
    "uncertainty": "edl.core.opinion:UNCERTAINTIES",
    "precision": "edl.hardware:PRECISIONS",
}


READER = "number_reader"  # the model of --config numbers


def is_pretrained(model: str) -> bool:
    """A name on the hub or a path, as against that of a registered function."""
    return "/" in model or "\\" in model


def choices_of(name: str) -> list[str]:
    return list(pkgutil.resolve_name(CHOICES[name])) if name in CHOICES else []


def parse_options(values: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
    """Some options alone, each as its own type."""
    parsed = Options().changed(values, origin).flat()
    return {name: parsed[name] for name in values}


def _as_text(name: str, value: Any) -> Any:
    """So that a path, a number and a function mean what their names do on the command line."""
    if name in REGISTRIES and callable(value):
        return name_of(name, value)
    return [_as_text(name, item) for item in value] if isinstance(value, list | tuple | range) else str(value)
