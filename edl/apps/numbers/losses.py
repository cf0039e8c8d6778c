"""The losses of the detector and of the line recognizer."""

import re

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, ctc_loss, smooth_l1_loss

from edl.apps.numbers import training_pages
from edl.apps.numbers.decoding import MARKS, OOD_SYMBOL, SYMBOLS
from edl.apps.numbers.detection import BAND, INSET, MAP_STRIDE, REFERENCE_HEIGHT, round_up
from edl.apps.numbers.networks import ReaderNetwork, log_opinion
from edl.apps.numbers.regions import COLUMN_WIDTH, LINE_ROWS, Region, cut_line
from edl.apps.numbers.training_pages import PAGE, Lines

# A batch's lines are laid end to end in one strip.
GAP = 8  # pixels between two lines
STRIP_STEP = 256  # pixels; the strip is padded to a multiple, so that few different widths occur

POSITIONS_PER_LOSS = 100  # the detector's loss on a page is its sum over positions, divided by this
# Weights of its terms, relative to that of a position of paper.
WRITING_WEIGHT = 2
SHAPE_WEIGHT = 3  # for the errors in a line's offset and height
RULING_WEIGHT = 0.3

WORD_WEIGHT = 0.1  # the weight of −ln u in each column of a word
WORD_INSET = 5  # columns at each end of a word that are exempt from that term
LOG_ZERO = -1e4  # a finite stand-in for ln 0


def detector_loss(network: ReaderNetwork, images: Tensor, lines: Lines) -> Tensor:
    """Return each page's loss: on paper against writing, on the lines' offsets and heights, and on ruling lines."""
    outputs = network(images)
    targets = torch.tensor(np.stack([_target_map(own) for own in lines]), device=images.device)
    shares = targets[..., :3] * targets.new_tensor([1, WRITING_WEIGHT, 1 / WRITING_WEIGHT])
    opinion_loss = -(shares * log_opinion(outputs[..., :2])).sum(-1)
    shape_loss = smooth_l1_loss(outputs[..., 2:4], targets[..., 3:5], reduction="none", beta=0.1).sum(-1)
    ruling_loss = binary_cross_entropy_with_logits(outputs[..., 4:], targets[..., 5:], reduction="none").sum(-1)
    losses = opinion_loss + SHAPE_WEIGHT * targets[..., 1] * shape_loss + RULING_WEIGHT * ruling_loss
    return losses.sum((1, 2)) / POSITIONS_PER_LOSS


def recognizer_losses(network: ReaderNetwork, images: np.ndarray, lines: Lines) -> dict[str, Tensor]:
    """Return each line's CTC loss, and statistics on the lines that hold a number.

    The loss is −ln of the belief in the line's text, where u is the belief in the OOD symbol.
    """
    opinions, lengths = _log_opinions(network, images, lines)
    # Symbols that a label leaves unspecified may appear anywhere, so their belief is merged into the blank's.
    is_free = torch.tensor([[symbol in free.decode() for symbol in SYMBOLS] for free in lines["free"]])
    is_free = is_free.to(opinions.device).unsqueeze(1)
    blank = torch.logaddexp(opinions[..., 0], opinions.masked_fill(~is_free, LOG_ZERO).logsumexp(-1))
    log_beliefs = torch.cat([blank.unsqueeze(-1), opinions.masked_fill(is_free, LOG_ZERO)[..., 1:]], -1)

    texts = [text.decode() for text in lines["text"]]
    targets = torch.tensor([SYMBOLS.index(character) for text in texts for character in text], dtype=torch.long)
    sizes = torch.tensor([len(text) for text in texts])
    losses = ctc_loss(log_beliefs.cpu().transpose(0, 1), targets, lengths, sizes, reduction="none", zero_infinity=True)

    is_number = torch.tensor([bool(text) and OOD_SYMBOL not in text for text in texts])
    is_right = []
    for text, best, length in zip(texts, log_beliefs.argmax(-1).cpu(), lengths, strict=True):
        read = "".join(SYMBOLS[symbol] for symbol in best[:length].unique_consecutive().tolist() if symbol)
        is_right.append(re.sub(r"\?+", OOD_SYMBOL, read).rstrip(MARKS) == text.rstrip(MARKS))
    columns, log_u = torch.arange(opinions.shape[1]), opinions[..., -1].cpu()
    u = (log_u.exp() * (columns < lengths.unsqueeze(1))).amax(1)
    statistics = {"is_right": torch.tensor(is_right), "u": u, "belief": (-losses).exp()}
    # One OOD symbol spells a whole word. Without this term its other columns are read as blank, and "Ins." as 1.
    is_word = torch.tensor((lines["text"] == OOD_SYMBOL.encode()) & (lines["free"] == b"")).unsqueeze(1)
    is_in_word = is_word & (columns >= WORD_INSET) & (columns < lengths.unsqueeze(1) - WORD_INSET)
    losses = losses - WORD_WEIGHT * (log_u * is_in_word).sum(1)
    return {"loss": losses.to(opinions.device)} | {name: each[is_number] for name, each in statistics.items()}


