"""Resolving a classifier's options: merging their sources, checking them, and adjusting them to the data.

Every change to an option's value is made here.
"""

import math
import string
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from edl.console import say
from edl.data.catalogue import DATASETS
from edl.errors import UserError
from edl.runs.choices import require_choice, with_names_checked
from edl.runs.config_files import find_config, is_run_config, presets, read_config
from edl.runs.data_folders import with_own_folder
from edl.runs.folder import RunFolder
from edl.runs.options import FIELDS, Options, is_pretrained, parse_options
from edl.runs.own_options import PASSED_ARGUMENTS, arguments_of, overridden
from edl.user_code import OwnValue

if TYPE_CHECKING:
    from edl.data.dataset import Dataset

# A fine-tuning run inherits the options of the run that `init=` names, apart from these.
NOT_INHERITED = ("classes", "image_size", "preparation", "train_samples", "balance", "replay")
FINE_TUNING = {
    "epochs": 2,
    "train_batch_size": 128,
    "optimizer.optimizer": "Muon",
    "optimizer.learning_rate": 0.0012,
    "optimizer.schedule": [[0.0, 0.1], [0.1, 1.0], [1.0, 0.0]],
}
FINE_TUNING_A_BACKBONE = {"epochs": 3, "unfrozen": 0}
FINE_TUNING_FOLDS = 5  # for a frozen backbone, if the `init` run set no folds
MIN_FINE_TUNING_AUGMENT = 0.7
# The `init` run's synthetic digits are replayed. A few new ones turn on the outliers that go with them.
MAX_FINE_TUNING_DRAWN = 0.01

SUITED_TO_DATA = ("epochs", "balance", "outliers", "augment", "wear", "folds")  # the options that `suited` may change
MIN_STEPS = 400  # a small dataset gets enough epochs for this many steps
IMBALANCE_RATIO = 3  # classes are balanced if the largest has over this many times the images of the smallest
# The options under which a head on frozen features is a logistic regression, which cross-validation can refit.
LOGISTIC_HEAD: dict[str, tuple[object, ...]] = {
    "loss_func": ("max_likelihood_loss",),
    "outputs_to_evidence": ("exp",),
    "density": ("neighbours", "none"),
    "calibrate": (False,),
    "mc_samples": (0,),
}


class LayeredOptions(NamedTuple):
    values: dict[str, Any]  # to apply over the experiment's defaults
    given: frozenset[str]  # the names that the user set, rather than a preset
    optional: frozenset[str] = frozenset()  # own options of the `init` run, which apply only if they are declared


def layered(config: str | None, overrides: Mapping[str, Any]) -> LayeredOptions:
    """Merge the sources of options. Later ones win: the run of `init=`, a preset or file, then `key=value`."""
    path = find_config(config) if config else None
    is_preset = path in presets().values()
    configured = read_config(path) if path else {}
    if path and not (is_preset or is_run_config(path)):
        configured = with_own_folder(configured)
    values = overridden(
        with_implied(configured), with_implied(with_own_folder(parse_options(overrides, own=overrides)))
    )
    explicit = set(overrides if is_preset else values)
    given = set(explicit)
    optional: set[str] = set()
    if values.get("init"):
        inherited = _inherited(run_to_fine_tune(values).read_options())
        given |= inherited.keys()  # so that they are not changed to suit the data
        optional = inherited.keys() - FIELDS.keys() - values.keys()
        values = overridden(inherited, values)
        # A preset's network may have changed since the `init` run was trained with it.
        if "model" not in explicit and not is_pretrained(values["model"]) and not is_pretrained(inherited["model"]):
            values["model"] = inherited["model"]
    if "views" not in explicit and is_pretrained(values.get("model", "")):
        values.pop("views", None)
    return LayeredOptions(values, frozenset(given), frozenset(optional))


def run_to_fine_tune(values: Mapping[str, Any]) -> RunFolder:
    """Return the run that `init=` names among these options."""
    folder = RunFolder.named(values["init"])
    if "dataset" not in values:
        raise UserError("init fine-tunes a run on new images. Give them with dataset=PATH.")
    if not folder.config.exists():
        raise UserError(
            f"init={values['init']} is not a run: it has no config.yaml. Give the folder that training printed."
        )
    if folder.is_wrapped:
        raise UserError(
            f"init={values['init']} is a wrapped network, whose training images edl does not have. "
            "Fine-tune it in your own loop, and wrap it again."
        )
    return folder


def with_implied(values: dict[str, Any]) -> dict[str, Any]:
    """Turn off the automatic limits on doubt that would override an explicit `coverage` or `doubt`."""
    if "coverage" in values:
        return {"guard_rare": False, "refused_mistakes": 0.0} | values
    if "doubt" in values:
        return {"refused_mistakes": 0.0} | values
    return values


