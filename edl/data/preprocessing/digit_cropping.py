"""Cutting one handwritten mark out of a photo or scan, and setting it as MNIST's digits were."""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.data.preprocessing.ink import TINY_SIDE, ink_of
from edl.data.preprocessing.ink_components import SMALLEST_MARK, SPANNING, Box, InkComponents, components_of, levels_of
from edl.data.preprocessing.mnist_layout import SIDE
from edl.data.preprocessing.resize import MNIST_SHAPE, ModelInput
from edl.data.preprocessing.ruling_lines import Plane

DIGIT_SIZE = 20  # pixels on the longer side of an MNIST digit
ZOOM = 4  # strokes are measured and thickened at this multiple of the final size
STROKE = 2.2  # thinner strokes are brought to this width, in final pixels
FRINGE = 0.15  # of the darkest ink: what is fainter does not count towards a mark's size
MOST_PIECES = 30
SPECK_REACH, STRAY_REACH, STROKE_REACH = 0.06, 0.15, 0.4  # in the mark's sizes: the gap across which a piece joins it
DIGIT_REACH = 3  # in the mark's heights
DARK, STROKE_SIZE, STROKE_AREA = 0.45, 0.15, 0.05  # a stroke's least darkness, size and area, against the main mark's
BESIDE, TALL, LEVEL = 0.4, 0.55, 0.65  # of the mark's height, that a piece covers
SLIVER = 0.2  # in the mark's heights: how far a neighbour that was cut off reaches into the image
MARGIN, TIGHT = 0.1, 0.8  # of the image's side: a margin, and a mark that fills it
NARROW, WIDE, TOO_WIDE = 0.6, 1.15, 2  # a mark's width, in its heights
LINE_LEAN = 0.12  # in columns per row
APART = 0.15  # in the mark's heights: the least gap between two digits, or in a wide mark their greatest overlap


def crop_digit(original: Image.Image, is_lenient: bool = False) -> ModelInput:
    """The image is black where there is no mark, or plainly several."""
    blank = np.zeros(MNIST_SHAPE, np.uint8)
    ink = ink_of(original, sees_coloured_paper=not is_lenient)
    pieces = components_of(ink._replace(has_margin=False) if is_lenient else ink)
    if pieces is None:
        return ModelInput(blank)
    chosen = _gathered(pieces)
    if not pieces.is_writing(chosen):
        return ModelInput(blank)
    if _are_several(pieces, chosen):
        return ModelInput(blank, may_be_several=True)
    box = pieces.box_of(chosen)
    refuses_edges = min(original.size) > TINY_SIDE and not is_lenient
    if refuses_edges and (_is_edge(pieces, chosen, box, original.size) or _leaves_writing(pieces, chosen)):
        return ModelInput(blank)
    with_rim = box.widened(1)
    image = set_as_mnist(levels_of(with_rim.crop(pieces.ink.darkness), pieces.mask_of(chosen, with_rim)))
    return ModelInput(image, may_be_several=len(chosen) > 1 or box.width > NARROW * box.height)


def set_as_mnist(ink: Plane) -> NDArray[np.uint8]:
    """Clean ink from 0 to 1, at any size: light on black, 20 pixels on its longer side, its mass in the middle."""
    small = _resized(_with_pen_width(_resized(_cropped(ink), DIGIT_SIZE * ZOOM)), DIGIT_SIZE)
    small = (small / max(0.95 * small.max(), 1e-6)).clip(0, 1)
    canvas = np.zeros(MNIST_SHAPE, np.uint8)
    canvas[_centred(small.sum(1) + 1e-9), _centred(small.sum(0) + 1e-9)] = 255 * small + 0.5
    return canvas


def _centred(mass: Plane) -> slice:
    """The place along one side that puts the centre of mass nearest to the middle."""
    centre = mass @ np.arange(len(mass)) / mass.sum()
    start = min(max(round(SIDE / 2 - centre), 0), SIDE - len(mass))
    return slice(start, start + len(mass))


def _gathered(pieces: InkComponents) -> list[int]:
    """The main piece, the strokes near it, and whatever stands beside it as another digit would."""
    height, width = pieces.labels.shape
    largest = (np.argsort(-pieces.areas[1:])[:MOST_PIECES] + 1).tolist()
    chosen = [pieces.main]
    others = [label for label in largest if label not in chosen]
    while others:
        mark = pieces.box_of(chosen)
        gaps = cv2.distanceTransform(1 - pieces.mask_of(chosen, Box(0, 0, width, height)), cv2.DIST_L2, 3)
        joining = [label for label in others if pieces.under(label, gaps).min() <= _reach(pieces, label, mark)]
        if not joining:
            break
        chosen += joining
        others = [label for label in others if label not in joining]
    return chosen


