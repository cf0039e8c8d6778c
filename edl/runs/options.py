"""Every option of a run, declared once. labml's configs, `--list` and the check of the docs are built from this."""

import math
import re
import reprlib
from collections.abc import Collection, Mapping
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    AllowInfNan,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)
from pydantic.fields import FieldInfo

from edl.data.catalogue import SMALLEST_SIDE
from edl.errors import UserError, suggestion
from edl.runs.own_options import is_part_argument
from edl.runs.parts import PART_KINDS, name_of
from edl.user_code import OwnValue

HOW_TO_DECLARE = "An option of your own needs an annotation, and a bool, int, float or str default, in Configs."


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
    optimizer: str = option("BlockMuon", "The optimiser.")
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
    dropout: Share = option(0.5, "The dropout rate before the last layer.")
    epochs: Whole = option(8, "Passes over the training images.", ge=1, le=1_000_000)
    train_batch_size: Whole = option(384, "Images per step, over all processes.", ge=2)
    valid_batch_size: Whole = option(256, "Images per batch when scoring.", ge=1)
    optimizer: OptimizerOptions = Field(default_factory=OptimizerOptions)
    coverage: float = option(
        0.95, 'Sets the threshold on u: the share of validation images that is not called "unknown".', gt=0, le=1
    )
    doubt: float = option(1.0, 'An image is also "unknown" when 1 − p of its top class is above this.', gt=0, le=1)
    seed: Whole = option(0, "Seeds the weights, the order of the images and every random draw.", ge=0)
    precision: str = option("auto", "auto takes bfloat16 where the hardware has it.")
    device: Annotated[str, AfterValidator(_device)] = option(
        "auto", "auto (CUDA, then MPS, then the CPU), cpu, mps, cuda or cuda:N."
    )
    app_url: Annotated[str, AfterValidator(_address)] = option("", "The address of a labml server to send the run to.")
    dashboard_port: Whole = option(5005, "The port that --dashboard uses.", ge=1, le=65535)
    tensorboard: bool = option(False, "Also write TensorBoard events into the run's folder.")
    # The user's own options, by name. `changed` takes these names too, and keeps each value's type.
    own: dict[str, bool | int | Annotated[float, AllowInfNan()] | str] = Field(default_factory=dict)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Return the options that a run recorded. Every name that is not built in is taken as an own option."""
        return cls(own={name: value for name, value in values.items() if name not in FIELDS}).changed(values)

    @classmethod
    def flat_fields(cls) -> dict[str, FieldInfo]:
        """Return each option's declaration, by the name that users write, such as `optimizer.learning_rate`."""
        fields: dict[str, FieldInfo] = {}
        for name, field in cls.model_fields.items():
            if name == "optimizer":
                fields |= {f"optimizer.{inner}": each for inner, each in OptimizerOptions.model_fields.items()}
            elif name != "own":
                fields[name] = field
        return fields

    def flat(self) -> dict[str, Any]:
        """Return each option's value, by the name that users write."""
        return {name: attrgetter(name)(self) for name in self.flat_fields()} | self.own

    def recipe(self) -> dict[str, Any]:
        """Return the options that the seeds of one experiment have in common."""
        return {name: value for name, value in self.flat().items() if name not in ("seed", *INCIDENTAL)}

    def changed(self, values: Mapping[str, Any], origin: str = "") -> Self:
        """Return a copy with these values, given as text or as Python objects. Names, types and ranges are checked."""
        where = f" in {origin}" if origin else ""
        nested, known = self.model_dump(), self.flat_fields()
        for name, value in values.items():
            if name in self.own:
                nested["own"][name] = _own_value(f"{name}{where}", value, type(self.own[name]))
            elif name not in known:
                raise self._unknown(name, where)
            elif name.startswith("optimizer."):
                nested["optimizer"][name.removeprefix("optimizer.")] = _as_text(name, value)
            else:
                nested[name] = _as_text(name, value)
        try:
            return self.model_validate(nested)
        except ValidationError as error:
            fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        shown = "" if name == "app_url" else f" is {reprlib.repr(values[name])}, but it"  # a URL may hold a password
        raise UserError(f"{name}{where}{shown} must be {_wanted(fault['msg'])}.")

    def _unknown(self, name: str, where: str) -> UserError:
        hint = suggestion(name, [*self.flat_fields(), *self.own]) or f" {HOW_TO_DECLARE}"
        if is_part_argument(name):
            kind = name.partition(".")[0]
            taken = [each for each in self.own if each.startswith(f"{kind}.")]
            cure = "A keyword argument of a registered part is an option if its default is a bool, int, float or str."
            return UserError(
                f"Unknown option {name}{where}.{suggestion(name, taken)} "
                f"{kind}={getattr(self, kind, '')} takes {', '.join(taken) or 'none'}. {cure}"
            )
        return UserError(f"Unknown option {name}{where}.{hint} --list shows every option.")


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
    flip: bool = option(
        False, "Train on mirrored images too, and average each prediction over an image and its mirror."
    )
    shift: Whole = option(0, "Random crop: the most pixels by which a training image is shifted each way.", ge=0, le=8)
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
    "Augmentation and outlier exposure": (
        "augment",
        "flip",
        "shift",
        "bend",
        "wear",
        "drawn",
        "outliers",
        "outlier_weight",
        "letters",
    ),
    "Uncertainty after training": ("uncertainty", "calibrate", "density", "mc_samples", "views"),
    'The decision rule for "unknown"': ("coverage", "doubt", "refused_mistakes", "guard_rare"),
    "Fine-tuning and pretrained backbones": ("init", "replay", "unfrozen", "folds"),
    "Hardware and monitoring": ("device", "precision", "dashboard_port", "app_url", "tensorboard"),
}
# These do not affect the trained model, and may change on a resume.
INCIDENTAL = ("device", "app_url", "dashboard_port", "tensorboard")
PREPARATIONS = ("auto", "digit", "resize")
OPTIMIZER_NAMES = ("Adam", "SGD", "Muon", "BlockMuon")


