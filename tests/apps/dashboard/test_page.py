"""The dashboard's page, as a user sees it."""

import json
import math
import re
import shutil
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import combinations

import pytest
from playwright.sync_api import expect

from edl.apps.dashboard.launcher import local_dashboard
from edl.runs.folder import RunFolder
from tests.apps.dashboard.test_dashboard import (  # noqa: F401
    TINY,
    after_each_line,
    ask,
    dashboard,
    is_open,
    link_to,
    no_runs,
    own_cache,
    port,
    uuid_of,
)
from tests.helpers import assignments, browser_page, free_port, metrics_of, wait_until

# The page's clock, and the hold that it leaves when it is closed, take a fifth of their time.
HURRY = """
const { setTimeout: later, setInterval: often, fetch: get } = window;
window.setTimeout = (action, wait, ...rest) => later(action, wait / 5, ...rest);
window.setInterval = (action, wait, ...rest) => often(action, wait / 5, ...rest);
window.fetch = (url, ...rest) => get(url.replace(/seconds=5$/, "seconds=1"), ...rest);
"""


@pytest.fixture(scope="module")
def shared_page():
    with browser_page() as page:
        page.add_init_script(HURRY)
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.outside.clear()
    shared_page.errors.clear()
    yield shared_page
    shared_page.goto("about:blank")
    shared_page.clock.set_system_time(time.time())  # a test may have stopped it


def run_like(run, path, uuid, **facts):
    shutil.copytree(run, path)
    RunFolder(path).update_info(uuid=uuid, **facts)
    return path


