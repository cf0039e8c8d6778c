"""Every option of a run: its default, its meaning, and the values that it takes."""

import pkgutil
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edl.errors import UserError, suggestion
from edl.runs import values
from edl.runs.values import boolean, integer, knots, non_negative, positive, share

Options = dict[str, Any]


@dataclass(frozen=True)
class Option:
    default: Any
    meaning: str
    parse: values.Parser = values.text
    # Named rather than imported, so that a misspelt option is refused without waiting for torch.
    registry: str = ""
    # An incidental option leaves the trained model's meaning alone, and may change on a resume.
    incidental: bool = False

    @property
    def choices(self) -> list[str]:
        return list(pkgutil.resolve_name(self.registry)) if self.registry else []


OPTIONS = {
    "dataset": Option("mnist", "A named set, or the path of your own.", registry="edl.data.catalogue:DATASETS"),
    "classes": Option([], "Train on these classes alone; the rest become an unfamiliar set.", values.names),
    "image_size": Option(0, "The side that your own images are resized to; 0 chooses it.", integer(0, 256)),
    "preparation": Option(
        "auto",
        "How a picture becomes an input: cut out as MNIST's were, or resized.",
        registry="edl.data.form:PREPARATIONS",
    ),
    "train_samples": Option(0, "Train on this many images; 0 takes all.", integer(0)),
    "valid_samples": Option(5000, "Training images held out for validation, at most a fifth.", integer(1)),
    "normalise": Option(True, "Standardise inputs by the training images; otherwise they span 0 to 1.", boolean),
    "augment": Option(
        0.0, "Strength of random warps; 1 is usual.", values.number("from 0 to 3", lambda v: 0 <= v <= 3)
    ),
    "outliers": Option(0.0, "Made-up unfamiliar images per training image.", share),
    "outlier_weight": Option(0.1, "Weight of the loss that takes their evidence away.", non_negative),
    "model": Option("lenet", "The network.", registry="edl.models.networks:NETWORKS"),
    "dropout": Option(0.6, "Dropout before the last layer.", share),
    "spectral_norm": Option(False, "Spectral normalisation of the feature layers.", boolean),
    "outputs_to_evidence": Option(
        "softplus", "The evidence function.", registry="edl.core.evidence:EVIDENCE_FUNCTIONS"
    ),
    "prior": Option(1.0, "The α of a class with no evidence; 0 needs exp evidence.", non_negative),
    "loss_func": Option("squared_error_bayes_risk", "The loss.", registry="edl.core.losses:LOSSES"),
    "kl_div_coef_schedule": Option([[0.0, 0.0], [1.0, 0.02]], "The KL weight, as (fraction of the run, value).", knots),
    "epochs": Option(10, "Passes over the training images.", integer(1, 1_000_000)),
    "train_batch_size": Option(384, "Images per step, over all processes.", integer(2)),
    "valid_batch_size": Option(256, "Images per batch when scoring.", integer(1)),
    "optimizer.optimizer": Option("Muon", "The optimiser.", registry="edl.training.optimizers:OPTIMIZERS"),
    "optimizer.learning_rate": Option(0.004, "The peak learning rate.", positive),
    "optimizer.schedule": Option(
        [[0.0, 0.1], [0.1, 1.0], [1.0, 0.0]], "A factor on the learning rate, as (fraction of the run, value).", knots
    ),
    "optimizer.weight_decay": Option(0.0, "Decoupled weight decay.", non_negative),
    "optimizer.dense_l2": Option(0.0, "L2 penalty on the dense layers' weights.", non_negative),
    "calibrate": Option(False, "Fit a scale and shift of the outputs on validation data.", boolean),
    "density": Option(
        "none", "Lower the evidence far from training features.", registry="edl.models.density:DENSITIES"
    ),
    "uncertainty": Option("vacuity", "The paper's u, or entropy.", registry="edl.core.opinion:UNCERTAINTIES"),
    "mc_samples": Option(0, "Dropout samples pooled in each prediction (MC dropout).", integer(0, 1000)),
    "coverage": Option(0.95, 'The share of validation images not called "unknown".', values.coverage),
    "seed": Option(0, "Seeds the weights, the order of the images and every random draw.", integer(0, 2**32 - 1)),
    "precision": Option(
        "float32", "auto takes bfloat16 where the hardware has it.", registry="edl.training.hardware:PRECISIONS"
    ),
    "device": Option("auto", "auto (CUDA, then MPS, then the CPU), cpu, mps, cuda or cuda:N.", values.device, "", True),
    "app_url": Option("", "The address of a labml server to send the run to.", values.address, incidental=True),
    "dashboard_port": Option(5005, "The port that --dashboard uses.", integer(1, 65535), incidental=True),
    "tensorboard": Option(False, "Also write TensorBoard events into the run's folder.", boolean, incidental=True),
}


def defaults() -> Options:
    return {name: option.default for name, option in OPTIONS.items()}


def parse_options(raw: Mapping[str, Any], origin: str = "") -> Options:
    """Check names, types and ranges."""
    where = f" in {origin}" if origin else ""
    parsed = {}
    for name, value in raw.items():
        if name not in OPTIONS:
            raise UserError(f"Unknown option {name}{where}.{suggestion(name, OPTIONS)} --list shows every option.")
        try:
            parsed[name] = OPTIONS[name].parse(value)
        except ValueError as error:
            shown = "" if name == "app_url" else f" is {reprlib.repr(value)}, but it"
            raise UserError(f"{name}{where}{shown} must be {error}.") from None
    return parsed


def check_choices(options: Options) -> Options:
    """Check names from the registries, and options against each other."""
    options = dict(options)
    for name, option in OPTIONS.items():
        value = options[name]
        if not option.registry or value in option.choices:
            continue
        if name == "dataset" and value and Path(value).expanduser().exists():
            options[name] = str(Path(value).expanduser().resolve())
            continue
        choices = ", ".join(option.choices) + (", or a path that exists" if name == "dataset" else "")
        raise UserError(f"{name} cannot be {value!r}.{suggestion(value, option.choices)} Choose from: {choices}.")
    if options["prior"] == 0 and options["outputs_to_evidence"] != "exp":
        raise UserError("prior=0 needs evidence that is never zero. Add outputs_to_evidence=exp.")
    if options["mc_samples"] and not options["dropout"]:
        raise UserError("mc_samples has nothing to sample without dropout. Add dropout=0.5.")
    if 0 < options["image_size"] < 16:
        raise UserError("image_size must be 16 or more for the networks, or 0 to have it chosen.")
    return options


def as_text(value: Any) -> Any:
    """A Python value in the form that the parsers take."""
    return [as_text(item) for item in value] if isinstance(value, list | tuple | range) else str(value)


def split_assignments(assignments: list[str]) -> dict[str, str]:
    pairs = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"{assignment!r} is not key=value. Write options without spaces, as in epochs=5.")
        pairs[name.strip()] = value
    return pairs
