"""Numbers put together from one writer's scanned digits, some touching, and from scanned marks."""

import string
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

TOUCHING_SHARE, RULED_SHARE, MIDDLE = 0.25, 0.5, 100
# Each mark's scans, its width and height, and how far below the digits' middle it lies, in their heights.
MARKS = {
    "-": ("minus", 0.55, 0.55, 0),
    ".": ("dot", 0.13, 0.13, 0.43),
    ",": ("slash", 0.2, 0.36, 0.53),
    "/": ("slash", 0.65, 1.35, 0),
}
Scans = Mapping[str, Sequence[Image.Image]]  # by the digit, or the name of the mark


def random_text(rng: np.random.Generator) -> str:
    characters = list(rng.choice(list(string.digits), rng.integers(1, 6)))
    if len(characters) > 1 and rng.random() < 0.5:
        characters.insert(rng.integers(1, len(characters)), rng.choice(list("..,,/")))
    return "-" * (rng.random() < 0.25) + "".join(characters)


def compose(text: str, scans: Scans, rng: np.random.Generator, ruled_share: float = RULED_SHARE) -> Image.Image:
    """Each scan is dark on white. Digits keep their sizes, as that writer made them. Half get a cell's rules."""

    def one_of(name: str) -> Image.Image:
        return scans[name][int(rng.integers(len(scans[name])))]

    digits = {place: _cropped(one_of(character)) for place, character in enumerate(text) if character.isdecimal()}
    height = np.mean([len(digit) for digit in digits.values()])
    lightest = np.mean([np.quantile(digit, 0.03) for digit in digits.values()])
    page, right = np.full((2 * MIDDLE, 140 * len(text) + 100), 255, np.uint8), 20
    for place, character in enumerate(text):
        if character in MARKS:
            name, *size, down = MARKS[character]
            mark = one_of(name).convert("L")
            if character == ",":  # whose stroke would shrink to a hair
                mark = mark.filter(ImageFilter.MinFilter(3))
            mark = mark.resize((round(size[0] * height), round(size[1] * height)))
            piece = (lightest + np.asarray(mark) * (1 - lightest / 255)).astype(np.uint8)
        else:
            piece, down = digits[place], 0
        top = MIDDLE + round(down * height) - len(piece) // 2 + int(rng.integers(-4, 5))
        left = right + int(rng.integers(3, 18))
        if place in digits and place - 1 in digits and rng.random() < TOUCHING_SHARE:
            left = _touching(page[top : top + len(piece)] < 200, piece < 200, right)
        window = page[top : top + len(piece), left : left + piece.shape[1]]
        np.minimum(window, piece, out=window)
        right = left + piece.shape[1]
    image = Image.fromarray(page[35:165, : right + 30])
    if rng.random() < ruled_share:
        inset, foot = int(rng.integers(2, 14)), min(65 + round(height * rng.uniform(0.5, 1)), 127)
        ImageDraw.Draw(image).rectangle((inset, inset, image.width - inset, foot), None, int(rng.integers(150)), 2)
    return image


def _cropped(scan: Image.Image) -> np.ndarray:
    grey = np.asarray(Image.alpha_composite(Image.new("RGBA", scan.size, "white"), scan.convert("RGBA")).convert("L"))
    rows, columns = np.nonzero(grey[2:-2, 2:-2] < (int(grey.min()) + 2 * 255) / 3)
    return grey[rows.min() + 1 : rows.max() + 4, columns.min() + 1 : columns.max() + 4]


def _touching(ink: np.ndarray, own: np.ndarray, right: int) -> int:
    """The column where a digit that slides left first meets the ink before it."""
    for left in range(right, max(right - 15, 0), -1):
        if (ink[:, left : left + own.shape[1]] & own).any():
            return left - 1
    return right - 7
