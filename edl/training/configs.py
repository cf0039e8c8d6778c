"""The options of edl/runs/options.py as labml configs, and back again."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from labml.configs import BaseConfigs, calculate
from labml.internal.configs.config_item import ConfigItem

from edl.data.loading.torch_datasets import with_saved_dataset
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.runs.choices import AnyOptions
from edl.runs.options import FIELDS, HOW_TO_DECLARE, OptimizerOptions, Options, RunOptions
from edl.runs.own_options import PASSED_ARGUMENTS, as_default, is_part_argument, require_free_name
from edl.runs.parts import PART_KINDS
from edl.runs.request import Request, make_request
from edl.runs.resolution import declared_options
from edl.training.session import ClassifierSession, Session
from edl.training.state import TrainingState
from edl.user_code import OwnValue, with_arguments

_offers: list[tuple[Any, Mapping[str, Any], set[str]]] = []  # a config item, its registry, and the names added so far


def offer(item: Any, registry: Mapping[str, Any]) -> None:
    """Make each part in a registry a labml option of `item`, including parts that are registered later."""
    _offers.append((item, registry, set()))


def _looking_up(registry: Mapping[str, Any], name: str) -> Callable[[], Any]:
    return lambda: registry.get(name, name)


class OptimizerConfigs(BaseConfigs):
    """The `optimizer.*` options. labml-helpers' class of the same name has no weight decay."""

    vars().update(OptimizerOptions().model_dump())


class ExperimentConfigs(BaseConfigs):
    """What the labml configs of every experiment have in common. A subclass adds its options as attributes."""

    optimizer: OptimizerConfigs
    request: Request
    # Set by `load`.
    session: Session
    state: TrainingState
    _resolved: RunOptions | None = None

    def __init__(self, request: Request | None = None) -> None:
        super().__init__()
        self.optimizer = OptimizerConfigs()  # a class-level default would be shared between runs
        self.request = request or make_request({})

    def __getattribute__(self, name: str) -> Any:
        """Return an option's resolved value once there is one. labml would return the first value, cached."""
        resolved = super().__getattribute__("_resolved")
        if resolved and name in type(resolved).model_fields and name not in (*PART_KINDS, "own"):
            return getattr(resolved, name)
        return super().__getattribute__(name)

    def chosen_options(self, kind: type[AnyOptions]) -> AnyOptions:
        """Collect labml's values, wherever each was set: in the class, on the instance or by `experiment.configs`."""
        return kind().changed({name: attrgetter(name)(self) for name in kind.flat_fields()})

    def start(self, session: Session) -> None:
        """Attach the session. From now on, options such as `self.epochs` have the values resolved for the data."""
        self.session, self._resolved = session, session.options

    def progress(self) -> float:
        """Return the fraction of the run that is done."""
        return self.state.samples_seen / (self.session.options.epochs * self.session.epoch_size)


class RunConfigs(ExperimentConfigs):
    """The options of a classifier's run."""

    vars().update(Options().model_dump(exclude={"optimizer", "own"}))
    # Set by `load`.
    session: ClassifierSession
    classifier: Classifier

    def __init__(self, request: Request | None = None) -> None:
        for item, registry, offered in _offers:
            for name in registry.keys() - offered:
                calculate(item, name, _looking_up(registry, name))
                offered.add(name)
        super().__init__(request)
        self._own_values: dict[str, Any] = {}  # the overrides that are no attribute, such as `loss_func.gamma`

    def chosen_with_own(self) -> Options:
        """Collect the built-in options as `chosen_options` does, and the own options with them."""
        values, declared = self.chosen_options(Options).flat() | self._own_values, own_options(type(self))
        for name in declared:
            # The value as it was set. Reading the attribute would give what a labml option of that name computes.
            value, is_set = self._Configs__get_value_direct(name)
            if is_set:
                values[name] = value
        return declared_options(values, declared, self.request.optional)

    def __getattribute__(self, name: str) -> Any:
        """Return a part with its arguments bound, and as `model`, a pretrained backbone's layers."""
        if name not in PASSED_ARGUMENTS or not self._resolved:
            return super().__getattribute__(name)
        if name == "model" and self.session.backbone:  # it is in no registry, so labml would give its name
            return self.session.backbone.layers
        return with_arguments(super().__getattribute__(name), name, self._resolved.own)

    def _set_values(self, values: dict[str, Any]) -> None:
        """Check the overrides first: labml takes a value of any type, and ignores a name such as `epochs.x`."""
        declared = own_options(type(self))
        others = {*PART_KINDS, *dir(self)} - (FIELDS.keys() - set(PART_KINDS)) - declared.keys()
        unsaved = others & (self.request.overrides.keys() - FIELDS.keys())  # these would be neither typed nor saved
        if unsaved:
            raise UserError(f"{min(unsaved)} is an attribute of Configs, but not an option. {HOW_TO_DECLARE}")
        plain, for_labml = {}, {}
        for name, value in with_saved_dataset(values).items():
            if name in others:
                for_labml[name] = value
            elif is_part_argument(name):
                self._own_values[name] = value  # checked in `chosen_with_own`, once the part is known
            elif name in declared or name not in self.request.optional:
                plain[name] = value
        parsed = Options(own=declared).changed(plain).flat()
        super()._set_values(for_labml | {name: parsed[name] for name in plain})


def own_options(configs: type[RunConfigs]) -> dict[str, OwnValue]:
    """Return the default of each option that a subclass declares: an annotated bool, int, float or str."""
    annotations = {item.key: item.annotation for item in _edited_items(configs) if item.has_annotation}
    declared = {}
    for name, value in edited_defaults(configs).items():
        default = as_default(value, annotations.get(name))
        if name in annotations and default is not None and name not in vars(RunConfigs):
            require_free_name(name)
            declared[name] = default
    return declared


def edited_defaults(configs: type[RunConfigs]) -> dict[str, Any]:
    """Return the values that a subclass gives to attributes, whether those are built-in options or not."""
    return {item.key: item.value for item in _edited_items(configs) if item.has_value}


def _edited_items(configs: type[RunConfigs]) -> list[ConfigItem]:
    """Return labml's record of each attribute that was declared below `RunConfigs`, from the base class down."""
    subclasses = [each for each in reversed(configs.__mro__) if each not in RunConfigs.__mro__]
    return [item for each in subclasses for item in vars(each).values() if isinstance(item, ConfigItem)]
