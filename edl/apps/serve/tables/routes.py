"""Start a table's review, and serve its routes."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Annotated, Literal, cast

from fastapi import APIRouter, Body, HTTPException, Response
from pydantic import BaseModel

from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.tables.corrections import Corrections
from edl.apps.numbers.tables.spreadsheets import note_on_text_columns, spreadsheet
from edl.apps.serve.review_queue import ReviewSource
from edl.apps.serve.tables.background import Background, InOtherProcess
from edl.apps.serve.tables.pages import Address, Axis
from edl.apps.serve.tables.review import TableReview
from edl.apps.serve.tables.stack_reader import ReaderSource, StackReader, pixels_at
from edl.apps.serve.tables.views import overview_of, page_view
from edl.apps.web_server import download_response, json_response
from edl.errors import UserError
from edl.models.exported import is_exported


class Edit(BaseModel):
    page: str
    address: Address
    tab: str = ""


class Entry(Edit):
    text: str
    seen: str | None = None  # the entry that the tab showed in this cell
    key: str = ""  # of an older entry, to be placed here


class LaneChange(Edit):
    axis: Axis
    is_after: bool = True


@contextmanager
def table_review(model: NumberReader, source: ReaderSource, batch: ReviewSource) -> Iterator[TableReview]:
    """Open a review and read its first page. The others are read in the background, until the block ends."""
    why_no_learning = ""
    if is_exported(source.run):
        why_no_learning = "An ONNX file cannot learn. Serve its run, for a reader that learns as you work."
    elif model.rule.guarantees:
        why_no_learning = "This reader does not learn as you work, since its guarantee would no longer hold."
    review = TableReview(batch, why_no_learning)
    corrections = Corrections(review.store.decisions, review.store.images)
    with closing(InOtherProcess(partial(StackReader, source, batch.images, batch.scratch, corrections))) as reader:
        background = Background(review, cast(StackReader, reader))
        background.read_next_page()
        if not review.pages:
            raise UserError(f"--review {batch.images} has no page that can be read. Give a folder, a PDF or an image.")
        threading.Thread(target=background.run, daemon=True).start()
        try:
            yield review
        finally:
            background.is_closing = True


def table_routes(review: TableReview) -> APIRouter:
    router = APIRouter(prefix="/page/tables")

    def state_with(name: str, revision: int | None = None, cursor: Address | None = None) -> Response:
        """Return the overview, and the page unless the tab has this revision of it."""
        with review.lock:
            is_new = name in review.summaries and review.summaries[name].revision != revision
            page = page_view(review, name) if is_new else None
            return json_response(overview_of(review) | {"page": page, "cursor": cursor})

    async def until_read() -> None:
        while review.is_reading and not review.failure:
            await asyncio.sleep(0.05)

    @router.get("")
    async def state(index: int = 0, revision: int | None = None) -> Response:
        if not 0 <= index < len(review.pages):  # the server has started again, and has not come to this page yet
            return state_with("")
        if review.shown != index:
            review.shown = index
            review.has_changed.set()
        return state_with(review.pages[index].name, revision)

    @router.get("/image/{name}")
    def image(name: str) -> Response:
        if name not in review.images:
            raise HTTPException(404, "Not found.")
        pixels_at(review.images[name])  # now, so that saving this page's first cell does not wait for it
        return Response(review.images[name].read_bytes(), media_type="image/jpeg")

    @router.post("/enter")
    async def enter(entry: Entry) -> Response:
        review.enter(entry.page, entry.address, entry.text, entry.seen, entry.tab, entry.key)
        return state_with(entry.page)

    @router.post("/insert")
    async def insert(change: LaneChange) -> Response:
        cursor = review.insert(change.page, change.address, change.axis, change.is_after, change.tab)
        return state_with(change.page, cursor=cursor)

    @router.post("/remove")
    async def remove(change: LaneChange) -> Response:
        return state_with(change.page, cursor=review.remove(change.page, change.address, change.axis, change.tab))

    @router.post("/undo")
    async def undo(serial: Annotated[int, Body(embed=True)]) -> Response:
        name, address = review.undo(serial)
        return state_with(name, cursor=address)

    @router.post("/check")
    async def check(size: Annotated[int, Body(embed=True, ge=1)]) -> Response:
        await until_read()
        review.draw_sample(size)
        return state_with("")

    @router.get("/workbook")
    async def workbook() -> Response:
        await until_read()
        return json_response({"note": await asyncio.to_thread(lambda: note_on_text_columns(review.grids()))})

    @router.get("/tables.{kind}")
    async def download(kind: Literal["xlsx", "csv"]) -> Response:
        await until_read()  # or it would lack the later pages
        content = await asyncio.to_thread(lambda: spreadsheet(review.grids(), f".{kind}"))
        return download_response(content, f"tables.{kind}")

    return router
