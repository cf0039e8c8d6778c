"""Learn from a person's corrections while they work, in rounds of a few seconds.

Each round fine-tunes a copy of the line recognizer a little further. The copy replaces the reader only when it does no
worse on corrections that are held out, which no round ever trains on.
"""

import copy
import math
import string
from collections.abc import Mapping
from dataclasses import replace

import torch

from edl.apps.numbers.batches import mixed_lines
from edl.apps.numbers.combination import WRONG_LABELS
from edl.apps.numbers.examples import LABEL, example_of, stacked
from edl.apps.numbers.inputs import in_grey
from edl.apps.numbers.losses import recognizer_losses
from edl.apps.numbers.main_line import ImageReader
from edl.apps.numbers.model_files import network_of
from edl.apps.numbers.networks import log_opinion
from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.recognizer_head import RecognizerHead
from edl.apps.numbers.second_opinion import HEAD_DISCOUNTS, SecondOpinion
from edl.apps.numbers.synthetic.fonts import Fonts
from edl.apps.numbers.synthetic.glyphs import Hands
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.apps.numbers.users_lines import UsersLine
from edl.data.synthetic.digits import synthetic_digits
from edl.training.optimizers import Adam

HELD_OUT_EVERY = 5  # of the corrections, one in this many is held out
MIN_HELD_OUT, MAX_HELD_OUT = 2, 60  # for a round to be judged; beyond the second, only the latest count
MIN_STEPS, STEPS_PER_NEW_LINE, MAX_STEPS = 20, 3, 200  # of a round. A step is one strip of about ten lines
LEARNING_RATE, WARM_UP_STEPS = 0.0005, 4
REPLAYED_DIGITS = 600  # synthetic ones stand in for MNIST's in the replayed lines, so that nothing is downloaded
MIN_LINES_FOR_HEAD = 30


class Learner:
    """Holds the best reader so far, starting from one whose networks are in torch."""

    def __init__(self, reader: NumberReader, seed: int = 0) -> None:
        self.reader, self.sampler = reader, Sampler(seed)
        self.hands = Hands(synthetic_digits(REPLAYED_DIGITS, list(string.digits), seed), seed, Fonts())
        self.is_held_out: dict[str, bool] = {}  # by cell, for good: even an undone correction keeps its side
        # It goes on from round to round, kept or not, or one lucky round would bring the learning to a halt.
        self._student = copy.deepcopy(network_of(reader))
        self._student.is_detector_frozen = True
        self._trained_on = 0  # lines, in the last round
        self._features: dict[str, torch.Tensor] = {}  # by cell: the pretrained recognizer's outputs, for its head

    def learn(self, corrections: Mapping[str, UsersLine]) -> bool:
        """Do a round on all the corrections so far, keyed by their cells. Return whether the reader has changed."""
        for cell in corrections:
            self.is_held_out.setdefault(cell, len(self.is_held_out) % HELD_OUT_EVERY == 1)
        train = {cell: line for cell, line in corrections.items() if not self.is_held_out[cell]}
        held_out = [line for cell, line in corrections.items() if self.is_held_out[cell]][-MAX_HELD_OUT:]
        if len(held_out) < MIN_HELD_OUT or not train:
            return False
        steps = min(MIN_STEPS + STEPS_PER_NEW_LINE * max(len(train) - self._trained_on, 0), MAX_STEPS)
        self._train(list(train.values()), steps)
        candidate = copy.copy(self.reader)
        candidate.networks = copy.deepcopy(self._student).eval()
        if candidate.second_opinion and len(train) >= MIN_LINES_FOR_HEAD:
            candidate.second_opinion = self._with_head(candidate.second_opinion, train)
        if score_of(candidate, held_out) < score_of(self.reader, held_out):
            return False
        self.reader = candidate
        return True

    def _train(self, lines: list[UsersLine], steps: int) -> None:
        network, self._trained_on = self._student.train(), len(lines)
        optimizer = Adam([*network.features.parameters(), *network.head.parameters()], LEARNING_RATE, fused=True)
        stream = mixed_lines(lines, self.hands, self.sampler)
        for step in range(steps):
            images, labels = stacked([example_of(None, stream, network.alphabet)])
            _, outputs = network(images.to(network.device) / 255)
            records = labels.numpy().view(LABEL)[:, 0]["lines"]
            recognizer_losses(log_opinion(outputs), records, network.alphabet)["loss"].mean().backward()
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / WARM_UP_STEPS, 1) * (1 - step / steps)
            optimizer.step()
            network.zero_grad()

    def _with_head(self, second: SecondOpinion, lines: Mapping[str, UsersLine]) -> SecondOpinion:
        head = RecognizerHead(second.recognizer.symbols)
        for cell, line in lines.items():
            if cell not in self._features:
                self._features[cell] = head.features_of(second.recognizer.read(line.image, line.region))
        texts, free = [line.text for line in lines.values()], [line.free for line in lines.values()]
        head.fit([self._features[cell] for cell in lines], texts, free)
        return replace(second, head=head, discounts=HEAD_DISCOUNTS)


def score_of(reader: NumberReader, lines: list[UsersLine]) -> float:
    """Return the log likelihood of the lines' labels. A confident error costs most, and it is steadier than a count."""
    score = 0.0
    for line in lines:
        of_image = ImageReader(reader.recognizers, line.image, in_grey(line.image))
        read, _ = of_image.reconsidered(of_image.read(line.region))
        score += math.log(WRONG_LABELS + sum(belief for text, belief in read.beliefs.items() if line.is_read_by(text)))
    return score
