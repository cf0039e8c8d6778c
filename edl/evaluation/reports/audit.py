"""What `edl audit` shows: a table, a sentence and a page."""

from edl.data.formats.image_files import png_of
from edl.evaluation.label_issues import Suspects
from edl.evaluation.reports.page import render_page
from edl.evaluation.reports.tables import Table

MOST_IN_TABLE = 50


def suspects_table(suspects: Suspects) -> Table:
    cells = [
        [f"{row['suspicion']:.4f}", row["label"], "(no class)" if row["no_class"] else row["suggested"], row["source"]]
        for row in suspects.rows[:MOST_IN_TABLE]
    ]
    return Table(["suspicion", "label", "suggested", "source"], cells)


def audit_summary(suspects: Suspects) -> str:
    mislabelled, classless = _flagged(suspects)
    return (
        f"Of {len(suspects.rows):,} images, {len(mislabelled):,} look like another class "
        f"and {len(classless):,} like none."
    )


def audit_page(suspects: Suspects, title: str) -> str:
    def png_at(index: int) -> bytes:
        return png_of(suspects.images[index].numpy(), compress_level=6)

    mislabelled, classless = _flagged(suspects)
    title = f"Audit of {title}"
    return render_page(
        "audit.html", title=title, rows=suspects.rows, mislabelled=mislabelled, classless=classless, png_of=png_at
    )


def _flagged(suspects: Suspects) -> tuple[list[int], list[int]]:
    """Return the indices of the images that look like another class, and of those that look like no class."""
    rows = list(enumerate(suspects.rows))
    mislabelled = [index for index, row in rows if row["suggested"] != row["label"] and not row["no_class"]]
    return mislabelled, [index for index, row in rows if row["no_class"]]
