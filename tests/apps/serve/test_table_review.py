"""The review of whole tables: edits that are never lost, a reader that learns, a bound on errors, and the page."""

import errno
import io
import json
import re
import shutil
from collections import Counter
from functools import partial
from urllib.parse import unquote

import numpy as np
import openpyxl
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy.stats import binomtest

import edl
from edl.apps.numbers import learner as learning
from edl.apps.numbers.model_files import open_reader
from edl.apps.numbers.tables import page_reading
from edl.apps.numbers.tables.corrections import Corrections
from edl.apps.numbers.tables.spreadsheets import spreadsheet
from edl.apps.numbers.users_lines import UsersLine
from edl.apps.serve.review_queue import ReviewSource
from edl.apps.serve.tables.background import Background
from edl.apps.serve.tables.check import Check, statement_of
from edl.apps.serve.tables.pages import Address, ReviewCell
from edl.apps.serve.tables.review import TableReview
from edl.apps.serve.tables.stack_reader import ReaderSource, StackReader
from edl.apps.serve.tables.views import overview_of, page_view
from tests.apps.numbers.test_reader import printed, with_odd_sevens
from tests.apps.serve.test_review import STORED, WITH_WORDS, with_other_boxes
from tests.apps.serve.test_serve import post, served
from tests.data.test_pages import text_pdf
from tests.helpers import ROOT, browser_page, results_of
from tests.table_pages import page_of

NUMBERS = [[str(230 + 7 * row + 111 * column) for column in range(4)] for row in range(10)]
UNKNOWN = [(0, 0), (0, 1), (1, 1), (2, 1)]  # of WITH_WORDS


@pytest.fixture
def opened(tmp_path_factory, tmp_path):
    """Opens a review into `labelled`, as a new server would, and reads the whole stack. It does not learn."""
    reviews = []

    def open_review(stack):
        if reviews:
            reviews[-1].store.lock.release()
        batch = ReviewSource(stack, tmp_path / "labelled", tmp_path_factory.mktemp("scratch"), is_of_pages=True)
        reviews.append(review := TableReview(batch, "It does not learn."))
        corrections = Corrections(review.store.decisions, review.store.images)
        reader = StackReader(ReaderSource(partial(edl.load, "numbers"), "numbers"), stack, batch.scratch, corrections)
        Background(review, reader).work_until_idle()
        return review

    return open_review


@pytest.fixture
def scan(tmp_path):
    page_of(WITH_WORDS).save(tmp_path / "scan.png")
    return tmp_path / "scan.png"


def enter(review, places, texts, seen=None):
    for place, text in zip(places, texts, strict=False):
        review.enter(review.pages[0].name, Address(0, *place), text, seen, "")


def undo(review):
    review.undo(overview_of(review)["undo"]["serial"])


def cells_of(review):
    return [["?" if cell.is_unknown else cell.text for cell in row] for row in review.grids()[0].rows()]


def filed(tmp_path):
    return sorted(unquote(path.parent.name) for path in tmp_path.glob("labelled/[!.]*/*.png"))


def test_what_is_typed_is_stored_as_typed(opened, scan, tmp_path):
    typed = ["1 1/2", "2023 2024", "5'10", "12 345"]
    enter(opened(scan), UNKNOWN, typed)
    review = opened(scan)
    assert cells_of(review) == [typed[:2], ["25", typed[2]], ["64", typed[3]]]
    sheet = openpyxl.load_workbook(io.BytesIO(spreadsheet(review.grids(), ".xlsx"))).active
    assert [cell.value for cell in sheet["B"]] == typed[1:] and filed(tmp_path) == sorted(typed)


