"""`edl.EvidentialClassifier`."""

import math
import warnings
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from edl.apps.features.network import RowNetwork, train
from edl.core.opinion import Opinion, answers_from
from edl.core.prediction import Prediction
from edl.core.rule import Rule, threshold_for
from edl.data.form import Form
from edl.data.images import NO_CLASS, hashes_of
from edl.data.splits import stratified
from edl.errors import UserError
from edl.evaluation.promises import FAMILIAR_SHARE, Levels
from edl.formats.streams import Array
from edl.models.classifier import Member
from edl.models.spec import ModelSpec
from edl.options import Options
from edl.runs.resolution import checked
from edl.training.fitting import fit_scale

HELD_OUT_SHARE, MOST_HELD_OUT = 0.15, 5000
BATCH_ROWS, SCORED_ROWS = 256, 4096
USUAL_EPOCHS, FEWEST_STEPS, MOST_STEPS = 30, 80, 3000
TAIL = 1.5  # standard deviations, beyond which a value counts by its logarithm
RECURRING = 1.05  # copies of the average row, from which a new row may well equal an old one
MOST_FEATURES = 10_000  # as a density has a covariance


class EvidentialClassifier(ClassifierMixin, BaseEstimator):
    """A small evidential network on rows of features, which loses its evidence far from the training data.

    `loss_func`, `outputs_to_evidence`, `kl_div_coef_schedule`, `density`, `coverage` and `epochs` are the options of
    `edl train`; without `epochs`, they suit the number of rows. `fit` holds out 15% of the rows, and on those sets the
    scale of the evidence and the threshold on u that answers `coverage` of them.

    `predict` always gives the best class. `assess` also says which rows are unknown, and why.
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = (128,),
        *,
        loss_func: str | Callable[..., Tensor] = "max_likelihood_loss",
        outputs_to_evidence: str | Callable[..., Tensor] = "exp",
        kl_div_coef_schedule: float | Sequence[Sequence[float]] = 0.0,
        density: str = "distance",
        coverage: float = 0.95,
        epochs: int | None = None,
        learning_rate: float = 0.004,
        weight_decay: float = 0.1,
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.loss_func = loss_func
        self.outputs_to_evidence = outputs_to_evidence
        self.kl_div_coef_schedule = kl_div_coef_schedule
        self.density = density
        self.coverage = coverage
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        values, truths = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(truths)
        classes, numbers = np.unique(truths, return_inverse=True)
        if len(classes) < 2:
            raise UserError("y has only one class. Give rows of two or more.")
        options, hidden_sizes = self._settings(*values.shape)
        self.classes_, self._scaler = classes, StandardScaler().set_output(transform="default").fit(values)
        rows, labels = self._standardised(values), torch.tensor(numbers)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(check_random_state(self.random_state).randint(2**31 - 1))
            is_held_out = stratified(labels, min(round(HELD_OUT_SHARE * len(rows)), MOST_HELD_OUT))
            network = RowNetwork(rows.shape[1], hidden_sizes, len(classes))
            train(network, rows[~is_held_out].float(), labels[~is_held_out], options)
            names = list(map(str, classes))
            spec = ModelSpec("", options.outputs_to_evidence, 1, [], [], names, Form(()), density=options.density)
            self._member = Member(spec, network).double().eval().requires_grad_(False)

        self._fit_evidence(rows, labels, is_held_out)
        self._rule = Rule(threshold_for(options.coverage, self._held_out.tolist()))
        self._lenient_threshold = threshold_for(max(FAMILIAR_SHARE, options.coverage), self._held_out.tolist())
        hashes, counts = np.unique(_hashes(values), return_counts=True)
        self._seen = hashes if counts.mean() < RECURRING else hashes[:0]
        return self

    def predict(self, X: ArrayLike) -> Array:
        best = self.assess(X).label.numpy()
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: ArrayLike) -> Array:
        """α / S, which is even where there is no evidence."""
        batches = self._standardised(self._values(X)).split(SCORED_ROWS)
        return torch.cat([Opinion(self._member(batch)[0][0]).probability for batch in batches]).numpy()

    def assess(self, X: ArrayLike) -> Prediction:
        """Its `label` is a place in `classes_`."""
        answers = self._answers(self._standardised(self._values(X)))
        return self._rule.applied(answers).ranked_among(self._held_out)

    def calibrate(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        risk: float | None = None,
        confidence: float = 0.95,
        coverage: float | None = None,
        sets: float | None = None,
    ) -> Self:
        """Make "unknown" keep a promise, as `edl calibrate` does, on rows that `fit` has not seen."""
        levels, values, truths = Levels(risk, confidence, coverage, sets, "rows"), self._values(X), column_or_1d(y)
        check_consistent_length(values, truths)
        numbers = {name: number for number, name in enumerate(self.classes_.tolist())}
        labels = torch.tensor([numbers.get(truth, NO_CLASS) for truth in truths.tolist()])
        is_new = torch.tensor(~np.isin(_hashes(values), self._seen))
        if not (is_new & (labels >= 0)).any():
            raise UserError("None of these rows is both new to the model and of its classes. Give some that are.")
        if not is_new.all():
            warnings.warn(f"Left out {int((~is_new).sum()):,} rows that the model was fitted on.", stacklevel=2)
        answers = self._answers(self._standardised(values)[is_new])
        self._rule = levels.kept_by(self._rule, self._lenient_threshold, answers, labels[is_new])
        return self

    @property
    def threshold_(self) -> float:
        """A row whose u is above this is unknown."""
        return self._rule.threshold

    @property
    def promises_(self) -> list[str]:
        return [promise["statement"] for promise in self._rule.promises.values()]

    def _fit_evidence(self, rows: Tensor, labels: Tensor, is_held_out: Tensor) -> None:
        """Its density and its scale. Nothing is held out where every class has one row."""
        network, density = self._member.network, self._member.density
        judged = is_held_out if is_held_out.any() else ~is_held_out
        known = (~is_held_out).nonzero()[:, 0]
        known = known[torch.linspace(0, len(known) - 1, min(density.training_images, len(known))).long()]
        features = network.features_of(rows[judged])
        density.fit(network.features_of(rows[known]), labels[known], features)
        outputs = network.outputs(features, self._member.masks)
        fit_scale(self._member, outputs, density.factors(features), labels[judged], prior=1)
        self._held_out = self._answers(rows[judged]).uncertainty.sort().values

    def _settings(self, n_rows: int, n_features: int) -> tuple[Options, list[int]]:
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
            raise UserError(f"hidden_layer_sizes is {self.hidden_layer_sizes!r}. Give whole numbers, as in (128, 64).")
        if n_features > MOST_FEATURES:
            raise UserError(f"X has over {MOST_FEATURES:,} features, the limit. Reduce them first, as with PCA.")
        per_epoch = math.ceil((1 - HELD_OUT_SHARE) * n_rows / BATCH_ROWS)
        suited = math.ceil(np.clip(USUAL_EPOCHS * per_epoch, FEWEST_STEPS, MOST_STEPS) / per_epoch)
        chosen = {"epochs": suited if self.epochs is None else self.epochs, "train_batch_size": BATCH_ROWS}
        for name in ("loss_func", "outputs_to_evidence", "kl_div_coef_schedule", "density", "coverage"):
            chosen[name] = getattr(self, name)
        of_the_optimizer = {f"optimizer.{name}": getattr(self, name) for name in ("learning_rate", "weight_decay")}
        return checked(Options().changed(chosen | of_the_optimizer)), sizes

    def _values(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "classes_")
        return np.asarray(validate_data(self, X, dtype=np.float64, reset=False))

    def _standardised(self, values: Array) -> Tensor:
        """Long tails are drawn in, so that one rare value counts for less than many."""
        return TAIL * (torch.tensor(self._scaler.transform(values)).nan_to_num() / TAIL).asinh()

    def _answers(self, rows: Tensor) -> Prediction:
        """Under no rule."""
        parts = map(self._member, rows.split(SCORED_ROWS))
        return Prediction.join([answers_from(evidence, outputs, 1, "vacuity") for evidence, outputs in parts])


def _hashes(values: Array) -> list[int]:
    return hashes_of(torch.tensor(values))
