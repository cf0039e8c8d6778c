"""Reading whole numbers: `edl.load(run).read(pictures)`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from edl.apps.numbers.choosing import choose
from edl.apps.numbers.cutting import propose_cuts
from edl.apps.numbers.line import MOST_DIGITS
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.pictures import plain_picture
from edl.formats.streams import Pixels
from edl.models.classifier import Classifier
from edl.parallel import in_parallel


class Digit(NamedTuple):
    label: str
    uncertainty: float
    box: tuple[int, ...]  # left, top, right and bottom, in the upright picture's pixels


@dataclass(frozen=True)
class Reading:
    source: str
    text: str  # the best reading, even where it is unknown
    unknown: bool
    uncertainty: float  # the largest u of its digits
    digits: list[Digit]
    doubt: float  # from 0 to 1: how much other cuts or classes, or the strangeness of a digit, speak against it


class Seen(NamedTuple):
    reading: Reading
    picture: Pixels
    scale: float  # from this picture's pixels to the given one's
    marks: list[Pixels]  # each digit as the network saw it


def reads_numbers(classifier: Classifier) -> bool:
    return classifier.form.preparation == "digit" and bool(_is_digit(classifier).any())


def _is_digit(classifier: Classifier) -> torch.Tensor:
    return torch.tensor([len(name) == 1 and name.isdecimal() for name in classifier.spec.class_names])


def read_numbers(classifier: Classifier, blocks: Iterable[Block], length: int | None = None) -> Iterator[Seen]:
    if not reads_numbers(classifier):
        raise UserError("Reading numbers needs a model of handwritten digits. Train one with --config handwriting.")
    if length is not None and not (isinstance(length, int) and 1 <= length <= MOST_DIGITS):
        raise UserError(f"--digits is {length!r}, but it must be a whole number from 1 to {MOST_DIGITS}.")

    return _readings(classifier, blocks, length, _is_digit(classifier))


def _readings(
    classifier: Classifier, blocks: Iterable[Block], length: int | None, is_digit: torch.Tensor
) -> Iterator[Seen]:
    names, rule = classifier.spec.class_names, classifier.rule

    def pictures() -> Iterator[Image.Image]:
        for block in blocks:
            for name, image in zip(block.names(), block.images, strict=True):
                picture = plain_picture(Image.fromarray(image))
                picture.info = {"source": name, "scale": block.scale * len(image) / picture.height}
                yield picture

    for picture, cutting in in_parallel(propose_cuts, pictures()):
        source, scale = picture.info["source"], picture.info["scale"]
        if not cutting.proposals:
            yield Seen(Reading(source, "", True, 1.0, [], 1.0), np.asarray(picture), scale, [])
            continue
        answers = classifier.predict(torch.from_numpy(np.stack([proposal.image for proposal in cutting.proposals])))
        strangeness = _strangeness(classifier, answers.evidence)
        shares = (answers.evidence.double() + 1e-30) / (answers.evidence.double() + 1e-30).sum(1, keepdim=True)
        costs = -shares.clamp_min(1e-12).log() + strangeness[:, None] + 99 * ~is_digit
        choice = choose(cutting, costs.numpy(), length)
        chosen = torch.tensor([number for number, _ in choice.steps], dtype=torch.long)
        digits = [
            Digit(
                names[label],
                float(answers.uncertainty[number]),
                tuple(round(scale * side) for side in cutting.proposals[number].box),
            )
            for number, label in choice.steps
        ]
        is_sound = (
            0 < len(digits) <= MOST_DIGITS
            and choice.fits_length
            and cutting.is_one_line
            and bool(is_digit[answers.label[chosen]].all())
        )
        doubt = 1 - (1 - choice.doubt) * float((-strangeness[chosen].sum() / 10).exp()) if is_sound else 1.0
        u = max((digit.uncertainty for digit in digits), default=1.0)
        unknown = rule.refuses_number(u, doubt, bool(answers.unknown[chosen].any()))
        yield Seen(
            Reading(source, "".join(digit.label for digit in digits), unknown, u, digits, doubt),
            np.asarray(picture),
            scale,
            [cutting.proposals[number].image for number, _ in choice.steps],
        )


def _strangeness(classifier: Classifier, evidence: torch.Tensor) -> torch.Tensor:
    """In nats: nothing for evidence that is usual for this model, and rising as it falls short."""
    u = classifier.valid_uncertainty.double().clamp(1e-30, 1 - 1e-6)
    usual, scant = (float((1 / u[int(share * (len(u) - 1))] - 1).log()) for share in (0.5, 0.95))
    found = (evidence.double().mean(1) / (classifier.spec.prior or 1)).clamp_min(1e-12).log()
    shortfall = (scant - found) / max(usual - scant, 0.1)
    return (1.3 * torch.nn.functional.softplus(3 * shortfall - 0.9)).clamp(max=12)
