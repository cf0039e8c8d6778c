import hashlib
import http.client
import io
import json
import os
import re
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import edl
from edl.apps.access import Access
from edl.apps.serve.page_views import ModelViews
from edl.apps.serve.review import Review
from edl.apps.serve.review_queue import ReviewSource
from edl.apps.web_server import file_response
from edl.core.rule import UnknownCount
from edl.models.drift import DriftWatch
from tests.forks import Fork, forked
from tests.helpers import (
    LINUX_ONLY,
    browser_page,
    free_port,
    started,
    wait_until,
)
from tests.models.test_exported import WITHOUT_TORCH, exported, marks  # noqa: F401

#  post, served

SEVEN = [(0.42, 0.25), (0.58, 0.25), (0.48, 0.8)]
THREE = [(0.36, 0.2), (0.58, 0.2), (0.62, 0.34), (0.47, 0.48), (0.62, 0.58), (0.62, 0.74), (0.52, 0.82), (0.36, 0.8)]
ONE = [(0.28, 0.24), (0.26, 0.8)]


class Server(NamedTuple):
    port: int
    link: str
    token: str
    process: Fork


@contextmanager
def served(*arguments, **environment):
    port = free_port()
    with forked("-m", "edl", "serve", *arguments, "--port", port, env=environment) as fork:
        wait_until(lambda: "\n" in fork.out.read_text() or fork.poll() is not None)
        link = re.search(rf"http://127.0.0.1:{port}/\?token=(\w+)", fork.out.read_text())
        assert link, fork.err.read_text()
        yield Server(port, link[0], link[1], fork)


def post(port, path, body, method="POST", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def scan(*digits):
    return Image.fromarray(255 - np.hstack(digits)).resize((84 * len(digits), 84), Image.Resampling.BICUBIC)


def png(image):
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def contents(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def batch(mnist, tmp_path_factory):
    """Digits, and 7s on their side, which are unknown."""
    folder, images = tmp_path_factory.mktemp("batch"), mnist.test.images.numpy()
    for number, image in enumerate(images[mnist.test.labels == 7][:16]):
        scan(np.rot90(image)).save(folder / f"a{number:02} <img src=x onerror=alert(1)>.png")
        scan(images[number]).save(folder / f"b{number:02}.png")
    return folder


@pytest.fixture(scope="module")
def server(best_run, batch, tmp_path_factory):
    labelled = tmp_path_factory.mktemp("review") / "my labels"
    with served(best_run, "--review", batch, "--labelled", labelled) as running:
        yield running, labelled


def look_at(page):
    """Wait as a person would, since a review ignores what comes within 150 ms of a new image."""
    expect(page.locator("#review")).to_have_attribute("aria-busy", "false")
    page.wait_for_timeout(170)


def draw(page, points):
    box = page.locator("#pad").bounding_box()
    for place, (across, down) in enumerate(points):
        page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=6)
        if not place:
            page.mouse.down()


def test_other_programs_get_the_commands_json_and_clear_refusals(cli, server, best_run, batch):
    port, paths = server[0].port, sorted(batch.iterdir())
    expected = json.loads(cli("predict", best_run, *paths, "--format", "json").out)
    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(lambda path: post(port, "/predict", path.read_bytes()), paths))
    for (status, answer), row in zip(answers, expected, strict=True):
        assert status == 200 and answer.keys() == row.keys()
        assert (answer["label"], answer["unknown"]) == (row["label"], row["unknown"])
        assert answer["probabilities"] == pytest.approx(row["probabilities"], abs=1e-4)

    image = paths[0].read_bytes()
    Image.new("L", (9, 9)).save(pages := io.BytesIO(), "TIFF", save_all=True, append_images=[Image.new("L", (9, 9))])
    for path, body, headers, status, cure in [
        ("/predict", b"", {}, 400, "empty"),
        ("/predict", b"words", {}, 400, "PNG or JPEG"),
        ("/predict", image[:200], {}, 400, "damaged"),
        ("/predict", pages.getvalue(), {}, 400, "several pages"),
        ("/predict", bytes(33 << 20), {}, 413, "32 MiB"),
        ("/predict", (bytes(1 << 20) for _ in range(33)), {}, 413, "32 MiB"),
        ("/predict", image, {"Content-Type": "multipart/form-data"}, 415, "--data-binary"),
        ("/read?digits=many", image, {}, 400, "digits"),
        ("/read", image, {}, 400, "reader, `numbers`"),
        ("/predict", image, {"Host": "other.example"}, 403, "only to"),
        ("/page/review/undo", b"", {"Origin": "http://other.example"}, 403, "only to"),
    ]:
        found = post(port, path, body, **headers)
        assert found[0] == status and cure in found[1]["error"], found


