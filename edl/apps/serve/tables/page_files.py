"""Where pages under review are kept. None stays in memory.

    labelled/.tables/FILE-NUMBER-PAGE.json    a `ReviewPage` that has been edited, named by its two checksums
    labelled/.tables/check.json               the random sample of answers, if one has been drawn

A page that nobody has edited is kept only in the server's scratch folder, so that a better model reads it afresh.
"""

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Generic, TypeVar
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from edl.apps.serve.tables.check import Check
from edl.apps.serve.tables.pages import ReviewPage
from edl.data.formats.entries import REVIEW_PAGES
from edl.data.formats.reviews import KEY_LENGTH
from edl.files import make_folder, write_atomically
from edl.migrations import VERSIONS, check_version

Content = TypeVar("Content", bound=BaseModel)


class Versioned(BaseModel):
    format_version: int


class StoredFile(Versioned, Generic[Content]):
    content: Content


class PageFiles:
    def __init__(self, labelled: Path, scratch: Path, report_loss: Callable[[str], None]) -> None:
        self.folder, self.scratch, self.report_loss = labelled / REVIEW_PAGES, scratch, report_loss

    def earlier(self, page: ReviewPage) -> tuple[str, ReviewPage | None]:
        """Return a page's name, and what is stored of it. Its file identifies it too, if its pixels change."""
        of_file, of_pixels = f"{page.file_checksum[:KEY_LENGTH]}-{page.number}", page.page_checksum[:KEY_LENGTH]
        for path in chain(self.folder.glob(f"*-{of_pixels}.json"), self.folder.glob(f"{of_file}-*.json")):
            lost = "Its inserted and removed rows and columns are lost. Its entries are intact"
            stored = self._checked(path, StoredFile[ReviewPage], lost)
            if stored:
                return path.stem, stored
        return f"{of_file}-{of_pixels}", None

    def read(self, name: str) -> ReviewPage:
        folder = self.folder if self.is_stored(name) else self.scratch
        return StoredFile[ReviewPage].model_validate_json((folder / f"{name}.json").read_bytes()).content

    def write(self, name: str, page: ReviewPage, must_last: bool) -> None:
        folder = make_folder(self.folder) if must_last or self.is_stored(name) else self.scratch
        _write(folder / f"{name}.json", page)

    def is_stored(self, name: str) -> bool:
        return (self.folder / f"{name}.json").exists()

    def read_check(self) -> Check | None:
        path = self.folder / "check.json"
        return self._checked(path, StoredFile[Check], "Draw a new sample") if path.exists() else None

    def write_check(self, check: Check) -> None:
        _write(make_folder(self.folder) / "check.json", check)

    def _checked(self, path: Path, kind: type[StoredFile[Content]], consequence: str) -> Content | None:
        """Read a file from an earlier session. Set it aside if it is damaged, and refuse one from a later release."""
        content = path.read_bytes()
        try:
            check_version("review_page", path, Versioned.model_validate_json(content).format_version)
            return kind.model_validate_json(content).content
        except ValidationError:
            path.rename(f"{path}.{uuid4().hex[:8]}.damaged")
            self.report_loss(f"{path} is damaged. {consequence}. It is kept, with .damaged added to its name.")
            return None


def _write(path: Path, content: BaseModel) -> None:
    body = content.model_dump_json(exclude_defaults=True)
    write_atomically(path, f'{{"format_version": {VERSIONS["review_page"]}, "content": {body}}}\n')
