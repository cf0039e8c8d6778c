"""Image files, as plain upright grey or RGB images."""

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
from edl.data.formats.pixels import spans_0_to_1, white_for
from edl.data.formats.streams import MAX_PIXELS, READ_ERRORS, Array, Pixels, peek
from edl.errors import UserError, imported

# Not Pillow's whole list: some of its formats start other programs.
FORMATS = ("PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
MAX_JPEG_PIXELS = 250_000_000  # it decodes at up to an eighth of its size
MOST_PAGES = 10_000
PILLOW_ERRORS = (ValueError, SyntaxError, TypeError, KeyError, RuntimeError, OverflowError)  # at a damaged file
WORKING_SIDE = 640  # pixels: the longer side of an image, once reduced
STRIP_SIDE = 96  # pixels: a long strip, such as a row of boxes, keeps that much of its shorter side
LONGEST_STRIP = 6 * WORKING_SIDE
ALPHA_SAMPLE_SIDE = 256  # pixels that are looked at to choose a ground for a transparent image
LIGHT_INK = 160  # the level from which ink gets a black ground, not a white one
FULL_SIDE = "edl_full_side"  # in an image's info: its longer side before it was reduced
SUBFILE_TYPE, THUMBNAIL = 254, 0x1  # a TIFF's tag, and one of its flags
PHOTOMETRIC, WHITE_IS_ZERO = 262, 0  # another, and one of its values
ORIENTATION, X_RESOLUTION, Y_RESOLUTION = 274, 282, 283
NEARLY_SQUARE, MOST_OBLONG = 1.03, 4.5  # ratios of a pixel's sides. One beyond any fax's is a mistake in the file

_WARNING_FILTERS = threading.RLock()  # they are the whole process's, so two threads would restore each other's


@dataclass
class DecodeSettings:
    """One for all images that are read together, so that dark stays dark."""

    white: int = 0  # in images of over 8 bits
    ground: str = ""  # the colour behind transparent ones; otherwise one that suits each
    survey: Callable[[], int] = lambda: 0  # finds the white among all of them; asked only if it is needed
    side: int = WORKING_SIDE

    def in_8_bits(self, values: Array) -> Pixels:
        self.white = self.white or self.survey()
        scale = 255 / max(self.white, _white_of(values))
        return (values * scale).round().clip(0, 255).astype(np.uint8)


class ImagePage(NamedTuple):
    """One image of a file. Each is decoded on its own, so that a damaged one does not take the others with it."""

    number: int | None  # counted from 0, and None in a file of one
    decode: Callable[[], Image.Image]  # gives a plain image


@contextmanager
def open_pages(
    file: IO[bytes], decoding: DecodeSettings, note: Callable[[str], None] = lambda what: None, as_shown: bool = True
) -> Iterator[list[ImagePage]]:
    """Open an image, or the pages of a TIFF or a PDF. `note` is told of any content that is not among them.

    `as_shown` gives each page as a viewer shows it, with a form's fields filled in and a fax's pixels made square.
    """
    with ExitStack() as stack:
        if is_pdf(file):
            pdf = stack.enter_context(closing(Pdf(file, fills_forms=as_shown)))
            _check_pages(pdf.page_count)
            decoders = [partial(_pdf_page, pdf, number, decoding, as_shown) for number in range(pdf.page_count)]
            if pdf.attachment_count:
                note("attachments of PDFs")
        else:
            with _explained():
                image = _open(file, decoding.side)
                frames = _pages(image)
                if as_shown and image.format != "TIFF" and getattr(image, "is_animated", False):
                    note("animations, after their first frame")
            decoders = [partial(_frame, image, file, frame, decoding, as_shown) for frame in frames]
        yield [ImagePage(number if len(decoders) > 1 else None, decode) for number, decode in enumerate(decoders)]


def _pdf_page(pdf: Pdf, number: int, decoding: DecodeSettings, is_checked: bool) -> Image.Image:
    if is_checked:
        pdf.require_whole_images(number)
    return plain_image(pdf.render(number), decoding)


def _frame(
    image: Image.Image, file: IO[bytes], frame: int | UserError, decoding: DecodeSettings, squares: bool
) -> Image.Image:
    if isinstance(frame, UserError):
        raise frame
    with _explained():
        image.seek(frame)
        aspect = _pixel_aspect(image) if squares else 1.0
        values = _deep_values(image, file)
        plain = image if values is None else Image.fromarray(decoding.in_8_bits(values))
        if values is not None and _tag(image, PHOTOMETRIC, 1) == WHITE_IS_ZERO:
            plain = ImageOps.invert(plain)  # Pillow does so itself for 8 bits
        return plain_image(plain, decoding, aspect)


def _pixel_aspect(image: Image.Image) -> float:
    """A pixel's height over its width, once the image is upright. It is about 2 in a fax of 204 × 98 dpi."""
    if image.format == "TIFF":  # whose `info` keeps an earlier page's values
        tags = getattr(image, "tag_v2", {})
        across, down = tags.get(X_RESOLUTION, 1), tags.get(Y_RESOLUTION, 1)
    else:
        across, down = image.info.get("dpi") or image.info.get("aspect") or (1, 1)
    try:
        aspect = float(across) / float(down)
    except (TypeError, ValueError, ZeroDivisionError):  # a mistyped tag says nothing
        return 1.0
    if not (aspect > 0 and NEARLY_SQUARE < max(aspect, 1 / aspect) < MOST_OBLONG):
        return 1.0
    is_on_its_side = image.getexif().get(ORIENTATION) in (5, 6, 7, 8)
    return 1 / aspect if is_on_its_side else aspect


def white_of(file: IO[bytes]) -> int:
    """0 for an image of 8 bits, whose pixels are then not read."""
    white = 0
    with _explained():
        image = _open(file)
        frames = [frame for frame in _pages(image) if isinstance(frame, int)]
    for frame in frames:
        with suppress(UserError, *READ_ERRORS), _explained():  # a damaged page is reported when it is read
            image.seek(frame)
            values = _deep_values(image, file)
            if values is not None:
                white = max(white, _white_of(values))
    return white


@contextmanager
def _explained() -> Iterator[None]:
    try:
        with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError:
        raise _too_large(MAX_PIXELS) from None
    except UnidentifiedImageError:
        raise UserError("it is no image, array, table or archive that is known. Save it as PNG or JPEG") from None
    except UserError:
        raise
    except PILLOW_ERRORS as error:
        raise UserError(f"it is damaged ({error}). Save it again") from None


def _too_large(limit: int) -> UserError:
    return UserError(f"it has over {limit // 10**6} million pixels, the limit for its format. Scale it down")


def _open(file: IO[bytes], side: int = WORKING_SIDE) -> Image.Image:
    start = peek(file, 12)
    if start.startswith(b"\xff\xd8"):
        photo = JpegImagePlugin.JpegImageFile(file)  # `Image.open` would refuse the largest phone photos
        if photo.width * photo.height > MAX_JPEG_PIXELS:
            raise _too_large(MAX_JPEG_PIXELS)
        photo.info[FULL_SIDE] = max(photo.size)
        photo.draft(None, (side, side))
        return photo
    if start[4:8] == b"ftyp" and start[8:11] != b"avi":
        imported("pillow_heif", "A HEIC photo", "formats").register_heif_opener()
        return Image.open(file, formats=(*FORMATS, "HEIF"))
    return Image.open(file, formats=FORMATS)


def _pages(image: Image.Image) -> list[int | UserError]:
    """A TIFF's frames without its thumbnails, or any other image's first. A damaged header gives an error instead."""
    if image.format != "TIFF":
        return [image.tell()]
    pages: list[int | UserError] = []
    for frame in range(MOST_PAGES + 1):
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
        _check_pages(MOST_PAGES + 1)
    if pages and isinstance(pages[-1], UserError):  # each header holds the place of the next
        pages[-1] = UserError("its header is damaged or cut off, so any later pages are lost too. Copy the file again")
    return pages or [0]


def _check_pages(count: int) -> None:
    if count > MOST_PAGES:
        raise UserError(f"it has over {MOST_PAGES:,} pages, the limit. Split it")


def _upright(image: Image.Image) -> Image.Image:
    """Pillow writes all of the EXIF anew as it turns an image, and fails on any mistyped tag. So it gets only one."""
    image.load()  # which turns a TIFF
    bare = image.copy()
    bare.info = {key: value for key, value in image.info.items() if key == "transparency"}
    bare.getexif()[ORIENTATION] = image.getexif().get(ORIENTATION, 1)
    ImageOps.exif_transpose(bare, in_place=True)
    return bare


def _tag(image: Image.Image, number: int, default: int) -> int:
    return int(getattr(image, "tag_v2", {}).get(number, default))


def _deep_values(image: Image.Image, file: IO[bytes]) -> Array | None:
    """Upright values of over 8 bits, if the image has them."""
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(MAX_PIXELS)
    if image.mode.startswith("I"):
        return np.asarray(_upright(image))
    tiles = list(getattr(image, "tile", []))
    if not (tiles and image.mode == "RGB" and ";16" in str(tiles[0][3]) and image.format in ("PNG", "TIFF")):
        return None
    # Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
    file.seek(0)
    twin: Any = _open(file)
    twin.seek(image.tell())
    twin.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in twin.tile]
    low = np.asarray(_upright(twin), np.uint16)
    high = np.asarray(_upright(image), np.uint16)
    return high << 8 | low


