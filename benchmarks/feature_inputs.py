"""Write the inputs of benchmarks.features: python -m benchmarks.feature_inputs FOLDER SCRATCH

This is a process of its own, because a child's peak memory starts at its parent's.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import edl
from benchmarks.features import SIZES
from benchmarks.real_sets import images_in, with_csv_labels
from edl.data.images import loaded


def save_some(images: dict[str, Image.Image], count: int, folder: Path) -> None:
    """Save `count` images under their names, spread evenly over all of them."""
    names = list(images)
    for place in range(count):
        name = names[place * len(names) // count]
        path = folder.joinpath(*Path(name).parts[-2:])  # keeps the class's folder, but not train/ or test/
        path.parent.mkdir(parents=True, exist_ok=True)
        images[name].save(path)


def main() -> None:
    real, scratch = map(Path, sys.argv[1:])
    digits = edl.load_dataset().test
    images, labels = loaded(digits.images).numpy(), digits.labels.numpy()
    for seed in (0, 1):
        edl.train({"seed": seed}, config="fast", out=scratch / f"run{seed}")

    cheques, amounts = with_csv_labels(real / "cheque_amounts.zip")
    for factor in (1, 10):
        folder, count = scratch / str(factor), {kind: factor * size for kind, size in SIZES.items()}
        folder.mkdir()
        np.savez(folder / "images.npz", images=images[: count["images"]], labels=labels[: count["images"]])
        for kind, archive in (("scans", "swiss_digits"), ("photos", "flowers"), ("pages", "sudoku_pages")):
            save_some(images_in(real / f"{archive}.zip"), count[kind], folder / kind)
        names = [f"{place}.png" for place in range(count["cheques"])]
        save_some(dict(zip(names, cheques, strict=False)), len(names), folder / "cheques")
        lines = [f"{name},{amount}\n" for name, amount in zip(names, amounts, strict=False)]
        (folder / "cheques" / "labels.csv").write_text("".join(["file,label\n", *lines]))
        for place in range(count["runs"]):
            config = shutil.copytree(scratch / "run0", folder / "runs" / str(place)) / "config.yaml"
            # Copies with the same seed would be compared only once.
            config.write_text(config.read_text().replace("seed: 0", f"seed: {place}"))


if __name__ == "__main__":
    main()
