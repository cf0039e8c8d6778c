"""Cropping one handwritten character from a photo or scan, and normalising it to MNIST's layout.

A *mark* is the set of connected components of ink that are taken to form the character.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.data.preprocessing.ink import TINY_SIDE, extract_ink
from edl.data.preprocessing.ink_components import (
    MIN_MARK_SIZE,
    SPANNING,
    Box,
    InkComponents,
    find_components,
    normalised_ink,
)
from edl.data.preprocessing.mnist_layout import SIDE
from edl.data.preprocessing.resize import MNIST_SHAPE, ModelInput
from edl.data.preprocessing.ruling_lines import Plane

DIGIT_SIZE = 20  # pixels on the longer side of an MNIST digit
OVERSAMPLING = 4  # strokes are measured and thickened at this multiple of the final size
MIN_STROKE_WIDTH = 2.2  # pixels, at the final size
FRINGE = 0.15  # ink fainter than this share of the darkest does not count towards a mark's size
MAX_COMPONENTS = 30  # only this many of the largest may join the mark
MAX_LINE_SLOPE = 0.12  # of a vertical ruling line, in columns per row

# The widest gap across which a component joins the mark, as a multiple of the mark's size.
SPECK_GAP = 0.06
STRAY_GAP = 0.15  # for a smaller stroke at the image's edge
STROKE_GAP = 0.4
DIGIT_GAP = 3  # for what may be another digit; a multiple of the mark's height

# A component is a stroke if it exceeds all of these.
STROKE_DARKNESS = 0.45  # of the main component's darkness
STROKE_SIZE = 0.15  # of the mark's size
STROKE_AREA = 0.05  # of the main component's area

# Multiples of the mark's height.
BESIDE_OVERLAP = 0.4  # the vertical overlap of a component that stands beside the mark
DIGIT_OVERLAP = 0.65  # the vertical overlap of a whole neighbouring digit
TALL = 0.55  # the height of a component that could be a digit by itself
SLIVER = 0.2  # how far a cut-off neighbour reaches into the image
APART = 0.15  # the smallest gap between two digits or, in a wide mark, their largest overlap
NARROW = 0.6  # a wider mark may be several digits
WIDE = 1.15  # a wider mark may be several overlapping digits
TOO_WIDE = 2  # a wider mark of sparse ink is several digits

# Shares of the image's side.
MARGIN = 0.1  # the width of the strip along each edge
TIGHT = 0.8  # a larger mark fills the image


def crop_digit(original: Image.Image, is_lenient: bool = False) -> ModelInput:
    """Crop the digit from an image. The result is black if there is no mark, or if there are clearly several."""
    blank = np.zeros(MNIST_SHAPE, np.uint8)
    ink = extract_ink(original, allows_coloured_paper=not is_lenient)
    components = find_components(ink._replace(has_dark_margin=False) if is_lenient else ink)
    if components is None:
        return ModelInput(blank)
    chosen = _components_of_mark(components)
    if not components.is_writing(chosen):
        return ModelInput(blank)
    if _are_several_digits(components, chosen):
        return ModelInput(blank, may_be_several=True)
    box = components.box_of(chosen)
    refuses_edges = min(original.size) > TINY_SIDE and not is_lenient
    if refuses_edges and (
        _is_vertical_line(components, chosen, box, original.size) or _misses_other_writing(components, chosen)
    ):
        return ModelInput(blank)
    padded_box = box.widened(1)
    mark = normalised_ink(padded_box.crop(components.ink.darkness), components.mask_of(chosen, padded_box))
    return ModelInput(to_mnist_layout(mark), may_be_several=len(chosen) > 1 or box.width > NARROW * box.height)


def to_mnist_layout(ink: Plane) -> NDArray[np.uint8]:
    """Convert clean ink from 0 to 1, of any size, to MNIST's layout: 20 pixels on its longer side, centred by mass."""
    large = _resized(_cropped(ink), DIGIT_SIZE * OVERSAMPLING)
    small = _resized(_thickened(large), DIGIT_SIZE)
    small = (small / max(0.95 * small.max(), 1e-6)).clip(0, 1)
    canvas = np.zeros(MNIST_SHAPE, np.uint8)
    canvas[_centred_slice(small.sum(1) + 1e-9), _centred_slice(small.sum(0) + 1e-9)] = 255 * small + 0.5
    return canvas


def _centred_slice(mass: Plane) -> slice:
    """Return the range along one axis of the canvas that puts the centre of mass nearest to the middle."""
    centre = mass @ np.arange(len(mass)) / mass.sum()
    start = min(max(round(SIDE / 2 - centre), 0), SIDE - len(mass))
    return slice(start, start + len(mass))


def _components_of_mark(components: InkComponents) -> list[int]:
    """Return the main component, the strokes near it, and whatever stands beside it as another digit would."""
    height, width = components.labels.shape
    largest = (np.argsort(-components.areas[1:])[:MAX_COMPONENTS] + 1).tolist()
    chosen = [components.main]
    others = [label for label in largest if label not in chosen]
    while others:
        mark = components.box_of(chosen)
        gaps = cv2.distanceTransform(1 - components.mask_of(chosen, Box(0, 0, width, height)), cv2.DIST_L2, 3)
        joining = [
            label
            for label in others
            if components.values_in(label, gaps).min() <= _max_joining_gap(components, label, mark)
        ]
        if not joining:
            break
        chosen += joining
        others = [label for label in others if label not in joining]
    return chosen


