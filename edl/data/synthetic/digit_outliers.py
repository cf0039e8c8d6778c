"""Marks that are no digit. A scribble or a turned mark could be a class of any other alphabet."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate, max_pool2d

from edl.data.augment import uniform
from edl.data.synthetic.outliers import Outliers
from edl.data.synthetic.shapes import NEAR_DIGITS, OTHERS
from edl.data.synthetic.strokes import draw_shapes, pen_marks

LOPSIDED_DIGITS = (3, 4, 6, 7, 9)  # whose mirror image is no digit
MOST_STROKES, POINTS_A_STROKE = 4, 20
JOINED_SHARE, CURVED_SHARE, BOLD_SHARE = 0.5, 0.55, 0.2
# In pixels.
SCRIBBLE_SIZE, PAIR_WIDTH, MIDDLE = 17.5, 19, 14
PEN_WIDTHS, PAIR_GAPS = (0.55, 1.25), (-0.5, 5)


class DigitOutliers(Outliers):
    def __init__(self, images: Tensor, digits: Tensor, has_synthetic_digits: bool, with_letters: bool) -> None:
        """`digits` are what the images show."""
        super().__init__(images)
        self.not_round = (digits != 0).nonzero()[:, 0].to(images.device)
        self.lopsided = torch.isin(digits, torch.tensor(LOPSIDED_DIGITS)).nonzero()[:, 0].to(images.device)
        self.shapes = OTHERS if has_synthetic_digits else OTHERS + NEAR_DIGITS
        self.kinds |= {self.scribbles: 4, self.overlaid: 1, self.swollen: 2, self.slabs: 1, self.sideways: 2}
        if len(self.lopsided):
            self.kinds[self.mirrored] = 1
        if has_synthetic_digits:
            self.kinds |= {self.characters: 7, self.pairs: 4}
        elif with_letters:
            self.kinds[self.characters] = 5

    def slabs(self, count: int) -> Tensor:
        """Narrowed blobs, upright or lying: a filled shape must not pass for a thick 1."""
        blobs = self.blobs(count)
        moves = torch.eye(2, 3, device=blobs.device).repeat(count, 1, 1)
        moves[:, 0, 0] = uniform(1, 2.5, count, like=blobs)
        narrowed = _moved(blobs, moves)
        return torch.where(self.coin(count, 0.5), narrowed, narrowed.transpose(2, 3))

    def sideways(self, count: int) -> Tensor:
        """Digits on their side. A 0 would still be a 0."""
        images = self.draw(count, self.not_round)
        images = torch.where(self.coin(count, 0.5), images.flip(2), images)
        return torch.where(self.coin(count, 0.5), images.flip(3), images).transpose(2, 3)

    def mirrored(self, count: int) -> Tensor:
        return self.draw(count, self.lopsided).flip(3)

    def overlaid(self, count: int) -> Tensor:
        return torch.maximum(self.draw(count), self.sideways(count))

    def swollen(self, count: int) -> Tensor:
        """Marks that fill the frame, as no prepared digit does. Most are bold."""
        marks = torch.cat([self.scribbles(count // 2 + 1), self.sideways(count // 2 + 1)])[:count]
        marks = interpolate(marks[..., 4:24, 4:24], (28, 28), mode="bilinear")
        return (1.5 * torch.where(self.coin(count, 0.6), _thickened(marks), marks)).clamp(max=1)

    def scribbles(self, count: int) -> Tensor:
        """Random pen strokes, sized and centred as MNIST's digits are. Some are large and bold."""
        points, is_drawn = self._strokes(count)
        is_bold = self.coin(count, BOLD_SHARE)
        low, high = points.amin((1, 2), keepdim=True), points.amax((1, 2), keepdim=True)
        size = SCRIBBLE_SIZE + is_bold * self.between(2, 8, count)
        points = (points - (low + high) / 2) / (high - low).amax(-1, keepdim=True) * size
        lengths = (points.diff(dim=2).norm(dim=-1) * is_drawn.unsqueeze(-1)).flatten(1).unsqueeze(-1)
        middles = ((points[:, :, 1:] + points[:, :, :-1]) / 2).flatten(1, 2)
        centre = (middles * lengths).sum(1, keepdim=True) / lengths.sum(1, keepdim=True)
        middles = middles - centre * ~is_bold[:, 0] + MIDDLE
        pen = self.between(*PEN_WIDTHS, count) * (1 + is_bold * self.between(0, 1.5, count))
        return pen_marks(middles, lengths, pen[:, 0]).unsqueeze(1)

    def characters(self, count: int) -> Tensor:
        """Drawn letters and symbols."""
        return draw_shapes(self.shapes, count).unsqueeze(1).to(self.images.device)

    def pairs(self, count: int) -> Tensor:
        """Two digits side by side or touching, shrunk into the room of one."""
        digits = self.draw(2 * count)
        is_inked = digits.amax(2)[:, 0] > 0.3
        places = torch.arange(28.0, device=digits.device) - 13.5
        lefts, rights = places.where(is_inked, MIDDLE).amin(1), places.where(is_inked, -MIDDLE).amax(1)
        widths = (rights - lefts).clamp(min=1).view(2, count)
        whole = widths.sum(0) + uniform(*PAIR_GAPS, count, like=digits)
        scale = (whole / PAIR_WIDTH).clamp(min=1).repeat(2)
        shift = (lefts + rights) / 2 + torch.cat([whole - widths[0], widths[1] - whole]) / 2
        rise = uniform(-2, 2, 2 * count, like=digits)
        moves = torch.stack([scale, 0 * scale, shift / MIDDLE, 0 * scale, scale, rise / MIDDLE], 1)
        placed = _moved(digits, moves.view(-1, 2, 3))
        both = torch.maximum(placed[:count], placed[count:])
        # Preparation thickens the strokes that shrinking has thinned.
        return both.lerp(_thickened(both), self.between(0, 0.45, count))

    def _strokes(self, count: int) -> tuple[Tensor, Tensor]:
        """Points [N, strokes, points, 2] along cubic Bézier curves, and which two or more strokes are drawn."""
        like, device = self.images, self.images.device
        ends = uniform(0, 1, count, MOST_STROKES, 2, 2, like=like)
        is_joined = uniform(0, 1, count, MOST_STROKES - 1, 1, like=like) < JOINED_SHARE
        ends[:, 1:, 0] = torch.where(is_joined, ends[:, :-1, 1], ends[:, 1:, 0])
        is_curved = uniform(0, 1, count, MOST_STROKES, 1, 1, like=like) < CURVED_SHARE
        pulls = 0.55 * torch.randn_like(ends) * is_curved  # of the two control points, away from the chord
        t = torch.linspace(0, 1, POINTS_A_STROKE, device=device).unsqueeze(1)
        along = torch.cat([1 - t, t], 1)
        points = along @ ends + (3 * t * (1 - t) * along) @ pulls
        n_strokes = torch.randint(2, MOST_STROKES + 1, (count, 1), device=device)
        is_drawn = torch.arange(MOST_STROKES, device=device) < n_strokes
        return torch.where(is_drawn[..., None, None], points, points[:, :1]), is_drawn


def _moved(images: Tensor, moves: Tensor) -> Tensor:
    return grid_sample(images, affine_grid(moves, list(images.shape), align_corners=False), align_corners=False)


def _thickened(images: Tensor) -> Tensor:
    return max_pool2d(images, 3, 1, 1)
