"""The losses of the detector and of the line recognizer."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, ctc_loss, smooth_l1_loss

from edl.apps.numbers.alphabet import MARKS, OOD_SYMBOL
from edl.apps.numbers.examples import Labels
from edl.apps.numbers.networks import log_opinion

POSITIONS_PER_LOSS = 100  # the detector's loss on a page is its sum over positions, divided by this
# Weights of its terms, relative to that of a position of paper.
WRITING_WEIGHT = 2
SHAPE_WEIGHT = 3  # for the errors in a line's offset and height
RULING_WEIGHT = 0.3

WORD_WEIGHT = 0.1  # the weight of −ln u in each column of a word
WORD_INSET = 5  # columns at each end of a word that are exempt from that term
LOG_ZERO = -1e4  # a finite stand-in for ln 0


def detector_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return each page's loss: on paper against writing, on the lines' offsets and heights, and on ruling lines."""
    paper, writing, u = (targets[..., :3] * log_opinion(outputs[..., :2])).unbind(-1)
    opinion_loss = -(paper + WRITING_WEIGHT * writing + u / WRITING_WEIGHT)
    shape_loss = smooth_l1_loss(outputs[..., 2:4], targets[..., 3:5], reduction="none", beta=0.1).sum(-1)
    ruling_loss = binary_cross_entropy_with_logits(outputs[..., 4:], targets[..., 5:], reduction="none").sum(-1)
    losses = opinion_loss + SHAPE_WEIGHT * targets[..., 1] * shape_loss + RULING_WEIGHT * ruling_loss
    return losses.sum((1, 2)) / POSITIONS_PER_LOSS


def recognizer_losses(log_opinions: Tensor, lines: Labels, alphabet: str) -> dict[str, Tensor]:
    """Return each line's CTC loss, and statistics on the lines that hold a number.

    `log_opinions` are those of strips [N, columns, symbols], and `lines` their `LINE` records [N, lines]. The loss is
    −ln of the belief in the line's text, where u is the belief in the OOD symbol.
    """
    if log_opinions.is_mps:  # it has no CTC
        log_opinions = log_opinions.cpu()

    def on_device(values: Any) -> Tensor:
        return torch.tensor(values).to(log_opinions.device, non_blocking=True)

    symbols, along = alphabet + OOD_SYMBOL, log_opinions.flatten(0, 1)
    strips, used = np.nonzero(lines["length"])[0], lines[lines["length"] > 0]
    texts, lengths = used["text"].tolist(), used["length"].tolist()
    columns = np.arange(max(lengths))
    remaining = used["length"][:, None] - columns  # the columns to the line's end
    starts = strips * log_opinions.shape[1] + used["start"]
    opinions = along[on_device((starts[:, None] + columns) % len(along))]
    # Symbols that a label leaves unspecified may appear anywhere, so their belief is merged into the blank's.
    is_free = on_device(np.pad(used["is_free"][:, : len(alphabet)], [(0, 0), (0, 1)])).unsqueeze(1)
    blank = torch.logaddexp(opinions[..., 0], opinions.masked_fill(~is_free, LOG_ZERO).logsumexp(-1))
    log_beliefs = torch.cat([blank.unsqueeze(-1), opinions.masked_fill(is_free, LOG_ZERO)[..., 1:]], -1)

    targets = on_device(np.array([symbols.index(character) for text in texts for character in text], np.int64))
    sizes = [len(text) for text in texts]
    losses = ctc_loss(log_beliefs.transpose(0, 1), targets, lengths, sizes, reduction="none", zero_infinity=True)  # type: ignore[arg-type]

    log_u = log_beliefs[..., -1]
    best = log_beliefs.argmax(-1).cpu().numpy() * (remaining > 0)
    u = (log_u.exp() * on_device(remaining > 0)).amax(1)
    statistics = {"is_right": _spell(best, texts, symbols), "u": u, "belief": (-losses).exp()}
    numbers = torch.tensor([row for row, text in enumerate(texts) if text and OOD_SYMBOL not in text], dtype=torch.long)
    # One OOD symbol spells a whole word. Without this term its other columns are read as blank, and "Ins." as 1.
    is_word = (used["text"] == OOD_SYMBOL) & ~used["is_free"].any(1)
    is_in_word = is_word[:, None] & (columns >= WORD_INSET) & (remaining > WORD_INSET)
    losses = losses - WORD_WEIGHT * (log_u * on_device(is_in_word)).sum(1)
    return {"loss": losses} | {name: each.detach()[numbers] for name, each in statistics.items()}


def _spell(best: np.ndarray, texts: list[str], symbols: str) -> Tensor:
    """Return whether each line's likeliest symbols [lines, columns] spell its text."""
    starts = best * (np.diff(best, prepend=0) != 0)
    is_right = []
    for text, row in zip(texts, starts.tolist(), strict=True):
        read = "".join([symbols[symbol] for symbol in row if symbol])
        is_right.append(re.sub(r"\?+", OOD_SYMBOL, read).rstrip(MARKS) == text.rstrip(MARKS))
    return torch.tensor(is_right)
