"""The files that the dashboard serves. They are a closed list in memory, so no path can lead outside it."""

from pathlib import Path

import labml_app

from edl.web.dashboard.libraries import LIBRARIES, library_files

INDEX = "/index.html"
BUNDLE = "/js/bundle.min.js"
REFRESH_SECONDS = 3
# The page would refresh every 120 s, and ignore a refresh within 5 s of the last.
BUNDLE_EDITS = {"this.remainingTime=120": f"this.remainingTime={REFRESH_SECONDS}", "return 5e3<(new": "return 1e3<(new"}
# With this the browser itself refuses any other host, and any script that a run's text might smuggle in.
CONTENT_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"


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
    return files
