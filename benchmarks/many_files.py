"""Prediction's time and memory from 1,000 to 10,000 files: python -m benchmarks.many_files RUN"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import EDL, hardware, timed

WRITE_IMAGES = """
import sys, edl
from PIL import Image
for number, image in enumerate(edl.load_dataset().test.images[: int(sys.argv[2])].numpy()):
    Image.fromarray(image).save(f"{sys.argv[1]}/{number}.png")
"""


def main() -> None:
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "set")
            folder.mkdir()
            subprocess.run([sys.executable, "-c", WRITE_IMAGES, folder, str(count)], check=True)
            for path in (str(folder), *(shutil.make_archive(str(folder), kind, folder) for kind in ("zip", "gztar"))):
                cost = timed([*EDL, "predict", sys.argv[1], path, "--format", "csv"])
                print(f"{count:,} files in {Path(path).name}: {cost.seconds:.1f} s, {cost.peak_megabytes:.0f} MB")
    print(hardware())


if __name__ == "__main__":
    main()
