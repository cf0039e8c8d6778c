"""A file, on disk or in an archive, and which kind it is."""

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

# In a folder of classes that a review fills: the file that marks it as one, and the folder of its decisions.
REVIEW_RECORD, REVIEW_DECISIONS = ".review.json", ".review"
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
# For a name that tells nothing.
SIGNATURES = {
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8|II[*+]\0|MM\0[*+]|RIFF....WEBP|....ftyp(hei|mif|avi)|BM....\0{4}|P[1-6]\s"
    rb"|%PDF-",
    "array": rb"\x93NUMPY|\0\0[\x08-\x0e][\x03\x04]",
    "parquet": rb"PAR1",
    "archive": rb"PK\x03\x04|.{257}ustar",
}
SIGNATURE_BYTES = 262  # to the end of tar's
MOST_NAMED = 100  # of the files that are skipped for one reason


class UnreadableError(UserError):
    """A file, or a page or row of one, that gave no image."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"Cannot read {name}: {cause}.")
        self.name, self.cause = name, cause

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.name, self.cause)


@dataclass(frozen=True, eq=False)
class FileEntry:
    name: str  # as it is shown
    parts: tuple[str, ...]  # its path below the folder or archive that was given
    size: int
    opener: Callable[[], IO[bytes]]
    path: Path | None = None  # unless it is in an archive

    @property
    def folders(self) -> tuple[str, ...]:
        return self.parts[:-1]

    @property
    def filename(self) -> str:
        return self.parts[-1]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.filename.lower().removesuffix(".gz")).suffix

    @cached_property
    def kind(self) -> str:
        if self.suffix in KINDS:
            return KINDS[self.suffix]
        if re.search("idx[13]", self.filename.lower()):
            return "array"
        start = b""
        with suppress(UserError, *READ_ERRORS), self.open() as file:
            start = file.read(SIGNATURE_BYTES)
        return next((kind for kind, signature in SIGNATURES.items() if re.match(signature, start, re.DOTALL)), "other")

    def checksum(self) -> str:
        with reading(self.name), self.opener() as file:
            return checksum_of(file)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.opener() as file:
            yield unpacked(file)


@dataclass
class SkippedFiles:
    """What was passed over, by the reason."""

    names: dict[str, list[str]] = field(default_factory=dict)

    def add(self, reason: str, name: str) -> None:
        self.names.setdefault(reason, []).append(name)

    def line(self, most_named: int = MOST_NAMED) -> str:
        parts = [f"{len(names):,} {reason} ({first_few(names, most_named)})" for reason, names in self.names.items()]
        return f"Skipped: {'; '.join(parts)}." if parts else ""

    def tell(self) -> None:
        if self.names:
            say(printable(self.line()))


def first_few(names: Collection[str], count: int) -> str:
    shown = ", ".join(list(names)[:count])
    return f"{shown}, …" if len(names) > count else shown


def has_image_suffix(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(tuple(SUFFIXES["image"].split()))


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Give any failure to read the name of what was being read."""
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
    """For a format's library, which may raise anything at a damaged file."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise OSError(str(error).partition("\n")[0] or type(error).__name__) from None
