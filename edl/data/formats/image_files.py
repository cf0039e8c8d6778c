"""Decode image files into plain images: upright, 8-bit grey or RGB, and no larger than is useful."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, UnidentifiedImageError

from edl.data.formats.blocks import Block
from edl.data.formats.pdf import Pdf, is_pdf
from edl.data.formats.pixels import spans_0_to_1, white_level_for
from edl.data.formats.streams import MAX_PIXELS, READ_ERRORS, Array, Pixels, peek
from edl.errors import UserError, import_optional

# Not Pillow's whole list: some of its formats start other programs.
FORMATS = ("PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
MAX_JPEG_PIXELS = 250_000_000  # higher than for other formats, as a JPEG can be decoded at 1/8 scale
MAX_PAGES = 10_000
PILLOW_ERRORS = (ValueError, SyntaxError, TypeError, KeyError, RuntimeError, OverflowError)  # for damaged files
WORKING_SIDE = 640  # pixels: the longer side of an image, once reduced
STRIP_SIDE = 96  # pixels: a long strip, such as a row of boxes, keeps that much of its shorter side
LONGEST_STRIP = 6 * WORKING_SIDE
ALPHA_SAMPLE_SIDE = 256  # pixels: the side of the sample from which a transparent image's background is chosen
LIGHT_INK = 160  # the grey level from which ink gets a black background, not a white one
FULL_SIDE = "edl_full_side"  # a key of an image's `info`: its longer side before it was reduced
MIN_PIXEL_ASPECT = 1.03  # a pixel whose sides have a smaller ratio counts as square
MAX_PIXEL_ASPECT = 4.5  # a larger ratio is beyond any fax's, so it is a mistake in the file

# TIFF and EXIF tags.
SUBFILE_TYPE = 254
PHOTOMETRIC = 262
ORIENTATION = 274
X_RESOLUTION, Y_RESOLUTION = 282, 283
THUMBNAIL = 0x1  # a flag of SUBFILE_TYPE
WHITE_IS_ZERO = 0  # a value of PHOTOMETRIC

# Warning filters are global to the process, so without a lock two threads would restore each other's.
_WARNING_FILTERS_LOCK = threading.RLock()


@dataclass
class DecodeSettings:
    """Settings shared by all images that are read together, so that a dark image stays darker than the others."""

    white: int = 0  # the white level of images of over 8 bits, or 0 if it is not known yet
    ground: str = ""  # the background colour for transparent images. If empty, one is chosen for each
    survey: Callable[[], int] = lambda: 0  # finds the white level of all the images; called only if it is needed
    side: int = WORKING_SIDE  # pixels: the longer side that an image is reduced to

    def in_8_bits(self, values: Array) -> Pixels:
        """Scale values of over 8 bits so that the white level becomes 255."""
        self.white = self.white or self.survey()
        scale = 255 / max(self.white, _white_level(values))
        return (values * scale).round().clip(0, 255).astype(np.uint8)


class ImagePage(NamedTuple):
    """One image of a file. Each page is decoded separately, so that a damaged one does not lose the others."""

    number: int | None  # counted from 0, and None in a single-page file
    decode: Callable[[], Image.Image]  # gives a plain image


@contextmanager
def open_pages(
    file: IO[bytes], decoding: DecodeSettings, note: Callable[[str], None] = lambda what: None, as_shown: bool = True
) -> Iterator[list[ImagePage]]:
    """Open an image, or the pages of a TIFF or a PDF. `note` is called for any content that is left out.

    `as_shown` gives each page as a viewer shows it, with a PDF form's fields filled in and a fax's pixels made square.
    """
    with ExitStack() as stack:
        if is_pdf(file):
            pdf = stack.enter_context(closing(Pdf(file, fills_forms=as_shown)))
            _check_pages(pdf.page_count)
            decoders = [partial(_pdf_page, pdf, number, decoding, as_shown) for number in range(pdf.page_count)]
            if pdf.attachment_count:
                note("attachments of PDFs")
        else:
            with _pillow_errors():
                image = _open(file, decoding.side)
                frames = _pages(image)
                if as_shown and image.format != "TIFF" and getattr(image, "is_animated", False):
                    note("animations, after their first frame")
            decoders = [partial(_frame, image, file, frame, decoding, as_shown) for frame in frames]
        yield [ImagePage(number if len(decoders) > 1 else None, decode) for number, decode in enumerate(decoders)]


def _pdf_page(pdf: Pdf, number: int, decoding: DecodeSettings, checks_scans: bool) -> Image.Image:
    if checks_scans:
        pdf.require_whole_images(number)
    return plain_image(pdf.render(number), decoding)


def _frame(
    image: Image.Image, file: IO[bytes], frame: int | UserError, decoding: DecodeSettings, makes_pixels_square: bool
) -> Image.Image:
    """Decode one frame as a plain image, or raise the error that stands in for a damaged frame."""
    if isinstance(frame, UserError):
        raise frame
    with _pillow_errors():
        image.seek(frame)
        aspect = _pixel_aspect(image) if makes_pixels_square else 1.0
        values = _high_depth_values(image, file)
        plain = image if values is None else Image.fromarray(decoding.in_8_bits(values))
        if values is not None and _tag(image, PHOTOMETRIC, 1) == WHITE_IS_ZERO:
            plain = ImageOps.invert(plain)  # Pillow does so itself for 8 bits
        return plain_image(plain, decoding, aspect)


def _pixel_aspect(image: Image.Image) -> float:
    """Return a pixel's height over its width, once the image is upright. It is about 2 in a fax of 204 × 98 dpi."""
    if image.format == "TIFF":  # a TIFF's `info` keeps an earlier page's values, so read the tags
        tags = getattr(image, "tag_v2", {})
        across, down = tags.get(X_RESOLUTION, 1), tags.get(Y_RESOLUTION, 1)
    else:
        across, down = image.info.get("dpi") or image.info.get("aspect") or (1, 1)
    try:
        aspect = float(across) / float(down)
    except (TypeError, ValueError, ZeroDivisionError):  # a mistyped tag says nothing
        return 1.0
    if not (aspect > 0 and MIN_PIXEL_ASPECT < max(aspect, 1 / aspect) < MAX_PIXEL_ASPECT):
        return 1.0
    is_on_its_side = image.getexif().get(ORIENTATION) in (5, 6, 7, 8)
    return 1 / aspect if is_on_its_side else aspect


