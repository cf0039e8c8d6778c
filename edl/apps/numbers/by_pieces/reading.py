"""The reading that a classifier believes most, among the ways to cut a number."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from edl.apps.numbers.by_pieces.accounting import GAP, UNEXPLAINED, written_of
from edl.apps.numbers.by_pieces.choosing import choose
from edl.apps.numbers.by_pieces.cutting import Cutting, propose_cuts
from edl.apps.numbers.readings import MOST_DIGITS, Digit, Reading, ReadPicture, Shown
from edl.formats.streams import Array
from edl.models.model import Model
from edl.parallel import in_parallel

# Costs are in nats, and were tuned on cheques.
NO_DIGIT_COST = 99  # of a class that is not a digit
STRANGENESS_SLOPE, STRANGENESS_START, STRANGENESS_SCALE, MOST_STRANGENESS = 3, 0.9, 1.3, 12
STRANGENESS_A_DOUBT = 10  # so much of it multiplies 1 − doubt by 1 / e


def read_by_pieces(classifier: Model, pictures: Iterable[Image.Image], length: int | None) -> Iterator[ReadPicture]:
    return (_read(classifier, picture, cutting, length) for picture, cutting in in_parallel(propose_cuts, pictures))


def _read(classifier: Model, picture: Image.Image, cutting: Cutting, length: int | None) -> ReadPicture:
    source, scale = picture.info["source"], picture.info["scale"]
    if not cutting.proposals:
        return ReadPicture(Reading(source, "", True, 1.0, [], 1.0, reason="blank"), np.asarray(picture), scale, [])
    answers = classifier.answer(np.stack([proposal.image for proposal in cutting.proposals]))
    evidence, labels, reasons = np.array(answers.evidence.tolist()) + 1e-30, answers.label.tolist(), answers.reason
    strangeness = _strangeness(classifier, evidence)
    is_digit = np.array([len(name) == 1 and name.isdecimal() for name in classifier.spec.class_names])
    shares = evidence / evidence.sum(1, keepdims=True)
    costs = -np.log(shares.clip(1e-12)) + strangeness[:, None] + np.where(is_digit, 0, NO_DIGIT_COST)
    choice = choose(cutting, costs, length)

    digits, shown = [], []
    for row, label in choice.steps:
        box = tuple(round(scale * side) for side in cutting.proposals[row].box)
        digits.append(Digit(classifier.spec.class_names[label], float(answers.uncertainty[row]), box))
        shown.append(Shown(cutting.proposals[row].image, answers.belief[row].tolist()))
    chosen = [row for row, _ in choice.steps]
    read = [(cutting.proposals[row], digit.label) for (row, _), digit in zip(choice.steps, digits, strict=True)]
    doubt, written = 1.0, "".join(digit.label for digit in digits)
    are_digits = 0 < len(digits) <= MOST_DIGITS and all(is_digit[labels[row]] for row in chosen)
    if are_digits:
        written = written_of(cutting, read)
    are_several = GAP in written or not cutting.is_one_line
    if are_digits and choice.fits_length and not are_several and UNEXPLAINED not in written:
        doubt = 1 - (1 - choice.doubt) * float(np.exp(-strangeness[chosen].sum() / STRANGENESS_A_DOUBT))
    u = max((digit.uncertainty for digit in digits), default=1.0)
    reason = "several" if are_several else classifier.rule.number_reason(u, doubt, [reasons[row] for row in chosen])
    written = written.replace(UNEXPLAINED, "").replace(GAP, "")
    reading = Reading(source, written, bool(reason), u, digits, doubt, written, reason)
    return ReadPicture(reading, np.asarray(picture), scale, shown)


def _strangeness(classifier: Model, evidence: Array) -> Array:
    """In nats: nothing for evidence that is usual for this model, and rising as it falls short."""
    u = np.clip(classifier.usual_uncertainties(), 1e-30, 1 - 1e-6)
    usual, scant = (np.log(1 / u[int(share * (len(u) - 1))] - 1) for share in (0.5, 0.95))
    found = np.log((evidence.mean(1) / (classifier.spec.prior or 1)).clip(1e-12))
    shortfall = (scant - found) / max(usual - scant, 0.1)
    rising = np.logaddexp(0, STRANGENESS_SLOPE * shortfall - STRANGENESS_START)
    return np.asarray(STRANGENESS_SCALE * rising).clip(max=MOST_STRANGENESS)
