"""The routes of `edl serve`."""

import asyncio
import io
import os
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request, Response

from edl.apps.access import HEALTH, Access
from edl.apps.numbers.alphabet import ONE_NUMBER
from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.tables.spreadsheets import spreadsheet
from edl.apps.serve.page_views import ModelViews
from edl.apps.serve.review import Review
from edl.apps.serve.tables.review import TableReview
from edl.apps.serve.tables.routes import table_routes
from edl.apps.web_server import download_response, file_response, guarded_app, json_response
from edl.console import command_line
from edl.data.formats.image_files import png_of
from edl.errors import UserError
from edl.files import cache_folder
from edl.models.exported import is_exported
from edl.models.predictor import Predictor
from edl.runs.folder import RunFolder

# Sizes of a request's body, in bytes.
LARGEST_IN_MEMORY = 256 << 10  # a larger one is spooled to disk
LARGEST_BODY = 32 << 20  # a larger one is refused
LARGEST_DRAINED = 256 << 20  # a refused one is read to its end only up to this size
LABELS_NEEDED = 10  # for the page to offer the command that trains on them


async def _image(request: Request) -> AsyncIterator[IO[bytes]]:
    """Yield the body as a file. A large one goes to disk, so that memory does not grow with the number of clients."""
    too_large = HTTPException(413, f"The image is over {LARGEST_BODY >> 20} MiB, the limit. Scale it down.")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the image's bytes as the body, not as a form: curl --data-binary @FILE")
    if int(request.headers.get("content-length", 0)) > LARGEST_DRAINED:
        raise too_large
    with SpooledTemporaryFile(LARGEST_IN_MEMORY, dir=str(_spool_folder())) as content:
        size = 0
        async for chunk in request.stream():  # read to the end if possible: many clients see no response before that
            size += len(chunk)
            if size > LARGEST_DRAINED:
                break
            if size <= LARGEST_BODY:
                content.write(chunk)
        if size > LARGEST_BODY:
            raise too_large
        content.seek(0)
        yield content


_spool_folder = cache(cache_folder)  # not /tmp, which is often memory
Image = Annotated[IO[bytes], Depends(_image)]


def open_app(
    model: Predictor | NumberReader, run: str, review: Review | TableReview | None, access: Access, flags: list[str]
) -> FastAPI:
    """Warm up the model, and return the app. `flags` go in the commands that the page shows."""
    views, folder = ModelViews(model, run), RunFolder.named(run)
    if views.has_pad and "torch" in sys.modules and "OMP_NUM_THREADS" not in os.environ:
        sys.modules["torch"].set_num_threads(1)  # waking another takes longer than a digit does
    with suppress(UserError):  # an old exported model may take no images; each request then reports that
        stroke = io.BytesIO(png_of(np.eye(64, dtype=np.uint8).repeat(4, 0) * 255))
        views.look(stroke, False)  # the first answer is slow
    if not review:
        return create_app(views, {"name": folder.name}, None, access)
    batch, train, calibrate = review.batch, "", ""
    if not is_exported(run):
        source = folder.reference if folder.config.exists() else Path(run).parent  # which holds the model's file
        train = command_line("edl", "train", f"init={source}", f"dataset={batch.labelled}", *flags)
        calibrate = command_line("edl", "calibrate", source, batch.labelled, "--risk", 0.01, "--out", "DIR", *flags)
    facts = {
        "notes": review.notes,
        "name": folder.name,
        "is_sample": bool(batch.sample),
        "has_cells": batch.is_of_pages,
        "has_grid": isinstance(review, TableReview),
        "number_pattern": ONE_NUMBER.pattern,
        "labels_needed": LABELS_NEEDED,
        "train_command": train,
        "calibrate_command": calibrate,
    }
    return create_app(views, facts, review, access)


def create_app(
    views: ModelViews, facts: dict[str, Any], review: Review | TableReview | None, access: Access
) -> FastAPI:
    """Return the app with its routes. `facts` are sent to the page along with the model's description."""
    app = guarded_app(access)
    files = {path.name: path.read_bytes() for path in Path(__file__).with_name("page").iterdir()}
    # One thread answers all clients. With one each, the allocator would keep a large image's memory for each.
    worker, searcher = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def on_worker(answer: Callable[..., object], *arguments: object) -> Response:
        return json_response(await asyncio.wrap_future(worker.submit(answer, *arguments)))

    @app.get(HEALTH)
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.post("/predict")
    async def predict(image: Image) -> Response:
        return await on_worker(views.predict, image)

    @app.post("/read")
    async def read(image: Image, digits: int | None = None) -> Response:
        return await on_worker(views.read, image, digits)

    @app.post("/page/look")
    async def look(image: Image, with_image: bool = False) -> Response:
        return await on_worker(views.look, image, with_image)

    @app.post("/page/nearest")
    async def nearest(image: Image) -> Response:
        # On a thread of its own, since the first search takes seconds, and the pad must go on answering.
        return json_response(await asyncio.wrap_future(searcher.submit(views.nearest, image)))

    @app.get("/page/model")
    async def model() -> Response:
        return json_response(views.description() | facts | {"has_review": review is not None})

    if review:
        app.include_router(table_routes(review) if isinstance(review, TableReview) else _review_routes(review))

    @app.get("/")
    @app.get("/files/{name}")
    async def page(name: str = "index.html") -> Response:
        return file_response(files, name)

    return app


def _review_routes(review: Review) -> APIRouter:
    """Return the review's routes. Each is `async`, so that they run one at a time on the event loop."""
    router = APIRouter(prefix="/page/review")

    @router.get("")
    async def state(tab: str = "") -> Response:
        return json_response(review.state(tab))

    @router.post("/decide")
    async def decide(
        key: Annotated[str, Body()], label: Annotated[str | None, Body()] = None, tab: str = ""
    ) -> Response:
        review.decide(key, label, tab)
        return await state(tab)

    @router.post("/undo")
    async def undo(key: Annotated[str | None, Body(embed=True)] = None, tab: str = "") -> Response:
        review.undo(tab, key)
        return await state(tab)

    @router.post("/reopen")
    async def reopen(tab: str = "") -> Response:
        review.reopen_skipped()
        return await state(tab)

    @router.get("/workbook")
    async def workbook() -> Response:
        return json_response({"note": review.note_on_workbook()})

    @router.get("/tables.{kind}")
    async def download(kind: Literal["xlsx", "csv"]) -> Response:
        return download_response(spreadsheet(review.corrected_grids(), f".{kind}"), f"tables.{kind}")

    return router
