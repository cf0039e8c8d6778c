"""Adapt a reader's pretrained recognizer to a user's labelled lines, in seconds."""

from collections.abc import Sequence
from dataclasses import replace

from edl.apps.numbers.combination import LabelledOpinions, fitted_discounts
from edl.apps.numbers.inputs import in_grey
from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.recognition import read_line, with_views
from edl.apps.numbers.recognizer_head import RecognizerHead
from edl.apps.numbers.second_opinion import HEAD_DISCOUNTS, SecondOpinion
from edl.apps.numbers.users_lines import UsersLine
from edl.console import progress


def fine_tuned(
    second: SecondOpinion, reader: NumberReader, train: Sequence[UsersLine], valid: Sequence[UsersLine]
) -> SecondOpinion:
    """Train a head on the pretrained recognizer, and fit its discounts beside `reader` on the validation lines."""
    head, features = RecognizerHead(second.recognizer.symbols), []
    with progress("Reading with the recognizer", len(train)) as advance:
        for line in train:
            features.append(head.features_of(second.recognizer.read(line.image, line.region)))
            advance(1, "")
    head.fit(features, [line.text for line in train], [line.free for line in train])
    second, held_out = replace(second, head=head), []
    for line in valid:
        grey = in_grey(line.image)
        ours = with_views(reader.networks, grey, read_line(reader.networks, grey, line.region)).beliefs
        theirs = second.beliefs(second.recognizer.read(line.image, line.region), ours)
        held_out.append(LabelledOpinions(ours, theirs, line.is_read_by))
    return replace(second, discounts=fitted_discounts(held_out, HEAD_DISCOUNTS))
