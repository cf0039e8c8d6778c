"""The estimator on scikit-learn's real sets, and opinions along any axis."""

import pickle
import pickletools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn import datasets
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import edl
from edl.core.losses import LOSSES
from tests.runs.test_stored import THIRD, assert_answers_as_stored

WINE = datasets.load_wine(as_frame=True)


@pytest.fixture(scope="module")
def digits():
    rows, labels = datasets.load_digits(return_X_y=True)
    return train_test_split(rows, labels, test_size=0.6, stratify=labels, random_state=0)


def auroc(familiar, strange):
    return roc_auc_score([0] * len(familiar) + [1] * len(strange), np.concatenate([familiar, strange]))


def test_it_passes_every_check_of_scikit_learn(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one is skipped
    results = check_estimator(edl.EvidentialClassifier(epochs=10))
    assert len(results) > 50 and {each["status"] for each in results} == {"passed"}


def test_it_is_accurate_and_loses_evidence_far_from_its_data(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, test, train_labels, test_labels = digits
    train, train_labels, is_known = train[train_labels != 4], train_labels[train_labels != 4], test_labels != 4
    state = torch.get_rng_state()
    model = edl.EvidentialClassifier(random_state=0).fit(train, train_labels)
    assert torch.equal(state, torch.get_rng_state()) and not list(tmp_path.iterdir())
    logistic = make_pipeline(StandardScaler(), LogisticRegression()).fit(train, train_labels)
    assert (
        model.score(test[is_known], test_labels[is_known])
        > logistic.score(test[is_known], test_labels[is_known]) - 0.01
    )

    known, left_out, far = map(model.assess, (test[is_known], test[~is_known], 10 * test))
    assert 0.88 < (~known.unknown).double().mean() < 0.99 and 0.4 < known.familiarity.mean() < 0.6
    assert auroc(known.uncertainty, left_out.uncertainty) > 0.9 and auroc(known.uncertainty, far.uncertainty) > 0.99
    assert set(far.reason) == {"unfamiliar"} and model.assess(1e300 * test[:5]).uncertainty.min() > 0.99
    np.testing.assert_allclose(model.predict_proba(test[is_known]), known.probabilities, atol=1e-6)


def test_a_guarantee_holds_on_new_rows_and_outlasts_pickling(digits):
    train, test, train_labels, test_labels = digits
    model = edl.EvidentialClassifier(random_state=0).fit(train[:200], train_labels[:200])
    with pytest.warns(UserWarning, match="Left out 200"):
        assert model.calibrate(train, train_labels, risk=0.03, sets=0.98) is model
    answers = pickle.loads(pickle.dumps(model)).assess(test)
    wrong = answers.label.numpy() != test_labels
    assert wrong[~answers.unknown].mean() < 0.03 < wrong.mean() and "ambiguous" in answers.reason
    assert answers.candidates[range(len(test)), test_labels].double().mean() > 0.96 and "518 rows" in model.promises_[0]
    model.calibrate(train[200:], train_labels[200:], coverage=0.7)
    assert (~model.assess(test).unknown).double().mean() == pytest.approx(0.7, abs=0.06)
    for rows, labels, levels, cure in [
        (train[:200], train_labels[:200], {"risk": 0.1}, "new to the model"),
        (test[:20], test_labels[:20], {"risk": 0.01}, "Too few rows"),
        (test, test_labels, {}, "what to guarantee"),
    ]:
        with pytest.raises(ValueError, match=cure):
            model.calibrate(rows, labels, **levels)


@pytest.mark.parametrize(
    "method",
    [
        {
            "loss_func": "squared_error_bayes_risk",
            "outputs_to_evidence": "relu",
            "kl_div_coef_schedule": [(0, 0), (1, 0.1)],
        },
        {"loss_func": "cross_entropy_bayes_risk", "outputs_to_evidence": "softplus", "density": "neighbours"},
        {"hidden_layer_sizes": ()},
        {"hidden_layer_sizes": (32, 16), "density": "daedl"},
    ],
)
def test_it_takes_the_method_by_name_and_frames_with_any_labels(method):
    names = WINE.target.map(dict(enumerate(["Barolo", "Grignolino", "Barbera"]))).astype("category")
    model = edl.EvidentialClassifier(**method, random_state=0).fit(WINE.data[::2], names[::2])
    assert model.score(WINE.data[1::2], names[1::2]) > 0.9
    with pytest.raises(ValueError, match="feature names"):
        model.assess(WINE.data[WINE.data.columns[::-1]])
    with pytest.raises(ValueError, match="NaN"):
        model.assess(WINE.data * np.nan)
    with pytest.raises(ValueError, match="Did you mean softplus"):
        model.set_params(outputs_to_evidence="softplux").fit(WINE.data, names)


def test_it_works_in_a_search_in_mapie_and_in_cleanlab():
    from cleanlab.classification import CleanLearning
    from mapie.classification import SplitConformalClassifier

    rows, labels = WINE.data.to_numpy(), WINE.target.to_numpy()
    model = edl.EvidentialClassifier(epochs=25, random_state=0)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model), {"evidentialclassifier__learning_rate": [1e-7, 4e-3]}, cv=2
    )
    assert search.fit(rows, labels).best_score_ > 0.9
    conformal = SplitConformalClassifier(model, 0.9, prefit=False).fit(rows[::3], labels[::3])
    sets = conformal.conformalize(rows[1::3], labels[1::3]).predict_set(rows[2::3])[1]
    assert sets[range(len(sets)), labels[2::3]].mean() > 0.75
    noisy = labels.copy()
    noisy[[5, 175]] = 2, 0
    issues = CleanLearning(model, seed=0, find_label_issues_kwargs={"n_jobs": 1}).find_label_issues(rows, noisy)
    assert issues["is_label_issue"][[5, 175]].all()


