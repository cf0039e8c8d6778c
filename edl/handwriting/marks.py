"""Cutting one handwritten mark out of a photo or scan, and setting it as MNIST's digits were."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from edl.handwriting.mnist_form import MNIST_SHAPE
from edl.handwriting.ruling import Plane, without_ruling

Mask = NDArray[np.bool_]

BOX = 20  # the longer side of an MNIST digit
ZOOM = 5  # strokes are measured and thickened at this multiple of the final size
STROKE = 2.3  # thinner strokes are brought to this width, in final pixels
FAINTEST_INK, CLEAR_INK = 0.07, 0.3
NEIGHBOURS = np.ones((3, 3))


def cut_out_digit(picture: Image.Image) -> NDArray[np.uint8]:
    """Light on black, the longer side 20 pixels, the centre of mass in the middle of 28 × 28. No mark gives black."""
    if max(picture.size) < 128:
        scale = 128 / max(picture.size)
        picture = picture.resize(
            (round(picture.width * scale), round(picture.height * scale)), Image.Resampling.BICUBIC
        )
    colours = np.atleast_3d(np.asarray(picture, dtype=np.float32)).transpose(2, 0, 1)
    colours = ndimage.gaussian_filter(colours, (0, 0.7, 0.7))
    # Chalk stands out clearly. A fainter light mark is the bright side of a shadow's edge.
    mark = _dark_mark(255 - colours, CLEAR_INK) if _is_light_on_dark(picture.convert("L")) else None
    if mark is None:
        mark = _dark_mark(colours, 0)
    return np.zeros(MNIST_SHAPE, np.uint8) if mark is None else set_as_mnist(mark)


def set_as_mnist(ink: Plane) -> NDArray[np.uint8]:
    """Clean ink from 0 to 1, at any size, in MNIST's form."""
    return _centred(_with_pen_width(ink[_box(ink > 0.15)]))


def _dark_mark(colours: Plane, least_darkness: float) -> Plane | None:
    """Ink is the share of the paper's light that a pixel takes away, above all in the colour where it takes most."""
    darkening = _darkening(colours, _stroke_reach(colours.mean(0)))
    ink = (darkening.max(0) + darkening.mean(0)) / 2
    ink -= np.percentile(ink[::3, ::3], 30)
    grain = -float(np.percentile(ink[::3, ::3], 5))
    faint = max(FAINTEST_INK, 5 * grain)
    return _mark(without_ruling(ink, faint), faint, max(least_darkness, 1.5 * faint))


def _darkening(colours: Plane, reach: int) -> Plane:
    """A closing wider than the strokes leaves the paper, with the edges of shadows and of the table in place."""
    padded = np.pad(ndimage.uniform_filter(colours, (1, 3, 3)), ((0, 0), (reach, reach), (reach, reach)), mode="edge")
    paper = ndimage.grey_closing(padded, (1, 2 * reach + 1, 2 * reach + 1))[:, reach:-reach, reach:-reach]
    # The floor keeps the grain of a dark table from passing for ink.
    return np.asarray((paper - colours) / np.maximum(paper, 0.4 * paper.max() + 1), dtype=np.float32)