def test_drawing_dropping_and_pasting(server, mnist):
    with browser_page(has_touch=True) as page:
        page.goto(f"{server[0].link}#try")
        answer = page.locator("#answer")
        draw(page, SEVEN)
        expect(answer).to_have_text("7")  # with the pen still down
        page.mouse.up()
        masses = [float(text) for text in page.locator("#beliefs span:last-child").all_inner_texts()]
        assert len(masses) == 11 and sum(masses) == pytest.approx(1, abs=0.006) and masses[7] > 0.9
        assert page.locator("#seen").evaluate("image => image.naturalWidth") == 28
        expect(page.locator("#reason")).to_contain_text(re.compile(r"within the threshold.*Familiarity \d"))
        page.get_by_text("The nearest training images").click()
        expect(page.locator("#nearest div")).to_have_text(["7"] * 3)
        page.get_by_text("The nearest training images").click()
        draw(page, ONE), page.mouse.up()
        expect(page.locator("#result")).to_have_attribute("aria-busy", "false")
        expect(answer).to_have_text("unknown")
        expect(page.locator("#reason")).to_contain_text("Several:")

        page.keyboard.press("Escape")
        expect(answer).to_be_empty()
        page.locator("#pad").focus()
        for key in ["Space", *["ArrowDown"] * 11]:
            page.keyboard.press(key)
        expect(page.locator("#beliefs > div").nth(1)).to_have_text(re.compile(r"^1(0\.[89]|1)"))

        give = """([bytes, kind]) => {
            const files = new DataTransfer();
            files.items.add(new File([new Uint8Array(bytes)], "image"));
            dispatchEvent(kind === "drop" ? new DragEvent(kind, {dataTransfer: files}) : new ClipboardEvent(kind, {clipboardData: files}));
        }"""
        page.evaluate(give, [list(png(scan(mnist.test.images[1].numpy()))), "drop"])
        expect(answer).to_have_text("2")
        page.evaluate(give, [list(b"words"), "paste"])
        expect(page.get_by_role("alert")).to_contain_text("PNG or JPEG")
        stage = page.locator("#stage").bounding_box()
        page.evaluate(give, [[], "drop"])  # which is all that a page gets of a folder
        expect(page.get_by_role("alert")).to_contain_text("is a folder")
        draw(page, SEVEN), page.mouse.up()
        expect(page.get_by_role("alert")).to_be_hidden()
        assert page.locator("#stage").bounding_box() == stage
        number = png(scan(*mnist.test.images[:3].numpy()))
        page.set_input_files("#file", {"name": "number.png", "mimeType": "image/png", "buffer": number})
        expect(page.locator("#reason")).to_contain_text("Several:")

        page.set_viewport_size({"width": 360, "height": 700})
        page.get_by_role("button", name="Clear").tap()
        pad, finger = page.locator("#pad").bounding_box(), page.context.new_cdp_session(page)
        for kind, (across, down) in zip(["touchStart", "touchMove", "touchMove"], SEVEN, strict=True):
            point = {"x": pad["x"] + across * pad["width"], "y": pad["y"] + down * pad["height"]}
            finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        expect(answer).to_have_text("7")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert not page.outside and not page.errors


