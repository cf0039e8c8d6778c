"""Synthetic A4 sheets with a table of real handwritten numbers and some empty cells, as scanned or photographed."""

from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageDraw

A4 = (1654, 2339)  # at 200 dpi
HEADINGS = ["Day", "Weight", "Count", "Mark", "Total", "Depth", "Price", "Sum"]
KINDS = ["ruled", "unruled", "horizontal lines", "vertical lines"]  # by their ruling lines
Truth = dict[tuple[int, int], str]  # by row and column. The headings are row 0
Write = Callable[[np.random.Generator], tuple[Image.Image, str]]  # a number, dark on white, and its text


def compose_sheet(write: Write, rng: np.random.Generator, kind: str, is_photo: bool) -> tuple[Image.Image, Truth]:
    page = Image.new("L", A4, 255)
    pen, truth = ImageDraw.Draw(page), {}
    pen.text((140, 90), f"Field log for week {rng.integers(10, 53)}", 0, font_size=52)
    pitch, columns = int(rng.integers(80, 125)), int(rng.integers(4, 7))
    rows = int(rng.integers(8, 1900 // pitch))
    tops, lefts = 260 + pitch * np.arange(rows + 2), np.linspace(130, A4[0] - 130, columns + 1).astype(int)
    empty_row, empty_share = rng.integers(2, 2 * rows), rng.uniform(0.05, 0.3)
    has_verticals = kind in ("ruled", "vertical lines")
    for column in range(columns):
        pen.text((lefts[column] + 30, tops[0] + pitch / 2), HEADINGS[column], 0, anchor="lm", font_size=38)
        for row in range(1, rows + 1):
            if row == empty_row or rng.random() < empty_share:
                continue
            number, truth[row, column] = write(rng)
            room = np.array([lefts[column + 1] - lefts[column] - (20 if has_verticals else 70), pitch - 4])
            size = (np.array(number.size) * min(*(room / number.size), rng.uniform(0.6, 0.8))).astype(int)
            left, top = np.add((lefts[column] + 10, tops[row] + 2), (room - size) * rng.random(2)).astype(int)
            page.paste(0, (left, top), number.resize(size.tolist(), Image.Resampling.LANCZOS).point(_ink))
    level, width = int(rng.integers(0, 140)), int(rng.integers(1, 4))
    if kind in ("ruled", "horizontal lines"):
        for top in tops.tolist():
            pen.line([(lefts[0], top), (lefts[-1], top)], level, width)
    if has_verticals:
        for left in lefts.tolist():
            pen.line([(left, tops[0]), (left, tops[-1])], level, width)
    return _captured(np.asarray(page), rng, is_photo), truth


def _ink(level: int) -> int:
    return 255 - level


def _captured(page: np.ndarray, rng: np.random.Generator, is_photo: bool) -> Image.Image:
    """Simulate a scan, rotated by up to 2°, or a photo on a desk: up to 6°, in perspective and in uneven light."""
    size, angle = np.array(page.shape[::-1]), np.radians(rng.uniform(-1, 1) * (6 if is_photo else 2))
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    moved = (corners - size / 2) @ rotation * (0.85 if is_photo else 1) + size / 2
    moved += is_photo * rng.uniform(-0.04, 0.04, (4, 2)) * size
    transform = cv2.getPerspectiveTransform(corners.astype(np.float32), moved.astype(np.float32))
    seen = cv2.warpPerspective(page, transform, size.tolist(), borderValue=90 if is_photo else 255).astype(np.float32)
    light = cv2.resize(rng.uniform(0.6 if is_photo else 0.93, 0.97, (3, 3)), size.tolist())
    noisy = cv2.GaussianBlur(seen, (5, 5), 0.9 if is_photo else 0.5) * light + rng.normal(0, 3, seen.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
