import base64
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

import edl
from edl.apps.access import Access
from edl.apps.dashboard.launcher import local_dashboard
from edl.apps.dashboard.libraries import LIBRARIES, package_of
from edl.apps.dashboard.register import register, register_folder
from edl.files import cache_folder
from edl.runs.folder import RunFolder
from edl.training.dashboard_token import is_running, renew_token, token_of
from edl.training.labml_sender import streaming
from tests.helpers import assignments, free_port, metrics_of, serving, started, wait_until

MONGOD = os.environ.get("EDL_MONGOD") or shutil.which("mongod")
TINY = {"epochs": 2, "train_samples": 160, "valid_samples": 100, "train_batch_size": 16}  # two lines an epoch


@pytest.fixture(scope="module")
def own_cache(tmp_path_factory):
    """With the libraries that are fetched already."""
    for library in LIBRARIES:
        package_of(library)
    fetched = cache_folder() / "dashboard" / "libraries"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        shutil.copytree(fetched, cache_folder() / "dashboard" / "libraries")
        yield


@pytest.fixture(autouse=True)
def no_runs(own_cache):
    shutil.rmtree(register_folder())


@pytest.fixture(scope="module")
def port(own_cache):
    """Of a dashboard that a module's tests share."""
    with dashboard() as port:
        yield port


def ask(port, path, body=None, **headers):
    token = {"Authorization": f"Bearer {token_of(port)}"}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST" if body else "GET", path, body and json.dumps(body), token | headers)
    response = connection.getresponse()
    return response.status, response.read()


def link_to(port, path):
    return Access.for_dashboard(port).link(port, path)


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
    uuid = uuid_of(run)
    wait_until(lambda: f'"status":"{status}"'.encode() in ask(port, f"/api/v1/run/status/{uuid}")[1], 20)
    assert_series_equal_the_record(json.loads(ask(port, f"/api/v1/metrics/{uuid}", {"get_all": True})[1]), run)


def after_each_line(patch, action):
    """Training waits while `action` runs, which is given the number of lines of metrics so far."""
    append = RunFolder.append_metrics

    def append_and_act(folder, line):
        append(folder, line)
        action(len(folder.read_metrics()))

    patch.setattr(RunFolder, "append_metrics", append_and_act)


@contextmanager
def dashboard(*runs):
    port = free_port()
    with started("-m", "edl", "dashboard", *runs, "--port", port) as process:
        assert process.stdout.readline().split()[-1] == link_to(port, "/runs")
        wait_until(lambda: is_running(port))
        yield port


def test_a_page_that_is_opened_lists_a_run_that_was_just_added(port, plain_run):
    ask(port, "/runs")
    assert json.loads(ask(port, "/api/v1/runs/null")[1])["runs"] == []
    register(RunFolder(plain_run))
    ask(port, "/runs")
    assert [run["run_uuid"] for run in json.loads(ask(port, "/api/v1/runs/null")[1])["runs"]] == [uuid_of(plain_run)]


def test_finished_runs_are_shown_though_the_store_is_damaged(cli, port, plain_run, tmp_path):
    (register_folder() / "damaged.json").write_bytes(b"\xff\0")
    assert "already running" in cli("dashboard", plain_run, "--port", port).out
    assert_server_has(port, plain_run)
    cli("dashboard", shutil.copytree(plain_run, tmp_path / "a-copy"), "--port", port)
    wait_until(lambda: b"a-copy" in ask(port, "/api/v1/runs/null")[1])


