"""Render a PDF's pages as images."""

import codecs
import io
import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

from PIL import Image, JpegImagePlugin

from edl.data.formats.entries import library_errors
from edl.data.formats.streams import peek
from edl.errors import UserError

DOTS_PER_POINT = 200 / 72  # pages are rendered at 200 dpi
LONGEST_SIDE = 4000  # pixels: a larger page is rendered at a lower resolution
HEADER_BYTES = 1024  # viewers accept blank lines before the header, up to here
SPARE_BYTES = 1024  # how much padding a PDF writer may add after an image's raw pixels

# PDFium is not thread-safe, even across documents. So every call holds this lock, and every object is closed under it
# rather than left to the garbage collector.
_PDFIUM_LOCK = threading.RLock()


def is_pdf(file: IO[bytes]) -> bool:
    return peek(file, HEADER_BYTES).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"%PDF")


class Pdf:
    """An open document. With `fills_forms`, its pages show what was typed into their fields."""

    def __init__(self, file: IO[bytes], fills_forms: bool = True) -> None:
        import pypdfium2
        from pypdfium2 import raw

        source = file if isinstance(file, io.BufferedReader) else file.read()  # in an archive, seeking is slow
        with _PDFIUM_LOCK, library_errors():
            try:
                self._document = pypdfium2.PdfDocument(source)
            except pypdfium2.PdfiumError as error:
                if getattr(error, "err_code", None) in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                    raise UserError("it is protected by a password. Open it, and save a copy without one") from None
                raise
            if fills_forms and self._document.get_formtype() == raw.FORMTYPE_XFA_FULL:
                self.close()
                raise UserError("it is an XFA form, which only Adobe's programs draw. Print it to a plain PDF there")
            if fills_forms and self._document.init_forms():
                raw.FPDF_RemoveFormFieldHighlight(self._document.formenv)
            self.page_count: int = len(self._document)
            self.attachment_count: int = self._document.count_attachments()

    def close(self) -> None:
        with _PDFIUM_LOCK:
            self._document.close()

    def render(self, number: int) -> Image.Image:
        with self._page(number) as page:
            scale = min(DOTS_PER_POINT, LONGEST_SIDE / max(*page.get_size(), 1))
            with closing(page.render(scale=scale)) as bitmap:
                image: Image.Image = bitmap.to_pil().copy()
        return image

    def require_whole_images(self, number: int) -> None:
        """Refuse a page whose scan is truncated, which PDFium would silently render blank or in part."""
        with self._page(number) as page:
            for image in _images_on(page):
                filters = image.get_filters(skip_simple=True)
                content = bytes(image.get_data(decode_simple=True))
                if filters == ["DCTDecode"]:
                    jpeg = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
                    jpeg.draft(None, (1, 1))  # decodes at an eighth of its size
                    jpeg.load()
                elif not filters and _is_truncated(len(content), *image.get_px_size()):
                    raise OSError("its scan is cut short")

    def is_scan(self) -> bool:
        """Return whether images cover most of the first page, as in a scan and unlike a text document."""
        with self._page(0) as page:
            boxes = [image.get_bounds() for image in _images_on(page)]
            covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
            return bool(covered > page.get_width() * page.get_height() / 2)

    @contextmanager
    def _page(self, number: int) -> Iterator[Any]:
        with _PDFIUM_LOCK, library_errors(), closing(self._document[number]) as page:
            yield page


def _is_truncated(size: int, width: int, height: int) -> bool:
    """Return whether `size` bytes of raw pixels match this image at none of the usual bit depths."""
    whole_sizes = [height * math.ceil(width * bits / 8) for bits in (1, 2, 4, 8, 16, 24, 32, 48, 64)]
    return not any(whole <= size <= whole + SPARE_BYTES + height for whole in whole_sizes)


def _images_on(page: Any) -> list[Any]:
    from pypdfium2 import raw

    return list(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