def test_a_failed_save_changes_nothing_and_a_retry_works(opened, scan, tmp_path, monkeypatch):
    review = opened(scan)
    enter(review, [(1, 1)], ["37"])
    for writes_before_failure in range(3):  # the image, the decision and the page
        before, writes = (cells_of(review), overview_of(review)), iter(range(writes_before_failure))

        def fsync(descriptor, writes=writes):
            if next(writes, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(edl.UserError, match="No space left"):
            patch.setattr("os.fsync", fsync)
            enter(review, [(1, 1)], ["38"], "37")
        assert (cells_of(review), overview_of(review)) == before and filed(tmp_path) == ["37"]
    enter(review, [(1, 1)], ["38"], "37")
    assert cells_of(opened(scan))[1] == ["25", "38"] and filed(tmp_path) == ["38"]


def test_damage_costs_as_little_as_it_can_and_is_told_truly(opened, scan, tmp_path):
    enter(opened(scan), UNKNOWN, ["Name", "Mark", "38", ""])
    (tmp_path / "labelled" / ".review.json").write_text('{"format_ver')
    (of_page,) = tmp_path.glob("labelled/.tables/*.json")
    of_page.write_text(of_page.read_text()[:200])
    review = opened(scan)
    assert cells_of(review) == [["Name", "Mark"], ["25", "38"], ["64", ""]]
    assert "Nothing that was typed is lost" in review.notes[0] and "Its entries are intact" in review.notes[1]

    (of_name,) = [path for path in tmp_path.glob("labelled/.review/*.json") if '"Name"' in path.read_text()]
    of_name.write_text(of_name.read_text()[:60])
    review = opened(scan)
    assert "are lost" in review.notes[0] and cells_of(review)[0] == ["?", "Mark"]
    assert '"Name"' in next(tmp_path.glob("labelled/.review/*.damaged")).read_text()


@pytest.mark.parametrize("turned", [0, 90])
def test_edits_and_undo_outlive_a_restart_a_move_and_a_change_of_model(opened, tmp_path, monkeypatch, turned):
    texts = [*WITH_WORDS, ["392", "207"], ["850", "960"], ["46", "73"]]
    page_of(texts).rotate(-turned, expand=True).save(scan := tmp_path / "scan.png")
    review = opened(scan)
    name, history = review.pages[0].name, [cells_of(review)]
    for edit in [
        lambda: enter(review, [(1, 1)], ["38"]),
        lambda: enter(review, [(3, 0)], ["393"]),  # an answered cell
        lambda: review.insert(name, Address(0, 3, 0), "rows", True, ""),
        lambda: enter(review, [(-1, 1)], ["=1+1"]),
        lambda: review.remove(name, Address(0, 1, 0), "rows", ""),
        lambda: review.insert(name, Address(0, 0, 1), "columns", False, ""),
        lambda: enter(review, [(3, 0)], ["394"], "393"),
    ]:
        edit()
        history.append(cells_of(review))
    expected = [
        ["?", "", "?"],
        ["64", "", "?"],
        ["394", "", "207"],
        ["", "", "=1+1"],
        ["850", "", "960"],
        ["46", "", "73"],
    ]
    assert history[-1] == expected and filed(tmp_path) == ["38", "394"]
    for path in tmp_path.glob("labelled/[!.]*/*.png"):
        (place,) = json.loads((tmp_path / "labelled" / ".review" / f"{path.stem[-16:]}.json").read_text())["places"]
        left, top, right, bottom = np.multiply(place["box"], Image.open(scan).size * 2).astype(int)
        assert np.asarray(Image.open(scan))[top:bottom, left:right].mean() < 235  # it is around ink, as scanned

    with_other_boxes(monkeypatch)
    read_table = page_reading.ReadTable
    monkeypatch.setattr(page_reading, "ReadTable", lambda cells, _: read_table({(2 * row, column): cell for (row, column), cell in cells.items()}, None))  # fmt: skip
    review = opened(scan.rename(tmp_path / "renamed.png"))
    assert not review.notes and not review.unplaced()
    while history:
        assert cells_of(review) == history.pop()
        if history:
            undo(review)
    assert not review.store.decisions and not filed(tmp_path) and not overview_of(review)["undo"]


def test_two_tabs_cannot_overwrite_or_undo_each_other_unseen(opened, scan):
    review = opened(scan)
    enter(review, [(1, 1)], ["38"])
    offered = overview_of(review)["undo"]["serial"]
    with pytest.raises(edl.UserError, match="has entered '38' here"):
        enter(review, [(1, 1)], ["39"])
    review.remove(review.pages[0].name, Address(0, 2, 0), "rows", "other")
    with pytest.raises(edl.UserError, match="has been removed"):
        enter(review, [(2, 1)], ["40"])
    with pytest.raises(edl.UserError, match="Another tab has changed"):
        review.undo(offered)
    assert cells_of(review) == [["?", "?"], ["25", "38"]]


def test_a_review_of_version_3_keeps_every_entry_and_lists_those_without_a_cell(opened, tmp_path):
    shutil.copytree(STORED / "table_review" / "labelled", tmp_path / "labelled")
    record = tmp_path / "labelled" / ".review.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"is_sample": False}))
    review = opened(scan := STORED / "table_review" / "scan.png")
    assert cells_of(review)[:3] == [["?", "?"], ["25", "038"], ["64", "?"]]
    unplaced = {entry["text"]: entry["key"] for entry in overview_of(review)["unplaced"]}
    assert unplaced.keys() == {"Name", "Mark", ""} and overview_of(review)["counts"]["entered"] == 6
    for text, place in [("Name", (0, 0)), ("", (2, 1)), ("Mark", (1, 0))]:
        review.enter(
            review.pages[0].name, Address(0, *place), text, "25" if place == (1, 0) else None, "", unplaced[text]
        )
    undo(review)
    review = opened(scan)
    assert cells_of(review)[:3] == [["Name", "?"], ["25", "038"], ["64", ""]] and review.unplaced() == [
        unplaced["Mark"]
    ]


def test_a_sample_of_version_3_is_calibrated_on_once_its_words_are_placed(cli, opened, tmp_path):
    shutil.copytree(STORED / "table_review" / "labelled", labelled := tmp_path / "labelled")
    review = opened(STORED / "table_review" / "scan.png")
    calibrate = ["calibrate", "numbers", labelled, "--coverage", 0.3, "--out", tmp_path / "safe"]
    places = {"Name": (0, 0), "Mark": (0, 1), "": (2, 1), None: (4, 0)}
    for entry in overview_of(review)["unplaced"]:
        assert cli(*calibrate).status == 2
        review.enter(
            review.pages[0].name, Address(0, *places[entry["text"]]), entry["text"] or "", None, "", entry["key"]
        )
    assert cells_of(review) == [["Name", "Mark"], ["25", "038"], ["64", ""], ["-4.5", "17"], ["90", "207"]]
    assert cli(*calibrate).status == 0 and results_of(tmp_path / "safe")["test"]["images"] == 10
    with pytest.raises(edl.UserError, match="holds a random sample"):
        enter(review, [(1, 0)], ["26"], "25")


def test_a_stored_review_of_pages_opens_whole(opened, tmp_path):
    shutil.copytree(ROOT / "tests" / "stored" / "version_4" / "table_review", tmp_path / "labelled")
    review = opened(STORED / "table_review" / "scan.png")
    assert cells_of(review) == [["Name", "?"], ["", "7"], ["25", "38"], ["64", "?"], ["90", "207"]]
    assert "still to be checked" in overview_of(review)["check"] and not review.notes
    undo(review)
    assert cells_of(review)[4] == ["-4.5", "17"]


def sampled_in(review):
    cells = page_view(review, review.pages[0].name)["tables"][0]["cells"]
    return {
        tuple(map(int, place.split(","))): cell["text"]
        for place, cell in cells.items()
        if cell.get("kind") == "sampled"
    }


def test_a_sample_bounds_the_errors_and_takes_in_what_is_read_later(opened, tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size, rng=np.random.default_rng(0): rng.bytes(size).hex())  # noqa: B008
    page_of([*NUMBERS, *[["a", "b", "c", "x"]] * 3]).save(scan := tmp_path / "scan.png")
    review = opened(scan)
    enter(review, [(0, 0)], ["1"])  # before the draw, so it is in no sample
    review.draw_sample(20)
    sampled = sampled_in(review)
    assert len(sampled) == 20 and (0, 0) not in sampled and "20 of the 20" in overview_of(review)["check"]
    enter(review, sampled, ["", "9", *list(sampled.values())[2:]])
    bound = int(39 * binomtest(2, 20, alternative="less").proportion_ci().high) - 2
    assert (
        f"2 of the 20 sampled cells were wrong. With 95% confidence, at most {bound} of the 19 "
        in overview_of(review)["check"]
    )
    assert len(review.corrections()) == 1  # nothing of the sample is learnt from

    name = review.pages[0].name
    review.take_readings(name, [ReviewCell(text="5", written="5", box=box) for box in review.waiting_boxes(name)])
    review = opened(scan)
    later = sampled_in(review)
    assert (
        2 < len(later) < 11
        and all(row >= 10 for row, _ in later)
        and "still to be checked" in overview_of(review)["check"]
    )
    enter(review, later, ["5"] * len(later))
    assert f"2 of the {20 + len(later)} sampled" in overview_of(review)["check"]


def test_the_bound_holds_as_often_as_it_says():
    errors, cell, broken = 15, ReviewCell(text="1"), 0
    for seed in range(200):
        check, counts = Check(seed=str(seed), highest_rank="3"), Counter()
        for row in range(300):
            entry = ("2" if row < errors else "1") if check.has_drawn("page", Address(0, row, 0)) else None
            counts.update(
                check.counts_of("page", Address(0, row, 0), cell.model_copy(update={"check": check.seed}), entry, True)
            )
        bound = int(re.search(r"at most (\d+)", statement_of(counts))[1])
        broken += bound < errors - counts["fixed"]
        assert bound < 70
    assert broken <= 10


def test_a_round_is_kept_only_if_it_does_no_worse_on_corrections_that_it_never_saw(monkeypatch):
    learner, texts = learning.Learner(open_reader("numbers")), [f"7{row}7" for row in range(10)]
    lines = [UsersLine.found_in(learner.reader.networks, np.asarray(printed(text)), text) for text in texts]
    held_out = {"1": lines[1], "6": lines[6]}
    corrections = {str(row): line._replace(text=f"4{row}4") for row, line in enumerate(lines)} | held_out
    trained, mixed_lines = [], learning.mixed_lines
    monkeypatch.setattr(learning, "mixed_lines", lambda own, *others: trained.extend(own) or mixed_lines(own, *others))
    before = learner.reader
    assert not learner.learn(corrections) and learner.reader is before
    assert sorted(line.text for line in trained) == [f"4{row}4" for row in range(10) if row not in (1, 6)]
    assert learning.score_of(before, list(held_out.values())) > -0.1


def grid_cell(page, name):
    return page.locator("#grid tbody tr").nth(int(name[1:]) - 1).locator("td").nth(ord(name[0]) - ord("A"))


def type_in(page, name, text):
    """Wait for the cursor to reach a cell, and type in it."""
    expect(page.locator("#cell-name")).to_have_text(name)
    page.keyboard.type(text)


def test_the_grid_by_keyboard_in_two_tabs_and_on_a_phone(tmp_path):
    (scans := tmp_path / "scans").mkdir()
    page_of(WITH_WORDS).save(scans / "a.png")
    (scans / "b.pdf").write_bytes(text_pdf("1")[:150])
    (scans / "c.docx").write_text("words")
    Image.new("L", (300, 300), 255).save(scans / "d.png")
    page_of([["Sum", "12"], ["47", "58"]]).save(scans / "e <img src=x onerror=alert(1)>.png")
    exported = ROOT / "edl" / "runs" / "shipped" / "numbers" / "model.onnx"
    with (
        served(exported, "--review", scans, "--labelled", tmp_path / "out", "--table") as running,
        browser_page(1300) as page,
    ):
        for method, path in [("GET", "/"), ("GET", "/page/tables"), ("GET", "/page/tables/tables.csv"), ("GET", "/page/tables/image/a"), ("GET", "/page/model"), ("POST", "/page/tables/undo"), ("POST", "/page/look"), ("GET", "/?token=wrong"), ("GET", "/?token=")]:  # fmt: skip
            assert post(running.port, path, None, method)[0] == 401, path
        cookie = f"edl-token-127-0-0-1-{running.port}={running.token}"
        assert post(running.port, "/page/tables", None, "GET", Cookie=cookie)[0] == 200
        assert (
            post(running.port, "/page/tables", None, "GET", Cookie=cookie, **{"Sec-Fetch-Site": "same-site"})[0] == 401
        )
        assert post(running.port, "/read", (scans / "d.png").read_bytes())[0] == 200

        page.goto(running.link)
        expect(page.locator("#page-list li")).to_contain_text(
            ["a.png: 4 unknown", "d.png: no numbers found", "onerror=alert(1)>.png: 1 unknown"]
        )
        expect(page.locator("#stack-notes li")).to_contain_text(["b.pdf", "c.docx"])
        expect(page.locator("#next-step")).to_contain_text("An ONNX file cannot be trained")
        assert running.token not in page.url and page.evaluate("scan.naturalWidth") > 400
        type_in(page, "A1", "=Name\n<b>Mark\n\n9..880\n")  # the second Enter comes before its cell can have been seen
        expect(page.get_by_role("alert")).to_contain_text("9..880 is not a number")
        page.keyboard.press("Escape")
        type_in(page, "B2", "038")
        page.keyboard.press("ArrowLeft")
        type_in(page, "A2", "26\n")  # a confident cell
        expect(page.locator("#undo-edit")).to_have_text("Undo 26 in A2")
        page.reload()
        expect(grid_cell(page, "A2")).to_have_text("26")
        page.keyboard.press("Control+z")
        expect(grid_cell(page, "A2")).to_have_class("answered")

        page.route("**/enter", lambda route: route.fulfill(status=500, body="Oops"), times=1)
        type_in(page, "A2", "27\n")
        expect(page.locator("#unsaved")).to_contain_text(
            '"27" in A2 of page 1 is not saved. The server answered with status 500'
        )
        page.get_by_role("button", name="Go to it").click()
        expect(page.locator("#cell-text")).to_have_value("27")
        page.wait_for_timeout(170)
        page.keyboard.press("Enter")
        expect(page.locator("#unsaved")).to_be_hidden()

        phone = page.context.browser.new_page(viewport={"width": 375, "height": 700}, is_mobile=True, has_touch=True)
        phone.goto(running.link)
        type_in(page, "B3", "5")
        grid_cell(phone, "B3").tap()
        phone.keyboard.type("6")
        phone.locator("#editor").get_by_role("button", name="/", exact=True).tap()
        phone.keyboard.type("7")
        assert (
            phone.locator("#cell-text").get_attribute("inputmode") == "decimal"
            and phone.evaluate("document.documentElement.scrollWidth") <= 375
        )
        phone.get_by_role("button", name="Save").tap()
        expect(grid_cell(page, "B3")).to_have_text("6/7")
        page.keyboard.press("Enter")
        expect(page.locator("#unsaved")).to_contain_text("Another tab has entered '6/7' here")
        page.get_by_role("button", name="Discard").click()

        expect(page.locator("#page-choice")).to_have_value(re.compile("^3"))
        page.locator("#lanes").select_option("insert rows before")
        page.locator("#change-lanes").press("Enter")
        expect(page.locator("#grid tbody tr")).to_have_count(3)
        type_in(page, "A1", "Added")
        with page.expect_download() as download:
            page.get_by_role("link", name="tables.xlsx").click()
        first, second = openpyxl.load_workbook(io.BytesIO(download.value.path().read_bytes())).worksheets
        assert not page.errors and not page.outside
    assert list(first.values) == [("=Name", "<b>Mark"), (27, 38), (64, "6/7")] and first["A1"].data_type == "s"
    assert list(second.values) == [("Added", None), ("?", 12), (47, 58)]


def test_the_page_learns_a_hand_and_then_bounds_its_errors(mnist, tmp_path):
    images, texts = zip(*(with_odd_sevens(mnist, start) for start in range(48)), strict=True)
    page_of([[*images[row : row + 3], NUMBERS[row % 10][0]] for row in range(0, 48, 3)]).save(
        scan := tmp_path / "scan.png"
    )
    with (
        served("numbers", "--review", scan, "--labelled", tmp_path / "out", "--table") as running,
        browser_page(1300) as page,
    ):
        page.goto(running.link)
        expect(page.locator("#grid .unknown").nth(40)).to_be_attached()
        for index, text in enumerate(texts[:27]):
            grid_cell(page, f"{'ABC'[index % 3]}{index // 3 + 1}").click()
            page.keyboard.type(f"{text}\n")
        cursor, place = page.inner_text("#cell-name"), page.locator("td[aria-selected]").bounding_box()
        page.keyboard.type("12")
        expect(page.locator("#grid .new").nth(3)).to_be_attached(timeout=90_000)
        assert (page.inner_text("#cell-name"), page.locator("td[aria-selected]").bounding_box()) == (cursor, place)
        expect(page.locator("#cell-text")).to_have_value("12")
        shown = page.locator("#grid td:not(:last-child)").evaluate_all(
            "cells => cells.map(cell => [cell.className, cell.textContent])"
        )
        assert shown[:27] == [["entered", text] for text in texts[:27]]
        assert sum(kind == "new" and text != truth for (kind, text), truth in zip(shown, texts, strict=True)) <= 1
        expect(page.locator("#command")).to_contain_text("edl train init=numbers")

        page.keyboard.press("Escape")
        page.locator("#sample-size").fill("4")
        page.get_by_role("button", name="Draw a random sample").click()
        expect(page.locator("#check")).to_contain_text("still to be checked")
        while "still" in (before := page.inner_text("#check")):
            page.get_by_role("button", name="Check the next one").click()
            page.wait_for_timeout(170)
            page.keyboard.press("Enter")
            expect(page.locator("#check")).not_to_have_text(before)
        expect(page.locator("#check")).to_contain_text("With 95% confidence, at most")
        assert not page.errors
