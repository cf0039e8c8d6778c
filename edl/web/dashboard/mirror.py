"""Keeps labml-app's copy of each run equal to its folder."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from labml_app import db
from labml_app.analyses.experiments.custom_metrics import CustomMetricsListIndex, CustomMetricsListModel
from labml_app.analyses.experiments.metrics import MetricsAnalysis, MetricsPreferencesIndex

from edl.console import warn
from edl.errors import UserError
from edl.lab.feed import Packet, description, progress
from edl.runs.folder import RunFolder
from edl.web.dashboard.register import registered, unregister

# The page's first chart, then one for each title.
FIRST_CHART = ("accuracy.",)
CHARTS = {
    "Loss": ("loss.",),
    "Uncertainty u: right (succ) and wrong (fail)": ("u.",),
    "Top probability: right (succ) and wrong (fail)": ("prob.",),
    "KL weight": ("annealing_coef.",),
}


def ingest(uuid: str, packet: Packet) -> None:
    """File a packet under the local user, so that its run is listed without being claimed."""
    token = db.user.get_or_create_user(identifier="local", is_local_user=True).default_project.labml_token
    run = db.run.get_or_create(SimpleNamespace(client=SimpleNamespace(host="local")), uuid, 0, 0, 0, token)
    run.update_run(packet)
    run.status.load().update_time_status(packet)
    metrics = MetricsAnalysis.get_or_create(uuid)
    known = set(metrics.metrics.indicators)
    metrics.track(packet.get("track", {}), uuid)
    if not known or known != metrics.metrics.indicators:
        _arrange_charts(uuid, sorted(metrics.metrics.indicators))


def _arrange_charts(uuid: str, names: list[str]) -> None:
    """Charts pick their series by position, so they are set again whenever a new series appears."""

    def showing(prefixes: tuple[str, ...]) -> dict[str, Any]:
        selection = [1 if name.startswith(prefixes) else -1 for name in names]
        return {"series_preferences": selection, "smooth_value": 0.0, "focus_smoothed": False}

    MetricsPreferencesIndex.get(uuid).load().update_preferences(showing(FIRST_CHART))
    key = CustomMetricsListIndex.get(uuid)
    charts = key.load() if key else CustomMetricsListModel()
    existing = {chart["name"]: chart for chart in charts.get_data()}
    for title, prefixes in reversed(CHARTS.items()):  # the page puts the newest first
        chart = existing.get(title) or charts.create_custom_metric({"name": title})
        charts.update({"id": chart["id"], "preferences": showing(prefixes)})
    CustomMetricsListIndex.set(uuid, charts.key)


@dataclass
class Copy:
    uuid: str
    stamp: object = None
    lines: list[dict[str, Any]] = field(default_factory=list)


class Mirror:
    def __init__(self) -> None:
        self.copies: dict[Path, Copy] = {}
        self.unreadable: set[Path] = set()

    def refresh(self) -> None:
        for folder in registered():
            try:
                self._refresh(folder)
            except (UserError, OSError, LookupError, TypeError, ValueError) as error:
                if folder.path not in self.unreadable:
                    self.unreadable.add(folder.path)
                    warn(f"The dashboard cannot show {folder.path}: {error}")

    def _refresh(self, folder: RunFolder) -> None:
        info = folder.read_info()
        copy = self.copies.get(folder.path)
        if copy is None or (copy.uuid not in (info["uuid"], self._own_uuid(folder, info["uuid"]))):
            copy = self.copies[folder.path] = self._start(folder, info)
        elif db.run.get(copy.uuid) is None:  # deleted on the page; the folder stays
            unregister(folder)
            del self.copies[folder.path]
            return
        status = folder.status()
        stamp = (status, folder.metrics.exists() and folder.metrics.stat().st_mtime_ns)
        if stamp == copy.stamp:
            return
        lines = folder.read_metrics()
        if lines[: len(copy.lines)] != copy.lines:  # a resume went back to its checkpoint
            MetricsAnalysis.delete(copy.uuid)
            copy.lines = []
        ingest(copy.uuid, progress(folder, status, lines[len(copy.lines) :]))
        copy.stamp, copy.lines = stamp, lines
        if status != "in progress":
            record = db.run.get_status(copy.uuid)
            record.last_updated_time = info["updated"]
            record.save()

    def _start(self, folder: RunFolder, info: dict[str, Any]) -> Copy:
        is_taken = any(copy.uuid == info["uuid"] for copy in self.copies.values())
        uuid = self._own_uuid(folder, info["uuid"]) if is_taken else info["uuid"]
        MetricsAnalysis.delete(uuid)
        ingest(uuid, description(folder))
        run = db.run.get(uuid)
        run.start_time = info["started"]
        run.save()
        return Copy(uuid)

    @staticmethod
    def _own_uuid(folder: RunFolder, uuid: str) -> str:
        """For a copied folder, whose id is already in use."""
        return hashlib.sha256(ascii((uuid, folder.path)).encode()).hexdigest()[:32]
