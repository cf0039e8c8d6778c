"""Cutting one handwritten mark out of a photo or scan, and setting it as MNIST's digits were."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.apps.handwriting.ink import ink_of
from edl.apps.handwriting.mnist_form import MNIST_SHAPE, Mark
from edl.apps.handwriting.pieces import Pieces, extent, levels_of, pieces_of, widened, within
from edl.apps.handwriting.ruling import Plane

BOX = 20  # the longer side of an MNIST digit
ZOOM = 4  # strokes are measured and thickened at this multiple of the final size
STROKE = 2.2  # thinner strokes are brought to this width, in final pixels
MOST_PIECES = 30


def cut_out_digit(picture: Image.Image) -> Mark:
    pieces, nothing = pieces_of(ink_of(picture)), np.zeros(MNIST_SHAPE, np.uint8)
    if pieces is None or not pieces.is_writing(chosen := _gathered(pieces)):
        return Mark(nothing)
    left, top, right, bottom = box = pieces.box_of(chosen)
    if _are_several(pieces, chosen):
        return Mark(nothing, may_be_several=True)
    box = widened(box, 1)
    image = set_as_mnist(levels_of(within(pieces.ink.darkness, box), pieces.mask_of(chosen, box)))
    return Mark(image, may_be_several=len(chosen) > 1 or right - left > 0.6 * (bottom - top))


def set_as_mnist(ink: Plane) -> NDArray[np.uint8]:
    """Clean ink from 0 to 1, at any size: light on black, 20 pixels on its longer side, its mass in the middle."""
    small = _resized(_with_pen_width(_resized(_cropped(ink), BOX * ZOOM)), BOX)
    small = (small / max(0.95 * small.max(), 1e-6)).clip(0, 1)
    masses = (small.sum(1) + 1e-9, small.sum(0) + 1e-9)
    top, left = (min(max(round(14 - mass @ np.arange(len(mass)) / mass.sum()), 0), 28 - len(mass)) for mass in masses)
    canvas = np.zeros(MNIST_SHAPE, np.uint8)
    canvas[top : top + small.shape[0], left : left + small.shape[1]] = 255 * small + 0.5
    return canvas


def _gathered(pieces: Pieces) -> list[int]:
    """The main piece, the strokes near it, and whatever stands beside it as another digit would."""
    chosen, boxes = [pieces.main], pieces.boxes
    others = [number for number in (np.argsort(-pieces.areas[1:])[:MOST_PIECES] + 1).tolist() if number != pieces.main]
    while others:
        whole = pieces.box_of(chosen)
        size, height, everything = (
            extent(whole),
            whole[3] - whole[1],
            (0, 0, pieces.numbers.shape[1], len(pieces.numbers)),
        )
        gaps = cv2.distanceTransform(1 - pieces.mask_of(chosen, everything), cv2.DIST_L2, 3)
        joining = []
        for number in others:
            box = boxes[number]
            own = within(pieces.numbers, box) == number
            gap, is_dark = (
                within(gaps, box)[own].min(),
                within(pieces.ink.darkness, box)[own].max() > 0.45 * pieces.darkness,
            )
            is_stroke = (
                is_dark and extent(box) > 0.15 * size and pieces.areas[number] > 0.05 * pieces.areas[pieces.main]
            )
            if _is_margin(pieces, number):
                reach = 0.0
            elif (
                is_dark
                and min(box[3], whole[3]) - max(box[1], whole[1]) > 0.4 * height
                and not pieces.is_at_edge(number)
            ):
                reach = 3 * height
            else:
                may_be_stray = pieces.is_at_edge(number) and pieces.areas[number] < 0.6 * pieces.areas[pieces.main]
                reach = (0.06 if not is_stroke else 0.15 if may_be_stray else 0.4) * size
                reach = 3 * height if is_stroke and _is_whole_digit(box, whole, pieces) else reach
            joining += [number] * bool(gap <= reach)
        if not joining:
            break
        chosen, others = chosen + joining, [number for number in others if number not in joining]
    return chosen


def _is_whole_digit(box: NDArray[Any], beside: tuple[int, ...], pieces: Pieces) -> bool:
    """Rather than a sliver of a neighbour, unless the writing fills the picture's height."""
    height, depth = beside[3] - beside[1], min(box[2], pieces.numbers.shape[1] - box[0])
    is_sliver = depth < 0.2 * height and height < 0.8 * len(pieces.numbers)
    return bool(min(box[3], beside[3]) - max(box[1], beside[1]) > 0.65 * height and not is_sliver)


def _is_margin(pieces: Pieces, number: int) -> bool:
    """A line along the edge, as of a box's side; or on a whole page, anything at the edge."""
    (left, top, right, bottom), (height, width) = pieces.boxes[number], pieces.numbers.shape
    is_thin = min(right, width - left, bottom, height - top) <= 0.1 * min(height, width)
    is_line = is_thin and (right - left > 0.9 * width or bottom - top > 0.9 * height)
    is_tight = extent(pieces.boxes[pieces.main]) > 0.8 * min(height, width)
    return pieces.is_at_edge(number) and (is_line or not (is_tight or pieces.ink.is_cutting))


def _are_several(pieces: Pieces, chosen: list[int]) -> bool:
    """Tall pieces well apart, or a mark far too wide for a digit. Closer calls are left to the model."""
    left, top, right, bottom = pieces.box_of(chosen)
    height, boxes = bottom - top, pieces.boxes[chosen]
    tall = boxes[boxes[:, 3] - boxes[:, 1] > 0.55 * height]
    if len(tall) > 1:
        tall = tall[tall[:, 0].argsort()]
        widths, gaps = tall[:, 2] - tall[:, 0], tall[1:, 0] - np.maximum.accumulate(tall[:-1, 2])
        are_apart = gaps > np.where(right - left > 1.15 * height, -0.15, 0.15) * height
        if are_apart.any() or (len(tall) > 2 and widths.sum() > 1.3 * height):
            return True
    return bool(right - left > 2 * height and pieces.areas[chosen].sum() < 0.6 * height * (right - left))


def _with_pen_width(mark: Plane) -> Plane:
    """Its strokes no thinner than MNIST's."""
    pad = BOX * ZOOM // 10
    padded = cv2.copyMakeBorder(mark, pad, pad, pad, pad, cv2.BORDER_CONSTANT)
    outline = cv2.magnitude(*(cv2.Sobel(padded, -1, *order, ksize=1) for order in ((1, 0), (0, 1)))).sum() / 2
    growth = round(STROKE * ZOOM - 2 * mark.sum() / max(outline, 1))
    if growth < 2:
        return mark
    thick = cv2.dilate(padded, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (growth | 1,) * 2))
    return _cropped(np.asarray(thick / (0.7 * thick.max())).clip(0, 1))


def _cropped(ink: Plane) -> Plane:
    left, top, width, height = cv2.boundingRect((ink > 0.15 * ink.max()).view(np.uint8))
    return ink[top : top + height, left : left + width] if width else ink


def _resized(plane: Plane, longer_side: int) -> Plane:
    height, width = (max(1, round(side * longer_side / max(plane.shape))) for side in plane.shape)
    method = cv2.INTER_AREA if longer_side < max(plane.shape) else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(plane, (width, height), interpolation=method))