def test_a_line_added_within_one_tick_of_the_clock_is_shown(port, plain_run, tmp_path):
    folder, lines = RunFolder(shutil.copytree(plain_run, tmp_path / "run")), metrics_of(plain_run)
    folder.rewind_metrics(lines[-2]["step"])
    register(folder)
    ask(port, "/runs")  # which looks at the folders at once
    assert_server_has(port, folder.path)
    before = folder.metrics.stat()
    folder.append_metrics(lines[-1])
    os.utime(folder.metrics, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert metrics_of(folder.path) == lines
    ask(port, "/runs")
    assert_server_has(port, folder.path)


def test_other_hosts_are_refused(port):
    assert ask(port, "/", Host="evil.example")[0] == ask(port, "/", Host="127.0.0.1.evil.example:80")[0] == 403
    assert ask(port, "/api/v1/runs/null", Origin="http://evil.example")[0] == 403
    assert ask(port, "/", Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
    for path in ("/../settings.py", "/%2e%2e/settings.py", "/js/../../settings.py"):
        assert ask(port, path)[0] == 404


def test_a_killed_run_shows_as_crashed_resumes_as_one_curve_and_lets_its_server_end(cli, small_data, tmp_path):
    stalling = """
import runpy, time
from edl.apps.dashboard import launcher
from edl.runs.folder import RunFolder

def append_or_stall(folder, line, append=RunFolder.append_metrics):
    append(folder, line)
    if len(folder.read_metrics()) == 3:  # past the first epoch's checkpoint
        time.sleep(600)

launcher.HOLD_SECONDS = 4
RunFolder.append_metrics = append_or_stall
runpy.run_path("experiment.py", run_name="__main__")
"""
    port = free_port()
    flags = ["--dashboard", f"dashboard_port={port}"]
    with started("-c", stalling, *flags, f"dataset={small_data}", *assignments(TINY), "--out", tmp_path) as process:
        wait_until(lambda: len(metrics_of(tmp_path)) == 3 and is_running(port))
        with local_dashboard(port):
            process.kill()
            assert_server_has(port, tmp_path, "crashed")
            assert cli("train", *flags, "--resume", tmp_path).status == 0
            assert_server_has(port, tmp_path)
    wait_until(lambda: not is_open(port), 30)


def test_a_taken_port_and_a_missing_extra_are_explained(cli, tmp_path, monkeypatch):
    with serving(lambda request: (200, b"something else")) as address:
        status, _, err = cli(
            "train", "--dashboard", f"dashboard_port={address.rpartition(':')[2]}", "--out", tmp_path / "run"
        )
    assert status == 2 and "another program has it" in err and not (tmp_path / "run").exists()
    monkeypatch.setitem(sys.modules, "labml_app", None)
    assert 'pip install ".[dashboard]"' in cli("dashboard", "--port", free_port()).err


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


def test_a_scopes_registry_and_its_token_are_read_from_npmrc(tmp_path, monkeypatch):
    good = package_of(LIBRARIES[2])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("npm_config_userconfig", str(tmp_path / "none"))
    monkeypatch.setenv("TEAM_TOKEN", "secret")
    monkeypatch.chdir(tmp_path)

    def answer(request):
        return (200, good) if request.headers["Authorization"] == "Bearer secret" else (401, b"")

    with serving(answer) as address:
        monkeypatch.setenv("npm_config_registry", f"{address}/other")
        lines = [f"@fortawesome:registry = {address}/", address.removeprefix("http:") + '/:_authToken="${TEAM_TOKEN}"']
        (tmp_path / ".npmrc").write_text("\n".join(lines))
        assert package_of(LIBRARIES[2]) == good


def test_a_failing_server_costs_one_warning_and_is_sent_nothing_private(cli, small_data, tmp_path):
    bodies = []

    def answer(request):
        bodies.append(request.body)
        return 500, b""

    with serving(answer) as address:
        status, _, err = cli(
            "train", f"dataset={small_data}", *assignments(TINY), f"app_url={address}", "--out", tmp_path
        )
    assert status == 0 and err.count("warning: The labml server") == 1
    assert len(bodies) > 1 and not any(re.search(rb"repo_remotes|diff|/tmp/", body) for body in bodies)


@pytest.mark.parametrize("fault", ["down", "silent"])
def test_a_server_that_does_not_answer_costs_one_warning(plain_run, monkeypatch, capsys, fault):
    monkeypatch.setattr("edl.training.labml_sender.SHUTDOWN_WAIT_SECONDS", 0.3)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if fault == "silent":
            server.listen()
        started_at = time.monotonic()
        with streaming(RunFolder(plain_run), f"http://127.0.0.1:{server.getsockname()[1]}", resumed=False):
            pass
        assert time.monotonic() - started_at < 10  # sooner than a request gives up
    assert capsys.readouterr().err.count("warning: The labml server") == 1


def test_app_url_delivers_every_point(port, small_data, tmp_path, monkeypatch):
    monkeypatch.setattr("edl.training.labml_sender.INTERVAL_SECONDS", 0.1)  # so that it takes several packets
    options = TINY | {"dataset": small_data, "app_url": f"http://127.0.0.1:{port}"}
    assert_server_has(port, edl.train(options, out=tmp_path))


@contextmanager
def stock_server(folder):
    """As it ships, except that it holds each answer for a tenth of its 3 s."""
    hurried = """
import asyncio, sys, types, uvicorn
from labml_app import db, handlers

handlers.asyncio = types.SimpleNamespace(**vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)})
uvicorn.run("labml_app.flask_app:app", host="127.0.0.1", port=int(sys.argv[1]))
"""
    mongo_port = free_port()
    command = [MONGOD, f"--dbpath={folder}", "--bind_ip=127.0.0.1", f"--port={mongo_port}", "--nounixsocket"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as mongod:
        try:
            port = free_port()
            environment = os.environ | {
                "LABML_APP_SERVER_IP": "127.0.0.1",
                "LABML_APP_SERVER_PORT": str(port),
                "MONGO_HOST": f"127.0.0.1:{mongo_port}",
            }
            silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with started("-c", hurried, port, env=environment, cwd=folder, **silent):
                wait_until(lambda: is_open(port))
                yield port
        finally:
            mongod.kill()


@pytest.mark.skipif(not MONGOD, reason="needs mongod on PATH, or EDL_MONGOD")
def test_stock_labml_app_gets_a_resumed_run_as_one_curve(small_data, tmp_path, monkeypatch):
    def crash(lines):
        if lines == 3:  # past the first epoch's checkpoint, so that the resume repeats steps
            raise ZeroDivisionError

    run = tmp_path / "run"
    with stock_server(tmp_path) as port:
        options = TINY | {"dataset": small_data, "app_url": f"http://127.0.0.1:{port}/api/v1/default"}
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            after_each_line(patch, crash)
            edl.train(options, out=run)
        assert_server_has(port, run, "crashed")
        assert_server_has(port, edl.train(resume=run))


def test_only_the_link_opens_the_dashboard(port, plain_run):
    register(RunFolder(plain_run))
    uuid, token = uuid_of(plain_run), token_of(port)
    for given in ("", "Bearer", f"Bearer {token[:-1]}"):
        for path, body in [
            ("/runs", None),
            ("/api/v1/runs/null", None),
            (f"/api/v1/run/{uuid}", {"name": "theirs"}),
            ("/api/v1/default/track?run_uuid=theirs", [{}]),
            ("/edl/hold?holder=terminal&seconds=0", None),
        ]:
            assert ask(port, path, body, Authorization=given)[0] == 401, path
    assert ask(port, f"/runs?token={token}", Authorization="")[0] == 200 and not RunFolder(plain_run).read_notes()
    assert token.encode() not in ask(port, "/edl/identity?challenge=", Authorization="")[1]


def test_another_program_on_the_port_is_not_taken_for_ours_or_given_the_token():
    requests = []
    with serving(lambda request: (requests.append(f"{request.path} {request.headers}"), (200, b'"me"'))[1]) as url:
        port = int(url.rpartition(":")[2])
        renew_token(port)
        assert not is_running(port) and requests and token_of(port) not in "".join(requests)


def test_two_dashboards_write_only_what_was_changed(port, plain_run, tmp_path):
    folder = RunFolder(shutil.copytree(plain_run, tmp_path / "run"))
    register(folder)
    uuid, as_json = uuid_of(plain_run), {"Content-Type": "application/json"}
    with dashboard(folder.path) as other:
        for each in (port, other):
            ask(each, "/runs"), ask(each, "/api/v1/runs/null")
        for each, path, body in [
            (port, f"run/{uuid}", {"name": "renamed", "note": "mine"}),
            (other, f"compare/preferences/{uuid}", {"base_experiment": uuid}),
            (port, f"custom_metrics/{uuid}/create", {"name": "first"}),
            (other, f"custom_metrics/{uuid}/create", {"name": "second"}),
            (other, f"run/{uuid}", {"note": "theirs", "before": {"note": ""}}),
        ]:
            assert ask(each, f"/api/v1/{path}", body, **as_json)[0] == 200
        wait_until(lambda: b"theirs" in ask(port, f"/api/v1/run/{uuid}")[1], 10)
    notes = folder.read_notes()
    assert (notes["name"], notes["note"], notes["comparison"]) == ("renamed", "mine\n\ntheirs", {"base": uuid})
    assert {"first", "second"} <= {chart["name"] for chart in notes["charts"].values()}
