"""A file on disk or in an archive, its kind, and the errors of reading it."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from edl.console import say
from edl.data.formats.streams import READ_ERRORS, unpacked
from edl.errors import UserError, printable
from edl.files import checksum_of

REVIEW_RECORD = ".review.json"  # the file that marks a folder of classes as the output of a review
REVIEW_DECISIONS = ".review"  # the subfolder that holds the review's decisions
REVIEW_PAGES = ".tables"  # and the one that holds the edited pages of a table's review
SUFFIXES = {
    "image": ".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .avif .heic .heif .pgm .ppm .pbm .pdf",
    "array": ".npy .npz .idx .h5 .hdf5 .mat",
    "table": ".csv .tsv .txt",
    "records": ".json .jsonl .ndjson .xlsx",
    "parquet": ".parquet .pq",
    "archive": ".zip .tar .tgz .bz2 .tbz2 .xz .txz",
    "other": ".md .html .log .yaml .yml .xml .py .ipynb .db .ini .docx .pptx .safetensors .onnx",
}
KINDS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes.split()}
# How each kind of file starts, for a file whose suffix is unknown.
SIGNATURES = {
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8|II[*+]\0|MM\0[*+]|RIFF....WEBP|....ftyp(hei|mif|avi)|BM....\0{4}|P[1-6]\s"
    rb"|%PDF-",
    "array": rb"\x93NUMPY|\0\0[\x08-\x0e][\x03\x04]",
    "parquet": rb"PAR1",
    "archive": rb"PK\x03\x04|.{257}ustar",
}
SIGNATURE_BYTES = 262  # enough to reach the end of tar's signature
MAX_NAMED = 100  # skipped files listed for each reason


class UnreadableError(UserError):
    """Raised when a file, or one of its pages or rows, yields no image."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"Cannot read {name}: {cause}.")
        self.name = name
        self.cause = cause

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.name, self.cause)


@dataclass(frozen=True, eq=False)
class FileEntry:
    """A file on disk or in an archive."""

    name: str  # as shown in messages and results
    parts: tuple[str, ...]  # its path below the folder or archive that was given
    size: int
    opener: Callable[[], IO[bytes]]
    path: Path | None = None  # None for a member of an archive

    @property
    def folders(self) -> tuple[str, ...]:
        return self.parts[:-1]

    @property
    def filename(self) -> str:
        return self.parts[-1]

    @property
    def suffix(self) -> str:
        """The lower-case suffix, ignoring a final .gz."""
        return PurePosixPath(self.filename.lower().removesuffix(".gz")).suffix

    @cached_property
    def kind(self) -> str:
        """A key of `SUFFIXES`, found from the file's name or else from its first bytes."""
        if self.suffix in KINDS:
            return KINDS[self.suffix]
        if re.search("idx[13]", self.filename.lower()):
            return "array"
        start = b""
        with suppress(UserError, *READ_ERRORS), self.open() as file:
            start = file.read(SIGNATURE_BYTES)
        for kind, signature in SIGNATURES.items():
            if re.match(signature, start, re.DOTALL):
                return kind
        return "other"

    def checksum(self) -> str:
        with reading(self.name), self.opener() as file:
            return checksum_of(file)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file, decompressing it if it is gzip."""
        with self.opener() as file:
            yield unpacked(file)


@dataclass
class SkippedFiles:
    """The names of what was skipped, grouped by reason."""

    names: dict[str, list[str]] = field(default_factory=dict)

    def add(self, reason: str, name: str) -> None:
        self.names.setdefault(reason, []).append(name)

    def line(self, max_named: int = MAX_NAMED) -> str:
        """Return a one-line summary, or "" if nothing was skipped."""
        parts = [f"{len(names):,} {reason} ({first_few(names, max_named)})" for reason, names in self.names.items()]
        return f"Skipped: {'; '.join(parts)}." if parts else ""

    def tell(self) -> None:
        if self.names:
            say(printable(self.line()))


def first_few(names: Collection[str], count: int) -> str:
    """Join the first `count` names with commas, and add an ellipsis if there are more."""
    shown = ", ".join(list(names)[:count])
    return f"{shown}, …" if len(names) > count else shown


def has_image_suffix(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(tuple(SUFFIXES["image"].split()))


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn any failure to read into an `UnreadableError` that names what was being read."""
    try:
        yield
    except UnreadableError:
        raise
    except UserError as error:
        raise UnreadableError(name, str(error)) from None
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise UnreadableError(name, f"{error.strerror}. Check the path") from None
    except READ_ERRORS as error:
        raise UnreadableError(name, f"it is damaged or truncated ({error}). Copy it again") from None


@contextmanager
def library_errors() -> Iterator[None]:
    """Turn any exception from a format's library into an `OSError`. A damaged file can make one raise anything."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise OSError(str(error).partition("\n")[0] or type(error).__name__) from None
