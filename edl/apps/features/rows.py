"""A training table in a canonical form, so that a weight of 3 gives the same model as three copies of the row."""

from typing import NamedTuple

import numpy as np
import torch

from edl.data.formats.streams import Array
from edl.data.splits import stratified

HELD_OUT_SHARE, MOST_HELD_OUT = 0.15, 5000
MOST_LEVELS = 12  # of every column, in categorical data


class WeightedRows(NamedTuple):
    values: Array  # [N, D]
    labels: Array  # [N], each class's number
    weights: Array  # [N], all above 0

    def where(self, weights: Array) -> "WeightedRows":
        """With these weights instead, and without the rows that get none."""
        kept = weights > 0
        return WeightedRows(self.values[kept], self.labels[kept], weights[kept])


def distinct_rows(values: Array, labels: Array, weights: Array) -> WeightedRows:
    """Merge identical rows and add up their weights. The order depends on the rows alone."""
    table = np.column_stack([values + 0.0, labels])  # adding 0 makes -0.0 the same bytes as 0.0
    as_bytes = table.view(f"V{table.shape[1] * table.itemsize}")[:, 0]
    _, firsts, groups = np.unique(as_bytes, return_index=True, return_inverse=True)
    return WeightedRows(values[firsts], labels[firsts], weights[firsts]).where(np.bincount(groups, weights))


def is_categorical(rows: WeightedRows) -> bool:
    """Whether every column has only a few values, so that new rows often equal old ones."""
    return all(len(np.unique(column)) <= MOST_LEVELS for column in rows.values.T)


def split_rows(rows: WeightedRows, may_recur: bool) -> tuple[WeightedRows, WeightedRows]:
    """The rows to train on, and those to hold out. Nothing is held out where every class has one row.

    With `may_recur`, a repeated row is in both: holding it out whole could hide a category from the network.
    """
    is_shared = (rows.weights >= 2) & may_recur
    held_out = np.where(is_shared, HELD_OUT_SHARE * rows.weights, 0)
    others = np.flatnonzero(~is_shared)
    if len(others):
        count = min(round(HELD_OUT_SHARE * len(others)), MOST_HELD_OUT)
        taken = others[stratified(torch.from_numpy(rows.labels[others]), count).numpy()]
        held_out[taken] = rows.weights[taken]
    training = rows.where(rows.weights - held_out)
    return training, rows.where(held_out) if held_out.any() else training