@pytest.mark.parametrize("name", ["wine.csv", "cancer.csv", "wide.csv", "wine.parquet", "wine.npz", "."])
def test_training_on_a_table_of_features_points_to_the_estimator(cli, name, tmp_path):
    WINE.frame.to_csv(tmp_path / "wine.csv")
    if name != ".":
        datasets.load_breast_cancer(as_frame=True).frame.to_csv(tmp_path / "cancer.csv")
        pd.DataFrame(np.random.default_rng(0).normal(size=(50, 384))).assign(label=7).to_csv(tmp_path / "wide.csv")
        WINE.frame.to_parquet(tmp_path / "wine.parquet")
        np.savez(tmp_path / "wine.npz", X=WINE.data, y=WINE.target)
    outcome = cli("train", f"dataset={tmp_path / name}", "--out", tmp_path / "run")
    assert outcome.status == 2 and "edl.EvidentialClassifier" in outcome.err


def fitted_probabilities(rows, labels, seed=0, **settings):
    return edl.EvidentialClassifier(epochs=8, random_state=seed, **settings).fit(rows, labels).predict_proba(rows)


def test_memory_layout_and_sparsity_change_nothing():
    rows, labels = WINE.data.to_numpy(), WINE.target.to_numpy()
    expected = fitted_probabilities(np.ascontiguousarray(rows), labels)
    frozen = rows.copy()
    frozen.flags.writeable = False
    reversed_twice = WINE.data.iloc[:, ::-1].copy().iloc[:, ::-1]
    for layout in (np.asfortranarray(rows), rows[::-1].copy()[::-1], reversed_twice, frozen, sparse.coo_array(rows)):
        np.testing.assert_array_equal(fitted_probabilities(layout, labels), expected)
    np.testing.assert_allclose(fitted_probabilities(rows[::-1], labels[::-1])[::-1], expected, atol=1e-12)


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("density", ["distance", "neighbours"])
def test_torchs_modes_change_nothing(density):
    expected = fitted_probabilities(WINE.data, WINE.target, density=density)
    for mode in (torch.inference_mode(), torch.no_grad(), torch.autocast("cpu"), default_dtype(torch.float64), torch.device("meta")):  # fmt: skip
        with mode:
            found = fitted_probabilities(WINE.data, WINE.target, density=density)
        np.testing.assert_array_equal(found, expected)


