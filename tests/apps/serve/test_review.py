"""A review keeps what was typed, does nothing by accident, and gives samples that show every error."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import edl
from edl.apps.numbers.tables import page_reading as table_reading
from edl.apps.serve.review import Review
from edl.apps.serve.review_queue import ReviewSource
from tests.apps.numbers.test_reader import few_digits, printed  # noqa: F401
from tests.apps.serve.test_serve import look_at, scan, served
from tests.helpers import ROOT, browser_page
from tests.table_pages import page_of

STORED = ROOT / "tests" / "stored" / "version_3"
WITH_WORDS = [["Name", "Mark"], ["25", "3x8"], ["64", "Absent"]]


@pytest.fixture
def opened(tmp_path):
    """Opens a review into `labelled`, after closing the one before."""
    reviews = []

    def open_review(images, sample=None, is_of_pages=False, run="numbers"):
        if reviews:
            reviews[-1].store.lock.release()
        batch = ReviewSource(images, tmp_path / "labelled", tmp_path, sample, is_of_pages)
        reviews.append(Review(edl.load(run), batch))
        return reviews[-1]

    return open_review


def type_in(review, labels):
    for label in labels:
        review.decide(review.state("")["current"]["key"], label, "")


def label_all(review, label_of):
    while current := review.state("")["current"]:
        review.decide(current["key"], label_of(current), "")


def cells_of(review):
    return [[entry.marked for entry in row] for row in review.corrected_grids()[0].rows()]


def numbers_in(folder, count):
    folder.mkdir()
    for value in range(500, 500 + count):
        printed(str(value)).save(folder / f"{value}.png")
    return folder


def test_a_label_with_a_gap_is_never_learnt_as_another_number(cli, few_digits, opened, tmp_path):
    review = opened(numbers_in(tmp_path / "batch", 14), sample=14)
    type_in(review, ["1 1/2", "12 345"])
    label_all(review, lambda current: current["number"]["text"])
    short = ["epochs=1", "train_samples=8", "valid_samples=4", "--out", tmp_path / "run"]
    outcome = cli("train", "init=numbers", f"dataset={tmp_path / 'labelled'}", *short)
    labels = json.loads((tmp_path / "run" / "split.json").read_text())["labels"]
    learnt = {label for part in labels.values() for label in part.values()}
    assert outcome.status == 0 and {"12345", "1 1/2"} <= learnt and "11/2" not in learnt


def test_labels_that_differ_in_case_get_folders_that_any_system_tells_apart(opened, mnist, tmp_path):
    (tmp_path / "batch").mkdir()
    for row in range(6):
        scan(mnist.test.images[row].numpy()).save(tmp_path / "batch" / f"{row}.png")
    type_in(opened(tmp_path / "batch", sample=6, run="digits"), ["A", "a", "A", "a", "A", "a"])
    assert len({path.name.casefold() for path in (tmp_path / "labelled").glob("[!.]*")}) == 2
    packed = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "labelled")
    for path in (tmp_path / "labelled", packed):
        assert edl.load_dataset(path).class_names == ["A", "a"]


def test_an_old_damaged_record_is_kept_and_its_loss_is_told(opened, tmp_path):
    shutil.copytree(STORED / "table_review" / "labelled", tmp_path / "labelled")
    record = tmp_path / "labelled" / ".review.json"
    record.write_text(cut := record.read_text()[:-20])
    review = opened(STORED / "table_review" / "scan.png", 10, is_of_pages=True)
    assert "The words, emptied cells and skips in it are lost" in review.notes[0] and cells_of(review)[1][1] == "038"
    assert next(tmp_path.glob("labelled/.review.json.*.damaged")).read_text() == cut


def with_other_boxes(monkeypatch):
    """As another model would give them."""
    cell = table_reading.Cell

    def moved(seen, box, *others):
        return cell(seen, tuple(np.add(box, (3, -2, 4, 1)).tolist()), *others)

    monkeypatch.setattr(table_reading, "Cell", moved)


def test_a_sample_of_version_3_finds_its_numbers_and_names_the_words_that_it_cannot_place(
    cli, opened, tmp_path, monkeypatch
):
    labelled, page = tmp_path / "labelled", STORED / "table_review" / "scan.png"
    shutil.copytree(STORED / "table_review" / "labelled", labelled)
    calibrate = ["calibrate", "numbers", labelled, "--coverage", 0.3, "--out", tmp_path / "safe"]
    refused = cli(*calibrate)
    assert refused.status == 2 and "lacks the images of 4" in refused.err and "Open its review" in refused.err

    # It recorded no positions, and the model that cut its crops is gone. A number's image finds its cell, but words had none.
    expected = [["?", "?"], ["25", "038"], ["64", "?"], ["-4.5", "17"], ["90", "207"]]
    review = opened(page, 10, is_of_pages=True)
    assert cells_of(review) == expected and review.state("")["labelled"] == 6
    assert "'Name'" in review.notes[0] and "'Mark'" in review.notes[0] and len(review.store.decisions) == 10
    refused = cli(*calibrate)
    assert refused.status == 2 and "would hide errors" in refused.err and "Put each in its cell" in refused.err
    with_other_boxes(monkeypatch)
    assert cells_of(opened(page, 10, is_of_pages=True)) == expected


def test_emptied_cells_words_and_lost_signs_count_as_errors(cli, opened, tmp_path):
    texts = [[str(230 + 7 * row + 111 * column) for column in range(4)] for row in range(10)]
    texts[0][0] = "-230"
    page_of(texts).save(page := tmp_path / "scan.png")
    truths = {"row 1, column 1": "230", "row 2, column 2": "", "row 3, column 3": "", "row 4, column 4": "absent"}
    truths |= {"row 5, column 1": None}
    review = opened(page, 40, is_of_pages=True)
    label_all(review, lambda current: truths.get(current["source"].partition(", ")[2], current["number"]["text"]))
    command = ["calibrate", "numbers", tmp_path / "labelled", "--out", tmp_path / "safe", "--risk"]
    assert "cannot be guaranteed" in cli(*command, 0.1).err  # which the other 35 would pass
    assert edl.evaluate("numbers", test=tmp_path / "labelled")["test"]["accuracy"] == 35 / 40

    page.rename(tmp_path / "away.png")
    assert "no longer at" in cli(*command, 0.5).err
    page = tmp_path / "away.png"
    opened(page, 40, is_of_pages=True)
    assert cli(*command, 0.5).status == 0


def test_a_sample_serves_another_model_unless_it_lacks_that_models_cells(cli, opened, tmp_path, monkeypatch):
    page_of([[str(230 + 7 * row + 111 * column) for column in range(4)] for row in range(10)]).save(tmp_path / "a.png")
    label_all(opened(tmp_path / "a.png", 20, is_of_pages=True), lambda current: current["number"]["text"])
    with_other_boxes(monkeypatch)
    assert edl.evaluate("numbers", test=tmp_path / "labelled")["test"]["images"] == 20
    read_table = table_reading.ReadTable

    def with_a_row_above(cells, corners):
        return read_table({(row + 1, column): cell for (row, column), cell in cells.items()}, None)

    monkeypatch.setattr(table_reading, "ReadTable", with_a_row_above)
    command = ["calibrate", "numbers", tmp_path / "labelled", "--out", tmp_path / "safe", "--risk", 0.3]
    assert "cannot show this model's errors" in cli(*command).err
    label_all(opened(tmp_path / "a.png", 20, is_of_pages=True), lambda current: current["number"]["text"])
    assert cli(*command).status == 0


@pytest.mark.parametrize("run", ["numbers", "digits"])
def test_what_was_skipped_in_a_sample_counts_as_an_error(cli, opened, mnist, tmp_path, run):
    (batch := tmp_path / "batch").mkdir()
    for row in range(40):
        text = str(500 + row) if run == "numbers" else str(int(mnist.test.labels[row]))
        image = printed(text) if run == "numbers" else scan(mnist.test.images[row].numpy())
        image.save(batch / f"{row}_{text}.png")
    review = opened(batch, 40, run=run)
    type_in(review, [None] * 8)
    label_all(review, lambda current: current["source"].rpartition("_")[2].removesuffix(".png"))
    outcome = cli("calibrate", run, tmp_path / "labelled", "--risk", 0.1, "--out", tmp_path / "safe")
    assert outcome.status == 2 and "cannot be guaranteed" in outcome.err


# Presses a key as soon as the next image is up.
TOO_SOON = """key => new MutationObserver((_, observer) => {
    if (review.ariaBusy !== "false") return;
    observer.disconnect();
    const target = document.activeElement;
    if (key === "click") document.querySelector("#labels button").click();
    else if (target.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true, cancelable: true}))) target.form?.requestSubmit();
}).observe(review, {attributes: true})"""


def assert_tally_stays(page, counts):
    expect(page.locator("#tally")).to_contain_text(counts)
    look_at(page)
    assert counts in page.inner_text("#tally")


def test_no_class_is_saved_or_deleted_by_accident(mnist, tmp_path):
    (batch := tmp_path / "batch").mkdir()
    for row in range(9):
        scan(mnist.test.images[row].numpy()).save(batch / f"{row}.png")
    flags = ["--review", batch, "--labelled", tmp_path / "out", "--sample", 9]
    with served("digits", *flags) as running, browser_page() as page:
        page.goto(running.link)
        for count, second in enumerate(["3", "click", "ArrowLeft"], 1):
            look_at(page)
            page.evaluate(TOO_SOON, second)
            page.keyboard.press("3")
            assert_tally_stays(page, f" {count} labelled, 0 skipped")
        for button, counts in [("#undo", " 2 labelled, 0"), ("#skip", " 2 labelled, 1"), ("#labels button", " 3 labelled, 1")]:  # fmt: skip
            page.locator(button).first.click()
            assert_tally_stays(page, counts)
            page.keyboard.press("Space")
            page.keyboard.press("Enter")
            assert_tally_stays(page, counts)
        page.locator("#undo").focus()  # as with Tab
        page.keyboard.press("Enter")
        assert_tally_stays(page, " 2 labelled, 1")
        assert not page.errors


def test_a_sample_of_cells_loses_no_keystroke_and_queries_an_impossible_number(tmp_path):
    page_of([*WITH_WORDS, ["Total", "Sum"]]).save(scan := tmp_path / "a.png")
    flags = ["--review", scan, "--labelled", tmp_path / "out", "--table", "--sample", 8]
    with served("numbers", *flags) as running, browser_page() as page:
        page.goto(running.link)
        field = page.get_by_label("The number")
        look_at(page)
        page.evaluate(TOO_SOON, "Enter")
        page.keyboard.type("Name\n")
        assert_tally_stays(page, " 1 labelled")

        held = []
        page.route("**/decide*", held.append, times=1)
        page.keyboard.type("Mark\n1 1")  # the next cell's, before its image is up
        while not held:
            page.wait_for_timeout(10)
        held[0].continue_()
        assert_tally_stays(page, " 2 labelled")
        page.keyboard.type("/2")
        expect(field).to_have_value("1 1/2")
        page.route("**/decide*", lambda route: route.abort(), times=1)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_be_visible()
        expect(field).to_have_value("1 1/2")
        page.keyboard.press("Enter")
        expect(page.locator("#undo")).to_contain_text("Undo: 1 1/2")

        look_at(page)
        page.locator("#skip").click()
        assert_tally_stays(page, " 3 labelled, 1 skipped")
        page.keyboard.press("Space")
        page.keyboard.press("Enter")
        assert_tally_stays(page, " 3 labelled, 1 skipped")
        page.keyboard.type("--5\n")
        expect(page.get_by_role("alert")).to_contain_text("--5 is not a number")
        page.keyboard.press("Enter")
        expect(page.locator("#undo")).to_contain_text("Undo: --5")
        page.get_by_role("link", name="tables.xlsx").click()
        expect(page.locator("#text-columns")).to_contain_text("column")
        expect(page.locator("#next-step")).to_contain_text("at least 8 more")
        assert not page.errors
