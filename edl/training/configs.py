"""The options of edl/runs/options.py as labml configs, and back again."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from labml.configs import BaseConfigs, calculate

from edl.data.loading.torch_datasets import with_saved_dataset
from edl.models.classifier import Classifier
from edl.runs.choices import AnyOptions
from edl.runs.options import FIELDS, OptimizerOptions, Options, RunOptions, parse_options
from edl.runs.parts import PART_KINDS
from edl.runs.request import Request, make_request
from edl.training.session import ClassifierSession, Session
from edl.training.state import TrainingState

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
        if resolved and name in type(resolved).model_fields and name not in PART_KINDS:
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

    vars().update(Options().model_dump(exclude={"optimizer"}))
    # Set by `load`.
    session: ClassifierSession
    classifier: Classifier

    def __init__(self, request: Request | None = None) -> None:
        for item, registry, offered in _offers:
            for name in registry.keys() - offered:
                calculate(item, name, _looking_up(registry, name))
                offered.add(name)
        super().__init__(request)

    def __getattribute__(self, name: str) -> Any:
        """Return a pretrained backbone's layers as `model`. It is in no registry, so labml would give its name."""
        if name == "model" and self._resolved and self.session.backbone:
            return self.session.backbone.layers
        return super().__getattribute__(name)

    def _set_values(self, values: dict[str, Any]) -> None:
        """Check the overrides first: labml takes a value of any type, and ignores a name such as `epochs.x`."""
        values = with_saved_dataset(values)
        plain_options = FIELDS.keys() - set(PART_KINDS)
        parts = {*PART_KINDS, *dir(self)} - plain_options
        plain = {name: value for name, value in values.items() if name not in parts}
        super()._set_values(values | parse_options(plain))
