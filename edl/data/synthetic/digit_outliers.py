"""Outliers for digit classifiers only: in another alphabet, a scribble or a rotated character could be a class."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate, max_pool2d

from edl.data.augment import uniform
from edl.data.synthetic.outliers import Outliers
from edl.data.synthetic.shapes import NEAR_DIGITS, OTHERS
from edl.data.synthetic.strokes import draw_shapes, pen_marks

ASYMMETRIC_DIGITS = (3, 4, 6, 7, 9)  # whose mirror image is no digit
MAX_STROKES = 4  # in a scribble
POINTS_PER_STROKE = 20
JOINED_SHARE = 0.5  # of strokes start where the previous one ended
CURVED_SHARE = 0.55  # of strokes
BOLD_SHARE = 0.2  # of scribbles
# Lengths in pixels.
HALF_SIDE = 14
SCRIBBLE_SIZE = 17.5
PEN_WIDTHS = (0.55, 1.25)
PAIR_WIDTH = 19
PAIR_GAPS = (-0.5, 5)


class DigitOutliers(Outliers):
    def __init__(self, images: Tensor, digits: Tensor, has_synthetic_digits: bool, with_letters: bool) -> None:
        """`digits` holds the digit, 0 to 9, that each training image shows."""
        super().__init__(images)
        self.nonzero_rows = (digits != 0).nonzero()[:, 0].to(images.device)
        self.asymmetric_rows = torch.isin(digits, torch.tensor(ASYMMETRIC_DIGITS)).nonzero()[:, 0].to(images.device)
        self.shapes = OTHERS if has_synthetic_digits else OTHERS + NEAR_DIGITS
        self.kinds |= {self.scribbles: 4, self.overlaid: 1, self.swollen: 2, self.slabs: 1, self.sideways: 2}
        if len(self.asymmetric_rows):
            self.kinds[self.mirrored] = 1
        if has_synthetic_digits:
            self.kinds |= {self.characters: 7, self.pairs: 4}
        elif with_letters:
            self.kinds[self.characters] = 5

    def slabs(self, count: int) -> Tensor:
        """Generate narrow blobs, upright or lying, so that a filled shape does not pass for a thick 1."""
        blobs = self.blobs(count)
        affine = torch.eye(2, 3, device=blobs.device).repeat(count, 1, 1)
        affine[:, 0, 0] = uniform(1, 2.5, count, like=blobs)
        narrowed = _warped(blobs, affine)
        return torch.where(self.coin_flips(count, 0.5), narrowed, narrowed.transpose(2, 3))

    def sideways(self, count: int) -> Tensor:
        """Rotate digits onto their side, with random flips. Zeros are excluded, since they would still be zeros."""
        images = self.sample_images(count, self.nonzero_rows)
        images = torch.where(self.coin_flips(count, 0.5), images.flip(2), images)
        return torch.where(self.coin_flips(count, 0.5), images.flip(3), images).transpose(2, 3)

    def mirrored(self, count: int) -> Tensor:
        return self.sample_images(count, self.asymmetric_rows).flip(3)

    def overlaid(self, count: int) -> Tensor:
        """Overlay an upright digit and a sideways one."""
        return torch.maximum(self.sample_images(count), self.sideways(count))

    def swollen(self, count: int) -> Tensor:
        """Enlarge scribbles and sideways digits to fill the frame, as no preprocessed digit does. Most are bold."""
        marks = torch.cat([self.scribbles(count // 2 + 1), self.sideways(count // 2 + 1)])[:count]
        marks = interpolate(marks[..., 4:24, 4:24], (28, 28), mode="bilinear")
        return (1.5 * torch.where(self.coin_flips(count, 0.6), _thickened(marks), marks)).clamp(max=1)

    def scribbles(self, count: int) -> Tensor:
        """Generate random pen strokes, sized and centred like MNIST's digits. Some are large and bold."""
        points, is_drawn = self._strokes(count)
        is_bold = self.coin_flips(count, BOLD_SHARE)
        low, high = points.amin((1, 2), keepdim=True), points.amax((1, 2), keepdim=True)
        size = SCRIBBLE_SIZE + is_bold * self.uniform(2, 8, count)
        points = (points - (low + high) / 2) / (high - low).amax(-1, keepdim=True) * size
        lengths = (points.diff(dim=2).norm(dim=-1) * is_drawn.unsqueeze(-1)).flatten(1).unsqueeze(-1)
        midpoints = ((points[:, :, 1:] + points[:, :, :-1]) / 2).flatten(1, 2)
        centre = (midpoints * lengths).sum(1, keepdim=True) / lengths.sum(1, keepdim=True)
        midpoints = midpoints - centre * ~is_bold[:, 0] + HALF_SIDE
        pen = self.uniform(*PEN_WIDTHS, count) * (1 + is_bold * self.uniform(0, 1.5, count))
        return pen_marks(midpoints, lengths, pen[:, 0]).unsqueeze(1)

    def characters(self, count: int) -> Tensor:
        """Generate synthetic letters and symbols."""
        return draw_shapes(self.shapes, count).unsqueeze(1).to(self.images.device)

    def pairs(self, count: int) -> Tensor:
        """Place two digits side by side or touching, shrunk to the width of one."""
        digits = self.sample_images(2 * count)
        is_inked = digits.amax(2)[:, 0] > 0.3
        columns = torch.arange(28.0, device=digits.device) - 13.5
        lefts, rights = columns.where(is_inked, HALF_SIDE).amin(1), columns.where(is_inked, -HALF_SIDE).amax(1)
        widths = (rights - lefts).clamp(min=1).view(2, count)
        total_width = widths.sum(0) + uniform(*PAIR_GAPS, count, like=digits)
        scale = (total_width / PAIR_WIDTH).clamp(min=1).repeat(2)
        shift = (lefts + rights) / 2 + torch.cat([total_width - widths[0], widths[1] - total_width]) / 2
        rise = uniform(-2, 2, 2 * count, like=digits)
        affine = torch.stack([scale, 0 * scale, shift / HALF_SIDE, 0 * scale, scale, rise / HALF_SIDE], 1)
        placed = _warped(digits, affine.view(-1, 2, 3))
        both = torch.maximum(placed[:count], placed[count:])
        # Preprocessing thickens the strokes that shrinking has thinned.
        return both.lerp(_thickened(both), self.uniform(0, 0.45, count))

    def _strokes(self, count: int) -> tuple[Tensor, Tensor]:
        """Sample cubic Bézier curves. Return points [N, strokes, points, 2], and a mask of the strokes in use."""
        like = self.images
        device = like.device
        ends = uniform(0, 1, count, MAX_STROKES, 2, 2, like=like)
        is_joined = uniform(0, 1, count, MAX_STROKES - 1, 1, like=like) < JOINED_SHARE
        ends[:, 1:, 0] = torch.where(is_joined, ends[:, :-1, 1], ends[:, 1:, 0])
        is_curved = uniform(0, 1, count, MAX_STROKES, 1, 1, like=like) < CURVED_SHARE
        control_offsets = 0.55 * torch.randn_like(ends) * is_curved  # of the two control points from the chord
        t = torch.linspace(0, 1, POINTS_PER_STROKE, device=device).unsqueeze(1)
        along = torch.cat([1 - t, t], 1)
        points = along @ ends + (3 * t * (1 - t) * along) @ control_offsets
        n_strokes = torch.randint(2, MAX_STROKES + 1, (count, 1), device=device)
        is_drawn = torch.arange(MAX_STROKES, device=device) < n_strokes
        return torch.where(is_drawn[..., None, None], points, points[:, :1]), is_drawn


def _warped(images: Tensor, affine: Tensor) -> Tensor:
    return grid_sample(images, affine_grid(affine, list(images.shape), align_corners=False), align_corners=False)


def _thickened(images: Tensor) -> Tensor:
    return max_pool2d(images, 3, 1, 1)