def test_threads_repeat_their_seeds_and_no_global_state_changes(monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", pytest.fail)  # which torch.manual_seed calls
    before = torch.get_rng_state(), np.random.get_state()[1:3], dict(LOSSES)

    def with_its_own_loss(seed):
        def loss(opinion, target):
            return (1 + seed) * LOSSES["max_likelihood_loss"](opinion, target)

        return fitted_probabilities(WINE.data, WINE.target, seed, loss_func=loss)

    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(
            list(threads.map(with_its_own_loss, range(4))), list(map(with_its_own_loss, range(4)))
        )
    assert not np.array_equal(*(fitted_probabilities(WINE.data, WINE.target, None) for _ in range(2)))
    np.testing.assert_equal(
        (torch.get_rng_state().numpy(), np.random.get_state()[1:3], LOSSES), (before[0].numpy(), *before[1:])
    )


def test_predict_and_predict_proba_agree_far_from_the_data():
    model = edl.EvidentialClassifier(random_state=0).fit(WINE.data, WINE.target)
    far = pd.concat([3 * WINE.data + 5, -2 * WINE.data])
    assert len(set(model.predict(far))) > 1 and (model.predict_proba(far).argmax(1) == model.predict(far)).all()
    np.testing.assert_allclose(model.predict_proba(far), 1 / 3, atol=1e-3)


def test_every_category_of_an_encoded_table_is_learnt():
    categories = np.random.default_rng(0).integers(30, size=(600, 1))
    model = make_pipeline(OneHotEncoder(), edl.EvidentialClassifier(random_state=0))
    assert model.fit(categories, categories[:, 0] % 3).score(categories, categories[:, 0] % 3) == 1


def test_weights_find_a_rare_class_as_often_as_logistic_regression_does():
    rows, labels = datasets.make_classification(12000, 12, n_informative=4, weights=[0.97], flip_y=0, random_state=7)

    def recall(model, **weights):
        return model.fit(rows[:2000], labels[:2000], **weights).predict(rows[2000:])[labels[2000:] == 1].mean()

    plain, logistic = (
        recall(edl.EvidentialClassifier(random_state=0)),
        recall(LogisticRegression(class_weight="balanced")),
    )
    assert recall(edl.EvidentialClassifier(class_weight="balanced", random_state=0)) > max(logistic - 0.02, plain + 0.1)
    assert recall(edl.EvidentialClassifier(random_state=0), sample_weight=1 + 31 * labels[:2000]) > plain + 0.1
    for weights in (-np.ones(2000), np.full(2000, np.nan), np.ones(3)):
        with pytest.raises(ValueError, match="sample_weight"):
            recall(edl.EvidentialClassifier(), sample_weight=weights)


@pytest.mark.parametrize("density", ["none", "distance", "neighbours", "daedl"])
def test_a_pickle_has_a_version_and_names_only_the_estimator(density):
    rows, labels = load_wine(return_X_y=True)
    model = edl.EvidentialClassifier((16, 8), density=density, epochs=3, random_state=0).fit(rows[::2], labels[::2])
    content = pickle.dumps(model.calibrate(rows[1::2], labels[1::2], sets=0.8))
    texts = {value for _, value, _ in pickletools.genops(content) if isinstance(value, str)}
    assert {text for text in texts if text.startswith(("edl.", "torch"))} == {"edl.apps.features.estimator"}
    before, after = model.assess(rows), pickle.loads(content).assess(rows)
    assert all(getattr(after, name).equal(values) for name, values in vars(before).items())
    with pytest.raises(edl.UserError, match="Upgrade edl"):
        edl.EvidentialClassifier().__setstate__(model.__getstate__() | {"format_version": 99})


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_an_estimator_of_version_3_answers_the_same_and_can_be_fitted_again():
    model = pickle.loads((THIRD / "estimator" / "estimator.pickle").read_bytes())
    rows, labels = load_wine(return_X_y=True)
    assert_answers_as_stored(vars(model.assess(np.vstack([rows[1::20], 5 * rows[:1]]))), "version_3/estimator", 1e-5)
    assert len(model.promises_) == 2 and clone(model).fit(rows, labels).score(rows, labels) > 0.95
    with pytest.warns(UserWarning, match="Left out 89"):
        model.calibrate(rows, labels, coverage=0.8)
