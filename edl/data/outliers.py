"""Images that belong to no class, made from training images, noise and pen strokes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate, max_pool2d

from edl.apps.handwriting.drawing import drawn, pen_marks
from edl.apps.handwriting.shapes import NEAR_DIGITS, OTHERS
from edl.data.augment import uniform
from edl.data.imageset import Dataset, to_unit

Maker = Callable[[int], Tensor]


class Outliers:
    """Call with a count for that many images [N, C, H, W] from 0 to 1, on the training images' device."""

    def __init__(
        self,
        dataset: Dataset,
        images: Tensor,
        with_drawn: bool = False,
        with_letters: bool = False,
        as_version_1: bool = False,  # whose runs resume with the kinds that they began with
    ) -> None:
        self.images, self.shapes = images, OTHERS if with_drawn else OTHERS + NEAR_DIGITS
        self.makers: list[tuple[Maker, int]] = [(self.shuffled_tiles, 1), (self.blobs, 1)]
        # A scribble or a turned mark could be a class of any other alphabet, so these are for digits only.
        if dataset.form.preparation == "digit" and set(dataset.class_names) <= set("0123456789"):
            digits = torch.tensor([int(name) for name in dataset.class_names])[dataset.train.labels]
            self.makers += [(self.scribbles, 4), (self.overlaid, 1)]
            self.makers += [] if as_version_1 else [(self.swollen, 2), (self.slabs, 1)]
            self.not_round = (digits != 0).nonzero()[:, 0].to(images.device)
            self.lopsided = torch.isin(digits, torch.tensor([3, 4, 6, 7, 9])).nonzero()[:, 0].to(images.device)
            self.makers += [(self.sideways, 2)] + [(self.mirrored, 1)] * bool(len(self.lopsided))
            self.makers += (
                [(self.characters, 7), (self.pairs, 4)] if with_drawn else [(self.characters, 5)] * with_letters
            )

    def __call__(self, count: int) -> Tensor:
        total = sum(weight for _, weight in self.makers)
        made = torch.cat([maker(count * weight // total + 1) for maker, weight in self.makers])
        return made[torch.randperm(len(made), device=made.device)[:count]]

    def shuffled_tiles(self, count: int) -> Tensor:
        """Opposite halves swapped, one way or both."""
        images = self._draw(count)
        across = images.roll(images.shape[3] // 2, 3)
        images = torch.where(self._coin(count, 0.5), across, images)
        return torch.where(self._coin(count, 0.7), images.roll(images.shape[2] // 2, 2), across)

    def blobs(self, count: int) -> Tensor:
        """Smooth, filled shapes with grain."""
        _, channels, height, width = (like := self._draw(1)).shape
        field = torch.randn(count, channels, 4, 4, device=like.device)
        field[..., 1:3, 1:3] += uniform(0, 3, count, 1, 1, 1, like=like)
        field = interpolate(field - uniform(0, 1.5, count, 1, 1, 1, like=like), (height, width), mode="bicubic")
        shape = (field * uniform(1, 8, count, 1, 1, 1, like=like)).clamp(0, 1)
        grain = torch.randn_like(shape) * uniform(0, 0.25, count, 1, 1, 1, like=like)
        return (shape * (uniform(0.3, 1.2, count, 1, 1, 1, like=like) + grain)).clamp(0, 1)

    def slabs(self, count: int) -> Tensor:
        """Narrowed blobs, upright or lying: a filled shape must not pass for a thick 1."""
        blobs, moves = self.blobs(count), torch.eye(2, 3, device=self.images.device).repeat(count, 1, 1)
        moves[:, 0, 0] = uniform(1, 2.5, count, like=blobs)
        narrowed = grid_sample(blobs, affine_grid(moves, list(blobs.shape), align_corners=False), align_corners=False)
        return torch.where(self._coin(count, 0.5), narrowed, narrowed.transpose(2, 3))

    def sideways(self, count: int) -> Tensor:
        """Digits on their side. A 0 would still be a 0."""
        images = self._draw(count, self.not_round)
        images = torch.where(self._coin(count, 0.5), images.flip(2), images)
        return torch.where(self._coin(count, 0.5), images.flip(3), images).transpose(2, 3)

    def mirrored(self, count: int) -> Tensor:
        """Those digits whose mirror image is no digit."""
        return self._draw(count, self.lopsided).flip(3)

    def overlaid(self, count: int) -> Tensor:
        return torch.maximum(self._draw(count), self.sideways(count))

    def swollen(self, count: int) -> Tensor:
        """Marks that fill the frame, as no prepared digit does. Most are bold."""
        marks = torch.cat([self.scribbles(count // 2 + 1), self.sideways(count // 2 + 1)])[:count]
        marks = interpolate(marks[..., 4:24, 4:24], (28, 28), mode="bilinear")
        return (1.5 * torch.where(self._coin(count, 0.6), max_pool2d(marks, 3, 1, 1), marks)).clamp(max=1)

    def scribbles(self, count: int) -> Tensor:
        """Two to four random pen strokes, sized and centred as MNIST's digits are; a fifth are large and bold."""
        like, strokes, samples = self.images, 4, 20
        ends = uniform(0, 1, count, strokes, 2, 2, like=like)
        joined = uniform(0, 1, count, strokes - 1, 1, like=like) < 0.5
        ends[:, 1:, 0] = torch.where(joined, ends[:, :-1, 1], ends[:, 1:, 0])
        curved = uniform(0, 1, count, strokes, 1, 1, like=like) < 0.55
        bends = 0.55 * torch.randn_like(ends) * curved
        t = torch.linspace(0, 1, samples, device=like.device).unsqueeze(1)
        # A cubic Bézier curve, as its chord plus the pull of its two control points.
        points = torch.cat([1 - t, t], 1) @ ends + (3 * t * (1 - t) * torch.cat([1 - t, t], 1)) @ bends
        is_drawn = torch.arange(strokes, device=like.device) < torch.randint(
            2, strokes + 1, (count, 1), device=like.device
        )
        points = torch.where(is_drawn[..., None, None], points, points[:, :1])

        bold = self._coin(count, 0.2)
        low, high = points.amin((1, 2), keepdim=True), points.amax((1, 2), keepdim=True)
        size = 17.5 + bold * uniform(2, 8, count, 1, 1, 1, like=like)
        points = (points - (low + high) / 2) / (high - low).amax(-1, keepdim=True) * size
        lengths = (points.diff(dim=2).norm(dim=-1) * is_drawn.unsqueeze(-1)).flatten(1).unsqueeze(-1)
        middles = ((points[:, :, 1:] + points[:, :, :-1]) / 2).flatten(1, 2)
        centre = (middles * lengths).sum(1, keepdim=True) / lengths.sum(1, keepdim=True)
        middles = middles - centre * ~bold[:, 0] + 14

        pen = uniform(0.55, 1.25, count, 1, 1, 1, like=like) * (1 + bold * uniform(0, 1.5, count, 1, 1, 1, like=like))
        return pen_marks(middles, lengths, pen[:, 0]).unsqueeze(1)

    def characters(self, count: int) -> Tensor:
        """Drawn letters and symbols."""
        return drawn(self.shapes, count).unsqueeze(1).to(self.images.device)

    def pairs(self, count: int) -> Tensor:
        """Two digits side by side or touching, shrunk into the room of one."""
        digits = self._draw(2 * count)
        columns, places = digits.amax(2)[:, 0] > 0.3, torch.arange(28.0, device=digits.device) - 13.5
        lefts, rights = places.where(columns, 14).amin(1), places.where(columns, -14).amax(1)
        widths, gap = (rights - lefts).clamp(min=1).view(2, count), uniform(-0.5, 5, count, like=digits)
        whole = widths.sum(0) + gap
        scale = (whole / 19).clamp(min=1).repeat(2)
        shift = (lefts + rights) / 2 + torch.cat([whole - widths[0], widths[1] - whole]) / 2
        rise = uniform(-2, 2, 2 * count, like=digits)
        moves = torch.stack([scale, 0 * scale, shift / 14, 0 * scale, scale, rise / 14], 1).view(-1, 2, 3)
        placed = grid_sample(digits, affine_grid(moves, list(digits.shape), align_corners=False), align_corners=False)
        both = torch.maximum(placed[:count], placed[count:])
        # Preparation thickens the strokes that shrinking has thinned.
        return both.lerp(max_pool2d(both, 3, 1, 1), uniform(0, 0.45, count, 1, 1, 1, like=digits))

    def _draw(self, count: int, among: Tensor | None = None) -> Tensor:
        chosen = torch.randint(len(self.images if among is None else among), (count,), device=self.images.device)
        return to_unit(self.images.index_select(0, chosen if among is None else among[chosen]))

    def _coin(self, count: int, chance: float) -> Tensor:
        return uniform(0, 1, count, 1, 1, 1, like=self.images) < chance
