"""Every option of a run, declared once. labml's configs, `--list` and the check of the docs are built from this."""

import math
import re
import reprlib
from collections.abc import Mapping
from operator import attrgetter
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from edl.data.catalogue import SMALLEST_SIDE
from edl.errors import UserError, suggestion
from edl.runs.parts import PART_KINDS, name_of


def _class_names(raw: Any) -> list[str]:
    items = raw if isinstance(raw, list) else str(raw).strip().strip("[]()").split(",")
    names = [item.strip() for item in items if isinstance(item, str) and item.strip()]
    if len(names) == 1 or len(set(names)) < len(names) or not all(isinstance(item, str) for item in items):
        raise ValueError("two or more different class names, such as 0,1,2")
    return names


def _knots(raw: Any) -> list[list[float]]:
    """Parse a schedule, written in Python or YAML syntax, into (fraction, value) knots. One number is a constant."""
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
    """Let a whole number be written with an exponent, as in 1e4."""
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


class RunOptions(Section):
    """The options that the training loop and the run folder need, whatever is being trained."""

    dataset: str = option("mnist", "A named dataset, or the path of your own.")
    init: str = option("", "A trained run to fine-tune on the dataset.")
    replay: bool = option(True, "With init, also train on that run's images, so that it does not forget them.")
    train_samples: Whole = option(0, "Train on this many images; 0 takes all.", ge=0)
    valid_samples: Whole = option(
        5000, "Training images held out for validation, at most a fifth, unless the data names its own.", ge=1
    )
    model: str = option("lenet", "The network, or a pretrained backbone: OWNER/NAME on the hub, or a folder.")
    dropout: Share = option(0.6, "The dropout rate before the last layer.")
    epochs: Whole = option(10, "Passes over the training images.", ge=1, le=1_000_000)
    train_batch_size: Whole = option(384, "Images per step, over all processes.", ge=2)
    valid_batch_size: Whole = option(256, "Images per batch when scoring.", ge=1)
    optimizer: OptimizerOptions = Field(default_factory=OptimizerOptions)
    coverage: float = option(
        0.95, 'Sets the threshold on u: the share of validation images that is not called "unknown".', gt=0, le=1
    )
    doubt: float = option(1.0, 'An image is also "unknown" when 1 − p of its top class is above this.', gt=0, le=1)
    seed: Whole = option(0, "Seeds the weights, the order of the images and every random draw.", ge=0)
    precision: str = option("float32", "auto takes bfloat16 where the hardware has it.")
    device: Annotated[str, AfterValidator(_device)] = option(
        "auto", "auto (CUDA, then MPS, then the CPU), cpu, mps, cuda or cuda:N."
    )
    app_url: Annotated[str, AfterValidator(_address)] = option("", "The address of a labml server to send the run to.")
    dashboard_port: Whole = option(5005, "The port that --dashboard uses.", ge=1, le=65535)
    tensorboard: bool = option(False, "Also write TensorBoard events into the run's folder.")

    @classmethod
    def flat_fields(cls) -> dict[str, FieldInfo]:
        """Return each option's declaration, by the name that users write, such as `optimizer.learning_rate`."""
        fields: dict[str, FieldInfo] = {}
        for name, field in cls.model_fields.items():
            if name == "optimizer":
                fields |= {f"optimizer.{inner}": each for inner, each in OptimizerOptions.model_fields.items()}
            else:
                fields[name] = field
        return fields

    def flat(self) -> dict[str, Any]:
        """Return each option's value, by the name that users write."""
        return {name: attrgetter(name)(self) for name in self.flat_fields()}

    def recipe(self) -> dict[str, Any]:
        """Return the options that the seeds of one experiment have in common."""
        return {name: value for name, value in self.flat().items() if name not in ("seed", *INCIDENTAL)}

    def changed(self, values: Mapping[str, Any], origin: str = "") -> Self:
        """Return a copy with these values, given as text or as Python objects. Names, types and ranges are checked."""
        where = f" in {origin}" if origin else ""
        nested, known = self.model_dump(), self.flat_fields()
        for name, value in values.items():
            if name not in known:
                raise UserError(f"Unknown option {name}{where}.{suggestion(name, known)} --list shows every option.")
            if name.startswith("optimizer."):
                nested["optimizer"][name.removeprefix("optimizer.")] = _as_text(name, value)
            else:
                nested[name] = _as_text(name, value)
        try:
            return self.model_validate(nested)
        except ValidationError as error:
            fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        shown = "" if name == "app_url" else f" is {reprlib.repr(values[name])}, but it"  # a URL may hold a password
        wanted = re.sub(r"^(Input should be|Value error,) |, (unable|got) .*", "", fault["msg"])
        wanted = wanted.replace("valid integer", "whole number").replace("a valid boolean", "true or false")
        raise UserError(f"{name}{where}{shown} must be {wanted}.")


