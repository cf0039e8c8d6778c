"""The options of a number reader's run, and how they are chosen."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from edl.data.catalogue import DATASETS
from edl.errors import UserError
from edl.runs.choices import with_names_checked
from edl.runs.config_files import find_config, read_config
from edl.runs.options import Options, RunOptions, option, parse_options
from edl.runs.resolution import LayeredOptions, run_to_fine_tune

MODEL_NAME = "number_reader"
HUB_NAME = "ppocr"  # the recognizer that is downloaded
READER_ONLY = ("fonts", "reuse", "recognizer")  # the options that a classifier lacks
NOT_INHERITED = ("replay", "fonts", "reuse", "recognizer")
FINE_TUNING = {
    "epochs": 2,
    "train_samples": 0,  # which lets the number of images decide
    "train_batch_size": 2,
    "optimizer.optimizer": "Adam",  # Muon forgets more
    "optimizer.learning_rate": 0.0005,
    "optimizer.weight_decay": 0.0,
}
# The classifier's options that are fixed for a reader. A config may list these values, as those of stored runs do.
FIXED_METHOD = {
    "outputs_to_evidence": "exp",
    "loss_func": "max_likelihood_loss",
    "kl_div_coef_schedule": 0,
    "normalise": False,
    "guard_rare": False,
}


class ReaderOptions(RunOptions):
    """A reader's options; configs/numbers.yaml has the recipe. `train_samples` is the examples in an epoch."""

    model: str = option(MODEL_NAME, "Marks the run as a number reader's.")
    fonts: str = option(
        "", "A folder of more fonts for synthetic writing. Its `handwriting` folder has those of hands."
    )
    reuse: int = option(1, "The steps that each example is used in, where making them cannot keep up.", ge=1, le=4)
    recognizer: str = option("", "With init, a pretrained recognizer to fine-tune beside the reader.")

    def changed(self, values: Mapping[str, Any], origin: str = "") -> Self:
        """Return a copy with these values. Refuse a classifier's option, unless it has the value fixed for a reader."""
        fixed, own = Options().changed(FIXED_METHOD).flat(), {}
        for name, value in parse_options(values, origin, READER_ONLY).items():
            if name in self.flat_fields():
                own[name] = value
            elif value != fixed[name] and name != "guard_rare":
                raise UserError(f"A reader of numbers has no use for {name}={value}. Leave it out.")
        return super().changed(own, origin)


def layered(config: str | None, overrides: Mapping[str, Any]) -> LayeredOptions:
    """Merge the sources of options. Later ones win: the recipe, the run of `init=`, a config, then `key=value`."""
    given = read_config(find_config(config)) if config else {}
    given |= parse_options(overrides, own=READER_ONLY)
    values = read_config(find_config("numbers"))
    if given.get("init"):
        values |= _inherited(run_to_fine_tune(given).read_config())
    return LayeredOptions(ReaderOptions().changed(values | given).flat(), frozenset(given))


def checked(options: ReaderOptions, data_may_be_gone: bool = False) -> ReaderOptions:
    """Check the options against each other, and make paths absolute."""
    if options.model != MODEL_NAME:
        raise UserError(f"{options.init} is a reader of numbers, so model cannot be {options.model}. Leave it out.")
    if options.dataset != "mnist" and (options.dataset in DATASETS or not options.init):
        raise UserError(
            "A reader starts from MNIST alone. To fine-tune one on your images: edl train init=numbers dataset=PATH"
        )
    if options.recognizer and options.dataset == "mnist":
        raise UserError("A recognizer is fine-tuned on your own images. Add init=numbers dataset=PATH.")
    if options.recognizer and options.recognizer != HUB_NAME:
        options = options.changed({"recognizer": Path(options.recognizer).expanduser().resolve()})
    if options.fonts:
        options = options.changed({"fonts": Path(options.fonts).expanduser().resolve()})
    return with_names_checked(options, data_may_be_gone)


def _inherited(config: dict[str, Any]) -> dict[str, Any]:
    """Return the options for fine-tuning a run that has this config."""
    if config.get("model") != MODEL_NAME:
        raise UserError("A reader of numbers can only start from another reader. Give init=numbers.")
    parent = ReaderOptions().changed(config)
    inherited = {name: value for name, value in parent.recipe().items() if name not in NOT_INHERITED}
    return inherited | FINE_TUNING
