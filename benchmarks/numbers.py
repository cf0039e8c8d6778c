"""Readers on real numbers: python -m benchmarks.numbers FOLDER RUN... [--peer] [--adapt]

FOLDER has the files that docs/results.md lists. `--peer` needs: pip install --no-deps rapidocr-onnxruntime==1.4.4
pyclipper shapely six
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
from benchmarks.real_sets import Labelled, members, number_sets, with_table
from edl.evaluation.reports.tables import Table

Read = Callable[[Image.Image], tuple[str, bool]]  # an image's text with its marks, and whether it is answered
PEER_CONFIDENCE, STRANGERS, LEARNT_CHEQUES = 0.9, 300, 880


def ours(run: str | Path) -> Read:
    model = edl.load(run)

    def read(image: Image.Image) -> tuple[str, bool]:
        (reading,) = model.read(image)
        return reading.written, not reading.unknown

    return read


def rapidocr(finds: bool) -> Read:
    """Without its own finder, it takes the whole image for one line, which is quicker and suits a tight crop."""
    from rapidocr_onnxruntime import RapidOCR

    engine = RapidOCR(intra_op_num_threads=1, inter_op_num_threads=1, det_limit_side_len=192, text_score=0)

    def read(image: Image.Image) -> tuple[str, bool]:
        lines = engine(np.asarray(image.convert("RGB")), use_det=finds, use_cls=False)[0] or [("", 0)]
        text, confidence = max(
            (line[-2:] for line in lines), key=lambda line: (any(map(str.isdecimal, line[0])), line[1])
        )
        return text.replace(" ", ""), confidence > PEER_CONFIDENCE and bool(re.fullmatch(r"[-\d.,/= ]*\d[-.,=]*", text))

    return read


def scored(read: Read, title: str, labelled: Labelled) -> dict[str, float]:
    images, truths = labelled
    started = time.process_time()
    texts, answered = map(np.array, zip(*map(read, images), strict=True))
    milliseconds = 1000 * (time.process_time() - started) / len(images)
    if "Composed" not in title:  # whose labels alone have their marks
        texts = np.array([re.sub(r"\D", "", text) for text in texts])
    wrong = texts != np.array(truths)
    figures = {
        "right %": 1 - wrong.mean(),
        "answered %": answered.mean(),
        "wrong among those %": wrong[answered].mean(),
    }
    return {f"{title}, {name}": 100 * share for name, share in figures.items()} | {f"{title}, ms": milliseconds}


def strangers(folder: Path, held_out: bool) -> dict[str, list[Image.Image]]:
    archive = np.load(folder / "letters.npz")
    letters = archive["images"][held_out::2][~np.isin(archive["labels"][held_out::2], LOOKALIKES)]
    on_paper = [Image.fromarray(np.pad(255 - each, 6, constant_values=255)).resize((80, 80)) for each in letters]
    photos = list(members(folder / "flowers.zip").values())[held_out::2]
    return {title: each[:: len(each) // STRANGERS] for title, each in (("Letters", on_paper), ("Photos", photos))}


def adapted(run: str, folder: Path, seed: int) -> dict[str, float]:
    """To the first cheques, and scored on the rest, which are all in the half that is held out."""
    images, truths = with_table(folder / "cheque_amounts.zip")
    with tempfile.TemporaryDirectory() as scratch:
        for number, (image, truth) in enumerate(zip(images[:LEARNT_CHEQUES], truths, strict=False)):
            Path(scratch, "cheques", truth).mkdir(parents=True, exist_ok=True)
            image.save(Path(scratch, "cheques", truth, f"{number}.png"))
        options = [f"init={run}", f"dataset={scratch}/cheques", f"seed={seed}"]
        figures = {"Seconds": timed([*EDL, "train", *options, "--out", f"{scratch}/run"]).seconds}
        read = ours(f"{scratch}/run")
    sets = number_sets(folder, held_out=True) | {"Cheques": (images[LEARNT_CHEQUES:], truths[LEARNT_CHEQUES:])}
    for title, labelled in sets.items():
        figures |= scored(read, title, labelled)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="+", help="seeds of one recipe")
    parser.add_argument("--split", choices=("tuning", "held-out"), default="held-out")
    parser.add_argument("--peer", action="store_true", help="RapidOCR too")
    parser.add_argument("--adapt", action="store_true", help="teach each run 880 of the cheques instead")
    arguments = parser.parse_args()
    folder, is_held_out, machine = arguments.folder, arguments.split == "held-out", hardware()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    sets, others = number_sets(folder, is_held_out), strangers(folder, is_held_out)

    def figures_of(read: Read, read_cheque: Read | None = None) -> dict[str, float]:
        figures: dict[str, float] = {}
        for title, labelled in sets.items():
            figures |= scored(read_cheque if read_cheque and title == "Cheques" else read, title, labelled)
        for title, images in others.items():
            figures[f"{title} refused %"] = 100 - 100 * float(np.mean([read(image)[1] for image in images]))
        return figures

    if arguments.adapt:
        columns = {"edl": [adapted(run, folder, seed) for seed, run in enumerate(arguments.runs)]}
    else:
        columns = {"edl": [figures_of(ours(run)) for run in arguments.runs]}
    if arguments.peer and not arguments.adapt:
        columns["RapidOCR"] = [figures_of(rapidocr(finds=True), rapidocr(finds=False))]
    rows = [
        [name, *(spread([run[name] for run in runs], ".1f") for runs in columns.values())] for name in columns["edl"][0]
    ]
    print(Table(["", *columns], rows).as_markdown(), machine, sep="\n\n")


if __name__ == "__main__":
    main()
