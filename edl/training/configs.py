"""The options of edl/options.py as labml configs, and back again."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from labml.configs import BaseConfigs, calculate

from edl.loading.torch_datasets import with_saved_dataset
from edl.models.classifier import Classifier
from edl.options import FIELDS, OptimizerOptions, Options, parse_options
from edl.parts import REGISTRIES
from edl.runs.request import Request, make_request
from edl.training.session import Session
from edl.training.state import TrainingState

_offers: list[tuple[Any, Mapping[str, Any], set[str]]] = []


def offer(item: Any, registry: Mapping[str, Any]) -> None:
    """Make each part in a registry a labml option of `item`, those that are registered later too."""
    _offers.append((item, registry, set()))


def _looking_up(registry: Mapping[str, Any], name: str) -> Callable[[], Any]:
    return lambda: registry.get(name, name)


class OptimizerConfigs(BaseConfigs):
    """labml-helpers' class of this name has no weight decay."""

    vars().update(OptimizerOptions().model_dump())


class RunConfigs(BaseConfigs):
    vars().update(Options().model_dump(exclude={"optimizer"}))
    optimizer: OptimizerConfigs

    request: Request
    # Set by `load`.
    session: Session
    classifier: Classifier
    state: TrainingState

    def __init__(self, request: Request | None = None) -> None:
        for item, registry, offered in _offers:
            for name in registry.keys() - offered:
                calculate(item, name, _looking_up(registry, name))
                offered.add(name)
        super().__init__()
        self.optimizer = OptimizerConfigs()  # as a class's default it would be shared
        self.request = request or make_request({})

    def progress(self) -> float:
        """The fraction of the run that is done."""
        return self.state.samples_seen / (self.session.options.epochs * self.session.epoch_size)

    def chosen_options(self) -> Options:
        """What labml has, wherever it was set: in the class, on the instance or through `experiment.configs`."""
        return Options().changed({name: attrgetter(name)(self) for name in FIELDS})

    def use_parts(self, parts: Mapping[str, Any]) -> None:
        """In place of the experiment's own. labml would refuse to set one that has been read, or a method."""
        self.__dict__.update(parts)
        self._Configs__cached.update(parts)

    def _set_values(self, values: dict[str, Any]) -> None:
        """labml takes a value of any type, and passes over `epochs.x`."""
        values = with_saved_dataset(values)
        parts = {*REGISTRIES, *dir(self)} - (FIELDS.keys() - REGISTRIES.keys())
        plain = {name: value for name, value in values.items() if name not in parts}
        super()._set_values(values | parse_options(plain))
