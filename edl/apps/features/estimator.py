"""The scikit-learn estimator `edl.EvidentialClassifier`."""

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

TRAIN_BATCH_ROWS = 256
PREDICT_BATCH_ROWS = 4096
DEFAULT_EPOCHS = 30  # adjusted so that the number of steps lies between MIN_STEPS and MAX_STEPS
MIN_STEPS = 80
MAX_STEPS = 3000
RECURRING_COPIES = 1.05  # with this many copies of each row on average, a new row may well equal a training row
MAX_FEATURES = 10_000  # the density stores a covariance matrix of the features
MAX_DENSE_BYTES = 4 << 30  # the limit on a sparse X once it is made dense for training


class EvidentialClassifier(ClassifierMixin, BaseEstimator):
    """A small evidential network on rows of features, which loses its evidence far from the training data.

    `loss_func`, `outputs_to_evidence`, `kl_div_coef_schedule`, `density`, `coverage` and `epochs` are the options of
    `edl train`. By default, `epochs` is chosen from the number of rows. `fit` holds out 15% of the rows, and uses them
    to set the scale of the evidence and the threshold on u that gives `coverage`.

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
        values, targets = validate_data(self, X, y, dtype=np.float64, accept_sparse="csr")
        check_classification_targets(targets)
        classes, class_indices = np.unique(targets, return_inverse=True)
        if len(classes) < 2:
            raise UserError("y has only one class. Give rows of two or more.")
        if values.shape[1] > MAX_FEATURES:
            raise UserError(f"X has over {MAX_FEATURES:,} features, the limit. Reduce them first, as with PCA.")
        weights = _checked_weights(sample_weight, len(class_indices))
        rows = distinct_rows(_dense(values), class_indices, weights)
        if len(np.unique(rows.labels)) < 2:
            raise UserError("Only one class has a sample_weight above zero. Give weight to rows of two or more.")
        class_weights = self._class_weights(classes, rows)
        options, method, hidden_sizes = self._settings(len(rows.labels))

        scaler = StandardScaler().fit(rows.values, sample_weight=rows.weights * class_weights[rows.labels])
        with _default_torch_modes():
            may_recur = rows.weights.mean() >= RECURRING_COPIES and is_categorical(rows)
            training, held_out = split_rows(rows, may_recur)
            generator = torch.Generator().manual_seed(self._seed())
            network = RowNetwork(values.shape[1], hidden_sizes, len(classes), generator)
            inputs = standardised(training.values, scaler.mean_, scaler.scale_)
            labels = torch.from_numpy(training.labels)
            loss_weights = torch.from_numpy(training.weights * class_weights[training.labels])
            train(network, inputs.float(), labels, loss_weights / loss_weights.mean(), method, options, generator)
            network.shift_towards(torch.from_numpy(class_weights))
            member = member_of(network, options.density, method.to_evidence)
            held_out_inputs = standardised(held_out.values, scaler.mean_, scaler.scale_)
            _fit_density_and_scale(member, inputs, labels, held_out_inputs, held_out, class_weights)
            u = _weighted_quantiles(_predict_batches(member, [held_out_inputs]).uncertainty.numpy(), held_out.weights)

        # `calibrate` leaves out the rows seen here, unless rows recur: then an equal row may well be a new one.
        rows_recur = np.count_nonzero(weights) >= RECURRING_COPIES * len(rows.labels)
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
        """Return α / S, which is uniform where there is no evidence. Its argmax is always the class of `predict`."""
        values = self._validated(X)
        parts = []
        with _default_torch_modes():
            for inputs in self._batches(values):
                evidence, outputs = self._fitted.member(inputs)
                probabilities = Opinion(evidence[0]).probability.numpy()
                labels = prediction_from(evidence, outputs, 1, "vacuity").label.numpy()
                # Far from the data the evidence vanishes beside the prior, and the probabilities tie. Raise that of
                # the predicted class by its last bit.
                tied = np.flatnonzero(probabilities.argmax(1) != labels)
                probabilities[tied, labels[tied]] = np.nextafter(probabilities[tied].max(1), 1)
                parts.append(probabilities)
        return np.concatenate(parts)

    def assess(self, X: ArrayLike) -> Prediction:
        """Return the full prediction, with u and which rows are unknown. Its `label` is an index into `classes_`."""
        values = self._validated(X)
        with _default_torch_modes():
            answers = _predict_batches(self._fitted.member, self._batches(values))
            return self._fitted.rule.apply(answers).with_familiarity(torch.tensor(self._fitted.held_out_uncertainty))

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
        """Calibrate the rule for "unknown" to a guarantee, as `edl calibrate` does, on rows that `fit` has not seen."""
        levels = GuaranteeLevels(risk, confidence, coverage, sets, "rows")
        values = self._validated(X)
        targets = column_or_1d(y)
        check_consistent_length(values, targets)
        class_indices = {name: index for index, name in enumerate(self.classes_.tolist())}
        labels = np.array([class_indices.get(target, NO_CLASS) for target in targets.tolist()])
        hashes = np.concatenate([_hashes(part) for part in _dense_batches(values)])
        is_new = ~np.isin(hashes, self._fitted.seen_rows)
        if not (is_new & (labels >= 0)).any():
            raise UserError("None of these rows is both new to the model and of its classes. Give some that are.")
        if not is_new.all():
            warnings.warn(f"Left out {int((~is_new).sum()):,} rows that the model was fitted on.", stacklevel=2)
        with _default_torch_modes():
            answers = _predict_batches(self._fitted.member, self._batches(values[is_new]))
            fitted = self._fitted
            fitted.rule = levels.calibrate(fitted.rule, fitted.lenient_threshold, answers, torch.tensor(labels[is_new]))
        return self

    @property
    def threshold_(self) -> float:
        """A row whose u is above this is unknown."""
        return self._fitted.rule.threshold

    @property
    def promises_(self) -> list[str]:
        """The guarantees from `calibrate`, each as a sentence."""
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
            with _default_torch_modes():
                state["_fitted"] = FittedModel.from_plain(state.pop("fitted"))
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _settings(self, n_rows: int) -> tuple[Options, Method, list[int]]:
        """Check the constructor's arguments, and return the options, the method and the hidden layers' sizes."""
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
            raise UserError(f"hidden_layer_sizes is {self.hidden_layer_sizes!r}. Give whole numbers, as in (128, 64).")
        chosen: dict[str, Any] = {
            "epochs": _default_epochs(n_rows) if self.epochs is None else self.epochs,
            "train_batch_size": TRAIN_BATCH_ROWS,
            "loss_func": self.loss_func,
            "outputs_to_evidence": self.outputs_to_evidence,
            "kl_div_coef_schedule": self.kl_div_coef_schedule,
            "density": self.density,
            "coverage": self.coverage,
            "optimizer.learning_rate": self.learning_rate,
            "optimizer.weight_decay": self.weight_decay,
        }
        for name in ("loss_func", "outputs_to_evidence"):
            if callable(chosen[name]):  # the user's own function is called directly, not looked up by name
                del chosen[name]
        options = checked(Options().changed(chosen))
        to_evidence, loss_func = self.outputs_to_evidence, self.loss_func
        method = Method(
            to_evidence if callable(to_evidence) else EVIDENCE_FUNCTIONS[options.outputs_to_evidence],
            loss_func if callable(loss_func) else LOSSES[options.loss_func],
        )
        return options, method, sizes

    def _class_weights(self, classes: Array, rows: WeightedRows) -> Array:
        """Return the weight of each class, as `class_weight` asks."""
        if self.class_weight == "balanced":
            totals = np.bincount(rows.labels, rows.weights, len(classes))
            return np.asarray(np.divide(totals.mean(), totals, out=np.ones(len(classes)), where=totals > 0))
        weights = np.asarray(compute_class_weight(self.class_weight, classes=classes, y=classes))
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights[rows.labels].any()):
            raise UserError(f"class_weight is {self.class_weight!r}. Give weights of 0 or more, and not all of them 0.")
        return weights

    def _seed(self) -> int:
        """Return a seed from `random_state`, or else from fresh entropy rather than numpy's global generator."""
        source = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        return int(source.randint(2**31 - 1))

    def _validated(self, X: ArrayLike) -> Any:
        check_is_fitted(self, "classes_")
        return validate_data(self, X, dtype=np.float64, accept_sparse="csr", reset=False)

    def _batches(self, values: Any) -> Iterator[Tensor]:
        return (standardised(part, self._fitted.mean, self._fitted.scale) for part in _dense_batches(values))


