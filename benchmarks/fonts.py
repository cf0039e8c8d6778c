"""Download the open fonts that `numbers` was trained with, from the npm registry: python -m benchmarks.fonts FOLDER

Train with them by: edl train --config numbers fonts=FOLDER
"""

import io
import re
import sys
import tarfile
from pathlib import Path

import yaml

from edl.apps.dashboard.libraries import PUBLIC_REGISTRY
from edl.download import download

VERSION = "5.3.0"
MAX_PACKAGE_BYTES = 50 << 20
# The files to keep, by subset of characters, weight and style.
WANTED = {
    "print": r"-latin-(400|700)-normal\.woff$",
    "handwriting": r"-latin-400-normal\.woff$",
    "foreign": r"-(arabic|bengali|devanagari|gujarati|myanmar|thai)-400-normal\.woff$",
}


def package(name: str) -> bytes:
    return download(f"{PUBLIC_REGISTRY}@fontsource/{name}/-/{name}-{VERSION}.tgz", MAX_PACKAGE_BYTES)


def main() -> None:
    for kind, names in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text()).items():
        folder = Path(sys.argv[1], kind)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names.split():
            with tarfile.open(fileobj=io.BytesIO(package(name))) as archive:
                for member in archive:
                    content = archive.extractfile(member) if re.search(WANTED[kind], member.name) else None
                    if content:
                        (folder / Path(member.name).name).write_bytes(content.read())


if __name__ == "__main__":
    main()
