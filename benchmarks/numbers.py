"""Read real numbers: python -m benchmarks.numbers FOLDER RUN [--recognizer NAME] [--peer] [--adapt SET]

RUN is a number reader. FOLDER has the files that docs/results.md lists.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np
from PIL import Image

from benchmarks.letters import LOOKALIKES
from benchmarks.presets import spread
from benchmarks.processes import EDL, hardware, timed
from benchmarks.real_sets import DIGITS_ONLY, Labelled, images_in, is_right, number_sets, with_csv_labels
from edl.api import load_reader
from edl.evaluation.reports.tables import Table

Read = Callable[[Image.Image], tuple[str, bool]]  # an image's text with its marks, and whether it is answered
PEER_CONFIDENCE = 0.9  # RapidOCR answers only above this confidence
OOD_IMAGES = 300  # about this many of each OOD set
FINE_TUNING_LABELS = {"Cheques": 880, "Climate cells": 200}
SEEDS = 3
METRICS = ("Accuracy %", "Coverage %", "Selective error %", "ms")


def ours(run: str | Path, recognizer: str | None) -> Read:
    model = load_reader(run, recognizer=recognizer)

    def read(image: Image.Image) -> tuple[str, bool]:
        (reading,) = model.read(image)
        return reading.text, not reading.unknown

    return read


def rapidocr() -> Read:
    """Return RapidOCR's recognizer as a reader. It takes the image as one line, which suits these tight crops."""
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"Global.log_level": "error", "EngineConfig.onnxruntime.intra_op_num_threads": 1})

    def read(image: Image.Image) -> tuple[str, bool]:
        found = engine(image.convert("RGB"), use_det=False, use_cls=False)
        text, confidence = (found.txts[0], found.scores[0]) if found.txts else ("", 0)
        is_number = bool(re.fullmatch(r"[-\d.,/= ]*\d[-.,=]*", text))
        return text.replace(" ", ""), confidence > PEER_CONFIDENCE and is_number

    return read


def scored(read: Read, title: str, labelled: Labelled) -> list[float]:
    """Return the `METRICS` of a reader on a set."""
    images, labels = labelled
    for image in images:
        image.load()
    started = time.process_time()
    texts, answered = zip(*map(read, images), strict=True)
    milliseconds = 1000 * (time.process_time() - started) / len(images)
    wrong = np.array([not is_right(title, text, label) for text, label in zip(texts, labels, strict=True)])
    selective_error = wrong[list(answered)].sum() / max(sum(answered), 1)
    return [100 - 100 * wrong.mean(), 100 * float(np.mean(answered)), 100 * selective_error, milliseconds]


def ood_images(folder: Path, held_out: bool) -> dict[str, list[Image.Image]]:
    archive = np.load(folder / "letters.npz")
    letters = archive["images"][held_out::2][~np.isin(archive["labels"][held_out::2], LOOKALIKES)]
    on_paper = [Image.fromarray(np.pad(255 - each, 6, constant_values=255)).resize((80, 80)) for each in letters]
    photos = list(images_in(folder / "flowers.zip").values())[held_out::2]
    return {title: each[:: len(each) // OOD_IMAGES] for title, each in (("Letters", on_paper), ("Photos", photos))}


def after_fine_tuning(run: str, recognizer: str | None, folder: Path, title: str, seed: int) -> list[float]:
    """Fine-tune on a set's first images, and score the rest, which are all held out. The last value is the seconds."""
    images, labels = with_csv_labels(folder / DIGITS_ONLY[title])
    count = FINE_TUNING_LABELS[title]
    with tempfile.TemporaryDirectory() as scratch:
        for number, (image, label) in enumerate(zip(images[:count], labels, strict=False)):
            (own := Path(scratch, "images", quote(label, safe=""))).mkdir(parents=True, exist_ok=True)
            image.save(own / f"{number}.png")
        options = [f"init={run}", f"dataset={scratch}/images", f"seed={seed}", "--out", f"{scratch}/run"]
        seconds = timed([*EDL, "train", *options, *(["--recognizer", recognizer] if recognizer else [])]).seconds
        read = ours(f"{scratch}/run", recognizer)
    # Labels with marks have taught the reader their marks, so those count too.
    compared_as = title if all(map(str.isdecimal, labels)) else "as written"
    return [*scored(read, compared_as, (images[count:], labels[count:])), seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("run")
    parser.add_argument("--split", choices=("tuning", "held-out"), default="held-out")
    parser.add_argument("--recognizer")
    parser.add_argument("--peer", action="store_true", help="score RapidOCR instead")
    parser.add_argument("--adapt", choices=FINE_TUNING_LABELS, help="fine-tune on this set's first images instead")
    arguments = parser.parse_args()
    folder, is_held_out, machine = arguments.folder, arguments.split == "held-out", hardware()
    cv2.setNumThreads(1)
    if arguments.adapt:
        asked = arguments.run, arguments.recognizer, folder, arguments.adapt
        by_metric = zip(*(after_fine_tuning(*asked, seed) for seed in range(SEEDS)), strict=True)
        table = Table([*METRICS, "Seconds to fine-tune"], [[spread(list(values), ".1f") for values in by_metric]])
    else:
        read = rapidocr() if arguments.peer else ours(arguments.run, arguments.recognizer)
        table = Table(["", "Images", *METRICS], [])
        for title, labelled in number_sets(folder, is_held_out).items():
            table.rows.append(
                [title, str(len(labelled[0])), *(f"{each:.1f}" for each in scored(read, title, labelled))]
            )
        for title, images in ood_images(folder, is_held_out).items():
            coverage = 100 * np.mean([read(image)[1] for image in images])
            table.rows.append([title, str(len(images)), "–", f"{coverage:.1f}", "–", "–"])
    print(table.as_markdown(), machine, sep="\n\n")


if __name__ == "__main__":
    main()