def declared_options(
    values: Mapping[str, Any], declared: Mapping[str, OwnValue], optional: Collection[str] = ()
) -> Options:
    """Build the options from `values`, and refuse a name that is neither built in nor an own option.

    The own options are those `declared` by the experiment, and the arguments of the parts that `values` choose.
    """
    built_in = Options().changed({name: value for name, value in values.items() if name in FIELDS})
    defaults = dict(declared)
    for kind in PASSED_ARGUMENTS:
        if any(name.startswith(f"{kind}.") for name in values.keys() - set(optional)):
            require_choice(kind, getattr(built_in, kind))  # an unregistered part is the cause, not its arguments
        defaults |= arguments_of(kind, getattr(built_in, kind))
    options = built_in.model_copy(update={"own": defaults})
    own = [name for name in values if name in options.own or not (name in FIELDS or name in optional)]
    return options.changed({name: values[name] for name in own})


def checked(options: Options, data_may_be_gone: bool = False) -> Options:
    """Check names against the registries, and options against each other. Paths become absolute. This loads torch."""
    if not is_pretrained(options.model):
        require_choice("model", options.model)
    options = with_names_checked(options, data_may_be_gone)
    if options.prior == 0 and options.outputs_to_evidence not in ("exp", "proportional_exp"):
        raise UserError("prior=0 needs evidence that is never zero. Add outputs_to_evidence=exp.")
    if options.mc_samples and not options.dropout:
        raise UserError("mc_samples has nothing to sample without dropout. Add dropout=0.5.")
    if options.unfrozen and not is_pretrained(options.model):
        raise UserError("unfrozen is for a pretrained backbone. Add --config photos, or leave it out.")
    if options.views > 1 and is_pretrained(options.model):
        raise UserError("views is for small networks: a one-pixel shift does not help a backbone. Leave it out.")
    if (options.flip or options.shift) and is_pretrained(options.model):
        raise UserError(
            "flip and shift are for networks that are trained from scratch, not a backbone. Leave them out."
        )
    if options.folds and not is_pretrained(options.model):
        raise UserError("folds is for a pretrained backbone. Add --config photos, or leave it out.")
    if options.spectral_norm and is_pretrained(options.model):
        raise UserError("spectral_norm would undo what a pretrained backbone has learnt. Leave it out.")
    return options


def suited(options: Options, given: Collection[str], dataset: "Dataset") -> Options:
    """Adjust the options that nobody set, so that they suit the user's own dataset."""
    if options.dataset not in DATASETS:
        options = _suited_to_own(options, given, dataset)
    if options.focus and options.balance:
        say("focus has no effect beside balance, which samples the images itself. To use focus, set balance=false.")
    are_digits = dataset.preprocessing.name == "digit" and set(dataset.class_names) <= set(string.digits)
    if options.letters and "letters" in given and not (options.outliers and are_digits):
        say("letters has no effect: it needs outliers above 0, and classes that are all digits.")
    elif options.letters and "letters" in given and options.drawn:
        say("letters has no effect beside drawn, whose outliers have letters and symbols already.")
    return options


def _suited_to_own(options: Options, given: Collection[str], dataset: "Dataset") -> Options:
    """Lengthen a run on little data, balance imbalanced classes, and drop options that a backbone cannot use."""
    changes: dict[str, Any] = {}
    unused = _unused_by_backbone(options) if is_pretrained(options.model) else []
    epochs = math.ceil(MIN_STEPS / math.ceil(len(dataset.train) / options.train_batch_size))
    counts = dataset.training_counts()
    is_head_refitted = options.folds and "folds" not in unused and counts.min() > 1
    if "epochs" not in given and epochs > options.epochs and not (options.unfrozen or is_head_refitted):
        say(f"The data is small: {epochs} epochs make {MIN_STEPS} steps. Set epochs to change that.")
        changes["epochs"] = epochs
    if "balance" not in given and not options.balance and counts.max() > IMBALANCE_RATIO * counts[counts > 0].min():
        say("The classes are imbalanced, so each is sampled equally often. balance=false turns that off.")
        changes["balance"] = True
    dropped = [name for name in unused if getattr(options, name)]
    if dropped:
        say(f"This backbone is trained without {' and '.join(dropped)}.")
        changes |= dict.fromkeys(dropped, 0)
    return options.changed(changes)


def _unused_by_backbone(options: Options) -> list[str]:
    """Return the names of the options that do not apply to this run's pretrained backbone."""
    if options.unfrozen:
        return ["outliers", "folds"]
    unused = ["outliers", "augment", "wear"]  # each would need the backbone to run again at every step
    # Refitting the head would undo another method, and a sweep over methods would compare nothing.
    if not all(getattr(options, name) in values for name, values in LOGISTIC_HEAD.items()):
        unused.append("folds")
    return unused


def _inherited(earlier: Options) -> dict[str, Any]:
    """Return the options for fine-tuning a run that was trained with `earlier`."""
    inherited = {name: value for name, value in earlier.recipe().items() if name not in NOT_INHERITED}
    if is_pretrained(earlier.model):
        # An unfrozen backbone was trained on the earlier photos, so no fold could hold them out.
        folds = 0 if earlier.unfrozen else (earlier.folds or FINE_TUNING_FOLDS)
        return inherited | FINE_TUNING_A_BACKBONE | {"folds": folds}
    augmentation = {
        "augment": max(earlier.augment, MIN_FINE_TUNING_AUGMENT),
        "drawn": min(earlier.drawn, MAX_FINE_TUNING_DRAWN),
    }
    return inherited | FINE_TUNING | augmentation
