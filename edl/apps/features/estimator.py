"""`edl.EvidentialClassifier`."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from edl.apps.features.fitted import FittedModel, member_of, standardised
from edl.apps.features.network import Method, RowNetwork, train
from edl.apps.features.rows import HELD_OUT_SHARE, WeightedRows, distinct_rows, is_categorical, split_rows
from edl.core.evidence import EVIDENCE_FUNCTIONS
from edl.core.losses import LOSSES
from edl.core.opinion import Opinion, prediction_from
from edl.core.prediction import Prediction
from edl.core.rule import Rule, threshold_for
from edl.data.formats.streams import Array
from edl.data.images import NO_CLASS, hashes_of
from edl.errors import UserError
from edl.evaluation.guarantees import LENIENT_COVERAGE, GuaranteeLevels
from edl.migrations import VERSIONS, upgrade_estimator
from edl.models.classifier import Member
from edl.runs.options import Options
from edl.runs.resolution import checked
from edl.training.fitting import fit_scale

BATCH_ROWS, SCORED_ROWS = 256, 4096
USUAL_EPOCHS, FEWEST_STEPS, MOST_STEPS = 30, 80, 3000
RECURRING = 1.05  # copies of the average row, from which a new row may well equal an old one
MOST_FEATURES = 10_000  # as a density has a covariance
MOST_DENSE_BYTES = 4 << 30  # of a sparse X that is trained on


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
        class_weight: Mapping[Any, float] | str | None = None,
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
        self.class_weight = class_weight
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on X, which may be sparse. A `sample_weight` of 3 counts as three copies of the row."""
        values, truths = validate_data(self, X, y, dtype=np.float64, accept_sparse="csr")
        check_classification_targets(truths)
        classes, numbers = np.unique(truths, return_inverse=True)
        if len(classes) < 2:
            raise UserError("y has only one class. Give rows of two or more.")
        if values.shape[1] > MOST_FEATURES:
            raise UserError(f"X has over {MOST_FEATURES:,} features, the limit. Reduce them first, as with PCA.")
        weights = _checked_weights(sample_weight, len(numbers))
        rows = distinct_rows(_dense(values), numbers, weights)
        if len(np.unique(rows.labels)) < 2:
            raise UserError("Only one class has a sample_weight above zero. Give weight to rows of two or more.")
        class_weights = self._class_weights(classes, rows)
        options, method, hidden_sizes = self._settings(len(rows.labels))

        scaler = StandardScaler().fit(rows.values, sample_weight=rows.weights * class_weights[rows.labels])
        with _plain_torch():
            training, held_out = split_rows(rows, may_recur=rows.weights.mean() >= RECURRING and is_categorical(rows))
            generator = torch.Generator().manual_seed(self._seed())
            network = RowNetwork(values.shape[1], hidden_sizes, len(classes), generator)
            inputs = standardised(training.values, scaler.mean_, scaler.scale_)
            labels = torch.from_numpy(training.labels)
            on_losses = torch.from_numpy(training.weights * class_weights[training.labels])
            train(network, inputs.float(), labels, on_losses / on_losses.mean(), method, options, generator)
            network.favour(torch.from_numpy(class_weights))
            member = member_of(network, options.density, method.to_evidence)
            held_out_inputs = standardised(held_out.values, scaler.mean_, scaler.scale_)
            _fit_density_and_scale(member, inputs, labels, held_out_inputs, held_out, class_weights)
            u = _weighted_quantiles(_answers(member, [held_out_inputs]).uncertainty.numpy(), held_out.weights)

        rows_recur = np.count_nonzero(weights) >= RECURRING * len(rows.labels)
        self.classes_ = classes
        self._fitted = FittedModel(
            member=member,
            hidden_sizes=hidden_sizes,
            density=options.density,
            mean=scaler.mean_,
            scale=scaler.scale_,
            rule=Rule(threshold_for(options.coverage, u.tolist())),
            held_out_uncertainty=u,
            lenient_threshold=threshold_for(max(LENIENT_COVERAGE, options.coverage), u.tolist()),
            seen_rows=np.unique(_hashes(rows.values[:0] if rows_recur else rows.values)),
        )
        return self

    def predict(self, X: ArrayLike) -> Array:
        best = self.assess(X).label.numpy()
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: ArrayLike) -> Array:
        """α / S, which is even where there is no evidence. Its largest is always the class that `predict` gives."""
        values, parts = self._values(X), []
        with _plain_torch():
            for inputs in self._batches(values):
                evidence, outputs = self._fitted.member(inputs)
                probabilities = Opinion(evidence[0]).probability.numpy()
                best = np.arange(len(inputs)), prediction_from(evidence, outputs, 1, "vacuity").label.numpy()
                # Far from the data the evidence vanishes beside the prior, and only the last bit can break the tie.
                is_tied = probabilities.argmax(1) != best[1]
                probabilities[best] = np.where(is_tied, np.nextafter(probabilities.max(1), 1), probabilities[best])
                parts.append(probabilities)
        return np.concatenate(parts)

    def assess(self, X: ArrayLike) -> Prediction:
        """Its `label` is a place in `classes_`."""
        values = self._values(X)
        with _plain_torch():
            answers = _answers(self._fitted.member, self._batches(values))
            return self._fitted.rule.applied(answers).ranked_among(torch.tensor(self._fitted.held_out_uncertainty))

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
        """Make "unknown" keep a guarantee, as `edl calibrate` does, on rows that `fit` has not seen."""
        levels, values, truths = (
            GuaranteeLevels(risk, confidence, coverage, sets, "rows"),
            self._values(X),
            column_or_1d(y),
        )
        check_consistent_length(values, truths)
        numbers = {name: number for number, name in enumerate(self.classes_.tolist())}
        labels = np.array([numbers.get(truth, NO_CLASS) for truth in truths.tolist()])
        is_new = ~np.isin(np.concatenate([_hashes(part) for part in _dense_batches(values)]), self._fitted.seen_rows)
        if not (is_new & (labels >= 0)).any():
            raise UserError("None of these rows is both new to the model and of its classes. Give some that are.")
        if not is_new.all():
            warnings.warn(f"Left out {int((~is_new).sum()):,} rows that the model was fitted on.", stacklevel=2)
        with _plain_torch():
            answers = _answers(self._fitted.member, self._batches(values[is_new]))
            fitted = self._fitted
            fitted.rule = levels.kept_by(fitted.rule, fitted.lenient_threshold, answers, torch.tensor(labels[is_new]))
        return self

    @property
    def threshold_(self) -> float:
        """A row whose u is above this is unknown."""
        return self._fitted.rule.threshold

    @property
    def promises_(self) -> list[str]:
        return [guarantee["statement"] for guarantee in self._fitted.rule.guarantees.values()]

    def __getstate__(self) -> dict[str, Any]:
        """Pickle a version and plain state, so that later releases can load it whatever they call their classes."""
        state = dict(super().__getstate__())
        if "_fitted" in state:
            state["fitted"] = state.pop("_fitted").as_plain()
        return state | {"format_version": VERSIONS["estimator"]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade_estimator(state)
        if "fitted" in state:
            with _plain_torch():
                state["_fitted"] = FittedModel.of_plain(state.pop("fitted"))
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _settings(self, n_rows: int) -> tuple[Options, Method, list[int]]:
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
            raise UserError(f"hidden_layer_sizes is {self.hidden_layer_sizes!r}. Give whole numbers, as in (128, 64).")
        per_epoch = math.ceil((1 - HELD_OUT_SHARE) * n_rows / BATCH_ROWS)
        suited = math.ceil(np.clip(USUAL_EPOCHS * per_epoch, FEWEST_STEPS, MOST_STEPS) / per_epoch)
        chosen = {"epochs": suited if self.epochs is None else self.epochs, "train_batch_size": BATCH_ROWS}
        for name in ("loss_func", "outputs_to_evidence", "kl_div_coef_schedule", "density", "coverage"):
            if not (callable(getattr(self, name)) and name in ("loss_func", "outputs_to_evidence")):
                chosen[name] = getattr(self, name)
        of_the_optimizer = {f"optimizer.{name}": getattr(self, name) for name in ("learning_rate", "weight_decay")}
        options = checked(Options().changed(chosen | of_the_optimizer))
        to_evidence, loss_func = self.outputs_to_evidence, self.loss_func
        method = Method(
            to_evidence if callable(to_evidence) else EVIDENCE_FUNCTIONS[options.outputs_to_evidence],
            loss_func if callable(loss_func) else LOSSES[options.loss_func],
        )
        return options, method, sizes

    def _class_weights(self, classes: Array, rows: WeightedRows) -> Array:
        """The weight of each class."""
        if self.class_weight == "balanced":
            totals = np.bincount(rows.labels, rows.weights, len(classes))
            return np.asarray(np.divide(totals.mean(), totals, out=np.ones(len(classes)), where=totals > 0))
        weights = np.asarray(compute_class_weight(self.class_weight, classes=classes, y=classes))
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights[rows.labels].any()):
            raise UserError(f"class_weight is {self.class_weight!r}. Give weights of 0 or more, and not all of them 0.")
        return weights

    def _seed(self) -> int:
        """Without a `random_state`, a fresh one rather than a draw from numpy's global generator."""
        source = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        return int(source.randint(2**31 - 1))

    def _values(self, X: ArrayLike) -> Any:
        check_is_fitted(self, "classes_")
        return validate_data(self, X, dtype=np.float64, accept_sparse="csr", reset=False)

    def _batches(self, values: Any) -> Iterator[Tensor]:
        return (standardised(part, self._fitted.mean, self._fitted.scale) for part in _dense_batches(values))


