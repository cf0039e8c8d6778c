"""Replacements for labml-app's routes that list and edit runs. These save every change in the run's folder."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from fastapi import APIRouter, HTTPException
from labml_app import db
from labml_app.analyses.experiments.metrics import MetricsAnalysis, get_metrics_tracking_util

from edl.apps.dashboard.charts import (
    ACCURACY,
    Chart,
    by_name,
    by_position,
    chart_of,
    default_charts,
    is_empty,
    preferences_of,
)
from edl.apps.dashboard.mirror import Mirror

Json = dict[str, Any]
EDITABLE = ("name", "comment", "note", "favourite_configs", "selected_configs")
DONE = {"is_successful": True, "errors": []}


def run_routes(mirror: Mirror) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.get("/runs/{token}")
    async def runs(token: str, folder_name: str = "default") -> Json:
        listed = [run for run in map(db.run.get, mirror.copies) if folder_name in (run.parent_folder, "all")]
        listed.sort(key=lambda run: -run.start_time)
        return {"runs": [run.get_summary() | run.status.load().get_data() for run in listed], "labml_token": token}

    @router.post("/run/{uuid}")
    async def edit(uuid: str, body: Json) -> Json:
        with mirror.editing(uuid) as notes:
            run = mirror.run(uuid)
            changes = {key: body[key] for key in EDITABLE if body.get(key) not in (None, getattr(run, key))}
            for key, separator in (("comment", " · "), ("note", "\n\n")):
                saved = getattr(run, key)
                # If another tab changed this text since the page loaded, keep both versions.
                if key in changes and saved and saved != body.get("before", {}).get(key, saved):
                    changes[key] = _both_versions(saved, changes[key], separator)
            notes.update(changes)
        return DONE

    @router.post("/runs/{move}")
    async def archive(move: str, body: Json) -> Json:
        for uuid in mirror.copies.keys() & set(body.get("run_uuids", [])):
            mirror.update_notes(uuid, archived=move == "archive")
        return DONE

    @router.put("/runs")
    async def delete(body: Json) -> Json:
        for uuid in mirror.copies.keys() & set(body.get("run_uuids", [])):
            mirror.delete(uuid)
        return DONE

    return router


def chart_routes(mirror: Mirror) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    def charts_in(notes: Json, uuid: str) -> dict[str, Chart]:
        return dict(notes["charts"] if "charts" in notes else default_charts(db.run.get(uuid).start_time))

    def charts(uuid: str) -> dict[str, Chart]:
        return charts_in(mirror.copy(uuid).notes, uuid)

    @contextmanager
    def editing_charts(uuid: str) -> Iterator[dict[str, Chart]]:
        with mirror.editing(uuid) as notes:
            notes["charts"] = charts_in(notes, uuid)
            yield notes["charts"]

    def chart_for_page(uuid: str, key: str) -> Json:
        chart = charts(uuid)[key]
        return chart | {"id": key, "preferences": preferences_of(chart, _series_names(uuid))}

    @router.post("/metrics/{uuid}")
    @router.post("/compare/metrics/{uuid}")
    async def series(uuid: str) -> Json:
        """Return every series in full, so that the page can switch any of them on without another request."""
        tracked = MetricsAnalysis.get_or_create(mirror.run(uuid).run_uuid).get_tracking()
        return {"series": get_metrics_tracking_util(tracked, [1] * len(tracked), True), "insights": []}

    @router.get("/metrics/preferences/{uuid}")
    async def first_chart(uuid: str) -> Json:
        return preferences_of(mirror.copy(uuid).notes.get("first_chart", {}), _series_names(uuid))

    @router.post("/metrics/preferences/{uuid}")
    async def save_first_chart(uuid: str, body: Json) -> Json:
        with mirror.editing(uuid) as notes:
            notes["first_chart"] = chart_of(body, _series_names(uuid), notes.get("first_chart", {}))
        return DONE

    @router.get("/custom_metrics/{uuid}")
    async def other_charts(uuid: str) -> Json:
        names = _series_names(uuid)
        return {
            "metrics": [chart_for_page(uuid, key) for key, chart in charts(uuid).items() if not is_empty(chart, names)]
        }

    @router.post("/custom_metrics/{uuid}/create")
    async def add_chart(uuid: str, body: Json) -> Json:
        chart = {"name": body.get("name", ""), "description": "", "created_time": time.time(), "series": []}
        key = uuid4().hex
        with editing_charts(uuid) as saved:
            saved[key] = chart
        return chart_for_page(uuid, key)

    @router.post("/custom_metrics/{uuid}")
    async def save_chart(uuid: str, body: Json) -> Json:
        with editing_charts(uuid) as saved:
            if body.get("id") not in saved:
                raise HTTPException(404, "This chart has been deleted.")
            chart = saved[body["id"]] | {key: body[key] for key in ("name", "description") if key in body}
            if "preferences" in body:
                chart |= chart_of(body["preferences"], _series_names(uuid), chart)
            saved[body["id"]] = chart
        return DONE

    @router.post("/custom_metrics/{uuid}/delete")
    async def delete_chart(uuid: str, body: Json) -> Json:
        with editing_charts(uuid) as saved:
            saved.pop(body.get("id", ""), None)
        return DONE

    @router.get("/compare/preferences/{uuid}")
    async def comparison(uuid: str) -> Json:
        chart = mirror.copy(uuid).notes.get("comparison", {})
        base = chart["base"] if chart.get("base") in mirror.copies else ""
        return preferences_of(chart, _series_names(uuid)) | {
            "base_experiment": base,
            "base_series_preferences": by_position(
                chart.get("base_series", ACCURACY), _series_names(base) if base else []
            ),
            "run_names": [db.run.get(each).name for each in (uuid, base) if each],
            "is_base_running": bool(base) and db.run.get(base).status.load().get_true_status() == "in progress",
        }

    @router.post("/compare/preferences/{uuid}")
    async def save_comparison(uuid: str, body: Json) -> Json:
        """Save the comparison chart. Choosing another base run resets it to the accuracy of both runs."""
        base = body.get("base_experiment", "")
        chart = {"base": base}
        before = mirror.copy(uuid).notes.get("comparison", {})
        if base == before.get("base") and base in mirror.copies and "series_preferences" in body:
            base_names = body.get("base_series_names") or _series_names(base)
            base_series = by_name(
                body.get("base_series_preferences", []), base_names, before.get("base_series", ACCURACY)
            )
            chart |= chart_of(body, _series_names(uuid), before) | {"base_series": base_series}
        mirror.update_notes(uuid, comparison=chart)
        return DONE

    return router


def _both_versions(saved: str, typed: str, separator: str) -> str:
    """Join two versions of a text. A save that is retried, perhaps with more typed, finds its own text there."""
    if typed.startswith(saved):
        return typed
    if not typed or saved.endswith(separator + typed):
        return saved
    others, found, last = saved.rpartition(separator)
    return separator.join([others if found and typed.startswith(last) else saved, typed])


def _series_names(uuid: str) -> list[str]:
    return sorted(MetricsAnalysis.get_or_create(uuid).metrics.tracking)
