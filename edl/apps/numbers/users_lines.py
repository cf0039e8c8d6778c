"""A user's labelled line of writing, and its augmentation."""

from difflib import SequenceMatcher
from itertools import islice
from typing import NamedTuple, Self

import cv2
import numpy as np

from edl.apps.numbers.alphabet import ALPHABET, CURRENCIES, GAP, digits_of
from edl.apps.numbers.detection import detect_lines
from edl.apps.numbers.examples import TrainingLine
from edl.apps.numbers.inputs import in_grey
from edl.apps.numbers.recognition import MAX_LINES_READ, Networks, RecognizedLine, lines_in, read_line
from edl.apps.numbers.regions import Region, cut_line, joined, paper_around, sampled
from edl.apps.numbers.synthetic.pages import jittered
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.data.formats.streams import Pixels

KEPT_HEIGHT = 32  # pixels; the height of the digits in the surroundings that are kept
SURROUNDINGS = 1.1  # digit heights, around the middle of the line and beyond its ends
MAX_LENGTH = 30  # digit heights; a longer line would not fit a training strip
# Augmentation. Lengths are in digit heights.
LOCAL_DEVIATIONS = (0.1, 0.055, 0.065, 0.09)  # of its digits' size, rise, shift and slant, which vary along it
SLANT_DEVIATION = 0.22  # of the whole number
MAX_STRETCH = 1.3  # a factor on its width
MAX_DISTORTION = 0.085  # elastic
MAX_NOISE = 0.3  # relative to the standard deviation of its grey levels


class UsersLine(NamedTuple):
    image: Pixels  # its level surroundings, in the image's own colours
    region: Region
    text: str
    free: str  # the characters that the label leaves unspecified

    @classmethod
    def at(cls, image: Pixels, region: Region, text: str, is_complete: bool = False) -> Self:
        """Keep a region's surroundings. Unless the label `is_complete`, digits alone say nothing of any marks."""
        height = max(region.height, (region.right - region.left) / MAX_LENGTH)
        scale, margin = KEPT_HEIGHT / height, round(SURROUNDINGS * KEPT_HEIGHT)
        length = scale * (region.right - region.left)
        size = round(length) + 2 * margin, 2 * margin
        left = region.left - margin / scale
        corner = left, region.middle_at(left) - margin / scale
        kept = sampled(image, corner, (1 / scale, 1 / scale, region.slope), size, paper_around(image, region))
        unspecified = ALPHABET[11:] if text.isdecimal() and not is_complete else f"{GAP}%{CURRENCIES}"
        free = "".join(character for character in unspecified if character not in text)
        return cls(kept, Region(margin, margin + length, margin, KEPT_HEIGHT), text, free)

    @classmethod
    def found_in(cls, networks: Networks, image: Pixels, text: str) -> Self:
        """Take the line of an image that reads most like `text`."""
        grey = in_grey(image)
        found = lines_in(networks, grey, detect_lines(networks.detect, grey).regions)
        lines = list(islice((line for line in found if not line.is_blank), MAX_LINES_READ))
        regions = [line.region for line in lines]

        def similarity(line: RecognizedLine) -> float:
            return SequenceMatcher(None, digits_of(line.written), digits_of(text)).ratio()

        rows, columns = grey.shape
        if len(lines) != 1 or similarity(lines[0]) <= 0.5:
            lines.append(read_line(networks, grey, Region(0, columns, rows / 2, 0.7 * rows)))
        if len(regions) > 1:  # a wide gap may have split the number, or parted it from its sign
            whole = read_line(networks, grey, joined(regions[0], regions))
            lines.insert(0 if whole.written == text else len(lines), whole)
        return cls.at(image, max(lines, key=similarity).region, text)

    def is_read_by(self, written: str) -> bool:
        """Return whether a reading agrees with the label, in all that the label specifies."""
        return "".join(character for character in written if character not in self.free) == self.text.rstrip(".,")

    def cropped(self) -> TrainingLine:
        return TrainingLine(cut_line(in_grey(self.image), self.region), self.text, self.free)

    def augmented(self, sampler: Sampler) -> TrainingLine:
        """Crop the line as if it were written and scanned anew. Size, position and slant vary by digit."""
        left, right, middle, height, _ = self.region
        stretch = sampler.log_uniform(1 / MAX_STRETCH, MAX_STRETCH)
        shape = len(self.image), round(stretch * self.image.shape[1])
        rows, columns = (np.arange(side, dtype=np.float32) for side in shape)
        down = rows[:, None] - middle
        taller, rise, shift, slant = (each * sampler.smooth_noise((1, shape[1]), height) for each in LOCAL_DEVIATIONS)
        bends = [
            height * sampler.uniform(0, MAX_DISTORTION) * sampler.smooth_noise(shape, height / 2) for _ in range(2)
        ]
        across = columns / stretch + (sampler.normal(SLANT_DEVIATION) + slant) * down + height * shift + bends[0]
        down = down * (1 + taller) + height * rise + bends[1]
        image = cv2.remap(in_grey(self.image), across, down + middle, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        if sampler.chance(0.5):  # a bolder or a finer pen
            changed = sampler.choice([cv2.erode, cv2.dilate])(image, np.ones((2, 2), np.uint8))
            share = sampler.uniform(0.3, 1)
            image = cv2.addWeighted(changed, share, image, 1 - share, 0)
        noise_level = sampler.uniform(0, MAX_NOISE) * float(image[int(middle)].std())
        noisy = (image + noise_level * sampler.smooth_noise(shape, sampler.log_uniform(1.2, 8))).clip(0, 255)
        region = jittered(Region(stretch * left, stretch * right, middle, height), sampler)
        return TrainingLine(cut_line(noisy.astype(np.uint8), region), self.text, self.free)
