"""A table's review as JSON, for the browser."""

from collections import Counter
from itertools import product

from edl.apps.serve.page_views import data_address
from edl.apps.serve.tables.check import statement_of
from edl.apps.serve.tables.pages import Address, ReviewCell
from edl.apps.serve.tables.review import TableReview
from edl.evaluation.reports.rows import Row

MAX_UNPLACED_SHOWN = 20


def overview_of(review: TableReview) -> Row:
    """Return what is the same on every page: the list of pages, the notes, the check and the step to undo."""
    total = sum((summary.counts for summary in review.summaries.values()), Counter[str]())
    pages = []
    for listed in review.pages:
        counts = review.summaries[listed.name].counts
        shown = {name: counts[name] for name in ("filled", "left", "to_check")}
        pages.append({"name": listed.name, "title": listed.title} | shown)
    last, unplaced = review.last_step(), review.unplaced()
    return {
        "pages": pages,
        "counts": {name: total[name] for name in ("filled", "left", "new", "entered", "to_check")},
        "is_reading": review.is_reading and not review.failure,
        "is_learning": review.is_learning,
        "why_no_learning": review.why_no_learning,
        "notes": review.notes,
        "unplaced": [_unplaced_entry(review, key) for key in unplaced[:MAX_UNPLACED_SHOWN]],
        "unplaced_count": len(unplaced),
        "undo": last[1].model_dump(include={"serial", "title", "tab"}) if last else None,
        "check": statement_of(total) if review.check and not review.is_reading else "",
        "filed": len(review.store.images),
    }


def page_view(review: TableReview, name: str) -> Row:
    page, tables = review.files.read(name), []
    for number, table in enumerate(page.tables):
        cells = {}
        for row, column in product(table.rows, table.columns):
            cell = table.cells.get(row, {}).get(column)
            view = _cell_view(review, name, Address(number, row, column), cell) if cell else {}
            cells[f"{row},{column}"] = view | {"area": table.area_of(row, column)}
        tables.append({"rows": table.rows, "columns": table.columns, "cells": cells})
    return {"name": name, "revision": review.summaries[name].revision, "size": page.size, "tables": tables}


def _cell_view(review: TableReview, name: str, address: Address, cell: ReviewCell) -> Row:
    entry = review.entries.text_of(cell)
    if entry is not None:
        return {"text": entry, "kind": "entered", "entry": entry}
    if cell.is_unknown:
        return {"text": cell.written, "kind": "unknown"}
    is_sampled = cell.is_answered and bool(review.check and review.check.has_drawn(name, address))
    return {"text": cell.written, "kind": "sampled" if is_sampled else "new" if cell.is_new else "answered"}


def _unplaced_entry(review: TableReview, key: str) -> Row:
    decision, image = review.store.decisions[key], review.store.image_of(key)
    shown = data_address(image.read_bytes()) if image.exists() else None
    return {"key": key, "text": decision.label, "source": decision.source, "image": shown}
