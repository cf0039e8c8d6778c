"""The files that the dashboard serves. They are a fixed set in memory, so no request can reach another file."""

import io
import tarfile
from pathlib import Path

import labml_app

from edl.apps.dashboard.libraries import LIBRARIES, package_of

INDEX = "/index.html"
BUNDLE = "/js/bundle.min.js"
FIXES = "/js/fixes.js"
# Text replacements in labml-app's bundle, for what fixes.js cannot patch at run time.
BUNDLE_EDITS = {
    "!function i(n,r,a){": "!function i(n,r,a){window.bundle={modules:n,load:o};",
    "this.remainingTime=120": "this.remainingTime=3",  # seconds between refreshes
    "return 5e3<(new": "return 1e3<(new",  # a refresh this soon after the last is ignored
}


def site_files() -> dict[str, bytes]:
    """Return the content of each URL path: labml-app's page with our fixes, and local copies of its libraries."""
    static = Path(labml_app.__file__).parent / "static"
    files = {
        f"/{path.relative_to(static).as_posix()}": path.read_bytes() for path in static.rglob("*") if path.is_file()
    }
    for library in LIBRARIES:
        folder = f"/vendor/{library.name}"
        with tarfile.open(fileobj=io.BytesIO(package_of(library))) as archive:
            for name in library.files:
                member = archive.extractfile(f"package/{name}")
                files[f"{folder}/{name}"] = member.read() if member else b""
        files[INDEX] = files[INDEX].replace(library.page_address.encode(), f"{folder}/{library.files[0]}".encode())
    for old, new in BUNDLE_EDITS.items():
        files[BUNDLE] = files[BUNDLE].replace(old.encode(), new.encode())
    files[FIXES] = Path(__file__).with_name("fixes.js").read_bytes()
    files[INDEX] = files[INDEX].replace(b"</head>", f'<script src="{FIXES}"></script></head>'.encode())
    return files