def test_review_labels_skips_undoes_and_goes_on(cli, server, best_run, batch, short_fine_tuning, tmp_path):
    (running, labelled), originals = server, contents(batch)
    unknown = int(edl.load(best_run).predict(batch).unknown.sum())
    with browser_page(360) as page:
        page.goto(running.link)
        tally = page.locator("#tally")
        expect(tally).to_contain_text(f"{unknown} of 32 images are unknown")
        expect(page.locator("#source")).to_contain_text("<img src=x onerror=alert(1)>")
        for key, counts, saved in [
            ("3", "1 labelled, 0", ["3"]),
            ("ArrowLeft", "0 labelled, 0", []),
            ("ArrowRight", "0 labelled, 1", []),
        ]:
            look_at(page)
            page.keyboard.press(key)
            expect(tally).to_contain_text(counts)
            assert [path.parent.name for path in labelled.glob("[!.]*/*")] == saved
        for count in range(1, 12):
            look_at(page)
            page.keyboard.press("7")
            expect(tally).to_contain_text(f" {count} labelled")
        page.get_by_label("Another class").fill("<b>../x</b>")
        look_at(page)
        page.keyboard.press("Enter")
        expect(page.locator("#undo")).to_contain_text("Undo: <b>../x</b>")
        assert (
            "not a fair sample" in page.inner_text("body")
            and page.evaluate("document.documentElement.scrollWidth") <= 360
        )
        source, command = page.inner_text("#source"), shlex.split(page.text_content("#command"))
        assert not page.outside and not page.errors
    assert contents(batch) == originals and len(list(labelled.glob("*/*.png"))) == 12

    labelled = shutil.copytree(labelled, tmp_path / "copy")  # the server holds the original
    again = Review(edl.load(best_run), ReviewSource(batch, labelled, tmp_path))
    assert again.state("")["current"]["source"] == source and again.state("")["skipped"] == 1
    again.undo("")
    assert [path.name for path in labelled.glob("[!.]*") if path.is_dir()] == ["7"]
    status, _, err = cli("calibrate", best_run, labelled, "--sets", "0.5", "--out", tmp_path / "calibrated")
    assert status == 2 and "a review's unknowns" in err and "--sample" in err
    assert cli(*command[1:], "epochs=2", "outliers=0", "--out", tmp_path / "adapted").status == 0
    assert edl.load(tmp_path / "adapted").predict(labelled).label.tolist().count(7) >= 10


def test_a_model_of_other_images_has_no_pad_and_keeps_odd_class_names(cli, mnist, batch, tmp_path):
    names = np.array(["<b>a/b</b>", "..", "CON"])
    np.savez(tmp_path / "set.npz", x=mnist.train.images[:90].numpy(), y=names[np.arange(90) % 3])
    run = edl.train(
        {"dataset": tmp_path / "set.npz", "preparation": "resize", "epochs": 1, "coverage": 0.01}, out=tmp_path / "run"
    )
    with served(run, "--review", batch, "--labelled", tmp_path / "out") as running, browser_page() as page:
        page.goto(running.link)
        for count, name in enumerate(edl.load(run).class_names):
            expect(page.locator("#tally")).to_contain_text(f" {count} labelled")
            expect(page.locator("#labels button").nth(count)).to_have_text(f"{count + 1} {name}")
            look_at(page)
            page.keyboard.press(str(count + 1))
        page.get_by_role("link", name="Try it").click()
        expect(page.get_by_text("Drop an image here")).to_be_visible()
        assert not page.locator("#pad").is_visible() and "<b>a/b</b>" in page.inner_text("#beliefs")
        assert (
            "cannot read whole numbers" in post(running.port, "/read", next(batch.iterdir()).read_bytes())[1]["error"]
        )
    classes = edl.evaluate(run, test=tmp_path / "out", quick=True)["classes"]
    assert [classes[name]["images"] for name in names] == [1, 1, 1]


