"""The columns that `edl compare` can show, by the names that `--columns` takes."""

from collections.abc import Sequence
from typing import NamedTuple

from edl.errors import UserError, suggestion
from edl.evaluation.reports.tables import OTHER_SCORES, set_title

EACH_OOD_SET = "*"  # in a column's keys: there is one such column for each OOD set


class Column(NamedTuple):
    title: str
    keys: tuple[str, ...]  # the path to the metric in results.json
    sign: int = 1  # 1 where higher is better, -1 where lower is, and 0 where no run counts as the best
    scale: int = 100
    decimals: int = 2


def _ood(title: str, key: str, sign: int = 1) -> Column:
    return Column(title, ("unfamiliar", EACH_OOD_SET, key), sign)


COLUMNS = {
    "accuracy": Column("Accuracy %", ("test", "accuracy")),
    "ece": Column("ECE %", ("test", "ece"), -1),
    "nll": Column("NLL", ("test", "nll"), -1, scale=1, decimals=4),
    "brier": Column("Brier", ("test", "brier"), -1, scale=1, decimals=4),
    "aurc": Column("AURC × 1000", ("test", "aurc"), -1, scale=1000),
    "misclassification": Column("Misclassification AUROC", ("test", "mistake_auroc")),
    "coverage": Column("Coverage %", ("test", "coverage"), 0),
    "selective_accuracy": Column("Selective accuracy %", ("test", "accuracy_when_answered"), 0),
    "auroc": _ood("AUROC", "auroc"),
    "aupr_in": _ood("AUPR-In", "aupr_familiar_positive"),
    "aupr_out": _ood("AUPR-Out", "aupr_unfamiliar_positive"),
    "fpr95": _ood("FPR95", "fpr_at_95", -1),
    "seconds": Column("Training s", ("train_seconds",), 0, scale=1, decimals=0),
    "corrupted_accuracy": Column("Corrupted: accuracy %", ("altered", "accuracy")),
    "corrupted_coverage": Column("Corrupted: coverage %", ("altered", "answered"), 0),
    "corrupted_errors": Column("Corrupted: accepted errors %", ("altered", "answered_wrongly"), 0),
}
PLAIN_NAMES = tuple(COLUMNS)
for score, title in OTHER_SCORES.items():
    COLUMNS[f"auroc_by_{score}"] = _ood(f"AUROC by {title}", f"auroc_by_{score}")
    COLUMNS[f"misclassification_by_{score}"] = Column(
        f"Misclassification AUROC by {title}", ("test", f"mistake_auroc_by_{score}")
    )


def checked_columns(text: str) -> list[str]:
    """Parse the value of `--columns`."""
    names = [name.strip().lower().replace("-", "_") for name in text.split(",")]
    for name in names:
        if name not in COLUMNS:
            raise UserError(
                f"--columns cannot have {name!r}.{suggestion(name, COLUMNS)} Choose from: {', '.join(PLAIN_NAMES)}; "
                f"or auroc_by_SCORE or misclassification_by_SCORE, with one of: {', '.join(OTHER_SCORES)}."
            )
    return list(dict.fromkeys(names))


def columns_named(names: Sequence[str], ood_sets: Sequence[str]) -> list[Column]:
    """Return these columns in order. A metric of OOD detection gets a column for each set."""
    columns = []
    for column in (COLUMNS[name] for name in names):
        if EACH_OOD_SET not in column.keys:
            columns.append(column)
            continue
        for name in ood_sets:
            keys = (column.keys[0], name, column.keys[-1])
            columns.append(column._replace(title=f"{set_title(name)} {column.title}", keys=keys))
    return columns
