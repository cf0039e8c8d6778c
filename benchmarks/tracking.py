"""What tracking and streaming cost a run: python -m benchmarks.tracking [key=value ...]

Two timings of one run differ by more than this cost, so it is measured within a single run: the time that the
training thread spends tracking, and the processor time of the sender and of a dashboard with a page open.
"""

import os
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from labml import tracker

from benchmarks.processes import hardware
from edl.apps.dashboard.launcher import local_dashboard
from edl.cli.commands import split_assignments
from edl.download import request_json
from edl.runs.request import make_request
from edl.training.dashboard_token import token_of
from edl.training.labml_sender import Sender
from edl.training.statistics import BatchStatistics
from edl.workflows.train import launch


def keep_a_page_open(port: int, uuid: str, ending: threading.Event) -> None:
    """Every 3 seconds until `ending` is set, send the requests that an open run page would."""
    routes = ["run", "run/status", "custom_metrics", "metrics/preferences"]
    while not ending.wait(3):
        with suppress(OSError):
            api, token = f"http://127.0.0.1:{port}/api/v1", token_of(port)
            for route in routes:
                request_json(f"{api}/{route}/{uuid}", token=token)
            request_json(f"{api}/metrics/{uuid}", {"get_all": False}, token=token)


def main() -> None:
    spent: dict[str, float] = Counter()  # type: ignore[assignment]

    def counted(name: str, function: Callable[..., Any], clock: Callable[[], float]) -> Callable[..., Any]:
        def wrapper(*arguments: Any) -> Any:
            started = clock()
            try:
                return function(*arguments)
            finally:
                spent[name] += clock() - started

        return wrapper

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    api, ending = f"http://127.0.0.1:{port}/api/v1", threading.Event()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for name, owner, attribute, clock in (
            ("tracking", BatchStatistics, "add_to_tracker", time.perf_counter),
            ("tracking", tracker, "save", time.perf_counter),
            ("sending to app_url", Sender, "_send_news", time.thread_time),
        ):
            stack.enter_context(patch.object(owner, attribute, counted(name, getattr(owner, attribute), clock)))
        options = split_assignments(sys.argv[1:]) | {"dashboard_port": str(port), "app_url": f"{api}/default"}
        request = replace(make_request(options, out=Path(folder, "run")), watcher=local_dashboard)
        threading.Thread(target=keep_a_page_open, args=(port, request.uuid, ending), daemon=True).start()
        before = os.times()
        launch(request)
        ending.set()
        after, seconds = os.times(), request.folder.read_results()["train_seconds"]
    spent["the dashboard's process"] = sum(after[2:4]) - sum(before[2:4])
    for name, cost in spent.items():
        print(f"{name}: {cost:.2f} s, {cost / seconds:.2%} of {seconds:.0f} s of training")
    print(f"In all: {sum(spent.values()) / seconds:.2%}\n{hardware()}")


if __name__ == "__main__":
    main()