def test_what_cannot_be_served_is_explained(cli, server, best_run, batch, tmp_path, monkeypatch):
    free = ["--port", free_port()]
    assert "another program has it" in cli("serve", best_run, "--port", server[0].port).err
    assert "go together" in cli("serve", best_run, "--review", batch).err
    assert "overlap" in cli("serve", best_run, *free, "--review", batch, "--labelled", batch / "out").err
    assert "not a run" in cli("serve", tmp_path, *free).err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[serve]"' in cli("serve", best_run).err


def test_the_answer_follows_a_pen_that_starts_across(server):
    with browser_page() as page:
        page.goto(f"{server[0].link}#try")
        for name, points in [("7", [(0.3, 0.2), (0.62, 0.2), (0.44, 0.85)]), ("3", THREE)]:
            draw(page, points[:2])
            expect(page.locator("#result")).to_have_attribute("aria-busy", "false")
            box = page.locator("#pad").bounding_box()
            for across, down in points[2:]:
                page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=6)
            expect(page.locator("#beliefs > div").nth(int(name))).to_have_text(re.compile(rf"^{name}(0\.[6-9]|1)"))
            page.mouse.up()
            page.keyboard.press("Escape")


def test_a_review_does_only_what_was_meant(cli, best_run, batch, short_fine_tuning, tmp_path, monkeypatch):
    labelled, names = tmp_path / "labels", ["50%", "a/b", "Thumbs.db", "test"]
    with served(best_run, "--review", batch, "--labelled", labelled) as running, browser_page() as page:
        second = cli("serve", best_run, "--port", free_port(), "--review", batch, "--labelled", labelled)
        assert "Another edl serve" in second.err
        page.goto(running.link)
        look_at(page)
        page.locator("#labels button").nth(3).dblclick(delay=150)
        expect(page.locator("#tally")).to_contain_text(" 1 labelled")
        page.keyboard.type("fuzzys", delay=30)
        page.keyboard.press("Backspace")
        for count, name in enumerate(names, start=1):
            page.get_by_label("Another class").fill(name)
            look_at(page)
            page.keyboard.press("Enter")
            expect(page.locator("#tally")).to_contain_text(f" {2 * count} labelled, 0 skipped")
            look_at(page)
            page.get_by_role("button", name=name, exact=True).click()
            expect(page.locator("#tally")).to_contain_text(f" {2 * count + 1} labelled")

        other = page.context.browser.new_page()
        other.goto(running.link)
        expect(other.locator("#undo")).to_be_disabled()
        look_at(page)
        page.keyboard.press("5")
        expect(page.locator("#undo")).to_contain_text("Undo: 5")
        other.reload()
        look_at(other)
        other.get_by_role("button", name="6", exact=True).click()
        expect(other.locator("#undo")).to_contain_text("Undo: 6")
        page.reload()
        look_at(page)
        page.get_by_role("button", name="Undo: 5").click()
        expect(page.locator("#undo")).to_contain_text("Undo: test")
        assert not (labelled / "5").exists() and (labelled / "6").exists() and not page.errors
        for count in (11, 12):  # enough of one class to train on
            look_at(page)
            page.keyboard.press("3")
            expect(page.locator("#tally")).to_contain_text(f" {count} labelled")
        command = shlex.split(page.text_content("#command"))
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert cli(*command[1:], "epochs=1", "outliers=0").status == 0
    runs = list(tmp_path.glob("logs/*/*/model.safetensors"))
    assert len(runs) == 2 and sorted(edl.load(runs[0]).class_names[10:]) == sorted(names)


@LINUX_ONLY
def test_more_clients_take_no_more_memory():
    def peak_megabytes():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{running.process.pid}/status").read_text())[1]) >> 10

    image = png(Image.new("RGB", (4000, 4000), "white")) + bytes(20 << 20)
    with served("digits") as running:
        before = peak_megabytes()
        assert post(running.port, "/predict", image)[0] == 200
        for_one = peak_megabytes() - before
        with ThreadPoolExecutor(6) as clients:
            assert {status for status, _ in clients.map(partial(post, running.port, "/predict"), [image] * 6)} == {200}
        assert for_one > 50 and peak_megabytes() - before < 1.5 * for_one


