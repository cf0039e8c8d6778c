"""A pretrained recognizer's opinion on a line, and its combination with ours. Nothing here needs torch."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edl.apps.numbers.alphabet import OOD_SYMBOL
from edl.apps.numbers.combination import Discount, Discounts, combined
from edl.apps.numbers.decoding import Beliefs, ColumnOpinions, likely_texts
from edl.apps.numbers.pretrained import PretrainedRecognizer
from edl.apps.numbers.regions import Region
from edl.data.formats.streams import Pixels

if TYPE_CHECKING:
    from edl.apps.numbers.recognizer_head import RecognizerHead

# Fitted for PP-OCRv6 by benchmarks/discounts.py, on images that neither recognizer was trained on.
DISCOUNTS = Discounts(Discount(2.98, 0.42), Discount(1.56, 0.69), Discount(-1.1, 1.08), Discount(-0.8, 0.63))
# A head learns from the same labels as our recognizer, so the two are no longer independent, and it counts for less.
HEAD_DISCOUNTS = DISCOUNTS._replace(theirs=Discount(-0.7, 0.4), their_marks=Discount(-1.5, 0.4))
# It reads the edges of a cell as bars, and the double dash that closes an amount as an equals sign.
EDGES, CLOSING = re.compile(r"^[|\[\] ]+|[|\[\] ]+$"), re.compile(r"(?<=[\d.,])[=~]+$")


@dataclass(frozen=True)
class SecondOpinion:
    recognizer: PretrainedRecognizer
    discounts: Discounts = DISCOUNTS
    head: "RecognizerHead | None" = None  # from fine-tuning

    def beliefs(self, columns: ColumnOpinions, ours: Beliefs) -> Beliefs:
        """Return the recognizer's beliefs. A head knows only numbers, so it is left out where we see none."""
        is_number = sum(belief for text, belief in ours.items() if OOD_SYMBOL in text) < 0.5
        if self.head and is_number:
            return self.head.beliefs(columns)
        beliefs: Beliefs = defaultdict(float)
        for text, belief in likely_texts(columns, self.recognizer.symbols)[0].items():
            if not any(map(str.isalpha, text)):
                text = CLOSING.sub("-", EDGES.sub("", text)).replace(" ", "")
            beliefs[text] += belief
        return dict(beliefs)

    def combined(self, ours: Beliefs, image: Pixels, region: Region) -> tuple[Beliefs, float]:
        """Read a line, and return the beliefs of both recognizers together, and their conflict."""
        return combined(ours, self.beliefs(self.recognizer.read(image, region), ours), self.discounts)