def _stroke_reach(grey: Plane) -> int:
    """The least reach that takes in the sharp-edged ink. A wider one would take in narrow shadows too."""
    widest = int(max(min(grey.shape) // 6, max(grey.shape) // 10))
    if min(grey.shape) < 8:
        return widest
    half = grey[::2, ::2]
    sharpness = np.hypot(*np.gradient(half)) ** 2
    reaches = [max(2, widest // 4), widest // 2, widest]
    found = [(_darkening(half[None], max(1, reach // 3))[0] ** 2 * sharpness).sum() for reach in reaches]
    return next(reach for reach, amount in zip(reaches, found, strict=True) if amount >= 0.85 * found[-1])


def _is_light_on_dark(grey: Image.Image) -> bool:
    """Ink is the side on which pixels stray furthest from their surroundings."""
    coarse = np.asarray(grey.resize((40, 40), Image.Resampling.BOX))
    if np.median(coarse) > 150:
        return False
    ground = Image.fromarray(ndimage.median_filter(coarse, 13, mode="nearest")).resize(
        grey.size, Image.Resampling.BILINEAR
    )
    margin = np.concatenate([coarse[0], coarse[-1], coarse[:, 0], coarse[:, -1]])
    if np.percentile(margin, 80) < 12 and np.median(coarse) < 40:
        return True
    straying = np.asarray(grey, dtype=np.float32) - np.asarray(ground)
    return bool((straying**3).sum() > 0)


def _mark(ink: Plane, faint: float, least_darkness: float) -> Plane | None:
    """The main mark with its loose parts, from 0 to 1."""
    pieces, main = _pieces(ink, ink > faint)
    if not main:
        return None
    # Judge again by the mark's own darkness, which parts it from shadows and remains of ruling.
    darkness = float(np.percentile(ink[pieces == main], 95))
    pieces, main = _pieces(ink, ink > max(faint, 0.35 * darkness))
    if not main:
        return None
    boxes = ndimage.find_objects(pieces)
    areas = np.bincount(pieces.ravel())
    chosen = pieces == main
    for _ in range(3):
        size = _extent(_box(chosen))
        gaps = ndimage.distance_transform_cdt(~chosen)
        before = chosen.sum()
        for piece in np.argsort(-areas[1:])[:30] + 1:
            box = boxes[piece - 1]
            gap = gaps[box][pieces[box] == piece].min() / size
            is_stroke = _extent(box) > 0.15 * size and areas[piece] > 0.05 * areas[main]
            if gap < (0.3 if is_stroke and not _touches_edge(box, ink) else 0.04):
                chosen[box] |= pieces[box] == piece
        if chosen.sum() == before:
            break

    box = _box(chosen)
    size = _extent(box)
    is_speck = size < 0.08 * max(ink.shape) and chosen.sum() > 0.4 * size**2
    is_stain = darkness < CLEAR_INK and chosen.sum() > 0.3 * size**2
    if size < max(12, 0.045 * max(ink.shape)) or is_speck or is_stain or darkness < least_darkness:
        return None
    darkness = float(np.percentile(ink[chosen], 80))
    levels = ((ink / darkness - 0.1) / 0.85).clip(0, 1) * ndimage.binary_dilation(chosen, NEIGHBOURS, 1 + size // 50)
    return np.asarray(levels, dtype=np.float32)


def _pieces(ink: Plane, inked: Mask) -> tuple[NDArray[np.int32], int]:
    """Connected pieces, and the number of the one most like a written mark: large, dark, and clear of the edges."""
    pieces, count = ndimage.label(inked, NEIGHBOURS)
    if not count:
        return pieces, 0
    weights = np.bincount(pieces.ravel(), np.square(ink).ravel())[1:]
    for index, box in enumerate(ndimage.find_objects(pieces)):
        weights[index] *= _extent(box)
        if _touches_edge(box, ink):
            # It is the paper's edge or a shadow, unless it fills the middle of a tight crop.
            middle = tuple(slice(side // 4, -(side // 4) or None) for side in ink.shape)
            weights[index] *= 0.02 if (pieces[middle] == index + 1).any() else 0
    return pieces, int(weights.argmax()) + 1 if weights.any() else 0


def _with_pen_width(mark: Plane) -> Plane:
    """The mark at `ZOOM` times its final size, its strokes no thinner than MNIST's."""
    mark = _resized(mark, BOX * ZOOM)
    padded = np.pad(mark, BOX)
    outline = np.hypot(*np.gradient(padded)).sum()
    radius = round((STROKE * ZOOM - 2 * mark.sum() / max(outline, 1)) / 2)
    if radius < 2:
        return mark
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    thick = ndimage.grey_dilation(padded, footprint=x * x + y * y <= radius * (radius + 1))
    thick = (thick / (0.8 * thick.max())).clip(0, 1)
    return np.asarray(thick[_box(thick > 0.15)], dtype=np.float32)


def _centred(mark: Plane) -> NDArray[np.uint8]:
    small = _resized(mark, BOX)
    small = (small / max(0.95 * small.max(), 1e-6)).clip(0, 1)
    top, left = (
        int(np.clip(round(14 - centre), 0, 28 - side))
        for centre, side in zip(ndimage.center_of_mass(small + 1e-9), small.shape, strict=True)
    )
    canvas = np.zeros(MNIST_SHAPE, np.uint8)
    canvas[top : top + small.shape[0], left : left + small.shape[1]] = (255 * small).round()
    return canvas


def _resized(plane: Plane, longer_side: int) -> Plane:
    height, width = (max(1, round(side * longer_side / max(plane.shape))) for side in plane.shape)
    return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.LANCZOS)).clip(0, 1)


def _box(mask: Mask) -> tuple[slice, ...]:
    return tuple(ndimage.find_objects(mask.astype(np.int8))[0])


def _extent(box: tuple[slice, ...]) -> int:
    return int(max(side.stop - side.start for side in box))


def _touches_edge(box: tuple[slice, ...], plane: Plane) -> bool:
    return any(side.start < 2 or side.stop > length - 2 for side, length in zip(box, plane.shape, strict=True))
