"""Sending a run to a team's labml server, without ever blocking training.

labml's own sender retries for ever, keeps the process alive, and sends git remotes with their tokens.
"""

import base64
import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import labml

from edl.console import say, warn
from edl.download import request_json
from edl.runs.folder import RunFolder
from edl.training.dashboard_token import HOST, has_token, is_running, token_of
from edl.training.labml_packets import description, progress

INTERVAL_SECONDS = 2.0
TIMEOUT_SECONDS = 15.0
# The wait for the last packet. A stock server delays each response by 3 s, and another request may be in flight.
SHUTDOWN_WAIT_SECONDS = 7.0


class Sender(threading.Thread):
    """A background thread that polls a run's folder, and sends what is new to the server."""

    def __init__(self, folder: RunFolder, url: str, resumed: bool) -> None:
        super().__init__(daemon=True)
        self.folder = folder
        self.uuid = folder.read_info()["uuid"]
        self.url = url.rstrip("/")
        if not urlsplit(self.url).path:
            self.url += "/api/v1/default"
        self.ending = threading.Event()
        self.last_step: float | None = None if resumed else 0
        self.is_described = self.has_warned = False

    def run(self) -> None:
        while True:
            is_last = self.ending.is_set()
            try:
                self._send_news()
            except (OSError, ValueError, LookupError, TypeError) as error:
                self.warn_once(str(error))
            if is_last:
                return
            self.ending.wait(INTERVAL_SECONDS)

    def warn_once(self, reason: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            warn(f"The labml server at {self.url} is not taking this run ({reason}). The run's folder has everything.")

    def _send_news(self) -> None:
        if self.last_step is None:
            self.last_step = self._last_step_on_server()
        status = self.folder.status()
        lines = [line for line in self.folder.read_metrics() if line["step"] > self.last_step]
        packet = progress(self.folder, status, lines)
        if not self.is_described:
            packet |= description(self.folder)
        query = f"run_uuid={self.uuid}&rank=0&main_rank=0&world_size=0&labml_version={labml.__version__}"
        answer = request_json(f"{self.url}/track?{query}", [packet], TIMEOUT_SECONDS, self._token())
        if any("error" in entry for entry in answer["errors"]):
            raise ValueError(answer["errors"])
        if not self.is_described:
            self.is_described = True
            say(f"Watch it at {self.url.partition('/api/')[0]}/run/{self.uuid}")
        if lines:
            self.last_step = lines[-1]["step"]

    def _token(self) -> str:
        """Return the token if the URL is this user's own dashboard. No other server is sent one."""
        parts = urlsplit(self.url)
        if parts.hostname in (HOST, "localhost") and parts.port and has_token(parts.port) and is_running(parts.port):
            return token_of(parts.port)
        return ""

    def _last_step_on_server(self) -> float:
        """Return the last step that the server has. It would average a repeated step into its last point."""
        api = self.url.rpartition("/")[0]
        answer = request_json(f"{api}/metrics/{self.uuid}", {"get_all": True}, TIMEOUT_SECONDS, self._token())
        return max((array("f", base64.b64decode(series["last_step"]))[-1] for series in answer["series"]), default=0)


@contextmanager
def streaming(folder: RunFolder, url: str, resumed: bool) -> Iterator[None]:
    """Send the run to the labml server at `url`, if there is one, while the block runs."""
    if not url:
        yield
        return
    sender = Sender(folder, url, resumed)
    sender.start()
    try:
        yield
    finally:
        sender.ending.set()
        sender.join(SHUTDOWN_WAIT_SECONDS)
        if sender.is_alive():
            sender.warn_once("it answers too slowly")
