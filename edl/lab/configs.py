"""labml's configs: every option, and the parts that are built from them."""

from typing import Any

from labml.configs import BaseConfigs, calculate, option
from labml_helpers.seed import SetSeed

from edl.core.evidence import EVIDENCE_FUNCTIONS
from edl.core.losses import LOSSES
from edl.lab.run import finish, train_epochs
from edl.lab.session import Session
from edl.models.classifier import Classifier, ModelSpec
from edl.models.networks import NETWORKS
from edl.runs.options import defaults
from edl.training.batches import Batches
from edl.training.hardware import uses_bfloat16
from edl.training.loop import Trainer
from edl.training.objective import Objective
from edl.training.optimizers import OPTIMIZERS, Optimizer
from edl.training.state import TrainingState


def _declared(prefix: str) -> Any:
    """A labml configs class with the options under this prefix, so that they are declared only once."""
    values = {name.rpartition(".")[2]: value for name, value in defaults().items() if name.rpartition(".")[0] == prefix}
    return type("Options", (BaseConfigs,), {"__annotations__": {name: type(v) for name, v in values.items()}, **values})


class OptimizerConfigs(_declared("optimizer")):  # type: ignore[misc]
    """labml-helpers' class of this name has no weight decay."""


class Configs(_declared("")):  # type: ignore[misc]
    optimizer: OptimizerConfigs
    objective: Objective
    batches: Batches
    trainer: Trainer

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def run(self) -> None:
        # Options are computed on first use, so the seed must come before any of them.
        SetSeed(self.seed)()
        train_epochs(self._session, self.trainer, self.valid_batch_size)
        finish(self._session, self.model, self.trainer)


def _classifier(c: Configs, network: str) -> Classifier:
    dataset = c._session.dataset
    mean, deviation = dataset.train.pixel_statistics()
    spec = ModelSpec(
        network=network,
        evidence_function=c._session.options["outputs_to_evidence"],
        prior=c.prior,
        mean=mean if c.normalise else [0.0] * len(mean),
        deviation=deviation if c.normalise else [1.0] * len(mean),
        class_names=dataset.class_names,
        image_shape=list(dataset.form.shape),
        preparation=dataset.form.preparation,
        dropout=c.dropout,
        spectral_norm=c.spectral_norm,
        density=c.density,
        uncertainty=c.uncertainty,
        mc_samples=c.mc_samples,
    )
    return Classifier(spec).to(c._session.device)


def _offer(item: Any, name: str, part: Any) -> None:
    calculate(item, name, lambda: part)


def _offer_network(name: str) -> None:
    calculate(Configs.model, name, lambda c: _classifier(c, name))


for _name in NETWORKS:
    _offer_network(_name)
for _item, _registry in (
    (Configs.loss_func, LOSSES),
    (Configs.outputs_to_evidence, EVIDENCE_FUNCTIONS),
    (OptimizerConfigs.optimizer, OPTIMIZERS),
):
    for _name, _part in _registry.items():
        _offer(_item, _name, _part)


@option(Configs.optimizer)
def optimizer_settings() -> OptimizerConfigs:
    return OptimizerConfigs()


@option(Configs.objective)
def annealed_objective(c: Configs) -> Objective:
    return Objective(c.outputs_to_evidence, c.loss_func, c.kl_div_coef_schedule, c.prior, c.outlier_weight)


@option(Configs.batches)
def shuffled_batches(c: Configs) -> Batches:
    session = c._session
    smallest = 2 * session.ranks.size
    return Batches(session.dataset, session.device, c.train_batch_size, c.seed, c.augment, c.outliers, smallest)


@option(Configs.trainer)
def resumable_trainer(c: Configs) -> Trainer:
    member, settings = c.model.member, c.optimizer
    optimizer: Optimizer = settings.optimizer(
        member.network, settings.learning_rate, settings.weight_decay, settings.dense_l2
    )
    state = TrainingState(member.network, optimizer)
    if c._session.request.resume:
        state.restore(c._session.folder.checkpoint)
    bfloat16 = uses_bfloat16(c.precision, c._session.device)
    return Trainer(member, state, c.objective, c.batches, c.epochs, settings.schedule, bfloat16, c._session.ranks)
