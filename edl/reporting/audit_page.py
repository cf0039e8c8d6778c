"""The page of `edl audit --html`."""

import io
from typing import Any

from PIL import Image

from edl.evaluation.suspects import Suspects
from edl.reporting.page import Picture, render_page

MOST_SHOWN = 200


def audit_page(suspects: Suspects, title: str) -> str:
    def card(index: int) -> tuple[str, dict[str, Any]]:
        Image.fromarray(suspects.images[index].numpy()).save(content := io.BytesIO(), "PNG")
        return Picture("", "", content.getvalue()).address, suspects.rows[index]

    rows = list(enumerate(suspects.rows))
    groups = {
        "Labels that look wrong": [i for i, row in rows if row["suggested"] != row["label"] and not row["no_class"]],
        "Images that seem to belong to no class": [index for index, row in rows if row["no_class"]],
    }
    sections = {name: (len(members), list(map(card, members[:MOST_SHOWN]))) for name, members in groups.items()}
    return render_page("audit.html", title=f"Audit of {title}", count=len(rows), sections=sections)
