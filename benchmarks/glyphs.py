"""Test images rendered from handwriting fonts: letters, kana, symbols and digits."""

import string
import sys
from pathlib import Path

import numpy as np
from matplotlib.font_manager import findSystemFonts
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from edl.data.preprocessing.digit_cropping import to_mnist_layout

PACKAGES = "fonts-{breip,dkg-handwriting,humor-sans,rufscript,sjfonts,comic-neue,seto,klee}"
JAPANESE_FONTS = ("setofont", "KleeOne-Regular")
FONTS = ("Breip", "dkg", "Humor-Sans", "Rufscript010", "Delphine", "SteveHand", "ComicNeue-Regular", *JAPANESE_FONTS)
# Written alone and scaled to one size, these cannot be told from 0, 1, 2, 5, 6 or 9.
LOOKALIKES = "OoIliSsZzgqb"
PROBES = {
    "letters": (string.ascii_letters, FONTS),
    "letters unlike digits": ("".join(sorted(set(string.ascii_letters) - set(LOOKALIKES))), FONTS),
    "hiragana": ("".join(map(chr, range(0x3042, 0x3093))), JAPANESE_FONTS),
    "symbols": ("+=#%&*?@<>{}$~^", FONTS),
}


def render(
    characters: str, fonts: tuple[str, ...], count: int, rng: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return `count` randomly warped and slanted glyphs in MNIST's format, and each one's index in `characters`."""
    installed = {Path(path).stem: path for path in findSystemFonts()}
    if not set(fonts) <= set(installed):
        sys.exit(f"The probes need handwriting fonts. On Debian: apt-get install {PACKAGES}")
    chosen = rng.integers(len(characters), size=count)
    return np.stack([_glyph(characters[index], installed[rng.choice(fonts)], rng) for index in chosen]), chosen


def _glyph(character: str, font_file: str, rng: np.random.Generator) -> NDArray[np.uint8]:
    left, top, right, bottom = ImageFont.truetype(font_file, 80).getbbox(character)
    font = ImageFont.truetype(font_file, 80 * 70 // max(right - left, bottom - top, 20))
    left, top, right, bottom = font.getbbox(character)
    canvas, centred = Image.new("L", (128, 128)), (64 - (left + right) / 2, 64 - (top + bottom) / 2)
    ImageDraw.Draw(canvas).text(centred, character, 255, font, stroke_width=int(rng.integers(3)))
    down, across = (
        np.asarray(Image.fromarray(rng.normal(0, 2.5, (5, 5)).astype(np.float32)).resize((128, 128))) for _ in "yx"
    )
    y, x = np.mgrid[:128, :128]
    ink = ndimage.map_coordinates(
        np.asarray(canvas), [y + down, x + across + rng.normal(0.08, 0.12) * (y - 64)], order=1
    )
    return to_mnist_layout(ink.astype(np.float32) / 255)
