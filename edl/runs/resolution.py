"""From what a user gave to the options of a run. Every change to an option's value is made here."""

import math
import string
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from edl.console import say
from edl.errors import UserError, suggestion
from edl.formats.choices import place_of
from edl.options import INCIDENTAL, READER, Options, choices_of, is_pretrained, parse_options
from edl.parts import REGISTRIES, how_to_register
from edl.runs.config_files import find_config, presets, read_config
from edl.runs.folder import RunFolder

if TYPE_CHECKING:
    from edl.data.dataset import Dataset

# What a run that starts from another does not inherit, and what it uses instead of the rest.
OF_THE_DATA = ("classes", "image_size", "preparation", "train_samples", "balance", "replay")
ADAPTING = {
    "epochs": 2,
    "train_batch_size": 128,
    "optimizer.optimizer": "Muon",
    "optimizer.learning_rate": 0.0012,
    "optimizer.schedule": [[0.0, 0.1], [0.1, 1.0], [1.0, 0.0]],
}
ADAPTING_A_BACKBONE = {"epochs": 3, "unfrozen": 0}
ADAPTING_A_READER: dict[str, Any] = {"epochs": 10, "train_samples": 3000, "train_batch_size": 26, "dropout": 0.15}
ADAPTING_A_READER |= {"optimizer.optimizer": "Adam", "optimizer.learning_rate": 0.0015}  # Muon forgets more
TAUGHT_DOUBT = 2  # times the limit, once: on the kind of picture that it has learnt, a reader doubts more than it errs
# All that a reader of numbers takes.
OF_A_READER = {"dataset", "init", "train_samples", "valid_samples", "epochs", "train_batch_size", "valid_batch_size"}
OF_A_READER |= {"optimizer", "dropout", "coverage", "doubt", "guard_rare", "seed", "precision", "replay"}
FOLDS = 5  # also for a first run that had none, if its backbone never saw its photos
LEAST_AUGMENT = 0.7
MOST_DRAWN = 0.01  # the first run's drawn digits are replayed; these few bring the outliers that go with them

SUITED_TO_DATA = ("epochs", "balance", "outliers", "augment", "wear", "folds")  # which a run may change
FEWEST_STEPS = 400
UNEVEN = 3  # times as many images in one class as in another


class Choices(NamedTuple):
    values: dict[str, Any]  # over the experiment's defaults
    given: frozenset[str]  # the names that the user set, rather than a preset


def layered(config: str | None, overrides: Mapping[str, Any]) -> Choices:
    """The one order of precedence: the defaults, the run of `init=`, a preset or file, then `key=value`."""
    path = find_config(config) if config else None
    values = with_implied(read_config(path) if path else {}) | with_implied(parse_options(overrides))
    is_preset = path in presets().values()
    written = set(overrides if is_preset else values)
    given = set(written)
    if values.get("init"):
        inherited = _inherited(values)
        given |= inherited.keys()  # so that they are not changed to suit the data
        values = inherited | values
        # A preset's network may have changed since the first run was trained with it.
        if "model" not in written and _is_small(values["model"]) and _is_small(inherited["model"]):
            values["model"] = inherited["model"]
    if "views" not in written and is_pretrained(values.get("model", "")):
        values.pop("views", None)
    return Choices(values, frozenset(given))


def _is_small(model: str) -> bool:
    return model != READER and not is_pretrained(model)


def with_implied(values: dict[str, Any]) -> dict[str, Any]:
    """Whoever sets a coverage gets that coverage, which the limits on doubt that are set from the data would lower."""
    if "coverage" in values:
        return {"guard_rare": False, "refused_mistakes": 0.0} | values
    return {"refused_mistakes": 0.0} | values if "doubt" in values else values


def checked(options: Options, data_may_be_gone: bool = False) -> Options:
    """Check names against the registries, and options against each other. Paths become absolute. This loads torch."""
    paths = {"init": options.init} if options.init and not RunFolder.named(options.init).is_shipped else {}
    is_path = options.dataset and (data_may_be_gone or place_of(Path(options.dataset).expanduser()).exists())
    if is_path and options.dataset not in choices_of("dataset"):
        paths["dataset"] = options.dataset
    if is_pretrained(options.model) and Path(options.model).expanduser().is_dir():
        paths["model"] = options.model
    for name, value in options.flat().items():
        if name not in paths and not (name == "model" and (is_pretrained(value) or value == READER)):
            _require_choice(name, value)

    if options.model == READER:
        _check_reader(options)
    if options.prior == 0 and options.outputs_to_evidence != "exp":
        raise UserError("prior=0 needs evidence that is never zero. Add outputs_to_evidence=exp.")
    if options.mc_samples and not options.dropout:
        raise UserError("mc_samples has nothing to sample without dropout. Add dropout=0.5.")
    if options.unfrozen and not is_pretrained(options.model):
        raise UserError("unfrozen is for a pretrained backbone. Add --config photos, or leave it out.")
    if options.views > 1 and is_pretrained(options.model):
        raise UserError("views is for small networks: a pixel's move means nothing to a backbone. Leave it out.")
    if options.folds and not is_pretrained(options.model):
        raise UserError("folds is for a pretrained backbone. Add --config photos, or leave it out.")
    if options.spectral_norm and is_pretrained(options.model):
        raise UserError("spectral_norm would undo what a pretrained backbone has learnt. Leave it out.")
    return options.changed({name: Path(path).expanduser().resolve() for name, path in paths.items()})


