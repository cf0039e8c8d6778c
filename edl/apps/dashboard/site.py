"""The files that the dashboard serves. They are a closed list in memory, so no path can lead outside it."""

from pathlib import Path

import labml_app

from edl.apps.dashboard.libraries import LIBRARIES, library_files

INDEX, BUNDLE, MENDING = "/index.html", "/js/bundle.min.js", "/js/mending.js"
# What mending.js cannot do from outside.
BUNDLE_EDITS = {
    "!function i(n,r,a){": "!function i(n,r,a){window.bundle={modules:n,load:o};",
    "this.remainingTime=120": "this.remainingTime=3",  # seconds between refreshes
    "return 5e3<(new": "return 1e3<(new",  # a refresh this soon after the last is ignored
}


def site_files() -> dict[str, bytes]:
    static = Path(labml_app.__file__).parent / "static"
    files = {
        f"/{path.relative_to(static).as_posix()}": path.read_bytes() for path in static.rglob("*") if path.is_file()
    }
    for library in LIBRARIES:
        served = library_files(library)
        files[INDEX] = files[INDEX].replace(library.page_address.encode(), next(iter(served)).encode())
        files |= served
    for old, new in BUNDLE_EDITS.items():
        files[BUNDLE] = files[BUNDLE].replace(old.encode(), new.encode())
    files[MENDING] = Path(__file__).with_name("mending.js").read_bytes()
    files[INDEX] = files[INDEX].replace(b"</head>", f'<script src="{MENDING}"></script></head>'.encode())
    return files
