"""A small head that adapts a pretrained recognizer to a user's numbers. The recognizer itself is never trained.

It learns which of the recognizer's characters stand for which digits in this hand: a 5 read as S, a point for a comma.
"""

import string
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from edl.apps.numbers.alphabet import ALPHABET, OOD_SYMBOL
from edl.apps.numbers.decoding import Beliefs, ColumnOpinions, likely_texts
from edl.apps.numbers.examples import LINE, line_record
from edl.apps.numbers.losses import recognizer_losses
from edl.training.optimizers import Adam

SYMBOLS = ALPHABET + OOD_SYMBOL
# Other characters whose probabilities it sees, beside those of its own symbols.
OTHERS = [character for character in string.ascii_letters + string.punctuation if character not in SYMBOLS]
FLOOR = 1e-5  # a lower probability counts as this
HIDDEN, DROPOUT = 64, 0.3
STEPS, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 150, 64, 0.004, 0.3


class RecognizerHead(nn.Module):
    """Two convolutions along the line, whose outputs are added to the recognizer's own log probabilities."""

    def __init__(self, recognizer_symbols: Sequence[str]) -> None:
        super().__init__()
        rows = {symbol: row for row, symbol in enumerate([*SYMBOLS, *OTHERS])}
        self.known = np.array([index for index, symbol in enumerate(recognizer_symbols) if symbol in rows])
        self.pooling = np.eye(len(rows), dtype=np.float32)[[rows[recognizer_symbols[index]] for index in self.known]]
        last = nn.Conv1d(HIDDEN, len(SYMBOLS), 3, padding=1)
        nn.init.zeros_(last.weight)  # so that it starts by changing nothing
        first = nn.Conv1d(len(rows), HIDDEN, 3, padding=1)
        self.layers = nn.Sequential(nn.Dropout(DROPOUT / 3), first, nn.SiLU(), nn.Dropout(DROPOUT), last)
        self.eval()

    def features_of(self, columns: ColumnOpinions) -> Tensor:
        """Reduce the recognizer's probabilities to those that the head sees, as logarithms above the floor."""
        pooled = columns[:, self.known] @ self.pooling
        pooled[:, len(ALPHABET)] = 1 - pooled[:, : len(ALPHABET)].sum(1)
        return torch.from_numpy(pooled.clip(FLOOR) / FLOOR).log()

    def forward(self, features: Tensor) -> Tensor:
        """Return log beliefs [N, columns, symbols] for features [N, columns, inputs]."""
        change: Tensor = self.layers(features.transpose(1, 2) / 4).transpose(1, 2)
        return (features[..., : len(SYMBOLS)] + change).log_softmax(-1)

    @torch.no_grad()
    def beliefs(self, columns: ColumnOpinions) -> Beliefs:
        return likely_texts(self(self.features_of(columns)[None])[0].exp().numpy(), SYMBOLS)[0]

    def fit(self, features: Sequence[Tensor], texts: Sequence[str], free: Sequence[str]) -> None:
        """Train with CTC on lines' features. `free` has the characters that each text leaves unspecified."""
        padded, records = pad_sequence(list(features), batch_first=True), np.zeros((len(texts), 1), LINE)
        for row, own in enumerate(features):
            records[row, 0] = line_record(0, len(own), texts[row], free[row], ALPHABET)
        optimizer = Adam(list(self.parameters()), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
        self.train()
        for step in range(STEPS):
            rows = torch.randperm(len(padded))[:BATCH_SIZE]
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
            recognizer_losses(self(padded[rows]), records[rows.numpy()], ALPHABET)["loss"].mean().backward()
            optimizer.step()
            self.zero_grad()
        self.eval()
