"""Image files, as plain upright grey or RGB pictures."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from edl.errors import UserError, imported
from edl.formats.blocks import Block
from edl.formats.streams import MAX_PIXELS, peek, white_for

# Not Pillow's whole list: some of its formats start other programs.
FORMATS = ("PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
MAX_JPEG_PIXELS = 250_000_000  # it decodes at up to an eighth of its size
MOST_PAGES = 10_000
WORKING_SIDE, STRIP_SIDE = 640, 96  # a long strip, such as a row of boxes, keeps that much of its shorter side
FULL_SIDE = "edl_full_side"
SUBFILE_TYPE, PHOTOMETRIC = 254, 262  # TIFF's tags


@dataclass
class Depth:
    """The value that is white in pictures of over 8 bits: one for all that are read together, so dark stays dark."""

    white: int = 0
    survey: Callable[[], int] = int  # of all of them; asked only if there is such a picture

    def in_8_bits(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        self.white = self.white or self.survey()
        return np.asarray((values * (255 / max(self.white, _white_of(values)))).round().clip(0, 255), np.uint8)


def open_pages(file: IO[bytes], depth: Depth) -> Iterator[tuple[int | None, Image.Image]]:
    """A picture, or each page of a TIFF with its number."""
    with _explained():
        picture = _open(file)
        pages = _pages(picture)
    for number, page in enumerate(pages):
        with _explained():
            if picture.format == "TIFF":
                picture.seek(page)
            plain = plain_picture(_in_full_depth(picture, file, depth), depth)
        yield (number if len(pages) > 1 else None), plain


def white_of(file: IO[bytes]) -> int:
    """0 for a picture of 8 bits, whose pixels are then not read."""
    with _explained():
        picture, white = _open(file), 0
        for page in _pages(picture):
            if picture.format == "TIFF":
                picture.seek(page)
            if (values := _deep_values(picture, file)) is not None:
                white = max(white, _white_of(values))
        return white


@contextmanager
def _explained() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError:
        raise _too_large(MAX_PIXELS) from None
    except UnidentifiedImageError:
        raise UserError("it is no picture, array, table or archive that is known. Save it as PNG or JPEG") from None
    except UserError:
        raise
    except (ValueError, SyntaxError, TypeError, KeyError, RuntimeError, OverflowError) as error:
        raise UserError(f"it is damaged ({error}). Save it again") from None


def _too_large(limit: int) -> UserError:
    return UserError(f"it has over {limit // 10**6} million pixels, the limit for its format. Scale it down")


def _open(file: IO[bytes]) -> Image.Image:
    start = peek(file, 12)
    if start.startswith(b"\xff\xd8"):
        # Not by `Image.open`, whose limit is below the largest phone photos.
        from PIL.JpegImagePlugin import JpegImageFile

        photo = JpegImageFile(file)
        if photo.width * photo.height > MAX_JPEG_PIXELS:
            raise _too_large(MAX_JPEG_PIXELS)
        photo.info[FULL_SIDE] = max(photo.size)
        photo.draft(None, (WORKING_SIDE, WORKING_SIDE))
        return photo
    if start[4:8] == b"ftyp" and start[8:11] != b"avi":
        imported("pillow_heif", "A HEIC photo", "formats").register_heif_opener()
    Image.preinit() if start.startswith(b"\x89PNG") else Image.init()
    return Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])


def _pages(picture: Image.Image) -> list[int]:
    """A TIFF's frames, without its thumbnails. Those of other formats are an animation's."""
    pages = []
    for frame in count() if picture.format == "TIFF" else []:
        try:
            picture.seek(frame)
        except EOFError:
            break
        if frame == MOST_PAGES:
            raise UserError(f"it has over {MOST_PAGES:,} pages, the limit. Split it")
        pages += [] if _tag(picture, SUBFILE_TYPE, 0) & 1 else [frame]
    return pages or [0]


def _tag(picture: Image.Image, number: int, default: int) -> int:
    return int(getattr(picture, "tag_v2", {}).get(number, default))


def _in_full_depth(picture: Image.Image, file: IO[bytes], depth: Depth) -> Image.Image:
    values = _deep_values(picture, file)
    if values is None:
        return picture
    levels = depth.in_8_bits(values)
    return Image.fromarray(255 - levels if _tag(picture, PHOTOMETRIC, 1) == 0 else levels)


def _deep_values(picture: Image.Image, file: IO[bytes]) -> NDArray[Any] | None:
    """Upright values of over 8 bits, if the picture has them."""
    if picture.width * picture.height > MAX_PIXELS:
        raise _too_large(MAX_PIXELS)
    if picture.mode.startswith("I"):
        return np.asarray(ImageOps.exif_transpose(picture))
    tiles = list(getattr(picture, "tile", []))
    if not (tiles and picture.mode == "RGB" and ";16" in str(tiles[0][3]) and picture.format in ("PNG", "TIFF")):
        return None
    # Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
    twin: Any = _open(_rewound(file))
    twin.seek(picture.tell())
    twin.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in twin.tile]
    low, high = (np.asarray(ImageOps.exif_transpose(each), np.uint16) for each in (twin, picture))
    return high << 8 | low


def _rewound(file: IO[bytes]) -> IO[bytes]:
    file.seek(0)
    return file


def _other_byte_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return (_other_byte_order(arguments[0]), *arguments[1:])
    return arguments[:-1] + ("L" if arguments.endswith("B") else "B")


def _white_of(values: NDArray[Any]) -> int:
    """Values that are all multiples of 257 are 8 bits stretched to 16, however dark."""
    peak = float(values.max())
    return max(white_for(peak), 0xFFFF) if peak > 0 and not (values.astype(np.int64) % 257).any() else white_for(peak)


def plain_picture(picture: Image.Image, depth: Depth | None = None) -> Image.Image:
    """Upright, 8 bits, mode L or RGB, without transparency, and no larger than is useful."""
    full_side = picture.info.get(FULL_SIDE, max(picture.size))
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(picture, dtype=np.float32), posinf=0, neginf=0)
        is_unit = picture.mode == "F" and values.max() <= 1
        picture = Image.fromarray(Depth().in_8_bits(255 * values) if is_unit else (depth or Depth()).in_8_bits(values))
    if picture.has_transparency_data:
        picture = _without_transparency(picture.convert("RGBA"))
    picture = picture.convert("L" if picture.mode in ("1", "L") else "RGB")
    side = min(max(WORKING_SIDE, STRIP_SIDE * max(picture.size) // min(picture.size)), 6 * WORKING_SIDE)
    picture.thumbnail((side, side), Image.Resampling.BILINEAR)
    picture.info[FULL_SIDE] = full_side
    return picture


def picture_block(origin: str, picture: Image.Image) -> Block:
    """`picture` is a plain one."""
    return Block(origin, np.asarray(picture)[None], scale=picture.info[FULL_SIDE] / max(picture.size))


def _without_transparency(picture: Image.Image) -> Image.Image:
    sample = picture.resize((min(picture.width, 256), min(picture.height, 256)), Image.Resampling.NEAREST)
    pixels = np.asarray(sample).reshape(-1, 4)
    if pixels[:, 3].min() == 255 or not pixels[:, 3].any():
        return picture.convert("RGB")
    solid = pixels[pixels[:, 3] > pixels[:, 3].max() // 2, :3]
    if not np.ptp(solid, axis=0).any():
        # One colour throughout: the drawing is all in the alpha channel.
        return picture.getchannel("A")
    colour = np.median(solid, axis=0)
    if len(solid) < len(pixels) / 2:
        # What is solid is the ink, so it needs a ground that contrasts with it.
        colour = np.full(3, 255 if colour.mean() < 160 else 0)
    ground = Image.new("RGBA", picture.size, tuple(int(level) for level in colour))
    return Image.alpha_composite(ground, picture)
