"""The three front-end libraries that labml-app's page needs, fetched once from pinned npm packages."""

import base64
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from edl.console import say
from edl.download import download, without_password
from edl.errors import RunError
from edl.files import cache_folder, make_folder, write_atomically

PUBLIC_REGISTRY = "https://registry.npmjs.org/"
MAX_PACKAGE_BYTES = 20 << 20


@dataclass(frozen=True)
class Library:
    package: str
    version: str
    sha512: str
    page_address: str  # the CDN URL in labml-app's page
    files: tuple[str, ...]  # to serve from the package; the first replaces `page_address`

    @property
    def name(self) -> str:
        return f"{self.package.rpartition('/')[2]}-{self.version}"

    def matches(self, package: bytes) -> bool:
        return hashlib.sha512(package).digest() == base64.b64decode(self.sha512)


LIBRARIES = (
    Library(
        "d3",
        "6.7.0",
        "hNHRhe+yCDLUG6Q2LwvR/WdNFPOJQ5VWqsJcwIYVeI401+d2/rrCjxSXkiAdIlpx7/73eApFB4Olsmh3YN7a6g==",
        "https://d3js.org/d3.v6.min.js",
        ("dist/d3.min.js",),
    ),
    Library(
        "bootstrap",
        "5.0.0-beta2",
        "e+uPbPHqTQWKyCX435uVlOmgH9tUt0xtjvyOC7knhKgOS643BrQKuTo+KecGpPV7qlmOyZgCfaM4xxPWtDEN/g==",
        "https://cdn.jsdelivr.net/npm/bootstrap@5.0.0-beta2/dist/css/bootstrap.min.css",
        ("dist/css/bootstrap.min.css",),
    ),
    Library(
        "@fortawesome/fontawesome-free",
        "5.9.0",
        "g795BBEzM/Hq2SYNPm/NQTIp3IWd4eXSH0ds87Na2jnrAUFX3wkyZAI4Gwj9DOaWMuz2/01i8oWI7P7T/XLkhg==",
        "https://cdnjs.cloudflare.com/ajax/libs/font-awesome/5.9.0/css/all.css",
        ("css/all.css", *(f"webfonts/fa-{face}.woff2" for face in ("solid-900", "regular-400", "brands-400"))),
    ),
)


def package_of(library: Library) -> bytes:
    """Return a library's npm tarball, from the cache or else the registry. Its hash is checked on every use."""
    path = make_folder(cache_folder() / "dashboard" / "libraries") / f"{library.name}.tgz"
    if path.exists() and library.matches(path.read_bytes()):
        return path.read_bytes()
    settings = _npm_settings()
    scope = library.package.rpartition("/")[0]
    registry = (settings.get(f"{scope}:registry") or settings.get("registry") or PUBLIC_REGISTRY).rstrip("/")
    token = settings.get(f"//{registry.partition('//')[2]}/:_authtoken".lower())
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    url = f"{registry}/{library.package}/-/{library.name}.tgz"
    say(f"Fetching {library.name} for the dashboard's page, once")
    try:
        content = download(url, MAX_PACKAGE_BYTES, headers)
        if not library.matches(content):
            raise OSError("its hash is not the pinned one")
    except OSError as error:
        raise RunError(
            f"Cannot fetch {without_password(url)} ({error}). Set npm_config_registry to a registry that this "
            f"machine reaches, or put that file in {path.parent}."
        ) from None
    write_atomically(path, content)
    return content


def _npm_settings() -> dict[str, str]:
    """Read npm's settings in its own order: the user's .npmrc, then this folder's, then the environment."""
    variables = {key.lower(): value for key, value in os.environ.items()}
    settings = {}
    for path in (Path(variables.get("npm_config_userconfig", "~/.npmrc")).expanduser(), Path(".npmrc")):
        if path.is_file():
            for line in path.read_text("utf-8-sig", errors="replace").splitlines():
                key, _, value = line.partition("=")
                settings[key.strip().lower()] = os.path.expandvars(value.strip().strip("\"'"))
    for key, value in variables.items():
        if key.startswith("npm_config_"):
            settings[key.removeprefix("npm_config_")] = value
    return settings
