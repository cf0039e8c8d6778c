"""Check a random sample of the answered cells, and bound the errors among the rest.

Each cell has a random rank that depends only on the check's seed and the cell's address. The sample is every answered
cell up to a fixed rank. So a cell that is answered later, after learning, is as likely to be sampled as any other, and
the sample stays random. Nothing that is entered for an answered cell during a check is learnt from, so no reading
depends on which cells were drawn.
"""

import hashlib
import math
from collections import Counter

from pydantic import BaseModel

from edl.apps.serve.tables.pages import Address, ReviewCell
from edl.core.risk_control import risk_bound

CONFIDENCE = 0.95


class Check(BaseModel):
    seed: str
    highest_rank: str = ""

    def rank_of(self, page: str, address: Address) -> str:
        return hashlib.sha256(f"{self.seed} {page} {tuple(address)}".encode()).hexdigest()

    def has_drawn(self, page: str, address: Address) -> bool:
        return self.rank_of(page, address) <= self.highest_rank

    def counts_of(self, page: str, address: Address, cell: ReviewCell, entry: str | None, is_shown: bool) -> list[str]:
        """Return the counts that a cell adds one to. One that is removed during the check counts as an error."""
        is_untouched = entry is None and is_shown
        if not (cell.is_answered and (is_untouched or cell.check == self.seed)):
            return []
        is_wrong = not is_untouched and not (is_shown and entry in (cell.text, cell.written))
        counts = ["answered", *["unchecked"] * is_untouched, *["fixed"] * is_wrong]
        if self.has_drawn(page, address):
            counts += ["sampled", *["to_check"] * is_untouched, *["wrong"] * is_wrong]
        return counts


def statement_of(counts: Counter[str]) -> str:
    """Return what a check has shown so far, from the sum of its cells' counts."""
    sampled, wrong, unchecked = counts["sampled"], counts["wrong"], counts["unchecked"]
    if counts["to_check"]:
        return f"{counts['to_check']:,} of the {sampled:,} sampled cells are still to be checked."
    found = f"{wrong:,} of the {sampled:,} sampled cells were wrong."
    if not unchecked:
        return f"{found} Every answered cell has been checked."
    at_first = math.floor(risk_bound(wrong, sampled, CONFIDENCE) * counts["answered"])
    remaining = min(max(at_first - counts["fixed"], 0), unchecked)
    return (
        f"{found} With {CONFIDENCE:.0%} confidence, at most {remaining:,} of the {unchecked:,} answered cells that "
        f"nobody has checked are wrong ({remaining / unchecked:.1%}). That says nothing of unknown cells, or of "
        "writing that was missed."
    )
