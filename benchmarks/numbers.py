"""Read real handwritten numbers: python -m benchmarks.numbers FOLDER RUN... [--peer] [--adapt]

Each RUN is a number reader. FOLDER has the files that docs/results.md lists.

`--peer` needs: pip install --no-deps rapidocr-onnxruntime==1.4.4 pyclipper shapely six
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

import edl
from benchmarks.letters import LOOKALIKES
from benchmarks.presets import spread
from benchmarks.processes import EDL, hardware, timed
from benchmarks.real_sets import Labelled, images_in, number_sets, with_csv_labels
from edl.evaluation.reports.tables import Table

Read = Callable[[Image.Image], tuple[str, bool]]  # an image's text with its marks, and whether it is answered
PEER_CONFIDENCE = 0.9  # RapidOCR answers only above this confidence
OOD_IMAGES = 300  # about this many of each OOD set
FINE_TUNING_CHEQUES = 880


def ours(run: str | Path) -> Read:
    model = edl.load(run)

    def read(image: Image.Image) -> tuple[str, bool]:
        (reading,) = model.read(image)
        return reading.written, not reading.unknown

    return read


def rapidocr(use_detector: bool) -> Read:
    """Return RapidOCR as a reader. Without its detector it reads the image as one line, which suits a tight crop."""
    from rapidocr_onnxruntime import RapidOCR

    engine = RapidOCR(intra_op_num_threads=1, inter_op_num_threads=1, det_limit_side_len=192, text_score=0)

    def read(image: Image.Image) -> tuple[str, bool]:
        lines = engine(np.asarray(image.convert("RGB")), use_det=use_detector, use_cls=False)[0] or [("", 0)]
        # Take the most confident line, preferring those that have a digit.
        text, confidence = max(
            (line[-2:] for line in lines), key=lambda line: (any(map(str.isdecimal, line[0])), line[1])
        )
        is_number = bool(re.fullmatch(r"[-\d.,/= ]*\d[-.,=]*", text))
        return text.replace(" ", ""), confidence > PEER_CONFIDENCE and is_number

    return read


def scored(read: Read, title: str, labelled: Labelled) -> dict[str, float]:
    images, truths = labelled
    started = time.process_time()
    texts, answered = map(np.array, zip(*map(read, images), strict=True))
    milliseconds = 1000 * (time.process_time() - started) / len(images)
    if "Composed" not in title:  # the other sets' labels have digits only
        texts = np.array([re.sub(r"\D", "", text) for text in texts])
    wrong = texts != np.array(truths)
    metrics = {
        "accuracy %": 1 - wrong.mean(),
        "coverage %": answered.mean(),
        "selective error %": wrong[answered].mean(),
    }
    return {f"{title}, {name}": 100 * share for name, share in metrics.items()} | {f"{title}, ms": milliseconds}


def ood_images(folder: Path, held_out: bool) -> dict[str, list[Image.Image]]:
    archive = np.load(folder / "letters.npz")
    letters = archive["images"][held_out::2][~np.isin(archive["labels"][held_out::2], LOOKALIKES)]
    on_paper = [Image.fromarray(np.pad(255 - each, 6, constant_values=255)).resize((80, 80)) for each in letters]
    photos = list(images_in(folder / "flowers.zip").values())[held_out::2]
    return {title: each[:: len(each) // OOD_IMAGES] for title, each in (("Letters", on_paper), ("Photos", photos))}


def fine_tuned_metrics(run: str, folder: Path, seed: int) -> dict[str, float]:
    """Fine-tune the run on the first cheques. Score it on the rest, all held out, and on the other held-out sets."""
    images, truths = with_csv_labels(folder / "cheque_amounts.zip")
    with tempfile.TemporaryDirectory() as scratch:
        for number, (image, truth) in enumerate(zip(images[:FINE_TUNING_CHEQUES], truths, strict=False)):
            Path(scratch, "cheques", truth).mkdir(parents=True, exist_ok=True)
            image.save(Path(scratch, "cheques", truth, f"{number}.png"))
        options = [f"init={run}", f"dataset={scratch}/cheques", f"seed={seed}"]
        metrics = {"Seconds": timed([*EDL, "train", *options, "--out", f"{scratch}/run"]).seconds}
        read = ours(f"{scratch}/run")
    sets = number_sets(folder, held_out=True) | {
        "Cheques": (images[FINE_TUNING_CHEQUES:], truths[FINE_TUNING_CHEQUES:])
    }
    for title, labelled in sets.items():
        metrics |= scored(read, title, labelled)
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="+", help="seeds of one recipe")
    parser.add_argument("--split", choices=("tuning", "held-out"), default="held-out")
    parser.add_argument("--peer", action="store_true", help="score RapidOCR too")
    parser.add_argument("--adapt", action="store_true", help="fine-tune each run on 880 of the cheques instead")
    arguments = parser.parse_args()
    folder = arguments.folder
    is_held_out = arguments.split == "held-out"
    machine = hardware()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    sets, ood_sets = number_sets(folder, is_held_out), ood_images(folder, is_held_out)

    def metrics_of(read: Read, read_cheque: Read | None = None) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for title, labelled in sets.items():
            metrics |= scored(read_cheque if read_cheque and title == "Cheques" else read, title, labelled)
        for title, images in ood_sets.items():
            metrics[f"{title} unknown %"] = 100 - 100 * float(np.mean([read(image)[1] for image in images]))
        return metrics

    if arguments.adapt:
        columns = {"edl": [fine_tuned_metrics(run, folder, seed) for seed, run in enumerate(arguments.runs)]}
    else:
        columns = {"edl": [metrics_of(ours(run)) for run in arguments.runs]}
    if arguments.peer and not arguments.adapt:
        columns["RapidOCR"] = [metrics_of(rapidocr(use_detector=True), rapidocr(use_detector=False))]
    rows = [
        [name, *(spread([run[name] for run in runs], ".1f") for runs in columns.values())] for name in columns["edl"][0]
    ]
    print(Table(["", *columns], rows).as_markdown(), machine, sep="\n\n")


if __name__ == "__main__":
    main()