@contextmanager
def forwarded(port):
    """As ssh -L does, from a port of another number."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while near := listener.accept()[0]:
                ends = [sockets.enter_context(each) for each in (near, socket.create_connection(("127.0.0.1", port)))]
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as sockets:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]


def card(page, title):
    return page.locator(".labml-card", has=page.get_by_role("heading", name=title))


def lines_of(chart):
    return chart.locator("svg#chart path.smoothed-line")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def listed(page, names):
    expect(page.locator(".list-item h5")).to_have_text(names)


def test_a_live_run_is_drawn_with_no_other_host(cli, page, port, small_data, tmp_path, monkeypatch, capsys):
    def open_the_link(lines):
        if lines == 2:
            page.goto(re.search(r"http://\S+/run/\S+", capsys.readouterr().err)[0])
            page.get_by_text(re.compile("experiment is running", re.I)).wait_for()
            assert uuid_of(run) in ask(port, "/api/v1/runs/null")[1].decode()

    def shown(key):
        row = page.locator(".sparkline-list-item", has_text=key).inner_text()
        return float(re.findall(r"\d\.\d+", row)[-1])

    run = tmp_path / "<img src=x onerror=alert(1)>"
    after_each_line(monkeypatch, open_the_link)
    options = assignments(TINY | {"dataset": small_data, "dashboard_port": port})
    assert cli("train", "--dashboard", *options, "--out", run).status == 0
    page.get_by_text(re.compile("completed", re.I)).first.wait_for()  # with no reload
    last = metrics_of(run)[-1]
    for key in (
        "accuracy.valid",
        "loss.train",
        "u.succ.valid",
        "u.fail.valid",
        "prob.succ.valid",
        "annealing_coef.train",
    ):
        wait_until(lambda key=key: shown(key) == pytest.approx(last[key], abs=1e-4), seconds=30)
    assert page.locator("svg path.smoothed-line").count() >= 13
    text = page.inner_text("body")
    assert run.name in text and "squared_error_bayes_risk" in text
    assert not page.outside and not page.errors and "UI Error" not in text


def test_charts_can_be_read_through_a_forwarded_port(cli, page, port, plain_run, tmp_path):
    first = run_like(plain_run, tmp_path / "first", "1" * 32)
    unnamed = run_like(plain_run, tmp_path / ("2" * 32), "2" * 32, started=1e9)
    cli("dashboard", first, unnamed, "--port", port)
    with forwarded(port) as near:
        page.goto(link_to(port, "/").replace(str(port), str(near), 1))
        listed(page, ["first", re.compile(r"mnist, lenet, \d\d Sep")])
        page.get_by_text("first").click()
        for title, count in (("Accuracy", 2), ("Uncertainty u", 4), ("Top probability", 4)):
            expect(lines := lines_of(card(page, title))).to_have_count(count)
            looks = lines.evaluate_all(
                "lines => lines.map(line => [d3.lab(line.getAttribute('stroke')), line.getBBox().y + line.getBBox().height])"
            )
            colours = [(colour["l"], colour["a"], colour["b"]) for colour, _ in looks]
            assert min(math.dist(*pair) for pair in combinations(colours, 2)) > 40
            assert max(bottom for _, bottom in looks) < 0.5  # the axis is at 0
        assert not re.search("Process|Computer|UI Error", page.inner_text("body"), re.I)

        card(page, "Comparison").click()
        expect(lines_of(page)).to_have_count(4)
        expect(page.locator(".sparkline-list-item.selected .title:not(.icon)")).to_have_text(
            [re.compile(f"^{run}.*: accuracy.{split}$") for split in ("train", "valid") for run in ("first", "mnist")]
        )
        page.get_by_role("button", name="Choose a run").click()
        page.get_by_label("Search").fill("a((")
        listed(page, [])
        page.get_by_label("Search").fill("MNIST, lenet")
        with page.expect_navigation():
            page.locator(".list-item").click()
        expect(lines_of(page)).to_have_count(4)

        page.goto(f"http://127.0.0.1:{near}/runs/archive")
        expect(page.get_by_text(f"edl dashboard --port {port} RUN")).to_be_visible()
        press(page, "Menu")
        expect(page.locator(".nav-links a, .nav-links nav")).to_have_text(
            ["Runs", "Archived Runs", "All Runs", "Settings"]
        )
        page.get_by_text("Settings").click()
        page.get_by_label("Dark").check()
        expect(page.locator("body")).to_have_class("dark")
        page.goto(f"http://127.0.0.1:{near}/computers")
        listed(page, ["first", re.compile("mnist")])
        expect(page.locator("body")).to_have_class("dark")

        shutil.rmtree(unnamed)
        run_like(plain_run, unnamed, "3" * 32, started=1e9)
        listed(page, ["first", "2" * 32])
        assert not page.outside and not page.errors


def test_what_is_saved_on_the_page_outlasts_a_restart(cli, page, port, plain_run, tmp_path):
    runs = [
        run_like(plain_run, tmp_path / name, name[0] * 32, started=1e9 - place)
        for place, name in enumerate(["edited", "archived", "deleted"])
    ]
    cli("dashboard", *runs, "--port", port)
    page.goto(link_to(port, "/runs"))
    for name, action in (("archived", "Archive"), ("deleted", "Delete")):
        press(page, "Select"), page.get_by_text(name, exact=True).click(), press(page, action)
        expect(page.get_by_text(name, exact=True)).to_have_count(0)
    page.goto(link_to(port, f"/run/{'e' * 32}/header"))
    expect(page.locator("li", has_text="Checkpoints Size")).to_contain_text(re.compile(r"\d\.\d\d MB"))
    for field, text in zip(
        page.locator("input, textarea").all(), ["<b>mine</b>", "a comment", "two\nlines"], strict=True
    ):
        field.fill(text)
    with page.expect_response(lambda response: response.request.method == "POST" and "/run/" in response.url):
        press(page, "Save")
    page.goto(link_to(port, f"/run/{'e' * 32}"))
    press(page, "Add a chart")
    page.locator(".sparkline-list-item", has_text="kl_div_loss.valid").click()
    page.locator("li", has_text="Name").locator("input").fill("My chart")
    press(page, "Save")
    wait_until(lambda: page.title() and "My chart" in (runs[0] / "dashboard.json").read_text())

    copy = shutil.copytree(runs[0], tmp_path / "copy", ignore=shutil.ignore_patterns("dashboard.json"))
    with dashboard(copy, *runs) as port:
        for path, names in (("runs/archive", ["archived"]), ("runs/all", ["<b>mine</b>", "copy", "archived"])):
            page.goto(link_to(port, f"/{path}"))
            expect(page.locator(".list-item h5")).to_have_count(len(names))
            assert set(page.locator(".list-item h5").all_inner_texts()) == set(names)
        page.goto(link_to(port, f"/run/{'e' * 32}"))
        expect(card(page, "My chart").locator(".sparkline-list-item")).to_contain_text(["kl_div_loss.valid"])
        card(page, "<b>mine</b>").click()
        expect(page.locator("textarea")).to_have_value("two\nlines")
        expect(page.locator("input").nth(1)).to_have_value("a comment")
        assert "--restore" in cli("dashboard", runs[2], "--port", port).err
        assert str(runs[2]) in cli("dashboard", "--port", port, "--restore").err
        page.goto(link_to(port, "/runs"))
        expect(page.get_by_text("deleted", exact=True)).to_be_visible()
    expect(page.get_by_text("The dashboard has stopped")).to_be_visible()
    assert not page.errors and "error" not in page.inner_text("body").lower().replace("squared_error", "")


def test_a_chart_stays_live_when_a_series_is_switched_on_and_another_run_ends(page, plain_run, tmp_path, capsys):
    """Two runs are played back from a record, so that the test sets their pace."""
    port, lines = free_port(), metrics_of(plain_run)
    first, second = (RunFolder(run_like(plain_run, tmp_path / name, name * 32, status="in progress")) for name in "ab")
    second.rewind_metrics(lines[0]["step"])
    with ExitStack() as later:
        with local_dashboard(port) as show:
            show(first)
            later.enter_context(local_dashboard(port))(second)
            later.enter_context(second.claimed()), later.enter_context(second.ending())
        page.goto(link_to(port, f"/run/{'b' * 32}/metrics"))
        (row := page.locator(".sparkline-list-item", has_text="kl_div_loss.train")).click()
        for line in lines[1:]:
            second.append_metrics(line)
        expect(row).to_contain_text(f"{lines[-1]['kl_div_loss.train']:.5f}"[:4])
        expect(row).to_have_class(re.compile("selected"))
        later.close()
        expect(page.get_by_text("completed")).to_be_visible()
        page.get_by_role("button", name="Run").first.click()
        expect(lines_of(card(page, "Accuracy"))).to_have_count(2)
        page.goto("about:blank")
    assert f"edl dashboard --port {port}" in capsys.readouterr().err
    wait_until(lambda: not is_open(port), 40)


def test_an_older_tab_and_a_resized_window_lose_nothing(cli, page, port, plain_run, tmp_path):
    def save(tab, **texts):
        for key, text in texts.items():
            tab.locator("li", has_text=key).locator("input, textarea").fill(text)
        with tab.expect_response(lambda response: response.request.method == "POST" and "/run/" in response.url):
            press(tab, "Save")

    def drag_the_edge():
        for width in (700, 650, 600, size["width"]):
            page.set_viewport_size(size | {"width": width})

    run, size = run_like(plain_run, tmp_path / "run", "a" * 32), page.viewport_size
    cli("dashboard", run, "--port", port)
    path = f"/run/{'a' * 32}"
    page.clock.set_fixed_time(time.time())  # so that the save always comes just after the last fetch
    with page.context.browser.new_page() as newer:
        for tab in (page, newer):
            tab.goto(link_to(port, f"{path}/header"))
            expect(tab.locator("input").first).to_have_value("run")
        save(newer, **{"Run Name": "renamed", "Note": "theirs", "Comment": "first"})
    page.locator("input").nth(1).fill("second")
    drag_the_edge()
    expect(page.locator("input").nth(1)).to_have_value("second")
    save(page)
    notes = RunFolder(run).read_notes()
    assert (notes["name"], notes["note"], notes["comment"]) == ("renamed", "theirs", "first · second")
    expect(page.locator("textarea")).to_have_value("theirs")

    page.goto(link_to(port, path))
    expect(card(page, "KL weight")).to_be_visible()
    drag_the_edge()
    page.wait_for_timeout(1000)  # for cards that should not come
    expect(card(page, "KL weight")).to_have_count(1)
    assert not page.errors


def test_smoothing_works_and_no_list_offers_a_useless_select(cli, page, port, plain_run, tmp_path):
    run = run_like(plain_run, tmp_path / "run", "a" * 32)
    cli("dashboard", run, "--port", port)
    page.goto(link_to(port, f"/run/{'a' * 32}"))
    card(page, "Loss").click()
    row = page.locator(".sparkline-list-item", has_text="loss.train").filter(has_not_text="kl_div")
    values = [line["loss.train"] for line in metrics_of(run) if "loss.train" in line]
    weights = [0.9**age for age in reversed(range(len(values)))]
    expected = sum(map(math.prod, zip(values, weights, strict=True))) / sum(weights)
    assert expected > 1.05 * values[-1]
    page.locator("input[type=range]").fill("0.9")
    wait_until(lambda: float(re.findall(r"\d\.\d+", row.inner_text())[-1]) == pytest.approx(expected, abs=1e-3))

    page.goto(link_to(port, "/runs/all"))
    listed(page, ["run"])
    expect(page.get_by_role("button", name="Select")).to_be_hidden()


def test_delete_takes_only_what_looks_selected_and_a_readers_page_has_no_empty_card(
    cli, page, port, plain_run, tmp_path
):
    runs = [run_like(plain_run, tmp_path / name, name[0] * 32) for name in ("apple", "berry", "cherry")]
    lines = [{key: value for key, value in line.items() if "annealing" not in key} for line in metrics_of(runs[0])]
    RunFolder(runs[0]).rewind_metrics(-1)
    for line in lines:
        RunFolder(runs[0]).append_metrics(line)
    cli("dashboard", *runs, "--port", port)
    page.goto(link_to(port, "/runs"))
    press(page, "Select"), page.get_by_text("apple").click(), page.get_by_text("berry").click()
    page.get_by_label("Search").fill("rry")
    expect(page.locator(".list-item")).to_have_count(2)
    expect(page.locator(".list-item.selected h5")).to_have_text(["berry"])
    press(page, "Delete")
    listed(page, ["cherry"])
    page.goto(link_to(port, f"/run/{'a' * 32}"))
    expect(card(page, "Loss")).to_be_visible()
    expect(card(page, "KL weight")).to_have_count(0)
    assert not page.errors


def test_the_controls_work_while_a_run_goes_on(cli, page, port, plain_run, tmp_path):
    lines, done = metrics_of(plain_run), run_like(plain_run, tmp_path / "done", "d" * 32)
    running = RunFolder(run_like(plain_run, tmp_path / "running", "a" * 32, status="in progress"))
    first_epoch = next(place for place, line in enumerate(lines) if "loss.valid" in line)
    running.rewind_metrics(-1)
    for place, line in enumerate(lines[:first_epoch]):
        running.append_metrics(line | ({} if place else {"loss.train": 0}))
    with running.claimed(), page.context.browser.new_page() as comparison:
        cli("dashboard", running.path, done, "--port", port)
        comparison.add_init_script(HURRY)
        comparison.goto(link_to(port, f"/run/{'d' * 32}/compare"))
        expect(lines_of(comparison)).to_have_count(3)

        page.goto(link_to(port, f"/run/{'a' * 32}"))
        card(page, "Loss").click()
        page.get_by_text("Log", exact=True).click()
        with page.expect_response(lambda response: response.request.method == "POST" and "custom" in response.url):
            press(page, "Save")
        assert not re.search("NaN|Infinity", lines_of(page).get_attribute("d"))
        for line in lines[first_epoch:]:
            running.append_metrics(line)
        expect(lines_of(page)).to_have_count(2)
        expect(lines_of(comparison)).to_have_count(4)

        page.goto(link_to(port, f"/run/{'a' * 32}/configs"))
        (star := page.locator(".info_list.config", has_text="epochs").locator("nav:has(.fa-star)")).click()
        starred = star.get_attribute("class")
        wait_until(lambda: running.read_notes().get("favourite_configs") == ["epochs"])
        page.wait_for_timeout(1200)  # for a refresh
        assert star.get_attribute("class") == starred and "selected" in starred and not page.errors


def test_a_retried_save_never_doubles_a_note(cli, port, plain_run, tmp_path):
    cli("dashboard", run := run_like(plain_run, tmp_path / "run", "a" * 32), "--port", port)
    ask(port, "/runs")  # which looks at the folders at once, as opening the page does
    loaded = json.loads(ask(port, f"/api/v1/run/{'a' * 32}")[1])["comment"]
    for typed, kept in [
        ("theirs", "theirs"),
        ("theirs too", "theirs too"),
        ("mine", "theirs too · mine"),
        ("mine", "theirs too · mine"),
        ("mine too", "theirs too · mine too"),
    ]:
        body = {"comment": typed, "before": {"comment": loaded}}
        assert ask(port, f"/api/v1/run/{'a' * 32}", body, **{"Content-Type": "application/json"})[0] == 200
        assert RunFolder(run).read_notes()["comment"] == kept