def file_white_level(file: IO[bytes]) -> int:
    """Return the highest white level of a file's pages, or 0 for an 8-bit image, whose pixels are then not decoded."""
    white = 0
    with _pillow_errors():
        image = _open(file)
        frames = [frame for frame in _pages(image) if isinstance(frame, int)]
    for frame in frames:
        with suppress(UserError, *READ_ERRORS), _pillow_errors():  # a damaged page is reported when it is read
            image.seek(frame)
            values = _high_depth_values(image, file)
            if values is not None:
                white = max(white, _white_level(values))
    return white


@contextmanager
def _pillow_errors() -> Iterator[None]:
    """Turn Pillow's exceptions into messages for the user, and silence its warnings."""
    try:
        with _WARNING_FILTERS_LOCK, warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError:
        raise _too_large(MAX_PIXELS) from None
    except UnidentifiedImageError:
        raise UserError("it is not a known kind of image, array, table or archive. Save it as PNG or JPEG") from None
    except UserError:
        raise
    except PILLOW_ERRORS as error:
        raise UserError(f"it is damaged ({error}). Save it again") from None


def _too_large(limit: int) -> UserError:
    return UserError(f"it has over {limit // 10**6} million pixels, the limit for its format. Scale it down")


def _open(file: IO[bytes], side: int = WORKING_SIDE) -> Image.Image:
    """Open an image lazily. A JPEG is set to decode at the smallest scale that keeps `side` pixels."""
    start = peek(file, 12)
    if start.startswith(b"\xff\xd8"):
        photo = JpegImagePlugin.JpegImageFile(file)  # `Image.open` would refuse the largest phone photos
        if photo.width * photo.height > MAX_JPEG_PIXELS:
            raise _too_large(MAX_JPEG_PIXELS)
        photo.info[FULL_SIDE] = max(photo.size)
        photo.draft(None, (side, side))
        return photo
    if start[4:8] == b"ftyp" and start[8:11] != b"avi":
        import_optional("pillow_heif", "A HEIC photo", "formats").register_heif_opener()
        return Image.open(file, formats=(*FORMATS, "HEIF"))
    return Image.open(file, formats=FORMATS)


