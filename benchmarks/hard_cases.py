"""Read what a reader could get quietly wrong: python -m benchmarks.hard_cases RUN [FONT...] [--recognizer NAME]

Each kind is drawn in Pillow's own font and in each FONT, which should be fonts that the reader was not trained on. A
font whose name starts with DSEG is taken for a seven-segment display.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

import edl
from edl.apps.numbers.results import Reading
from edl.evaluation.reports.tables import Table

Font = ImageFont.FreeTypeFont
SIZE = 48
ARABIC_FONT = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
# Texts with places for numbers of one, two and three digits.
TEXTS = {
    "Times": ["{a}:{m}", "1{a}:{m}"],
    "Two numbers": ["{c} {b}", "{b} {b2}", "{a} {a2}/{a3}"],
    "Currency, percent and parentheses": ["${b}.{m}", "{b}.{a}%", "({c})", "£{c}"],
    "Other signs and units": [
        "+{b}",
        "<{a}.{a2}",
        "{a}.{a2} g",
        "{b}kg",
        "{b}°",
        "{a}x{a2}",
        "{a}'{m}",
        "#{c}",
        "{b}*",
    ],
}


class Case(NamedTuple):
    kind: str
    image: Image.Image
    written: str | None  # None if no reading of it is right


def drawn(pieces: Sequence[tuple[str, Font, float, float]]) -> Image.Image:
    """Draw texts in a row, tightly cropped. Each has a gap before it and a rise, as shares of the size."""
    canvas, left = Image.new("L", (20 * SIZE, 4 * SIZE), 255), float(SIZE)
    for text, font, gap, rise in pieces:
        left += gap * SIZE
        ImageDraw.Draw(canvas).text((left, (2.5 - rise) * SIZE), text, 0, font, "ls")
        left += font.getlength(text)
    return canvas.crop(ImageOps.invert(canvas).getbbox())


def scanned(image: Image.Image, random: Random, margins: Sequence[int] = (20, 14, 20, 14)) -> Image.Image:
    image = ImageOps.expand(image, (margins[0], margins[1], margins[2], margins[3]), 255)
    scale = random.uniform(0.55, 1.6)
    image = image.resize((round(scale * image.width), round(scale * image.height)), Image.Resampling.LANCZOS)
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.8))))
    noise = np.random.default_rng(random.getrandbits(32)).normal(0, 3, blurred.shape)
    return Image.fromarray((30 + 0.8 * blurred + noise).clip(0, 255).astype(np.uint8))


def cases_in(font: Font, random: Random) -> Iterator[Case]:
    """Yield a case of each kind, and of each of its forms."""

    def number(digits: int) -> str:
        return str(random.randrange(max(10 ** (digits - 1), 2), 10**digits))

    for kind, forms in TEXTS.items():
        for form in forms:
            numbers = {name: number(" abc".index(name[0])) for name in ("a", "a2", "a3", "b", "b2", "c")}
            text = form.format(**numbers, m=f"{random.randrange(60):02}")
            if all(bytes(font.getmask(each)) != bytes(font.getmask("\U0010fffd")) for each in text.replace(" ", "")):
                yield Case(kind, scanned(drawn([(text, font, 0, 0)]), random), text)
    raised = random.choice("2233"), font.font_variant(size=0.6 * SIZE), 0.02, 0.36
    yield Case("Raised digits", scanned(drawn([(number(2), font, 0, 0), raised]), random), None)
    text = number(3)
    apart = drawn([("-", font, 0, 0), (text, font, random.uniform(0.5, 3), 0)])
    yield Case("A distant minus", scanned(apart, random), f"-{text}")
    foreign = "".join(random.choices("٠١٢٣٤٥٦٧٨٩", k=2)) + random.choice("٢٣٤٧٨")
    arabic = ImageFont.truetype(ARABIC_FONT, SIZE)
    yield Case("Foreign digits", scanned(drawn([(foreign, arabic, 0, 0)]), random), None)

    text = random.choice("2345689") + number(3)
    whole, first = drawn([(text, font, 0, 0)]), drawn([(text[0], font, 0, 0)])
    cut = whole.crop((round(first.width * random.uniform(0.45, 0.7)), 0, whole.width, whole.height))
    yield Case("Cut off by an edge or a gutter", scanned(cut, random, (0, 14, 20, 14)), text)
    padded = np.asarray(ImageOps.expand(cut, (SIZE // 2, 14, 20, 14), 255))
    shadow = 1 - 0.8 * np.exp(-np.abs(np.arange(padded.shape[1]) - SIZE // 2) / (0.3 * SIZE))
    in_gutter = Image.fromarray((padded * shadow).astype(np.uint8))
    yield Case("Cut off by an edge or a gutter", scanned(in_gutter, random, (0, 0, 0, 0)), text)


def with_plain_one(font: Font, random: Random) -> Case:
    """Draw a 1 as one upright stroke: alone, or beside another digit."""
    other = random.choice(["", *"023456789"[:: random.choice([1, 9])]])
    digit = drawn([(other or "0", font, 0, 0)])
    gap, scale = round(digit.height * random.uniform(0.25, 0.5)), random.choice([1, 1, 2, 5])
    image = Image.new("L", (3 * SIZE, 2 * SIZE), 255)
    is_first, top = random.random() < 0.7, SIZE // 2
    if other:
        image.paste(digit, (SIZE + gap if is_first else SIZE + SIZE // 2 - gap - digit.width, top))
    image = image.resize((scale * image.width, scale * image.height), Image.Resampling.BICUBIC)
    x, lean = SIZE if is_first else SIZE + SIZE // 2, random.uniform(-1, 3)
    ends = [scale * each for each in (x + lean, top - 1, x, top + digit.height + 1)]
    ImageDraw.Draw(image).line(ends, 0, round(scale * random.uniform(1.5, 4)))
    return Case("A plain 1", scanned(image, random), f"1{other}" if is_first else f"{other}1")


def hard_cases(paths: Sequence[Path], repeats: int, seed: int = 0) -> list[Case]:
    random, own = Random(seed), ImageFont.load_default(SIZE)
    assert isinstance(own, Font)
    fonts = [own, *(ImageFont.truetype(path, SIZE) for path in paths if not path.name.startswith("DSEG"))]
    cases = []
    for font in fonts * repeats:
        cases += [*cases_in(font, random), with_plain_one(font, random), with_plain_one(font, random)]
    for path in [path for path in paths if path.name.startswith("DSEG")] * 2 * repeats:
        text = format(random.uniform(0, 2000), random.choice([".0f", ".1f", ".2f"]))
        image = scanned(drawn([(text, ImageFont.truetype(path, SIZE), 0, 0)]), random)
        cases.append(Case("Seven segments", ImageOps.invert(image) if random.random() < 0.3 else image, text))
    return cases


def is_wrong(case: Case, reading: Reading) -> bool:
    return not reading.unknown and reading.written != case.written


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("fonts", nargs="*", type=Path)
    parser.add_argument("--recognizer")
    parser.add_argument("--seed", type=int, default=1, help="seed 0 guided the design")
    arguments = parser.parse_args()
    cases = hard_cases(arguments.fonts, 3, arguments.seed)
    read: Callable[..., list[Reading]] = edl.load(arguments.run, recognizer=arguments.recognizer).read
    results = list(zip(cases, read([case.image for case in cases]), strict=True))
    rows = []
    for kind in [*dict.fromkeys(case.kind for case in cases), "All"]:
        own = [(case, reading) for case, reading in results if kind in (case.kind, "All")]
        answered, wrong = sum(not reading.unknown for _, reading in own), sum(is_wrong(*each) for each in own)
        rows.append([kind, str(len(own)), str(answered), str(wrong)])
    print(Table(["", "Images", "Answered", "Answered wrongly"], rows).as_markdown())


if __name__ == "__main__":
    main()