def is_pretrained(model: str) -> bool:
    """Return whether `model=` is a hub name or a path, rather than the name of a registered network."""
    return "/" in model or "\\" in model


def parse_options(values: Mapping[str, Any], origin: str = "", own: Collection[str] = ()) -> dict[str, Any]:
    """Validate the given options and convert them to their types, without adding any defaults.

    A name in `own` that is not built in is passed over, to be checked once the experiment has been imported.
    """
    checked = {name: value for name, value in values.items() if name in FIELDS or name not in own}
    parsed = Options().changed(checked, origin).flat()
    return {name: parsed.get(name, value) for name, value in values.items()}


def _own_value(name: str, value: Any, kind: type) -> OwnValue:
    """Convert the value of an own option to the type of its default."""
    text = _as_text(name, value)
    try:
        converted: OwnValue = _adapter(kind).validate_python(_exponent_as_number(text) if kind is int else text)
    except ValidationError as error:
        cure = " To allow fractions, annotate it as a float." if kind is int else ""
        wanted = _wanted(error.errors()[0]["msg"])
        raise UserError(f"{name} is {reprlib.repr(value)}, but it must be {wanted}.{cure}") from None
    if isinstance(converted, float) and math.isnan(converted):
        raise UserError(f"{name} is {reprlib.repr(value)}, but it must be a number.")
    return converted


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _wanted(message: str) -> str:
    """Reword one of pydantic's messages so that it follows "it must be"."""
    wanted = re.sub(r"^(Input should be|Value error,) |, (unable|got) .*", "", message)
    return wanted.replace("valid integer", "whole number").replace("a valid boolean", "true or false")


def _as_text(name: str, value: Any) -> Any:
    """Convert a Python value to the text that would stand for it on the command line. A function gives its name."""
    if name in PART_KINDS and callable(value):
        return name_of(name, value)
    if isinstance(value, list | tuple | range):
        return [_as_text(name, item) for item in value]
    return str(value)
