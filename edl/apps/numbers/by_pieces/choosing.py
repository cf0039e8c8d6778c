"""Choosing the cuts whose pieces the model believes. Costs are in nats, and the cheapest reading wins."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edl.apps.numbers.by_pieces.cutting import Cutting, Shape


class Ramp(NamedTuple):
    start: float  # in digits' heights
    slope: float  # in nats per height; negative where it is the small that pay

    def cost(self, size: float) -> float:
        return max(self.slope * (size - self.start), 0)


BEAM = 12  # readings kept at each fragment, for each length
TOO_SHORT, TOO_WIDE, TOO_GAPPY = Ramp(0.62, -14), Ramp(1.1, 5), Ramp(0.1, 40)
USUAL_WIDTH = 0.8  # in digits' heights
DIGIT_COST, DIGIT_CUT_COST = 0.5, 1.5
SKIP_COST, SKIP_RING_COST, SKIP_SLOPE = 0.3, 6, 30
DOT_HEIGHT, DASH_EXTRA = 0.33, 0.12  # in digits' heights: what may be skipped as punctuation
COMMA_DROP, MOST_HANGING, COMMA_EXTRA = 0.15, 0.5, 0.6  # a comma may be taller by a share of how far it hangs
DASH_WIDTH = 1.6  # in its own heights
LENGTH_TRUST = 12  # nats: a given length that costs this much more than the best reading is as likely wrong as right


class Path(NamedTuple):
    cost: float
    steps: tuple[tuple[int, int], ...] = ()  # each a proposal and its class
    text: tuple[int, ...] = ()  # the classes alone


class Choice(NamedTuple):
    steps: tuple[tuple[int, int], ...]
    doubt: float  # the weight of all other readings, as a share
    fits_length: bool


def choose(cutting: Cutting, costs: NDArray[np.float64], length: int | None) -> Choice:
    """`costs` [proposals, classes] are −ln of the belief that each proposal is each digit."""
    # At each fragment, the cheapest path to each text so far.
    paths: list[dict[tuple[int, ...], Path]] = [{(): Path(0.0)}, *({} for _ in cutting.fragments)]
    for start in range(len(cutting.fragments)):
        moves = list(_moves(cutting, costs, start))
        for path in _beam(paths[start].values(), by_length=length is not None):
            for stop, move in moves:
                text, cost = path.text + move.text, path.cost + move.cost
                known = paths[stop].get(text)
                if cost < (known.cost if known else math.inf):
                    paths[stop][text] = Path(cost, path.steps + move.steps, text)
    readings = sorted(paths[-1].values())
    fitting = [path for path in readings if length in (None, len(path.text))]
    best, *others = fitting or readings
    rivals = math.fsum(math.exp(best.cost - other.cost) for other in others)
    if length:  # one that the ink speaks against is doubtful, however clear the choice within it
        rivals += math.exp(min(best.cost - readings[0].cost - LENGTH_TRUST, 0))
    return Choice(best.steps, rivals / (1 + rivals), bool(fitting))


def _moves(cutting: Cutting, costs: NDArray[np.float64], start: int) -> Iterator[tuple[int, Path]]:
    """Where each ends, and what it adds: skip the fragment, or read a proposal as one of its two likeliest classes."""
    yield start + 1, Path(_cost_of_skipping(cutting.fragments[start]))
    for number, proposal in enumerate(cutting.proposals):
        if proposal.start == start:
            for label in np.argsort(costs[number])[:2].tolist():
                cost = _cost_as_digit(proposal.shape, costs[number, label])
                yield proposal.stop, Path(cost, steps=((number, label),), text=(label,))


def _cost_as_digit(shape: Shape, disbelief: float) -> float:
    """Disbelief grows with width, or one wide stranger would cost less than the two digits that it is."""
    misfit = TOO_SHORT.cost(shape.height) + TOO_WIDE.cost(shape.width) + TOO_GAPPY.cost(shape.gap)
    return disbelief * max(1, shape.width / USUAL_WIDTH) + misfit + DIGIT_CUT_COST * shape.cuts + DIGIT_COST


def _cost_of_skipping(shape: Shape) -> float:
    """Dots, commas and dashes are short. A comma may be longer, where it hangs low."""
    hanging = min(max(shape.drop - COMMA_DROP, 0), MOST_HANGING)
    is_dash = shape.width > DASH_WIDTH * shape.height
    allowed = DOT_HEIGHT + COMMA_EXTRA * hanging + (DASH_EXTRA if is_dash else 0)
    misfit = Ramp(allowed, SKIP_SLOPE).cost(shape.height) + (SKIP_RING_COST if shape.is_ring else 0)
    return misfit + shape.cuts + SKIP_COST


def _beam(paths: Iterable[Path], by_length: bool) -> Iterator[Path]:
    counts = Counter[int]()
    for path in sorted(paths, key=lambda path: path.cost):
        group = len(path.text) if by_length else 0
        counts[group] += 1
        if counts[group] <= BEAM:
            yield path