def _check_reader(options: Options) -> None:
    preset = Options().changed(read_config(find_config("numbers"))).flat()
    for name, value in options.flat().items():
        if value != preset[name] and name.partition(".")[0] not in (*OF_A_READER, *INCIDENTAL):
            raise UserError(
                f"A reader of numbers has no use for {name}={value}. Give --config numbers, and leave it out."
            )


def suited(options: Options, given: Collection[str], dataset: "Dataset", unused: list[str]) -> Options:
    """What nobody chose for the user's own data is made to suit it. `unused` are options that its model ignores."""
    if options.dataset not in choices_of("dataset") and options.model != READER:
        options = _suited_to_own(options, given, dataset, unused)
    if options.focus and options.balance:
        say("focus has no effect beside balance, which draws the images instead. balance=false brings it back.")
    are_digits = dataset.form.name == "digit" and set(dataset.class_names) <= set(string.digits)
    if options.letters and "letters" in given and not (options.outliers and are_digits):
        say("letters has no effect: it needs outliers above 0, and classes that are all digits.")
    elif options.letters and "letters" in given and options.drawn:
        say("letters has no effect beside drawn, whose outliers have letters and symbols already.")
    return options


def _suited_to_own(options: Options, given: Collection[str], dataset: "Dataset", unused: list[str]) -> Options:
    changes: dict[str, Any] = {}
    epochs = math.ceil(FEWEST_STEPS / math.ceil(len(dataset.train) / options.train_batch_size))
    counts = dataset.training_counts()
    is_fitted_again = options.folds and "folds" not in unused and counts.min() > 1
    if "epochs" not in given and epochs > options.epochs and not (options.unfrozen or is_fitted_again):
        say(f"The data is small: {epochs} epochs make {FEWEST_STEPS} steps. Set epochs to change that.")
        changes["epochs"] = epochs
    if "balance" not in given and not options.balance and counts.max() > UNEVEN * counts[counts > 0].min():
        say("The classes are uneven, so rare ones are drawn as often as common ones. balance=false stops that.")
        changes["balance"] = True
    if dropped := [name for name in unused if getattr(options, name)]:
        say(f"This backbone is trained without {' and '.join(dropped)}.")
        changes |= dict.fromkeys(dropped, 0)
    return options.changed(changes)


def _inherited(values: dict[str, Any]) -> dict[str, Any]:
    folder = RunFolder.named(values["init"])
    if "dataset" not in values:
        raise UserError("init adapts a run to new images. Give them with dataset=PATH.")
    if not folder.config.exists():
        raise UserError(
            f"init={values['init']} is not a run: it has no config.yaml. Give the folder that training printed."
        )
    first = folder.read_options()
    inherited = {name: value for name, value in first.recipe().items() if name not in OF_THE_DATA}
    if first.model == READER:
        doubt = first.doubt if first.init else min(TAUGHT_DOUBT * first.doubt, 1.0)
        return inherited | ADAPTING_A_READER | {"doubt": doubt}
    if is_pretrained(first.model):
        return inherited | ADAPTING_A_BACKBONE | {"folds": 0 if first.unfrozen else first.folds or FOLDS}
    return inherited | ADAPTING | {"augment": max(first.augment, LEAST_AUGMENT), "drawn": min(first.drawn, MOST_DRAWN)}


def _require_choice(name: str, value: Any) -> None:
    known = choices_of(name)
    if known and value not in known:
        others = {"dataset": ", or a path that exists", "model": ", or a pretrained one as OWNER/NAME"}
        listed = ", ".join(known) + others.get(name, "")
        cure = f" {how_to_register(name)}" if name in REGISTRIES else ""
        raise UserError(f"{name} cannot be {value!r}.{suggestion(value, known)} Choose from: {listed}.{cure}")
