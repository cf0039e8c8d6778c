"""The losses of the detector and of the line recognizer."""

import re

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, ctc_loss, smooth_l1_loss

from edl.apps.numbers import training_pages
from edl.apps.numbers.decoding import MARKS, OOD_SYMBOL, SYMBOLS
from edl.apps.numbers.detection import BAND, INSET, PLACE, USUAL_HEIGHT
from edl.apps.numbers.networks import ReaderNetwork, log_opinion
from edl.apps.numbers.regions import COLUMN, LINE_ROWS, Region, cut_line
from edl.apps.numbers.training_pages import PAGE, Lines

GAP, STRIP_STEP = 8, 256  # pixels between the lines of a batch, which lie end to end in one strip of few lengths
PLACES_A_LOSS, SHAPE_WEIGHT = 100, 3  # the finder's loss is a sum over so many places, and its errors of shape count so
WRITING_WEIGHT, RULE_WEIGHT = 2, 0.3  # against paper's
WORD_WEIGHT, WORD_INSET = 0.1, 5  # of −ln u, in each column of a word that is so many columns from its line's ends
IMPOSSIBLE = -1e4  # as a logarithm


def detector_loss(network: ReaderNetwork, images: Tensor, lines: Lines) -> Tensor:
    outputs = network(images)
    targets = torch.tensor(np.stack([_place_targets(own) for own in lines]), device=images.device)
    shares = targets[..., :3] * targets.new_tensor([1, WRITING_WEIGHT, 1 / WRITING_WEIGHT])
    of_opinions = -(shares * log_opinion(outputs[..., :2])).sum(-1)
    misses = smooth_l1_loss(outputs[..., 2:4], targets[..., 3:5], reduction="none", beta=0.1).sum(-1)
    of_rules = binary_cross_entropy_with_logits(outputs[..., 4:], targets[..., 5:], reduction="none").sum(-1)
    losses = of_opinions + SHAPE_WEIGHT * targets[..., 1] * misses + RULE_WEIGHT * of_rules
    return losses.sum((1, 2)) / PLACES_A_LOSS


def recognizer_losses(network: ReaderNetwork, images: np.ndarray, lines: Lines) -> dict[str, Tensor]:
    """−ln of the belief in each line's text, where a stranger is spelt with u."""
    opinions, lengths = _opinions(network, images, lines)
    # What a label says nothing of may stand anywhere, as nothing may.
    is_free = torch.tensor([[symbol in free.decode() for symbol in SYMBOLS] for free in lines["free"]])
    is_free = is_free.to(opinions.device).unsqueeze(1)
    nothing = torch.logaddexp(opinions[..., 0], opinions.masked_fill(~is_free, IMPOSSIBLE).logsumexp(-1))
    spelling = torch.cat([nothing.unsqueeze(-1), opinions.masked_fill(is_free, IMPOSSIBLE)[..., 1:]], -1)

    texts = [text.decode() for text in lines["text"]]
    targets = torch.tensor([SYMBOLS.index(character) for text in texts for character in text], dtype=torch.long)
    sizes = torch.tensor([len(text) for text in texts])
    losses = ctc_loss(spelling.cpu().transpose(0, 1), targets, lengths, sizes, reduction="none", zero_infinity=True)

    is_right, is_number = [], torch.tensor([bool(text) and OOD_SYMBOL not in text for text in texts])
    for text, best, length in zip(texts, spelling.argmax(-1).cpu(), lengths, strict=True):
        read = "".join(SYMBOLS[symbol] for symbol in best[:length].unique_consecutive().tolist() if symbol)
        is_right.append(re.sub(r"\?+", OOD_SYMBOL, read).rstrip(MARKS) == text.rstrip(MARKS))
    columns, log_u = torch.arange(opinions.shape[1]), opinions[..., -1].cpu()
    u = (log_u.exp() * (columns < lengths.unsqueeze(1))).amax(1)
    of_numbers = {"is_right": torch.tensor(is_right), "u": u, "belief": (-losses).exp()}
    # One stranger spells a whole word. Without this, the rest of it is read as nothing, and "Ins." as 1.
    is_word = torch.tensor((lines["text"] == OOD_SYMBOL.encode()) & (lines["free"] == b"")).unsqueeze(1)
    is_in_word = is_word & (columns >= WORD_INSET) & (columns < lengths.unsqueeze(1) - WORD_INSET)
    losses = losses - WORD_WEIGHT * (log_u * is_in_word).sum(1)
    return {"loss": losses.to(opinions.device)} | {name: each[is_number] for name, each in of_numbers.items()}


def _opinions(network: ReaderNetwork, images: np.ndarray, lines: Lines) -> tuple[Tensor, Tensor]:
    """Their logarithms [lines, columns, symbols], and how many of the columns are each line's own."""
    cuts = [cut_line(image, Region(*cut.tolist())) for image, cut in zip(images, lines["cut"], strict=True)]
    widths = np.array([cut.shape[1] for cut in cuts])
    ends = np.cumsum(widths + GAP)
    strip = np.zeros((LINE_ROWS, ends[-1] + -ends[-1] % STRIP_STEP), np.float32)
    for cut, end in zip(cuts, ends, strict=True):
        strip[:, end - GAP - cut.shape[1] : end - GAP] = cut
    device = network.device
    along = log_opinion(network.of_columns(torch.tensor(strip, device=device)[None, None])[0])
    places = (ends - GAP - widths)[:, None] // COLUMN + np.arange(widths.max() // COLUMN)
    return along[torch.tensor(places, device=device).clamp(max=len(along) - 1)], torch.tensor(widths // COLUMN)


def _place_targets(lines: Lines) -> np.ndarray:
    """As `Places`. A place that a line's middle covers in part is writing in that part."""
    targets = np.zeros((PAGE[0] // PLACE, PAGE[1] // PLACE, 7), np.float32)
    if lines["kind"][0] == training_pages.NO_PAPER:
        targets[..., 2] = 1
        return targets
    y, x = (PLACE * (np.arange(side, dtype=np.float32) + 0.5) for side in targets.shape[:2])
    for left, right, middle, height, slope in lines["region"][lines["kind"] == training_pages.WRITING].tolist():
        centre, reach = (left + right) / 2, max((right - left) / 2 - INSET * height, BAND * height)
        down = middle + slope * (x - centre) - y[:, None]
        along = ((reach - np.abs(x - centre)) / PLACE + 0.5).clip(0, 1)
        share = along * ((BAND * height - np.abs(down)) / PLACE + 0.5).clip(0, 1)
        is_own = share > targets[..., 1]
        targets[is_own, 1], targets[is_own, 3] = share[is_own], down[is_own] / USUAL_HEIGHT
        targets[is_own, 4] = np.log(height / USUAL_HEIGHT)
    targets[..., 0] = 1 - targets[..., 1]
    rules = np.zeros((2, *PAGE), np.uint8)
    for left, top, right, bottom, _ in (
        lines["region"][lines["kind"] == training_pages.RULING_LINE].astype(int).tolist()
    ):
        cv2.line(rules[int(abs(bottom - top) > abs(right - left))], (left, top), (right, bottom), 255, PLACE)
    targets[..., 5:] = cv2.resize(cv2.merge(list(rules)), targets.shape[1::-1], interpolation=cv2.INTER_AREA) / 255
    return targets