class Options(RunOptions):
    """The options of a classifier's run."""

    loss_func: str = option("squared_error_bayes_risk", "The loss. The first three are the paper's.")
    outputs_to_evidence: str = option("softplus", "The evidence function, from the network's outputs to e ≥ 0.")
    kl_div_coef_schedule: Schedule = option(
        [[0.0, 0.0], [1.0, 0.02]], "The annealed weight λ of the KL term, as (fraction of the run, value) pairs."
    )
    prior: Weight = option(1.0, "The α of a class with no evidence; 0 needs exp evidence.")
    classes: Annotated[list[str], BeforeValidator(_class_names)] = option(
        [], "Train on these classes alone; the others become an out-of-distribution (OOD) test set."
    )
    image_size: Annotated[Whole, AfterValidator(_side)] = option(
        0, "The side that your own images are resized to; 0 chooses it.", ge=0, le=256
    )
    preparation: str = option(
        "auto", "The preprocessing: digit crops and centres as MNIST did, and resize only resizes."
    )
    balance: bool = option(
        False, "Sample every class equally often. Unless set, it is turned on for imbalanced data of your own."
    )
    focus: Share = option(
        0.0, "Hard example mining: after the first epoch, the share of samples that favours images with a high loss."
    )
    normalise: bool = option(True, "Standardise inputs by the training images; otherwise they span 0 to 1.")
    drawn: float = option(0.0, "Synthetic digits per training image, in styles that MNIST lacks.", ge=0, le=1000)
    augment: float = option(0.0, "The strength of random affine augmentation; 1 is usual.", ge=0, le=3)
    bend: float = option(0.0, "The strength of elastic distortion within that augmentation; 1 is usual.", ge=0, le=3)
    wear: float = option(0.0, "The share of training images that get a corruption, such as blur or noise.", ge=0, le=1)
    outliers: Share = option(0.0, "Outlier exposure: synthetic OOD images per training image.")
    letters: bool = option(False, "Add synthetic letters and symbols to the outliers of a model of digits.")
    outlier_weight: Weight = option(0.1, "The weight of the loss that takes the outliers' evidence away.")
    unfrozen: Whole = option(0, "How many of a pretrained backbone's last blocks are fine-tuned.", ge=0)
    spectral_norm: bool = option(False, "Spectral normalisation of the feature layers.")
    folds: Annotated[Whole, AfterValidator(_folds)] = option(
        0, "Refit a frozen backbone's head on all its photos, cross-validated in this many folds.", ge=0, le=20
    )
    calibrate: bool = option(False, "Temperature scaling: fit a scale and shift of the outputs on validation data.")
    density: str = option("none", "Lower the evidence of inputs whose features are far from the training images'.")
    uncertainty: str = option("vacuity", "The measure of uncertainty: vacuity is the paper's u = K / S.")
    mc_samples: Whole = option(0, "Dropout samples pooled in each prediction (MC dropout).", ge=0, le=1000)
    views: Whole = option(
        1, "Test-time augmentation: copies of an image, shifted by a pixel, that a prediction averages.", ge=1, le=4
    )
    refused_mistakes: Share = option(
        0.0, "Lower doubt until it rejects this share of the errors. Setting coverage or doubt turns it off."
    )
    guard_rare: bool = option(
        True,
        "With balance and a very rare class, accept common classes only at high confidence. "
        "Setting coverage turns it off.",
    )


FIELDS = Options.flat_fields()
# The options under their headings, in the order of `--list`.
OPTION_GROUPS = {
    "The paper's method": ("loss_func", "outputs_to_evidence", "kl_div_coef_schedule", "prior"),
    "Training": (
        "epochs",
        "train_batch_size",
        "valid_batch_size",
        "optimizer.optimizer",
        "optimizer.learning_rate",
        "optimizer.schedule",
        "optimizer.weight_decay",
        "optimizer.dense_l2",
        "seed",
    ),
    "The network": ("model", "dropout", "spectral_norm", "normalise"),
    "The data": (
        "dataset",
        "classes",
        "train_samples",
        "valid_samples",
        "image_size",
        "preparation",
        "balance",
        "focus",
    ),
    "Augmentation and outlier exposure": ("augment", "bend", "wear", "drawn", "outliers", "outlier_weight", "letters"),
    "Uncertainty after training": ("uncertainty", "calibrate", "density", "mc_samples", "views"),
    'The decision rule for "unknown"': ("coverage", "doubt", "refused_mistakes", "guard_rare"),
    "Fine-tuning and pretrained backbones": ("init", "replay", "unfrozen", "folds"),
    "Hardware and monitoring": ("device", "precision", "dashboard_port", "app_url", "tensorboard"),
}
# These do not affect the trained model, and may change on a resume.
INCIDENTAL = ("device", "app_url", "dashboard_port", "tensorboard")
PREPARATIONS = ("auto", "digit", "resize")
OPTIMIZER_NAMES = ("Adam", "SGD", "Muon")


def is_pretrained(model: str) -> bool:
    """Return whether `model=` is a hub name or a path, rather than the name of a registered network."""
    return "/" in model or "\\" in model


def parse_options(values: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
    """Validate the given options and convert them to their types, without adding any defaults."""
    parsed = Options().changed(values, origin).flat()
    return {name: parsed[name] for name in values}


def _as_text(name: str, value: Any) -> Any:
    """Convert a Python value to the text that would stand for it on the command line. A function gives its name."""
    if name in PART_KINDS and callable(value):
        return name_of(name, value)
    if isinstance(value, list | tuple | range):
        return [_as_text(name, item) for item in value]
    return str(value)