def _log_opinions(network: ReaderNetwork, images: np.ndarray, lines: Lines) -> tuple[Tensor, Tensor]:
    """Return the log opinions [lines, columns, symbols], padded to the longest line, and each line's length."""
    crops = [cut_line(image, Region(*crop.tolist())) for image, crop in zip(images, lines["cut"], strict=True)]
    widths = np.array([crop.shape[1] for crop in crops])
    ends = np.cumsum(widths + GAP)
    strip = np.zeros((LINE_ROWS, round_up(ends[-1], STRIP_STEP)), np.float32)
    for crop, end in zip(crops, ends, strict=True):
        strip[:, end - GAP - crop.shape[1] : end - GAP] = crop
    device = network.device
    along = log_opinion(network.of_columns(torch.tensor(strip, device=device)[None, None])[0])
    columns = (ends - GAP - widths)[:, None] // COLUMN_WIDTH + np.arange(widths.max() // COLUMN_WIDTH)
    return along[torch.tensor(columns, device=device).clamp(max=len(along) - 1)], torch.tensor(widths // COLUMN_WIDTH)


def _target_map(lines: Lines) -> np.ndarray:
    """Return a page's target `DetectorMap`. A position that a line's band partly covers is partly writing."""
    targets = np.zeros((PAGE[0] // MAP_STRIDE, PAGE[1] // MAP_STRIDE, 7), np.float32)
    if lines["kind"][0] == training_pages.PHOTO:
        targets[..., 2] = 1
        return targets
    y, x = (MAP_STRIDE * (np.arange(side, dtype=np.float32) + 0.5) for side in targets.shape[:2])
    for left, right, middle, height, slope in lines["region"][lines["kind"] == training_pages.WRITING].tolist():
        centre, reach = (left + right) / 2, max((right - left) / 2 - INSET * height, BAND * height)
        down = middle + slope * (x - centre) - y[:, None]
        along = ((reach - np.abs(x - centre)) / MAP_STRIDE + 0.5).clip(0, 1)
        share = along * ((BAND * height - np.abs(down)) / MAP_STRIDE + 0.5).clip(0, 1)
        is_own = share > targets[..., 1]
        targets[is_own, 1], targets[is_own, 3] = share[is_own], down[is_own] / REFERENCE_HEIGHT
        targets[is_own, 4] = np.log(height / REFERENCE_HEIGHT)
    targets[..., 0] = 1 - targets[..., 1]
    rulings = np.zeros((2, *PAGE), np.uint8)
    ends = lines["region"][lines["kind"] == training_pages.RULING_LINE]
    for left, top, right, bottom, _ in ends.astype(int).tolist():
        is_vertical = abs(bottom - top) > abs(right - left)
        cv2.line(rulings[int(is_vertical)], (left, top), (right, bottom), 255, MAP_STRIDE)
    targets[..., 5:] = cv2.resize(cv2.merge(list(rulings)), targets.shape[1::-1], interpolation=cv2.INTER_AREA) / 255
    return targets