def _pages(image: Image.Image) -> list[int | UserError]:
    """Return a TIFF's frame numbers without its thumbnails, or any other image's first frame number.

    A frame whose header is damaged is listed as an error.
    """
    if image.format != "TIFF":
        return [image.tell()]
    pages: list[int | UserError] = []
    for frame in range(MAX_PAGES + 1):
        try:
            image.seek(frame)
        except EOFError:
            break
        except (*PILLOW_ERRORS, *READ_ERRORS) as error:
            pages.append(UserError(f"its header is damaged ({error}). Scan it again"))
            continue
        if not _tag(image, SUBFILE_TYPE, 0) & THUMBNAIL:
            pages.append(frame)
    else:
        _check_pages(MAX_PAGES + 1)
    if pages and isinstance(pages[-1], UserError):  # each header holds the offset of the next
        pages[-1] = UserError("its header is damaged or cut off, so any later pages are lost too. Copy the file again")
    return pages or [0]


def _check_pages(count: int) -> None:
    if count > MAX_PAGES:
        raise UserError(f"it has over {MAX_PAGES:,} pages, the limit. Split it")


def _upright(image: Image.Image) -> Image.Image:
    """Return a copy that is rotated as its EXIF orientation says.

    Pillow rewrites all of the EXIF as it rotates, and fails on any mistyped tag, so it is given only the orientation.
    """
    image.load()  # this already rotates a TIFF
    stripped = image.copy()
    stripped.info = {key: value for key, value in image.info.items() if key == "transparency"}
    stripped.getexif()[ORIENTATION] = image.getexif().get(ORIENTATION, 1)
    ImageOps.exif_transpose(stripped, in_place=True)
    return stripped


def _tag(image: Image.Image, number: int, default: int) -> int:
    return int(getattr(image, "tag_v2", {}).get(number, default))


def _high_depth_values(image: Image.Image, file: IO[bytes]) -> Array | None:
    """Return the upright pixel values of an image of over 8 bits per channel, and None for any other."""
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(MAX_PIXELS)
    if image.mode.startswith("I"):
        return np.asarray(_upright(image))
    tiles = list(getattr(image, "tile", []))
    is_16_bit_colour = bool(tiles) and image.mode == "RGB" and ";16" in str(tiles[0][3])
    if not (is_16_bit_colour and image.format in ("PNG", "TIFF")):
        return None
    # Pillow keeps only the high byte of 16-bit colour. Given the opposite byte order, it keeps the low one.
    file.seek(0)
    swapped: Any = _open(file)
    swapped.seek(image.tell())
    swapped.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in swapped.tile]
    low = np.asarray(_upright(swapped), np.uint16)
    high = np.asarray(_upright(image), np.uint16)
    return high << 8 | low


def _other_byte_order(arguments: Any) -> Any:
    """Swap the byte order in the raw mode of a Pillow tile's arguments, as from RGB;16B to RGB;16L."""
    if isinstance(arguments, tuple):
        return (_other_byte_order(arguments[0]), *arguments[1:])
    return arguments[:-1] + ("L" if arguments.endswith("B") else "B")


