"""Score the estimator on scikit-learn's own sets: python -m benchmarks.estimator [--split tuning]

Each seed makes a stratified 70/30 split. The tuning splits are made within the first seed's training rows.
"""

import argparse
import time
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import edl
from benchmarks.presets import spread
from benchmarks.processes import hardware
from edl.evaluation.reports.tables import Table

SETS = {"Wine": datasets.load_wine, "Breast cancer": datasets.load_breast_cancer, "Digits": datasets.load_digits}


def auroc(in_distribution: Any, ood: Any) -> float:
    return 100 * float(
        roc_auc_score([0] * len(in_distribution) + [1] * len(ood), np.concatenate([in_distribution, ood]))
    )


def metrics_of(rows: Any, labels: Any, seed: int) -> dict[str, float]:
    train, test, train_labels, test_labels = train_test_split(
        rows, labels, test_size=0.3, stratify=labels, random_state=seed
    )
    model = edl.EvidentialClassifier(random_state=seed).fit(train, train_labels)
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(train, train_labels)
    answers = model.assess(test)
    found = {
        "Accuracy %": 100 * model.score(test, test_labels),
        "Accuracy %, logistic regression": 100 * logistic.score(test, test_labels),
        "Coverage %": 100 - 100 * float(answers.unknown.double().mean()),
        "OOD AUROC, inputs × 10": auroc(answers.uncertainty, model.assess(10 * test).uncertainty),
    }
    if labels.max() > 1:  # each seed leaves out another class
        is_kept, is_known = (each != seed % (labels.max() + 1) for each in (train_labels, test_labels))
        u = model.fit(train[is_kept], train_labels[is_kept]).assess(test).uncertainty.numpy()
        mlp = make_pipeline(StandardScaler(), MLPClassifier(random_state=seed, max_iter=500))
        doubt = 1 - mlp.fit(train[is_kept], train_labels[is_kept]).predict_proba(test).max(1)
        found["OOD AUROC, left-out class"] = auroc(u[is_known], u[~is_known])
        found["OOD AUROC, left-out class, an MLP's top probability"] = auroc(doubt[is_known], doubt[~is_known])
    return found


def rare_class_recalls(rows: Any, labels: Any, seed: int) -> dict[str, float]:
    """Return the last class's recall when it is only 5% of the training rows, with balanced class weights."""
    train, test, train_labels, test_labels = train_test_split(
        rows, labels == labels.max(), test_size=0.3, stratify=labels, random_state=seed
    )
    kept = ~train_labels | (np.cumsum(train_labels) <= (~train_labels).sum() / 19)
    models = {
        "Rare-class recall %": edl.EvidentialClassifier(class_weight="balanced", random_state=seed),
        "Rare-class recall %, logistic regression": make_pipeline(
            StandardScaler(), LogisticRegression(class_weight="balanced")
        ),
    }
    fitted = {name: model.fit(train[kept], train_labels[kept]) for name, model in models.items()}
    return {name: 100 * float(model.predict(test[test_labels]).mean()) for name, model in fitted.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=("tuning", "held-out"), default="held-out")
    parser.add_argument("--seeds", type=int, default=30)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    columns: dict[str, dict[str, list[float]]] = {title: defaultdict(list) for title in SETS}
    for title, load in SETS.items():
        rows, labels = load(return_X_y=True)
        if arguments.split == "tuning":
            rows, _, labels, _ = train_test_split(rows, labels, test_size=0.3, stratify=labels, random_state=0)
        for seed in range(arguments.seeds):
            for name, value in (metrics_of(rows, labels, seed) | rare_class_recalls(rows, labels, seed)).items():
                columns[title][name].append(value)
    lines = [
        [name, *(spread(column[name], ".1f") if column[name] else "" for column in columns.values())]
        for name in columns["Wine"]
    ]
    print(Table(["", *SETS], lines).as_markdown())

    rows, labels = datasets.make_classification(120_000, 100, n_informative=30, n_classes=10, random_state=0)
    started = time.perf_counter()
    model = edl.EvidentialClassifier(random_state=0).fit(rows[:100_000], labels[:100_000])
    seconds, accuracy = time.perf_counter() - started, model.score(rows[100_000:], labels[100_000:])
    print(f"\n100,000 rows of 100 features: fitted in {seconds:.1f} s, accuracy {accuracy:.1%}", hardware(), sep="\n")


if __name__ == "__main__":
    main()
