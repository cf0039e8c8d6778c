"""Image files, as plain upright grey or RGB pictures."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edl.errors import UserError
from edl.formats.streams import MAX_PIXELS

# Not Pillow's whole list: some of its formats start other programs.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
WORKING_SIDE = 640


def open_picture(path: Path) -> Image.Image:
    limit = f"it has over {MAX_PIXELS // 10**6} million pixels, the limit. Scale it down"
    try:
        with warnings.catch_warnings(action="ignore"), _open(path) as picture:
            picture.draft(None, (WORKING_SIDE, WORKING_SIDE))  # a JPEG decodes at up to an eighth of its size
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return plain_picture(picture)
    except Image.DecompressionBombError:
        raise UserError(limit) from None
    except UnidentifiedImageError:
        raise UserError("it is not an image, IDX, CSV, .npy or .npz file. Save it as PNG or JPEG") from None
    except (ValueError, SyntaxError, TypeError) as error:
        raise UserError(f"it is damaged ({error}). Save it again") from None


def _open(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=FORMATS[:2])
    except Image.DecompressionBombError:
        # Pillow's own limit is below the largest phone photos, which are safe once drafted.
        from PIL.JpegImagePlugin import JpegImageFile

        with path.open("rb") as file:
            is_jpeg = file.read(2) == b"\xff\xd8"
        if is_jpeg and (picture := JpegImageFile(path)).width * picture.height <= 2.5 * MAX_PIXELS:
            return picture
        raise
    except UnidentifiedImageError:
        Image.init()
        return Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN])


def plain_picture(picture: Image.Image) -> Image.Image:
    """Upright, 8 bits, mode L or RGB, without transparency, and no larger than is useful."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(picture, dtype=np.float32))
        peak = float(values.max())
        white = 1 if peak <= 1 and picture.mode == "F" else 255 if peak <= 255 else max(peak, 65535)
        picture = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = _without_transparency(picture.convert("RGBA"))
    picture = picture.convert("L" if picture.mode in ("1", "L") else "RGB")
    picture.thumbnail((WORKING_SIDE, WORKING_SIDE), Image.Resampling.BILINEAR)
    return picture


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
