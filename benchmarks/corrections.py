"""Replay true labels as a person's corrections: python -m benchmarks.corrections FOLDER SET [--recognizer NAME]

The images of a set come up in their order. The person corrects each that is unknown, and the reader learns as it does
in the review of a table. The figures are for the last third, with learning and without.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.presets import spread
from benchmarks.processes import hardware
from benchmarks.real_sets import DIGITS_ONLY, Labelled, half_of, is_right, with_csv_labels
from edl.apps.numbers.inputs import SourceImage
from edl.apps.numbers.learner import Learner
from edl.apps.numbers.main_line import one_number
from edl.apps.numbers.model_files import open_reader
from edl.apps.numbers.number_reader import reading_of
from edl.apps.numbers.users_lines import UsersLine
from edl.apps.serve.tables.background import CORRECTIONS_PER_ROUND
from edl.evaluation.reports.tables import Table
from edl.parallel import keep_freed_memory

MAX_IMAGES = 360


def replayed(title: str, labelled: Labelled, recognizer: str, seed: int | None) -> list[float]:
    """Return the last third's corrections and selective error, and a round's median seconds. A seed means learning."""
    learner = Learner(open_reader("numbers", recognizer=recognizer), seed or 0)
    has_marks = not all(map(str.isdecimal, labelled[1]))
    corrections: dict[str, UsersLine] = {}
    is_unknown, is_wrong, seconds = [], [], [0.0]
    for number, (image, label) in enumerate(zip(*labelled, strict=True)):
        pixels, reader = np.asarray(image.convert("RGB")), learner.reader
        verdict = one_number(reader.recognizers, pixels, None)
        reading = reading_of(SourceImage("", pixels, 1, None), verdict, reader.rule).reading
        is_unknown.append(reading.unknown)
        # Most writers put a comma where the label has a point, and the reader that ships cannot know that.
        text = reading.text.replace(",", ".")
        is_wrong.append(not reading.unknown and not is_right("as written" if has_marks else title, text, label))
        if reading.unknown and verdict.line and seed is not None:
            corrections[str(number)] = UsersLine.at(pixels, verdict.line.region, label, is_complete=has_marks)
            if len(corrections) % CORRECTIONS_PER_ROUND == 0:
                started = time.perf_counter()
                learner.learn(corrections)
                seconds.append(time.perf_counter() - started)
    last = slice(2 * len(is_unknown) // 3, None)
    answered = max(is_unknown[last].count(False), 1)
    return [sum(is_unknown[last]), 100 * sum(is_wrong[last]) / answered, float(np.median(seconds))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("set", choices=DIGITS_ONLY)
    parser.add_argument("--recognizer", default="")
    parser.add_argument("--split", choices=("tuning", "all"), default="all")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    keep_freed_memory()
    archive = arguments.folder / DIGITS_ONLY[arguments.set]
    images, labels = half_of(archive, held_out=False) if arguments.split == "tuning" else with_csv_labels(archive)
    labelled = images[-MAX_IMAGES:], labels[-MAX_IMAGES:]  # so the last third lies in the held-out half
    table = Table(
        [f"The last {len(labelled[1]) // 3} images", "Corrections", "Selective error %", "Seconds a round"], []
    )
    ways: dict[str, list[int | None]] = {"Without learning": [None], "With learning": list(range(arguments.seeds))}
    for name, seeds in ways.items():
        runs = [replayed(arguments.set, labelled, arguments.recognizer, seed) for seed in seeds]
        table.rows.append([name, *(spread(list(values), ".1f") for values in zip(*runs, strict=True))])
    print(table.as_markdown(), hardware(), sep="\n\n")


if __name__ == "__main__":
    main()