@contextmanager
def _default_torch_modes() -> Iterator[None]:
    """Undo, for this thread, any inference mode, no_grad, autocast or default device that the caller has set."""
    with ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.enable_grad())
        modes.enter_context(torch.autocast("cpu", enabled=False))
        if torch.empty(0).device.type != "cpu":  # only if needed, because a device context slows every call
            modes.enter_context(torch.device("cpu"))
        yield


def _default_epochs(n_rows: int) -> int:
    steps_per_epoch = math.ceil((1 - HELD_OUT_SHARE) * n_rows / TRAIN_BATCH_ROWS)
    steps = min(max(DEFAULT_EPOCHS * steps_per_epoch, MIN_STEPS), MAX_STEPS)
    return math.ceil(steps / steps_per_epoch)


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
    """Return a dense array, always in C order, because the order of a sum decides its last bits."""
    if not issparse(values):
        return np.ascontiguousarray(values)
    if 8 * math.prod(values.shape) > MAX_DENSE_BYTES:
        raise UserError(
            f"X would take over {MAX_DENSE_BYTES >> 30} GiB as a dense array, the limit. Reduce it first, as with "
            "TruncatedSVD."
        )
    return np.asarray(values.toarray())


def _dense_batches(values: Any) -> Iterator[Array]:
    for start in range(0, values.shape[0], PREDICT_BATCH_ROWS):
        yield _dense(values[start : start + PREDICT_BATCH_ROWS])


def _predict_batches(member: Member[RowNetwork], batches: Iterable[Tensor]) -> Prediction:
    """Return the joined predictions for the batches, before the decision rule."""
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
    class_weights: Array,
) -> None:
    """Fit the density on the training `inputs`, and its usual range and the evidence's scale on the held-out rows."""
    network, density = member.network, member.density
    sample = np.linspace(0, len(inputs) - 1, min(density.training_images, len(inputs))).astype(int)
    features = network.features_of(held_out_inputs)
    density.fit(network.features_of(inputs[sample]), labels[sample], features)
    weights = torch.from_numpy(held_out.weights * class_weights[held_out.labels])
    if weights.any():
        outputs = network.outputs(features, member.masks)
        fit_scale(member, outputs, density.factors(features), torch.from_numpy(held_out.labels), 1, weights)


def _weighted_quantiles(values: Array, weights: Array) -> Array:
    """Resample weighted values into as many sorted values, each of which stands for an equal share of the weight."""
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order]) / weights.sum()
    quantiles = (np.arange(len(values)) + 0.5) / len(values)
    return np.asarray(values[order][np.searchsorted(cumulative_weights, quantiles)])


def _hashes(values: Array) -> Array:
    return np.array(hashes_of(torch.from_numpy(values.copy())), np.int64)
