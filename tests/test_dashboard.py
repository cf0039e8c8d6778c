import base64
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import edl
from edl.apps.dashboard.launcher import is_running
from edl.apps.dashboard.libraries import LIBRARIES, package_of
from edl.apps.dashboard.register import register_folder
from edl.files import cache_folder
from edl.runs.folder import RunFolder
from tests.helpers import browser_page, free_port, metrics_of, serving, started, wait_until

MONGOD = os.environ.get("EDL_MONGOD") or shutil.which("mongod")


@pytest.fixture(autouse=True)
def own_register(tmp_path_factory, monkeypatch):
    """An empty list of runs for each test, with the libraries that are fetched already."""
    for library in LIBRARIES:
        package_of(library)
    fetched = cache_folder() / "dashboard" / "libraries"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    shutil.copytree(fetched, cache_folder() / "dashboard" / "libraries", dirs_exist_ok=True)


def ask(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read()


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def uuid_of(run):
    return RunFolder(run).read_info()["uuid"]


def assert_series_equal_the_record(answer, run):
    lines = metrics_of(run)
    assert {series["name"] for series in answer["series"]} == {key for line in lines for key in line} - {"step"}
    for series in answer["series"]:
        steps, values = (np.frombuffer(base64.b64decode(series[key]), np.float32).tolist() for key in ("step", "value"))
        recorded = {line["step"]: line[series["name"]] for line in lines if series["name"] in line}
        assert dict(zip(steps, values, strict=True)) == pytest.approx(recorded)


def assert_server_has(port, run, status="completed"):
    assert_series_equal_the_record(json.loads(ask(port, f"/api/v1/metrics/{uuid_of(run)}", {"get_all": True})[1]), run)
    assert json.loads(ask(port, f"/api/v1/run/status/{uuid_of(run)}")[1])["run_status"]["status"] == status


@contextmanager
def dashboard(*runs):
    port = free_port()
    with started("-m", "edl", "dashboard", *runs, "--port", port) as process:
        assert f"http://127.0.0.1:{port}" in process.stdout.readline()
        wait_until(lambda: is_running(port))
        yield port


def test_a_live_run_is_drawn_in_a_browser_with_no_other_host(tmp_path):
    port, run = free_port(), tmp_path / "<img src=x onerror=alert(1)>"
    command = [
        "experiment.py",
        "--dashboard",
        f"dashboard_port={port}",
        "epochs=3",
        "train_samples=4000",
        "valid_samples=500",
    ]
    with browser_page() as page, started(*command, "train_batch_size=256", "--out", run) as process:
        link = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+/run/\w+", line)))
        page.goto(link)
        page.get_by_text(re.compile("experiment is running", re.I)).wait_for()
        assert uuid_of(run) in ask(port, "/api/v1/runs/null")[1].decode()
        page.get_by_text(re.compile("completed", re.I)).first.wait_for(timeout=200_000)  # with no reload
        assert process.wait(60) == 0
        text, lines = page.inner_text("body"), metrics_of(run)
        for key in (
            "accuracy.valid",
            "loss.train",
            "u.succ.valid",
            "u.fail.valid",
            "prob.succ.valid",
            "annealing_coef.train",
        ):
            row = page.locator(".sparkline-list-item", has_text=key).inner_text()
            assert float(re.findall(r"\d\.\d+", row)[-1]) == pytest.approx(lines[-1][key], abs=1e-4)
        assert page.locator("svg path.smoothed-line").count() >= 13
        assert run.name in text and "squared_error_bayes_risk" in text
        assert not page.outside and not page.errors and "UI Error" not in text
        page.goto("about:blank")
    wait_until(lambda: not is_open(port), 40)


def test_finished_runs_are_shown_after_the_store_is_damaged_and_strangers_are_refused(cli, plain_run, tmp_path):
    (register_folder() / "damaged.json").write_bytes(b"\xff\0")
    with dashboard(plain_run) as port:
        assert_server_has(port, plain_run)
        assert ask(port, "/", Host="evil.example")[0] == ask(port, "/", Host="127.0.0.1.evil.example:80")[0] == 403
        assert ask(port, "/api/v1/runs/null", Origin="http://evil.example")[0] == 403
        assert ask(port, "/", Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
        for path in ("/../settings.py", "/%2e%2e/settings.py", "/js/../../settings.py"):
            assert ask(port, path)[0] == 404

        copy = shutil.copytree(plain_run, tmp_path / "a-copy")
        assert "already running" in cli("dashboard", copy, "--port", port).out
        wait_until(lambda: b"a-copy" in ask(port, "/api/v1/runs/null")[1])


def test_a_killed_run_shows_as_crashed_and_resumes_as_one_curve(cli, small_data, tmp_path):
    with dashboard() as port:
        options = ["--dashboard", f"dashboard_port={port}"]
        with started(
            "experiment.py", *options, f"dataset={small_data}", "epochs=3", "train_batch_size=16", "--out", tmp_path
        ):
            wait_until(lambda: len(metrics_of(tmp_path)) > 11)
        assert_server_has(port, tmp_path, "crashed")
        assert cli("train", *options, "--resume", tmp_path).status == 0
        assert_server_has(port, tmp_path)


def test_the_server_ends_with_a_killed_run(small_data, tmp_path):
    port = free_port()
    with started("experiment.py", "--dashboard", f"dashboard_port={port}", f"dataset={small_data}", "--out", tmp_path):
        wait_until(lambda: is_running(port))
    wait_until(lambda: not is_open(port))


def test_a_taken_port_and_a_missing_extra_are_explained(cli, tmp_path, monkeypatch):
    with serving(lambda request: (200, b"something else")) as address:
        status, _, err = cli(
            "train", "--dashboard", f"dashboard_port={address.rpartition(':')[2]}", "--out", tmp_path / "run"
        )
    assert status == 2 and "another program has it" in err and not (tmp_path / "run").exists()
    monkeypatch.setitem(sys.modules, "labml_app", None)
    assert 'pip install ".[dashboard]"' in cli("dashboard").err


def test_libraries_come_from_the_users_registry_and_are_checked(tmp_path, monkeypatch):
    good = package_of(LIBRARIES[0])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with serving(lambda request: (200, good if request.path == "/good/d3/-/d3-6.7.0.tgz" else b"altered")) as address:
        monkeypatch.setenv("npm_config_registry", f"{address}/bad/")
        with pytest.raises(edl.UserError, match="hash"):
            package_of(LIBRARIES[0])
        monkeypatch.setenv("npm_config_registry", f"{address}/good/")
        package_of(LIBRARIES[0])
    assert package_of(LIBRARIES[0]) == good  # now with no registry at all


@pytest.mark.parametrize("fault", ["down", "failing", "silent"])
def test_a_bad_server_costs_one_warning(cli, small_data, tmp_path, monkeypatch, fault):
    monkeypatch.setattr("edl.apps.dashboard.remote.FAREWELL_SECONDS", 0.5)
    released, bodies = threading.Event(), []

    def answer(request):
        bodies.append(request.body)
        released.wait(120 if fault == "silent" else 0)
        return 500, b""

    with serving(answer) as address:
        url = f"http://127.0.0.1:{free_port()}" if fault == "down" else address
        status, _, err = cli("train", f"dataset={small_data}", "epochs=2", f"app_url={url}", "--out", tmp_path)
        released.set()
    assert status == 0 and err.count("warning: The labml server") == 1
    assert bool(bodies) == (fault != "down") and not any(
        re.search(rb"repo_remotes|diff|/tmp/", body) for body in bodies
    )


def test_app_url_delivers_every_point(small_data, tmp_path):
    with dashboard() as port:
        assert_server_has(
            port, edl.train({"dataset": small_data, "epochs": 3, "app_url": f"http://127.0.0.1:{port}"}, out=tmp_path)
        )


@pytest.mark.skipif(not MONGOD, reason="needs mongod on PATH, or EDL_MONGOD; it takes port 27017")
def test_stock_labml_app_with_mongodb(small_data, tmp_path):
    port, run = free_port(), tmp_path / "run"
    environment = os.environ | {
        "LABML_APP_SERVER_IP": "127.0.0.1",
        "LABML_APP_SERVER_PORT": str(port),
        "MONGO_HOST": "127.0.0.1",
    }
    stock = ["-m", "uvicorn", "labml_app.flask_app:app", "--host=127.0.0.1", f"--port={port}"]
    assert not is_open(27017), "another MongoDB is running"
    with subprocess.Popen([MONGOD, f"--dbpath={tmp_path}", "--bind_ip=127.0.0.1"], stdout=subprocess.DEVNULL) as mongod:
        try:
            with started(*stock, env=environment, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
                wait_until(lambda: is_open(port))
                options = [
                    f"dataset={small_data}",
                    "train_samples=640",
                    "train_batch_size=64",
                    "epochs=12",
                    "optimizer.learning_rate=1e-4",
                ]
                with started(
                    "experiment.py", *options, f"app_url=http://127.0.0.1:{port}/api/v1/default", "--out", run
                ):
                    wait_until(lambda: len(metrics_of(run)) > 14)
                assert_server_has(port, edl.train(resume=run))
        finally:
            mongod.terminate()
