"""The fonts of synthetic writing: matplotlib's, and any in the folder that the `fonts` option names."""

import string
from functools import cached_property
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from edl.data.formats.streams import Pixels
from edl.errors import UserError

BUNDLED = ["cmr10", "cmb10", "cmss10", "cmti10", "cmtt10", "STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic"]
BUNDLED += ["DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "DejaVuSerif-Bold"]
TEX_CHARACTERS = string.ascii_letters + string.digits + " .,-/():%"  # TeX's fonts put other signs in the other places
SUFFIXES = (".ttf", ".otf", ".woff", ".woff2")
DIGIT_PIXELS = 60  # the height at which digits are rendered
UNASSIGNED = "\U0010fffd"  # no font has it, so it shows what a missing character looks like
# By script, the digits that look like none of ours: Arabic, Persian, Devanagari, Bengali, Gujarati, Thai and Myanmar.
FOREIGN_DIGITS = ["٢٣٤٦٧٨", "۲۳۴۵۶۷۸", "१४५६७८", "১৩৫৬৮৯", "૧૪૫૭૮૯", "๑๒๓๔๕๖๗๘๙", "၃၄၅၆၇၈"]


class Font:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._has: dict[str, bool] = {}

    @cached_property
    def face(self) -> ImageFont.FreeTypeFont:
        """The font, at the size at which its 8 is `DIGIT_PIXELS` high."""
        try:
            face = ImageFont.truetype(self.path, 100, layout_engine=ImageFont.Layout.BASIC)
        except OSError:
            raise UserError(f"{self.path} is damaged, or is not a font. Take it out of the folder.") from None
        _, top, _, bottom = face.getbbox("8")
        return face.font_variant(size=round(100 * DIGIT_PIXELS / max(bottom - top, 30)))

    def has(self, character: str) -> bool:
        if character not in self._has:
            if self.path.stem.startswith("cm") and character not in TEX_CHARACTERS:
                self._has[character] = False
            else:
                own = self.render(character)
                self._has[character] = character == " " or bool(own.any() and not np.array_equal(own, self._missing))
        return self._has[character]

    def render(self, character: str) -> Pixels:
        """Draw a character light on dark, on a canvas of 3 × 3 digit heights. An 8 fills the middle row of those."""
        canvas = Image.new("L", (3 * DIGIT_PIXELS,) * 2)
        baseline = 2 * DIGIT_PIXELS - self.face.getbbox("8", anchor="ls")[3]
        ImageDraw.Draw(canvas).text((DIGIT_PIXELS / 2, baseline), character, 255, self.face, "ls")
        return np.asarray(canvas)

    def advance(self, character: str) -> float:
        """Return how far a character moves the pen, in digit heights."""
        return self.face.getlength(character) / DIGIT_PIXELS

    @cached_property
    def _missing(self) -> Pixels:
        return self.render(UNASSIGNED)


class Fonts:
    """Fonts by their use. In a folder, those under `handwriting` and `foreign` have that use; the rest are print."""

    def __init__(self, folder: str = "") -> None:
        bundled = {name: Font(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")) for name in BUNDLED}
        self.print: list[Font] = list(bundled.values())
        self.handwriting: list[Font] = []
        self.fallbacks = [bundled["DejaVuSans"], bundled["STIXGeneral"], bundled["DejaVuSerif"]]
        uses = {"handwriting": self.handwriting, "foreign": self.fallbacks}
        for path in font_files(folder):
            uses.get(path.parent.name, self.print).append(Font(path))
        self.foreign_digits = [digits for digits in FOREIGN_DIGITS if all(map(self.having, digits))]

    def having(self, character: str) -> list[Font]:
        """Return the fonts that can stand in for one that lacks this character."""
        return [font for font in self.fallbacks if font.has(character)]


def font_files(folder: str) -> list[Path]:
    if not folder:
        return []
    files = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in SUFFIXES)
    if not files:
        raise UserError(f"fonts={folder} has no font files. Give a folder with {', '.join(SUFFIXES)} files.")
    return files
