"""Fit the discounts of a pretrained recognizer: python -m benchmarks.discounts FOLDER RECOGNIZER [FONT...]

It uses the tuning halves of the real sets in FOLDER, and the hard cases in each FONT. Neither recognizer was trained
on them. The search starts from the discounts in edl/apps/numbers/second_opinion.py, and prints their successors.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.hard_cases import hard_cases
from benchmarks.real_sets import is_right, number_sets
from edl.api import load_reader
from edl.apps.numbers.alphabet import is_in_figures
from edl.apps.numbers.combination import LabelledOpinions, fitted_discounts
from edl.apps.numbers.main_line import one_number
from edl.apps.numbers.pretrained import PretrainedRecognizer
from edl.apps.numbers.second_opinion import DISCOUNTS, SecondOpinion

FITTED_ON = ("Cheques", "Printed amounts", "Printed dates", "Register cells")


def agrees(title: str, label: str | None, text: str) -> bool:
    """Return whether a text is right. Where the label is no number, any text that is no number is."""
    if label is None or not is_in_figures(label):
        return not is_in_figures(text)
    return is_in_figures(text) and is_right(title, text, label)


def labelled_images(folder: Path, fonts: list[Path]) -> Iterator[tuple[Image.Image, Callable[[str], bool]]]:
    sets = number_sets(folder, held_out=False)
    for title in FITTED_ON:
        for image, label in zip(*sets[title], strict=True):
            yield image, partial(agrees, title, label)
    for case in hard_cases(fonts, repeats=1):
        yield case.image, partial(agrees, case.kind, case.written)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("recognizer")
    parser.add_argument("fonts", nargs="*", type=Path)
    arguments = parser.parse_args()
    reader, second = load_reader("numbers"), SecondOpinion(PretrainedRecognizer(arguments.recognizer))
    opinions = []
    for image, is_right_text in labelled_images(arguments.folder, arguments.fonts):
        pixels = np.asarray(image.convert("RGB"))
        line, _ = one_number(reader.recognizers, pixels, None)
        if line:
            theirs = second.beliefs(second.recognizer.read(pixels, line.region), line.beliefs)
            opinions.append(LabelledOpinions(line.beliefs, theirs, is_right_text))
    for name, discount in fitted_discounts(opinions, DISCOUNTS)._asdict().items():
        print(f"{name}: offset {discount.offset:.2f}, slope {discount.slope:.2f}")


if __name__ == "__main__":
    main()