def _white_level(values: Array) -> int:
    """Return the white level of these values. If all are multiples of 257, they are 8 bits stretched to 16."""
    peak = float(values.max())
    is_stretched = peak > 0 and not (values.astype(np.int64) % 257).any()
    return max(white_level_for(peak), 0xFFFF) if is_stretched else white_level_for(peak)


def plain_image(image: Image.Image, decoding: DecodeSettings | None = None, aspect: float | None = None) -> Image.Image:
    """Return the image upright, in 8-bit mode L or RGB, opaque, with square pixels, and no larger than is useful.

    `aspect` is a pixel's height over its width. By default it comes from the image's resolution.
    """
    decoding = decoding or DecodeSettings()
    aspect = aspect or _pixel_aspect(image)
    full_side = image.info.get(FULL_SIDE, max(image.size))
    image = _upright(image)
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        if image.mode == "F" and spans_0_to_1(values):  # these ignore the shared white level
            image = Image.fromarray(DecodeSettings().in_8_bits(255 * values.clip(0, 1)))
        else:
            image = Image.fromarray(decoding.in_8_bits(values))
    if image.has_transparency_data:
        image = _without_transparency(image.convert("RGBA"), decoding.ground)
    image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    if aspect != 1:
        reduction = full_side / max(image.size)
        size = round(image.width * max(1 / aspect, 1)), round(image.height * max(aspect, 1))
        image = image.resize(size, Image.Resampling.BILINEAR)
        full_side = round(reduction * max(size))
    strip_length = min(STRIP_SIDE * max(image.size) // min(image.size), LONGEST_STRIP)
    side = max(decoding.side, strip_length)
    image.thumbnail((side, side), Image.Resampling.BILINEAR)
    image.info[FULL_SIDE] = full_side
    return image


def image_block(name: str, image: Image.Image, page: int | None = None) -> Block:
    """Wrap a result of `plain_image` in a block. `name` is the name of its file."""
    origin = name if page is None else f"{name}[{page}]"
    return Block(origin, np.asarray(image)[None], scale=image.info[FULL_SIDE] / max(image.size), page=page)


def page_title(name: str, page: int | None) -> str:
    """Return a page's name for messages, in which pages count from 1."""
    return name if page is None else f"{name}, page {page + 1}"


def plain_images(block: Block, decoding: DecodeSettings) -> Iterator[Image.Image]:
    """Yield a block's images as plain PIL images."""
    return (plain_image(Image.fromarray(image), decoding) for image in block.images)


def _without_transparency(image: Image.Image, background: str) -> Image.Image:
    """Flatten an RGBA image onto `background`, or if that is empty, onto a colour that suits the image."""
    if background:
        return Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    size = min(image.width, ALPHA_SAMPLE_SIDE), min(image.height, ALPHA_SAMPLE_SIDE)
    pixels = np.asarray(image.resize(size, Image.Resampling.NEAREST)).reshape(-1, 4)
    alpha = pixels[:, 3]
    if alpha.min() == 255 or not alpha.any():
        return image.convert("RGB")
    opaque = pixels[alpha > alpha.max() // 2, :3]
    if not np.ptp(opaque, axis=0).any():
        # One colour throughout: the drawing is all in the alpha channel.
        return image.getchannel("A")
    colour = np.median(opaque, axis=0)
    if len(opaque) < len(pixels) / 2:
        # The opaque minority is the ink, so it needs a background that contrasts with it.
        colour = np.full(3, 255 if colour.mean() < LIGHT_INK else 0)
    return Image.alpha_composite(Image.new("RGBA", image.size, tuple(map(int, colour))), image)


def png_of(pixels: Pixels, compress_level: int = 1) -> bytes:
    """Encode an image as PNG: quickly, unless a `compress_level` up to 9 asks for a smaller file."""
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=compress_level)
    return content.getvalue()
