"""Prediction's memory, scaling, throughput and start-up: python -m benchmarks.prediction RUN"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import EDL, hardware, seconds_of, timed

WRITE_INPUTS = """
import pathlib, sys, numpy, edl
from benchmarks.photo_simulator import simulate_photo
from PIL import Image
images, folder = edl.load_dataset().test.images.numpy(), pathlib.Path(sys.argv[1])
for count in (60_000, 600_000):
    numpy.save(folder / f"{count}.npy", numpy.tile(images, (count // len(images), 1, 1)))
Image.fromarray(images[0]).save(folder / "digit.png")
(folder / "photo.jpg").write_bytes(simulate_photo(images[0], numpy.random.default_rng(0), 4000))
"""


def throughput_against_bare_network(run: str) -> float:
    """Return the throughput of `predict` on arrays, as a share of the network's alone."""
    import torch

    import edl
    from edl.data.images import loaded, to_unit
    from edl.parallel import keep_freed_memory
    from edl.runs.model_files import open_classifier

    keep_freed_memory()
    images, predictor, member = loaded(edl.load_dataset().test.images), edl.load(run), open_classifier(run).member
    batches = to_unit(images).split(256)

    with torch.no_grad():
        return statistics.median(
            seconds_of(lambda: [member.read(batch) for batch in batches])
            / seconds_of(lambda: predictor.predict(images))
            for _ in range(7)
        )


def median_seconds(commands: list[list[str]]) -> list[float]:
    """Time the commands in turn, seven times over, so that a noisy moment falls on all alike."""
    rounds = [[timed(command).seconds for command in commands] for _ in range(7)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def time_first_answers(image: str) -> None:
    """Print how long the shipped models take to answer, beside the time that importing torch takes."""
    commands = {
        "import torch": [sys.executable, "-c", "import torch"],
        "edl predict digits": [*EDL, "predict", "digits", image],
        "edl read numbers": [*EDL, "read", "numbers", image],
    }
    medians = median_seconds(list(commands.values()))
    for title, seconds in zip(commands, medians, strict=True):
        print(f"{title}: {seconds:.2f} s, {seconds / medians[0]:.2f} times as long as the import")


def main() -> None:
    run = sys.argv[1]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", WRITE_INPUTS, folder], check=True)
        for count in (60_000, 600_000):
            cost = timed([*EDL, "predict", run, str(Path(folder, f"{count}.npy")), "--format", "csv"])
            print(f"{count:,} images: {cost.seconds:.1f} s, {cost.peak_megabytes:.0f} MB")
        exported = str(Path(folder, "model.onnx"))
        timed([*EDL, "export", run, "--onnx", exported])
        for name in ("digit.png", "photo.jpg"):
            commands = [[*EDL, "predict", model, str(Path(folder, name))] for model in (run, exported)]
            of_run, of_export = median_seconds(commands)
            print(f"{name}: {of_run:.2f} s from the run, {of_export:.2f} s from ONNX ({of_run / of_export:.1f}x)")
        time_first_answers(str(Path(folder, "digit.png")))
    print(f"Throughput on arrays: {throughput_against_bare_network(run):.0%} of the bare network's\n{hardware()}")


if __name__ == "__main__":
    main()