def _reach(pieces: InkComponents, label: int, mark: Box) -> float:
    """The widest gap across which a piece joins the mark, in pixels."""
    if _is_margin(pieces, label):
        return 0
    box = pieces.box_of([label])
    area, main_area = pieces.areas[[label, pieces.main]]
    is_dark = pieces.under(label, pieces.ink.darkness).max() > DARK * pieces.darkness
    is_beside = box.shared_height(mark) > BESIDE * mark.height and not pieces.is_at_edge[label]
    is_stroke = is_dark and box.size > STROKE_SIZE * mark.size and area > STROKE_AREA * main_area
    if (is_dark and is_beside) or (is_stroke and _is_whole_digit(pieces, box, mark)):
        return DIGIT_REACH * mark.height
    if not is_stroke:
        return SPECK_REACH * mark.size
    may_be_stray = pieces.is_at_edge[label] and area < 0.6 * main_area
    return (STRAY_REACH if may_be_stray else STROKE_REACH) * mark.size


def _is_edge(pieces: InkComponents, chosen: list[int], box: Box, size: tuple[int, int]) -> bool:
    """A tall digit may stand to one side too, but it is no lone line, and has no upright one of that height."""
    if not box.is_edge_of(*size):
        return False
    mask, reach = pieces.mask_of(chosen, box), 1 + round(LINE_LEAN * box.height)
    is_upright = cv2.dilate(mask, np.ones((1, reach), np.uint8)).mean(0).max() > SPANNING
    return bool(is_upright or mask.sum(1).max() < reach)


def _leaves_writing(pieces: InkComponents, chosen: list[int]) -> bool:
    """Whether the mark may be a rule: it runs off the image, and there is ink well clear of the edges."""
    if pieces.box_of(chosen).height <= SPANNING * len(pieces.labels):
        return False
    others = set(np.flatnonzero(~pieces.is_at_edge).tolist()) - {0, *chosen}
    return any(pieces.box_of([label]).size > SMALLEST_MARK * len(pieces.labels) for label in others)


def _is_whole_digit(pieces: InkComponents, box: Box, mark: Box) -> bool:
    """Rather than a sliver of a neighbour, unless the writing fills the image's height."""
    height, width = pieces.labels.shape
    is_sliver = min(box.right, width - box.left) < SLIVER * mark.height and mark.height < TIGHT * height
    return box.shared_height(mark) > LEVEL * mark.height and not is_sliver


def _is_margin(pieces: InkComponents, label: int) -> bool:
    """A line along the edge, as of a box's side; or on a whole page, anything at the edge."""
    height, width = pieces.labels.shape
    box = pieces.box_of([label])
    is_thin = min(box.right, width - box.left, box.bottom, height - box.top) <= MARGIN * min(height, width)
    is_line = is_thin and (box.width > SPANNING * width or box.height > SPANNING * height)
    is_tight = pieces.box_of([pieces.main]).size > TIGHT * min(height, width)
    return bool(pieces.is_at_edge[label] and (is_line or not (is_tight or pieces.ink.is_crop)))


def _are_several(pieces: InkComponents, chosen: list[int]) -> bool:
    """Tall pieces well apart, or a mark far too wide for a digit. Closer calls are left to the model."""
    mark = pieces.box_of(chosen)
    boxes = [pieces.box_of([label]) for label in chosen]
    tall = [box for box in boxes if box.height > TALL * mark.height]
    tall = [tall[place] for place in np.argsort(np.array([box.left for box in tall], np.int32))]
    gaps = [tall[place].left - max(box.right for box in tall[:place]) for place in range(1, len(tall))]
    least_gap = -APART if mark.width > WIDE * mark.height else APART
    are_apart = any(gap > least_gap * mark.height for gap in gaps)
    are_many = len(tall) > 2 and sum(box.width for box in tall) > 1.3 * mark.height
    is_sparse = pieces.areas[chosen].sum() < 0.6 * mark.height * mark.width
    return bool(are_apart or are_many or (is_sparse and mark.width > TOO_WIDE * mark.height))


def _with_pen_width(mark: Plane) -> Plane:
    """Its strokes no thinner than MNIST's."""
    pad = DIGIT_SIZE * ZOOM // 10
    padded = cv2.copyMakeBorder(mark, pad, pad, pad, pad, cv2.BORDER_CONSTANT)
    outline = cv2.magnitude(cv2.Sobel(padded, -1, 1, 0, ksize=1), cv2.Sobel(padded, -1, 0, 1, ksize=1)).sum() / 2
    pen_width = 2 * mark.sum() / max(outline, 1)
    growth = round(STROKE * ZOOM - pen_width)
    if growth < 2:
        return mark
    thick = cv2.dilate(padded, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (growth | 1, growth | 1)))
    return _cropped(np.asarray(thick / (0.7 * thick.max())).clip(0, 1))


def _cropped(ink: Plane) -> Plane:
    left, top, width, height = cv2.boundingRect((ink > FRINGE * ink.max()).view(np.uint8))
    return ink[top : top + height, left : left + width] if width else ink


def _resized(plane: Plane, longer_side: int) -> Plane:
    height, width = (max(1, round(side * longer_side / max(plane.shape))) for side in plane.shape)
    method = cv2.INTER_AREA if longer_side < max(plane.shape) else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(plane, (width, height), interpolation=method))
