"""A run's folder, as the packets that a labml server takes."""

import math
import time
from pathlib import Path
from typing import Any

from edl.runs.folder import RunFolder
from edl.runs.options import FIELDS, INCIDENTAL

Packet = dict[str, Any]
SUMMARY_OPTIONS = ("dataset", "model", "loss_func", "outputs_to_evidence")


def description(folder: RunFolder) -> Packet:
    """Return the packet with a run's name and configs. It holds nothing from git and no source code."""
    options = folder.read_config()
    options["dataset"] = Path(options.get("dataset", "")).name
    configs: dict[str, Packet] = {}
    for order, (key, value) in enumerate(options.items()):
        if key not in INCIDENTAL:
            shown = str(value) if isinstance(value, list) or value in (math.inf, -math.inf) else value
            configs[key] = {
                "name": key.removeprefix("optimizer."),
                "type": type(value).__name__,
                "value": shown,
                "computed": shown,
                "order": order,
                "options": [],
                "is_hyperparam": True,
                "is_meta": False,
                "is_explicitly_specified": key not in FIELDS or value != FIELDS[key].default,
            }
    summary = ", ".join(str(options[key]) for key in SUMMARY_OPTIONS if key in options)
    return {
        "name": folder.name,
        "comment": summary,
        "configs": configs,
        "selected_configs": list(configs),
        "start_step": 0,
    }


def progress(folder: RunFolder, status: str, lines: list[dict[str, Any]]) -> Packet:
    """Return the packet with a run's status and these lines of metrics.

    Read `status` before `lines`, so that a finished run never lacks its last line.
    """
    track: dict[str, dict[str, list[float]]] = {}
    for line in lines:
        for key, value in line.items():
            if key != "step" and value is not None:
                series = track.setdefault(key, {"step": [], "value": []})
                series["step"].append(line["step"])
                series["value"].append(value)
    when = time.time() if status == "in progress" else folder.read_info().get("updated", time.time())
    return {"track": track, "status": {"rank": 0, "status": status, "details": None, "time": when}, "time": time.time()}