def test_with_edl_token_the_link_opens_the_page_too():
    with served("digits", EDL_TOKEN="a-long-random-secret") as running, browser_page() as page:
        assert "secret" not in running.link and post(running.port, "/predict", b"")[0] == 401
        page.goto(running.link)
        draw(page, SEVEN)
        expect(page.locator("#answer")).to_have_text("7")


def test_read_gives_the_commands_json_and_clear_refusals(cli, mnist, tmp_path):
    scan(*mnist.test.images[:3].numpy()).save(path := tmp_path / "number.png")
    image = path.read_bytes()
    with served("numbers") as running:
        (row,) = json.loads(cli("read", "numbers", path, "--format", "json").out)
        status, answer = post(running.port, "/read", image)
        assert status == 200 and answer.keys() == row.keys() and answer["source"] == "picture"
        assert answer["text"] == row["text"] == "721" and answer["doubt"] == pytest.approx(row["doubt"], abs=1e-4)
        assert post(running.port, "/read?digits=2", image)[1]["unknown"]
        for route, body, cure in [
            ("/read?digits=0", image, "from 1 to"),
            ("/read", image[:200], "damaged"),
            ("/predict", image, "edl read"),
        ]:
            status, answer = post(running.port, route, body)
            assert status == 400 and cure in answer["error"]


@pytest.mark.parametrize("name", ["digits", "numbers"])
def test_serve_warns_of_drift_after_many_usual_images(name, capsys):
    model, blank = edl.load(name), png(Image.new("L", (40, 40), 255))
    model._drift = DriftWatch(UnknownCount(50, 1000))
    model._drift.record([False] * 8000)
    views = ModelViews(model, "")
    for _ in range(20):
        if name == "digits":
            views.predict(io.BytesIO(blank))
        else:
            views.read(io.BytesIO(blank), None)
    assert capsys.readouterr().err.count("The data has changed") == 1


def test_scripts_are_served_as_scripts_whatever_windows_registry_says(monkeypatch):
    monkeypatch.setattr("mimetypes.guess_type", lambda *arguments: ("text/plain", None))
    assert file_response({"page.js": b""}, "page.js").media_type == "text/javascript"


def test_a_token_guards_all_but_health(cli, exported, marks):
    port, image, token = free_port(), (marks / "turned.png").read_bytes(), "a-long-random-secret"
    command = ["-c", WITHOUT_TORCH + "main()", "serve", exported("digits"), "--host=127.0.0.1", f"--port={port}"]
    with started(*command, env=os.environ | {"EDL_TOKEN": token}) as server:
        assert "Open" in wait_until(server.stdout.readline)
        assert post(port, "/health", None, "GET", Host="scans.example") == (200, {"status": "ok"})
        for method, path in [
            ("POST", "/predict"),
            ("POST", "/health"),
            ("GET", "/"),
            ("GET", "/page/model"),
            ("GET", "/x"),
        ]:
            for given in ("", "Bearer", f"Bearer {token[:-1]}", f"Basic {token}", "Bearer é"):
                assert post(port, path, image, method, Authorization=given)[0] == 401, (path, given)
        status, row = post(port, "/predict", image, Authorization=f"Bearer {token}", Host="scans.example")
    (expected,) = json.loads(cli("predict", "digits", marks / "turned.png", "--format=json").out)
    assert status == 200 and (row["label"], row["reason"]) == (expected["label"], expected["reason"])


def test_without_a_token_only_this_machine_is_answered(cli, monkeypatch):
    for host in ("0.0.0.0", "::", "192.0.2.7"):  # refused before any socket is opened
        with pytest.raises(edl.UserError, match="Set EDL_TOKEN"):
            Access.for_serving(host, " ")
    monkeypatch.setenv("EDL_TOKEN", "two words")
    assert "without spaces" in cli("serve", "digits").err
    with served("digits", "--host", "localhost", EDL_TOKEN="") as running:
        port = running.port
        assert [post(port, "/health", None, "GET", Host=name)[0] for name in ("localhost", "scans.example")] == [
            200,
            403,
        ]
