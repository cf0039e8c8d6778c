"""Choosing the cuts whose pieces the model believes. Costs are in nats, and the cheapest reading wins."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edl.apps.numbers.cutting import Cutting, Shape

BEAM = 12  # readings kept at each fragment, for each length
Step = tuple[int, int]  # a proposal and its class


class Choice(NamedTuple):
    steps: tuple[Step, ...]
    doubt: float  # the weight of all other readings, as a share
    fits_length: bool


def choose(cutting: Cutting, costs: NDArray[np.float64], length: int | None) -> Choice:
    """`costs` [proposals, classes] are −ln of the belief that each proposal is each digit."""
    # At each fragment, the cheapest way to each text so far.
    ways: list[dict[tuple[int, ...], tuple[float, tuple[Step, ...]]]] = [{} for _ in range(len(cutting.fragments) + 1)]
    ways[0][()] = (0.0, ())
    moves: list[list[tuple[int, float, tuple[Step, ...]]]] = [[] for _ in ways]
    for start, shape in enumerate(cutting.fragments):
        moves[start].append((start + 1, _cost_of_passing(shape), ()))
    for number, proposal in enumerate(cutting.proposals):
        for label in np.argsort(costs[number])[:2].tolist():
            moves[proposal.start].append(
                (proposal.stop, _cost_as_digit(proposal.shape, costs[number, label]), ((number, label),))
            )
    for start in range(len(cutting.fragments)):
        for text, (so_far, steps) in _best(ways[start], by_length=length is not None):
            for stop, cost, step in moves[start]:
                longer = (*text, *(label for _, label in step))
                if so_far + cost < ways[stop].get(longer, (math.inf,))[0]:
                    ways[stop][longer] = (so_far + cost, steps + step)
    fitting = [way for text, way in ways[-1].items() if length in (None, len(text))]
    (lowest, steps), *others = sorted(fitting or ways[-1].values())
    rivals = math.fsum(math.exp(lowest - cost) for cost, _ in others)
    # A length that the ink speaks against is doubtful, however clear the choice within it.
    rivals += math.exp(min(lowest - min(ways[-1].values())[0] - 12, 0)) if length else 0
    return Choice(steps, rivals / (1 + rivals), bool(fitting))


def _cost_as_digit(shape: Shape, disbelief: float) -> float:
    """Disbelief grows with width, or one wide stranger would cost less than the two digits that it is."""
    misfit = 14 * max(0.62 - shape.height, 0) + 5 * max(shape.width - 1.1, 0) + 40 * max(shape.gap - 0.1, 0)
    return disbelief * max(1, shape.width / 0.8) + misfit + 1.5 * shape.cuts + 0.5


def _cost_of_passing(shape: Shape) -> float:
    """Dots, commas and dashes are short. A comma may be longer, where it hangs low."""
    allowed = 0.33 + 0.6 * min(max(shape.drop - 0.15, 0), 0.5) + 0.12 * (shape.width > 1.6 * shape.height)
    return 30 * max(shape.height - allowed, 0) + 6 * shape.is_ring + shape.cuts + 0.3


def _best(
    ways: dict[tuple[int, ...], tuple[float, tuple[Step, ...]]], by_length: bool
) -> list[tuple[tuple[int, ...], tuple[float, tuple[Step, ...]]]]:
    kept, counts = [], dict[int, int]()
    for text, way in sorted(ways.items(), key=lambda item: item[1][0]):
        group = len(text) * by_length
        counts[group] = counts.get(group, 0) + 1
        kept += [(text, way)] * (counts[group] <= BEAM)
    return kept
