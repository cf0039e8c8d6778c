"""Images of numbers, composed from one writer's scanned digits and from scanned signs and separators."""

import string
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

TOUCHING_SHARE = 0.25  # of neighbouring digits
RULED_SHARE = 0.5  # of numbers get a table cell's ruling lines
MIDDLE = 100  # the pixel row on which the digits are centred
# For each mark: its scans' name, then its width, height and offset below the middle, all in digit heights.
MARKS = {
    "-": ("minus", 0.55, 0.55, 0),
    ".": ("dot", 0.13, 0.13, 0.43),
    ",": ("slash", 0.2, 0.36, 0.53),
    "/": ("slash", 0.65, 1.35, 0),
}
Scans = Mapping[str, Sequence[Image.Image]]  # by digit, or by the mark's name


def random_text(rng: np.random.Generator) -> str:
    """Return a number of one to five digits, sometimes with a separator or a minus sign."""
    characters = list(rng.choice(list(string.digits), rng.integers(1, 6)))
    if len(characters) > 1 and rng.random() < 0.5:
        characters.insert(rng.integers(1, len(characters)), rng.choice(list("..,,/")))
    return "-" * (rng.random() < 0.25) + "".join(characters)


def compose(text: str, scans: Scans, rng: np.random.Generator, ruled_share: float = RULED_SHARE) -> Image.Image:
    """Write `text` with randomly chosen scans, which are dark on white. Digits keep their original sizes."""

    def one_of(name: str) -> Image.Image:
        return scans[name][int(rng.integers(len(scans[name])))]

    digits = {place: _cropped(one_of(character)) for place, character in enumerate(text) if character.isdecimal()}
    height = np.mean([len(digit) for digit in digits.values()])
    ink_level = np.mean([np.quantile(digit, 0.03) for digit in digits.values()])
    page, right = np.full((2 * MIDDLE, 140 * len(text) + 100), 255, np.uint8), 20
    for place, character in enumerate(text):
        if character in MARKS:
            name, *size, down = MARKS[character]
            mark = one_of(name).convert("L")
            if character == ",":  # thicken the stroke, or shrinking would leave a hairline
                mark = mark.filter(ImageFilter.MinFilter(3))
            mark = mark.resize((round(size[0] * height), round(size[1] * height)))
            piece = (ink_level + np.asarray(mark) * (1 - ink_level / 255)).astype(np.uint8)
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
        inset, bottom = int(rng.integers(2, 14)), min(65 + round(height * rng.uniform(0.5, 1)), 127)
        ImageDraw.Draw(image).rectangle((inset, inset, image.width - inset, bottom), None, int(rng.integers(150)), 2)
    return image


def _cropped(scan: Image.Image) -> np.ndarray:
    """Return the scan in grey, cropped to its ink."""
    grey = np.asarray(Image.alpha_composite(Image.new("RGBA", scan.size, "white"), scan.convert("RGBA")).convert("L"))
    rows, columns = np.nonzero(grey[2:-2, 2:-2] < (int(grey.min()) + 2 * 255) / 3)
    return grey[rows.min() + 1 : rows.max() + 4, columns.min() + 1 : columns.max() + 4]


def _touching(ink: np.ndarray, digit: np.ndarray, right: int) -> int:
    """Slide `digit` left from the column `right`, and return its left edge once it overlaps `ink`."""
    for left in range(right, max(right - 15, 0), -1):
        if (ink[:, left : left + digit.shape[1]] & digit).any():
            return left - 1
    return right - 7