def _other_byte_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return (_other_byte_order(arguments[0]), *arguments[1:])
    return arguments[:-1] + ("L" if arguments.endswith("B") else "B")


def _white_of(values: Array) -> int:
    """Values that are all multiples of 257 are 8 bits stretched to 16, however dark."""
    peak = float(values.max())
    is_stretched = peak > 0 and not (values.astype(np.int64) % 257).any()
    return max(white_for(peak), 0xFFFF) if is_stretched else white_for(peak)


def plain_image(image: Image.Image, decoding: DecodeSettings | None = None, aspect: float | None = None) -> Image.Image:
    """Upright, 8 bits, mode L or RGB, with square pixels, without transparency, and no larger than is useful.

    `aspect` is a pixel's height over its width, in place of what the image's resolution says.
    """
    decoding = decoding or DecodeSettings()
    aspect = aspect or _pixel_aspect(image)
    full_side = image.info.get(FULL_SIDE, max(image.size))
    image = _upright(image)
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        if image.mode == "F" and spans_0_to_1(values):  # such values have a scale of their own
            image = Image.fromarray(DecodeSettings().in_8_bits(255 * values.clip(0, 1)))
        else:
            image = Image.fromarray(decoding.in_8_bits(values))
    if image.has_transparency_data:
        image = _without_transparency(image.convert("RGBA"), decoding.ground)
    image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    if aspect != 1:
        reduction = full_side / max(image.size)
        size = round(image.width * max(1 / aspect, 1)), round(image.height * max(aspect, 1))
        image, full_side = image.resize(size, Image.Resampling.BILINEAR), round(reduction * max(size))
    strip_length = min(STRIP_SIDE * max(image.size) // min(image.size), LONGEST_STRIP)
    side = max(decoding.side, strip_length)
    image.thumbnail((side, side), Image.Resampling.BILINEAR)
    image.info[FULL_SIDE] = full_side
    return image


def image_block(name: str, image: Image.Image, page: int | None = None) -> Block:
    """`image` is a plain one, and `name` is its file's."""
    origin = name if page is None else f"{name}[{page}]"
    return Block(origin, np.asarray(image)[None], scale=image.info[FULL_SIDE] / max(image.size), page=page)


def page_title(name: str, page: int | None) -> str:
    """A page as people name it, counted from 1."""
    return name if page is None else f"{name}, page {page + 1}"


def images_of(block: Block, decoding: DecodeSettings) -> Iterator[Image.Image]:
    """Plain ones."""
    return (plain_image(Image.fromarray(image), decoding) for image in block.images)


def _without_transparency(image: Image.Image, ground: str) -> Image.Image:
    if ground:
        return Image.alpha_composite(Image.new("RGBA", image.size, ground), image)
    size = min(image.width, ALPHA_SAMPLE_SIDE), min(image.height, ALPHA_SAMPLE_SIDE)
    pixels = np.asarray(image.resize(size, Image.Resampling.NEAREST)).reshape(-1, 4)
    alpha = pixels[:, 3]
    if alpha.min() == 255 or not alpha.any():
        return image.convert("RGB")
    solid = pixels[alpha > alpha.max() // 2, :3]
    if not np.ptp(solid, axis=0).any():
        # One colour throughout: the drawing is all in the alpha channel.
        return image.getchannel("A")
    colour = np.median(solid, axis=0)
    if len(solid) < len(pixels) / 2:
        # What is solid is the ink, so it needs a ground that contrasts with it.
        colour = np.full(3, 255 if colour.mean() < LIGHT_INK else 0)
    return Image.alpha_composite(Image.new("RGBA", image.size, tuple(map(int, colour))), image)