@contextmanager
def _plain_torch() -> Iterator[None]:
    """Undo, for this thread, any mode that the caller has put torch in."""
    with ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.enable_grad())
        modes.enter_context(torch.autocast("cpu", enabled=False))
        if torch.empty(0).device.type != "cpu":  # only then, as it slows every call
            modes.enter_context(torch.device("cpu"))
        yield


def _checked_weights(sample_weight: ArrayLike | None, count: int) -> Array:
    if sample_weight is None:
        return np.ones(count)
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape not in ((), (count,)):
        raise UserError(f"sample_weight has shape {weights.shape}. Give one weight for each of the {count:,} rows.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise UserError("sample_weight must be finite and not negative, and not all weights can be zero.")
    return np.broadcast_to(weights, count)


def _dense(values: Any) -> Array:
    """In one memory layout, since the order of a sum decides its last bits."""
    if not issparse(values):
        return np.ascontiguousarray(values)
    if 8 * math.prod(values.shape) > MOST_DENSE_BYTES:
        raise UserError(
            f"X would take over {MOST_DENSE_BYTES >> 30} GiB as a dense array, the limit. Reduce it first, as with "
            "TruncatedSVD."
        )
    return np.asarray(values.toarray())


def _dense_batches(values: Any) -> Iterator[Array]:
    return (_dense(values[start : start + SCORED_ROWS]) for start in range(0, values.shape[0], SCORED_ROWS))


def _answers(member: Member[RowNetwork], batches: Iterable[Tensor]) -> Prediction:
    """Under no rule."""
    parts = []
    for inputs in batches:
        evidence, outputs = member(inputs)
        parts.append(prediction_from(evidence, outputs, 1, "vacuity"))
    return Prediction.join(parts)


def _fit_density_and_scale(
    member: Member[RowNetwork],
    inputs: Tensor,
    labels: Tensor,
    held_out_inputs: Tensor,
    held_out: WeightedRows,
    by_class: Array,
) -> None:
    """Fit the density on the training `inputs`, and its usual range and the evidence's scale on the held-out rows."""
    network, density = member.network, member.density
    sample = np.linspace(0, len(inputs) - 1, min(density.training_images, len(inputs))).astype(int)
    features = network.features_of(held_out_inputs)
    density.fit(network.features_of(inputs[sample]), labels[sample], features)
    weights = torch.from_numpy(held_out.weights * by_class[held_out.labels])
    if weights.any():
        outputs = network.outputs(features, member.masks)
        fit_scale(member, outputs, density.factors(features), torch.from_numpy(held_out.labels), 1, weights)


def _weighted_quantiles(values: Array, weights: Array) -> Array:
    """As many sorted values, of which each stands for an equal share of the weight."""
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    return np.asarray(values[order][np.searchsorted(shares, (np.arange(len(values)) + 0.5) / len(values))])


def _hashes(values: Array) -> Array:
    return np.array(hashes_of(torch.from_numpy(values.copy())), np.int64)
