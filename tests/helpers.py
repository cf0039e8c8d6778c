import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import which
from typing import NamedTuple
from unittest import mock

import pytest
from filelock import FileLock

import edl
from edl.evaluation.reports.report import write_report

ROOT = Path(__file__).parent.parent
SHORT = {"epochs": 2, "train_samples": 1000, "valid_samples": 500, "train_batch_size": 128, "device": "cpu"}
TINY_RUN = {"epochs": 1, "train_samples": 200, "valid_samples": 100, "device": "cpu"}
POSIX_ONLY = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, terminals or paths that Windows lacks")
LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit, /proc or the interface lo")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def assignments(options):
    return [f"{name}={value}" for name, value in options.items()]


def made_once(factory, name, make):
    """A path that `make(path)` fills, in whichever of pytest's workers asks first. Tests must not change it."""
    root = factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent
    path = root / "shared" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            make(path)
    return path


def shared_run(factory, name, options, config=None):
    with real_reports():
        return made_once(factory, f"{name}/run", lambda run: edl.train(options, config=config, out=run))


def no_reports():
    """Drawing a report takes longer than a short run, so tests skip report.html, figures/ and scores.csv."""
    return mock.patch("edl.evaluation.reports.report.write_report", lambda *arguments, **settings: None)


def real_reports():
    """Around a test, or a block of one, that reads those files or whose odd results a report must survive."""
    return mock.patch("edl.evaluation.reports.report.write_report", write_report)


@contextmanager
def started(*arguments, **settings):
    """A Python process in the project's folder, ended with the block."""
    settings = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | settings
    with subprocess.Popen([sys.executable, *map(str, arguments)], **settings) as process:
        try:
            yield process
        finally:
            process.kill()


def python(*arguments, **settings):
    with started(*arguments, **settings) as process:
        out, err = process.communicate(timeout=400)
    return Outcome(process.returncode, out, err)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def metrics_of(run):
    path = Path(run) / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def results_of(run):
    return json.loads((Path(run) / "results.json").read_text(), parse_constant=pytest.fail)


def same_weights(first, second):
    from safetensors.torch import load_file

    first, second = (load_file(Path(run) / "model.safetensors") for run in (first, second))
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


def assert_same_answers(theirs, ours, tolerance=1e-4):
    """`theirs` are an exported model's."""
    import torch

    assert theirs.reason == ours.reason
    for name, values in vars(ours).items():
        if values is not None and name not in ("score", "reason_codes", "familiarity"):
            relative = tolerance if name == "evidence" else 0
            torch.testing.assert_close(torch.from_numpy(getattr(theirs, name)), values, atol=tolerance, rtol=relative)


def assert_onnx_agrees(cli, run, images, *flags, tolerance=1e-4):
    """Both bare and through edl.load. Returns the exported model, in ONNX Runtime."""
    import onnxruntime
    import torch

    with tempfile.TemporaryDirectory() as folder:
        outcome = cli("export", run, "--onnx", path := Path(folder, "model.onnx"), *flags)
        assert outcome.status == 0, outcome.err
        session, exported = onnxruntime.InferenceSession(path), edl.load(path)
    predict = edl.load(run).predict
    for batch in (images[:1], images):
        expected, answers = predict(batch, "never"), exported.predict(batch, "never")
        assert_same_answers(answers, expected, tolerance)
        assert abs(answers.familiarity - expected.familiarity.numpy()).max() < 0.02 + 10 * tolerance
        for output, value in zip(session.get_outputs(), session.run(None, {"images": batch.numpy()}), strict=True):
            relative = tolerance if output.name == "evidence" else 0
            torch.testing.assert_close(
                torch.from_numpy(value), getattr(expected, output.name), atol=tolerance, rtol=relative
            )
    return session


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(answer):
    """A server on loopback. `answer(request)` gives a status, a body and, if it likes, headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, *headers = answer(self)
            self.send_response(status)
            for name, value in dict(*headers, **{"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_POST = do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def browser_page(width=1000, **settings):
    """Headless Chromium. Requests to any host but loopback are blocked, and kept in `page.outside`."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=15_000)
    chromium = which("chromium") or which("chromium-browser") or which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": width, "height": 900}, **settings
        )
        page.outside, page.errors = [], []
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("console", lambda message: "Security Policy" in message.text and page.errors.append(message.text))

        def guard(route):
            if route.request.url.startswith(("http://127.0.0.1:", "file:")):
                route.continue_()
            else:
                page.outside.append(route.request.url)
                route.abort()

        page.route("**/*", guard)
        yield page
