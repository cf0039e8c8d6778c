"""Merging and splitting weighted rows, so that a weight of 3 gives the same model as three copies of the row."""

from typing import NamedTuple

import numpy as np
import torch

from edl.data.formats.streams import Array
from edl.data.splits import stratified

HELD_OUT_SHARE = 0.15  # of the rows
MAX_HELD_OUT = 5000  # rows
MAX_LEVELS = 12  # the data counts as categorical if no column has more distinct values


class WeightedRows(NamedTuple):
    values: Array  # [N, D]
    labels: Array  # [N], class indices
    weights: Array  # [N], all above 0

    def reweighted(self, weights: Array) -> "WeightedRows":
        """Return the rows with these weights instead, leaving out those whose weight is 0."""
        kept = weights > 0
        return WeightedRows(self.values[kept], self.labels[kept], weights[kept])


def distinct_rows(values: Array, labels: Array, weights: Array) -> WeightedRows:
    """Merge identical rows and add up their weights. The result does not depend on the order of the input."""
    table = np.column_stack([values + 0.0, labels])  # adding 0 makes -0.0 the same bytes as 0.0
    as_bytes = table.view(f"V{table.shape[1] * table.itemsize}")[:, 0]
    _, firsts, groups = np.unique(as_bytes, return_index=True, return_inverse=True)
    return WeightedRows(values[firsts], labels[firsts], weights[firsts]).reweighted(np.bincount(groups, weights))


def is_categorical(rows: WeightedRows) -> bool:
    """Return whether every column has only a few values, so that new rows often equal training rows."""
    return all(len(np.unique(column)) <= MAX_LEVELS for column in rows.values.T)


def split_rows(rows: WeightedRows, may_recur: bool) -> tuple[WeightedRows, WeightedRows]:
    """Return the rows to train on and the rows to hold out. If every class has one row, both are the same.

    With `may_recur`, a repeated row's weight is divided between both: holding it out whole could hide a category from
    the network.
    """
    is_shared = (rows.weights >= 2) & may_recur
    held_out_weights = np.where(is_shared, HELD_OUT_SHARE * rows.weights, 0)
    others = np.flatnonzero(~is_shared)
    if len(others):
        count = min(round(HELD_OUT_SHARE * len(others)), MAX_HELD_OUT)
        taken = others[stratified(torch.from_numpy(rows.labels[others]), count).numpy()]
        held_out_weights[taken] = rows.weights[taken]
    training = rows.reweighted(rows.weights - held_out_weights)
    if not held_out_weights.any():
        return training, training
    return training, rows.reweighted(held_out_weights)