def _max_joining_gap(components: InkComponents, label: int, mark: Box) -> float:
    """Return the widest gap, in pixels, across which this component joins the mark."""
    if _is_margin(components, label):
        return 0
    box = components.box_of([label])
    area, main_area = components.areas[[label, components.main]]
    is_dark = components.values_in(label, components.ink.darkness).max() > STROKE_DARKNESS * components.darkness
    is_beside = box.vertical_overlap(mark) > BESIDE_OVERLAP * mark.height and not components.is_at_edge[label]
    is_stroke = is_dark and box.size > STROKE_SIZE * mark.size and area > STROKE_AREA * main_area
    if (is_dark and is_beside) or (is_stroke and _is_whole_digit(components, box, mark)):
        return DIGIT_GAP * mark.height
    if not is_stroke:
        return SPECK_GAP * mark.size
    may_be_stray = components.is_at_edge[label] and area < 0.6 * main_area
    return (STRAY_GAP if may_be_stray else STROKE_GAP) * mark.size


def _is_vertical_line(components: InkComponents, chosen: list[int], box: Box, size: tuple[int, int]) -> bool:
    """Return whether the mark is a ruling line or a page's edge.

    A tall digit may be off centre too, but it is not a lone line, and has no upright stroke of its full height.
    """
    if not box.is_tall_and_off_centre(*size):
        return False
    mask, line_width = components.mask_of(chosen, box), 1 + round(MAX_LINE_SLOPE * box.height)
    is_upright = cv2.dilate(mask, np.ones((1, line_width), np.uint8)).mean(0).max() > SPANNING
    return bool(is_upright or mask.sum(1).max() < line_width)


def _misses_other_writing(components: InkComponents, chosen: list[int]) -> bool:
    """Return whether the mark may be a ruling line: it spans the height, and other ink is clear of the edges."""
    if components.box_of(chosen).height <= SPANNING * len(components.labels):
        return False
    others = set(np.flatnonzero(~components.is_at_edge).tolist()) - {0, *chosen}
    return any(components.box_of([label]).size > MIN_MARK_SIZE * len(components.labels) for label in others)


def _is_whole_digit(components: InkComponents, box: Box, mark: Box) -> bool:
    """Return whether `box` holds a whole digit beside the mark, rather than a sliver of a cut-off neighbour.

    If the mark fills the image's height, nothing counts as a sliver.
    """
    height, width = components.labels.shape
    is_sliver = min(box.right, width - box.left) < SLIVER * mark.height and mark.height < TIGHT * height
    return box.vertical_overlap(mark) > DIGIT_OVERLAP * mark.height and not is_sliver


def _is_margin(components: InkComponents, label: int) -> bool:
    """Return whether a component is a line along the edge, such as a box's side, or anything at a page's edge."""
    height, width = components.labels.shape
    box = components.box_of([label])
    is_thin = min(box.right, width - box.left, box.bottom, height - box.top) <= MARGIN * min(height, width)
    is_line = is_thin and (box.width > SPANNING * width or box.height > SPANNING * height)
    is_tight = components.box_of([components.main]).size > TIGHT * min(height, width)
    return bool(components.is_at_edge[label] and (is_line or not (is_tight or components.ink.is_crop)))


def _are_several_digits(components: InkComponents, chosen: list[int]) -> bool:
    """Return whether the mark is clearly several digits: tall components well apart, or far too wide for one.

    Closer calls are left to the model.
    """
    mark = components.box_of(chosen)
    boxes = [components.box_of([label]) for label in chosen]
    tall = [box for box in boxes if box.height > TALL * mark.height]
    tall = [tall[index] for index in np.argsort(np.array([box.left for box in tall], np.int32))]
    gaps = [tall[index].left - max(box.right for box in tall[:index]) for index in range(1, len(tall))]
    min_gap = -APART if mark.width > WIDE * mark.height else APART
    are_apart = any(gap > min_gap * mark.height for gap in gaps)
    are_many = len(tall) > 2 and sum(box.width for box in tall) > 1.3 * mark.height
    is_sparse = components.areas[chosen].sum() < 0.6 * mark.height * mark.width
    return bool(are_apart or are_many or (is_sparse and mark.width > TOO_WIDE * mark.height))


def _thickened(mark: Plane) -> Plane:
    """Thicken the mark's strokes if they are thinner than MNIST's."""
    pad = DIGIT_SIZE * OVERSAMPLING // 10
    padded = cv2.copyMakeBorder(mark, pad, pad, pad, pad, cv2.BORDER_CONSTANT)
    outline = cv2.magnitude(cv2.Sobel(padded, -1, 1, 0, ksize=1), cv2.Sobel(padded, -1, 0, 1, ksize=1)).sum() / 2
    pen_width = 2 * mark.sum() / max(outline, 1)
    growth = round(MIN_STROKE_WIDTH * OVERSAMPLING - pen_width)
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
