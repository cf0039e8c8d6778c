"""A PDF's pages as pictures."""

from collections.abc import Iterator
from io import BufferedReader
from typing import IO

from PIL import Image

from edl.formats.entries import library_errors

DOTS_PER_POINT, LONGEST_SIDE = 200 / 72, 4000  # 200 dpi, up to so many pixels


def pdf_pages(file: IO[bytes]) -> tuple[int, Iterator[Image.Image]]:
    """How many there are, and each in turn."""
    from pypdfium2 import PdfDocument

    def pages() -> Iterator[Image.Image]:
        for page in document:
            yield page.render(scale=min(DOTS_PER_POINT, LONGEST_SIDE / max(*page.get_size(), 1))).to_pil().copy()
            page.close()

    with library_errors():  # in an archive, seeking is slow
        document = PdfDocument(file if isinstance(file, BufferedReader) else file.read())
    return len(document), pages()


def is_scan(file: IO[bytes]) -> bool:
    """Rather than a manual: a picture covers most of its first page."""
    from pypdfium2 import PdfDocument, raw

    with library_errors():
        page = PdfDocument(file.read())[0]
        boxes = [image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
        covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
        return bool(covered > page.get_width() * page.get_height() / 2)
