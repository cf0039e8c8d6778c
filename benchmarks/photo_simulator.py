"""Synthetic phone photos of MNIST digits, with varied paper, pens, lighting, blur, noise and JPEG quality."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

PEN_COLOURS = ((20, 20, 25), (25, 45, 150), (175, 30, 35), (20, 110, 55), (95, 95, 100), (100, 40, 140))
# For each EXIF orientation, the rotation that a camera would have stored.
ORIENTATIONS = {1: None, 3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}
EXIF_ORIENTATION = 274  # the tag's number


def simulate_photo(digit: NDArray[np.uint8], rng: np.random.Generator, longer_side: int = 800) -> bytes:
    """Return a JPEG of the digit written on paper. An all-black digit gives a blank page."""
    size = (longer_side, longer_side * 3 // 4)
    size = size if rng.choice([True, False]) else (size[1], size[0])
    page = _paper(size, rng)
    ink = Image.new("L", size)
    side = int(min(size) * rng.uniform(0.25, 0.9))
    corner = tuple(int(rng.uniform(0.1, 0.9) * (length - side)) for length in size)
    ink.paste(_strokes(digit, side, rng), (corner[0], corner[1]))
    pen = np.array(PEN_COLOURS[rng.integers(len(PEN_COLOURS))]) / 255
    pressure = 1 - rng.uniform(0, 0.3) * _smooth_noise(size, 12, rng)
    page = page * (1 - (np.asarray(ink) / 255 * pressure)[..., None] * (1 - pen))

    desk_colour = tuple(int(level) for level in rng.uniform(30, 150) * np.array([1, 0.8, 0.6]))
    sheet = Image.fromarray((page * _light(size, rng)[..., None]).astype(np.uint8))
    if rng.random() < 0.25:
        sheet = sheet.rotate(rng.uniform(-6, 6), Image.Resampling.BILINEAR, fillcolor=desk_colour)
    sheet = sheet.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.6) * longer_side / 800))
    grain = rng.standard_normal((size[1], size[0], 1), np.float32) * rng.uniform(1, 8)
    photo = Image.fromarray((np.asarray(sheet) + grain).clip(0, 255).astype(np.uint8))

    exif, file = Image.Exif(), io.BytesIO()
    exif[EXIF_ORIENTATION] = orientation = int(rng.choice(list(ORIENTATIONS)))
    rotation = ORIENTATIONS[orientation]
    if rotation is not None:
        photo = photo.transpose(rotation)
    photo.save(file, "JPEG", quality=int(rng.integers(55, 95)), exif=exif)
    return file.getvalue()


def _strokes(digit: NDArray[np.uint8], side: int, rng: np.random.Generator) -> Image.Image:
    """Return the digit's ink at `side` pixels: thick like a marker's, or redrawn along its skeleton with a thin pen."""
    large = Image.fromarray(digit).resize((168, 168), Image.Resampling.BICUBIC)
    if rng.random() < 0.5 and digit.any():
        distance = ndimage.distance_transform_edt(
            ~_skeleton(np.asarray(large.filter(ImageFilter.GaussianBlur(3))) > 100)
        )
        large = Image.fromarray((255 * (rng.uniform(1.2, 4) - distance).clip(0, 1)).astype(np.uint8))
    elif rng.random() < 0.5:
        large = large.point(lambda level: min(255, max(0, (level - 90) * 5)))
    return large.resize((side, side), Image.Resampling.BILINEAR).rotate(rng.uniform(-6, 6), Image.Resampling.BILINEAR)


def _skeleton(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Thin the mask with the hit-or-miss transform. In a pattern, 1 must be ink and -1 must be paper."""
    edge, corner = np.array([[-1, -1, -1], [0, 1, 0], [1, 1, 1]]), np.array([[0, -1, -1], [1, 1, -1], [0, 1, 0]])
    patterns = [np.rot90(pattern, turns) for turns in range(4) for pattern in (edge, corner)]
    for _ in range(9):
        for pattern in patterns:
            mask = mask & ~ndimage.binary_hit_or_miss(mask, pattern == 1, pattern == -1)
    return mask


def _paper(size: tuple[int, int], rng: np.random.Generator) -> NDArray[np.float32]:
    """Return a plain, ruled or squared sheet with a few specks of dirt."""
    width, height = size
    page = Image.new("RGB", size, tuple(int(level) for level in rng.uniform(190, 250) - rng.uniform(0, (8, 12, 35))))
    draw, kind = ImageDraw.Draw(page), rng.choice(["plain", "ruled", "squared"], p=[0.45, 0.4, 0.15])
    colour = tuple(
        int(level) for level in np.array([(130, 160, 205), (150, 150, 150)][rng.integers(2)]) * rng.uniform(0.8, 1.1)
    )
    gap = height * rng.uniform(0.07, 0.3)
    slope = rng.uniform(-0.08, 0.08)
    thickness = max(1, int(width * rng.uniform(0.002, 0.006)))
    if kind != "plain":
        for start in np.arange(rng.uniform(-2, -1) * gap, 1.2 * max(size), gap):
            draw.line([(0, start), (width, start + slope * width)], colour, thickness)
            if kind == "squared":
                draw.line([(start, 0), (start - slope * height, height)], colour, thickness)
    if kind == "ruled" and rng.random() < 0.4:
        margin = width * rng.uniform(0.05, 0.25)
        draw.line([(margin, 0), (margin - slope * height, height)], (215, 120, 125), thickness)
    for _ in range(rng.integers(0, 15)):
        x, y, radius = rng.uniform(0, width), rng.uniform(0, height), width * rng.uniform(0.001, 0.005)
        draw.ellipse([x - radius, y - radius, x + radius, y + radius], (int(rng.uniform(30, 150)),) * 3)
    return np.asarray(page, dtype=np.float32)


def _light(size: tuple[int, int], rng: np.random.Generator) -> NDArray[np.float64]:
    """Return each pixel's brightness factor: uneven lighting, often with the edge of a shadow."""
    light = rng.uniform(0.7, 1) * (1 - rng.uniform(0, 0.35) * _smooth_noise(size, 3, rng))
    if rng.random() < 0.6:
        y, x = np.ogrid[-1 : 1 : size[1] * 1j, -1 : 1 : size[0] * 1j]
        angle = rng.uniform(0, 2 * np.pi)
        edge = (x * np.cos(angle) + y * np.sin(angle) - rng.uniform(-0.5, 0.5)) / rng.uniform(0.01, 0.2)
        light = light * (1 - rng.uniform(0.2, 0.55) * (1 + np.tanh(edge)) / 2)
    return np.asarray(light, dtype=np.float64)


def _smooth_noise(size: tuple[int, int], cells: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return random values from 0 to 1, interpolated from a grid of `cells` × `cells`."""
    coarse = Image.fromarray(rng.random((cells, cells), np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC)).clip(0, 1)
