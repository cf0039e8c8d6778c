"""Accounting for all the ink on a line. What is neither a digit nor a mark makes the reading unknown."""

from itertools import pairwise, permutations
from statistics import median

from edl.apps.handwriting.pieces import Box
from edl.apps.numbers.by_pieces.choosing import DASH_WIDTH
from edl.apps.numbers.by_pieces.cutting import Cutting, Proposal, Shape

UNEXPLAINED, GAP = "?", " "
# In digits' heights.
SPECK, LARGEST_MARK, COMMA_HEIGHT, CLOSING_HEIGHT, STRAIGHT = 0.2, 0.6, 0.24, 0.4, 0.07
LOW, HIGH = 0.66, 0.25  # below the digits' tops, where the middle of a point and of a dash may begin
WIDE_GAP, LONE_GAP = 0.9, 1.8  # that parts two numbers: if it is twice the other gaps, and if there are none
CLOSING_WIDTH = 1.2  # in its own heights. The dash that closes an amount often slopes
STROKE_HEIGHT, STROKE_LEAN = 1.22, 0.25  # beyond the other digits', in their heights and in columns per row
THIN = 0.15  # a rule's width, in its heights


def written_of(cutting: Cutting, read: list[tuple[Proposal, str]]) -> str:
    """The digits with the marks among them, and `UNEXPLAINED` for any other ink. `GAP` may part two numbers."""
    parts = [Box(*box) for box in cutting.fragment_boxes]
    height = median(Box(*proposal.box).height for proposal, _ in read)
    owned = [_own_fragments(proposal, cutting, height) for proposal, _ in read]
    boxes = [Box.around([parts[place] for place in own]) for own in owned]
    signs = [(box.centre_x, label) for box, (_, label) in zip(boxes, read, strict=True)]
    for place, box in enumerate(parts):
        if not any(place in own for own in owned):
            was_read = any(proposal.start <= place < proposal.stop for proposal, _ in read)
            mark = _mark(box, cutting.fragments[place], boxes)
            signs.append((box.centre_x, "" if was_read and mark == UNEXPLAINED else mark))
    for place, (proposal, label) in enumerate(read):
        others = [other for other, _ in read if other is not proposal]
        if _is_rule_or_slash(proposal, label, others, cutting.size, is_inner=0 < place < len(read) - 1):
            signs.append((boxes[place].centre_x, UNEXPLAINED))

    if any(one.left <= other.left and other.right <= one.right for one, other in permutations(boxes, 2)):
        signs.append((0, UNEXPLAINED))  # a digit has taken in a line that runs under another

    gaps = [(after.left - before.right) / height for before, after in pairwise(boxes)]
    for place, gap in enumerate(gaps):
        other_gaps = gaps[:place] + gaps[place + 1 :]
        has_mark = any(sign and boxes[place].right < at < boxes[place + 1].left for at, sign in signs)
        if not has_mark and gap > (max(WIDE_GAP, 2 * median(other_gaps)) if other_gaps else LONE_GAP):
            signs.append((boxes[place].right, GAP))
    places = [box.centre_x for box in boxes]
    digits = iter(label for _, label in read)  # in the order that they were read, though slanted ones may overlap
    return "".join(next(digits) if at in places and sign.isdecimal() else sign for at, sign in sorted(signs))


def _own_fragments(digit: Proposal, cutting: Cutting, height: float) -> list[int]:
    """Without a small loose piece at either end, which the model may have overlooked."""
    places = list(range(digit.start, digit.stop))
    for end in (0, -1):
        is_small = Box(*cutting.fragment_boxes[places[end]]).height < LARGEST_MARK * height
        if len(places) > 1 and is_small and not cutting.fragments[places[end]].cuts:
            del places[end]
    return places


def _mark(box: Box, shape: Shape, digits: list[Box]) -> str:
    """Empty for a speck, or for a loose part of a digit."""
    height = median(digit.height for digit in digits)
    near = sorted(digits, key=lambda digit: abs(digit.centre_x - box.centre_x))[:2]
    level = (box.centre_y - median(digit.top for digit in near)) / median(digit.height for digit in near)
    is_within = any(digit.left < box.centre_x < digit.right for digit in near)
    is_joined = bool(shape.cuts)
    is_last = box.left > digits[-1].centre_x
    if shape.is_ring and box.size > COMMA_HEIGHT * height:
        return UNEXPLAINED
    if is_last and not (is_within or is_joined) and box.width > max(CLOSING_WIDTH * box.height, SPECK * height):
        return "-" if box.height < CLOSING_HEIGHT * height else UNEXPLAINED
    if box.height > LARGEST_MARK * height:
        return UNEXPLAINED
    if box.width > DASH_WIDTH * box.height and box.width > SPECK * height:
        is_first = box.right < digits[0].centre_x
        return "-" if not is_within and (is_first or (level > HIGH and not is_joined)) else ""
    if level > LOW:
        if is_within and is_joined:
            return ""
        return "," if box.height > max(COMMA_HEIGHT * height, box.width) else "."
    return "" if is_within or is_joined or is_last or box.size < SPECK * height else UNEXPLAINED


def _is_rule_or_slash(
    digit: Proposal, label: str, others: list[Proposal], size: tuple[int, int], is_inner: bool
) -> bool:
    box = Box(*digit.box)
    if min(box.left, size[0] - box.right) < THIN * box.height and box.width < THIN * box.height:
        return True
    if not others:
        return box.is_edge_of(*size)
    if label != "1":
        return box.height > 2 * median(Box(*other.box).height for other in others) and box.is_edge_of(*size)
    is_tall = digit.shape.height > STROKE_HEIGHT * max(other.shape.height for other in others)
    if is_inner:
        leans = digit.shape.lean > STROKE_LEAN + max(other.shape.lean for other in others)
        return digit.shape.spread < STRAIGHT and (is_tall or leans)
    return is_tall and box.is_edge_of(*size)
