"""The reader of numbers: its mathematics, the model that ships, training, learning a hand, and its page."""

import csv
import io
import itertools
import json
import os
import shutil
import signal
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from playwright.sync_api import expect
from sklearn.datasets import load_sample_images

import edl
from edl.api import checked_options
from edl.apps.numbers import decoding
from edl.apps.numbers.alphabet import ALPHABET, CURRENCIES, OOD_SYMBOL, number_text
from edl.apps.numbers.batches import ExampleBatches
from edl.apps.numbers.decoding import best_text, likely_texts
from edl.apps.numbers.model_files import open_reader
from edl.apps.numbers.networks import ReaderNetwork, ReaderShape, log_opinion
from edl.apps.numbers.options import layered
from edl.apps.numbers.regions import Region, cut_line
from edl.apps.numbers.synthetic.fonts import Fonts
from edl.apps.numbers.synthetic.glyphs import Hands
from edl.apps.numbers.synthetic.pages import synthetic_lines, synthetic_page
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.runs.folder import SHIPPED_RUNS
from tests.apps.serve.test_serve import ONE, SEVEN, draw, look_at, post, served
from tests.data.test_digit_preprocessing import CLEAR, marked, number, text_of
from tests.helpers import (
    POSIX_ONLY,
    browser_page,
    metrics_of,
    real_reports,
    results_of,
    same_weights,
)
from tests.pretend_device import pretend
from tests.training.test_ranks import train_in_two_ranks

SYMBOLS = ALPHABET + OOD_SYMBOL
TINY = {"epochs": 2, "train_samples": 12, "valid_samples": 4, "train_batch_size": 2, "device": "cpu"}


@pytest.fixture(scope="module")
def read():
    return edl.load("numbers").read


@pytest.fixture(scope="module")
def few_digits(mnist):
    """Drawing a glyph for each of MNIST's takes longer than a short run does."""
    with pytest.MonkeyPatch.context() as patch:
        small = type(mnist)(**vars(mnist) | {name: getattr(mnist, name)[:400] for name in ("train", "valid", "test")})
        patch.setattr("edl.apps.numbers.workflows.open_dataset", lambda *arguments: small)
        yield


def printed(text, size=(300, 80), font=44):
    """In Pillow's own font, which the reader was not trained on."""
    image = Image.new("L", size, 235)
    ImageDraw.Draw(image).text((14, 12), text, 30, font_size=font)
    return image


def test_beliefs_and_u_are_those_of_the_dirichlet():
    outputs = torch.randn(7, 15, generator=torch.Generator().manual_seed(0)) * 4
    opinion = edl.Opinion(outputs.exp())
    torch.testing.assert_close(log_opinion(outputs).exp(), torch.column_stack([opinion.belief, opinion.uncertainty]))


@pytest.mark.parametrize("seed", range(8))
def test_the_reading_is_the_likeliest_of_all_spellings(seed, monkeypatch):
    monkeypatch.setattr(decoding, "NEGLIGIBLE", 1e-12)
    monkeypatch.setattr(decoding, "BEAMS", 10_000)
    used = [SYMBOLS.index(symbol) for symbol in "_17?"]
    columns = np.zeros((6, len(SYMBOLS)), np.float32)
    columns[:, used] = np.random.default_rng(seed).dirichlet([2, 1, 1, 0.1], 6)
    beliefs = defaultdict(float)
    for path in itertools.product(used, repeat=6):
        text = "".join(SYMBOLS[symbol] for symbol, _ in itertools.groupby(path) if symbol)
        beliefs[text] += columns[range(6), path].prod()
    best = max(beliefs, key=beliefs.get)
    found = likely_texts(columns, SYMBOLS)[0]
    assert (best_text(found).written, 1 - best_text(found).doubt) == (best, pytest.approx(beliefs[best], rel=1e-4))
    assert best_text(found, 3).written == max(
        (text for text in beliefs if len(text.replace("?", "")) == 3), key=beliefs.get
    )


def test_synthetic_pages_follow_their_seed_and_say_what_they_show(mnist):
    hands, networks = Hands(mnist.test[:400], 0, Fonts()), edl.load("numbers").networks
    assert np.array_equal(*(synthetic_page(hands, Sampler(1))[0].image for _ in range(2)))
    lines = [line for seed in range(15) for line in synthetic_page(hands, Sampler(seed))[1]]
    lines += itertools.islice(synthetic_lines(hands, Sampler(0)), 500)
    said = [line.text.rstrip(".,") for line in lines]
    read = [best_text(likely_texts(networks.recognize(line.crop), SYMBOLS)[0]).written for line in lines[:150]]
    assert set("".join(said)) | set(CURRENCIES[1:]) == set(SYMBOLS[1:])  # those are too rare for so few lines
    assert np.mean(np.array(said[:150]) == np.array(read)) > 0.6


@pytest.mark.parametrize(
    ("written", "text"),
    [("-4.5", "-4.5"), ("9:59", "9:59"), ("$45.20", "45.20"), ("12.5%", "12.5"), ("(250)", "-250"), ("-$3", "-3")],
)
def test_the_text_is_the_number_without_its_unit(read, written, text):
    (reading,) = read(printed(written))
    assert (reading.written, reading.text, reading.unknown) == (written, text, False) and number_text(written) == text


@pytest.mark.parametrize("gap", [8, -1])
def test_handwritten_numbers_are_read_apart_or_touching(mnist, read, gap):
    groups = [range(4 * start, 4 * start + 1 + start % 4) for start in range(40)]
    readings = read([number(mnist, rows, gap)[0] for rows in groups])
    right = np.array([reading.text == text_of(mnist, rows) for reading, rows in zip(readings, groups, strict=True)])
    answered = ~np.array([reading.unknown for reading in readings])
    assert right.mean() > 0.85 and answered.mean() > 0.4 and (answered & ~right).sum() <= 1


def test_marks_and_print_are_read(read, mnist):
    texts = ["-4.5", "12,50", "1/2", "007", "1.234.567", "2026-12-29"]
    assert [each.written for each in read([printed(text) for text in texts])] == texts
    readings = read([marked(mnist, mark) for mark in "-.,/"])
    assert [each.written for each in readings] == ["-7204", "72.04", "72,04", "72/04"]
    assert [each.text for each in readings] == ["-7204", "72.04", "72,04", "72/04"]
    assert {"".join(digit.label for digit in each.digits) for each in readings} == {"7204"}
    assert [each.marks[0].label for each in readings] == list("-.,/")


def test_any_size_colour_and_surroundings_read_alike(read, mnist):
    plain = number(mnist, CLEAR)[0].crop((0, 25, 230, 95))
    cell, page = Image.new("L", (500, 400), 240), Image.new("L", (4000, 3000), 255)
    cell.paste(ImageOps.colorize(plain, "black", (240, 240, 240)).convert("L"), (200, 150))
    ImageDraw.Draw(cell).rectangle((0, 0, 130, 400), 10)
    ImageDraw.Draw(cell).line([(150, 0), (152, 400), (470, 400), (468, 0)], 60, 3)
    page.paste(plain, (3000, 400))
    sizes = [plain.resize((round(230 * scale), round(70 * scale)), Image.LANCZOS) for scale in (0.3, 12)]
    coloured = ImageOps.colorize(plain, (200, 30, 30), (20, 125, 20))
    images = [plain, *sizes, cell, page, coloured, ImageOps.invert(plain), plain.rotate(7, 3, True, fillcolor=255)]
    assert [(each.written, each.reason) for each in read(images)] == [("7204", None)] * len(images)


@pytest.mark.parametrize("text", ["-7.4", "12.50", "1,074", "40719"])
def test_a_digits_box_holds_its_ink_though_a_mark_stands_beside_it(read, text):
    places = [place for place, character in enumerate(text) if character.isdigit()]
    for place, digit in zip(places, read([printed(text)])[0].digits, strict=True):
        before, after = (np.asarray(printed(text[:end]), int) for end in (place, place + 1))
        ink = (before - after).sum(0)
        assert ink[digit.box[0] : digit.box[2]].sum() > 0.85 * ink.sum()


def test_each_digit_has_its_box_and_u(cli, mnist, tmp_path):
    image, boxes = number(mnist, CLEAR, gap=80, side=400)
    image.save(tmp_path / "large.jpg")
    (row,) = json.loads(
        cli("read", "numbers", tmp_path / "large.jpg", "--format=json", "--sheet", tmp_path / "a.png").out
    )
    assert row["text"] == "7204" and row["uncertainty"] == max(each["uncertainty"] for each in row["digits"]) > 0
    for digit, (left, top, right, bottom) in zip(row["digits"], boxes, strict=True):
        own = digit["box"]
        assert own[0] < (left + right) / 2 < own[2] and own[2] - own[0] < 440
        assert (own[1], own[3]) == pytest.approx((top, bottom), abs=60)
    assert (tmp_path / "a.png").exists()


def test_what_is_no_number_is_refused_with_its_reason(read, mnist):
    ruled, struck = Image.new("L", (200, 120), 240), number(mnist, CLEAR)[0]
    ImageDraw.Draw(ruled).rectangle((8, 10, 190, 105), None, 40, 2)
    ImageDraw.Draw(struck).line([(12, 52), (215, 62), (15, 68), (210, 48)], 0, 4)
    cases = {
        "blank": [ruled, *(Image.new("L", size, 255) for size in ((300, 80), (1, 1), (4000, 3), (3, 4000)))],
        "several": [printed("12\n34", (120, 140)), marked(mnist, " ")],
        "unfamiliar": [*map(printed, ["Thanks", "12 cm", "A12", "Total     45"]), struck],
    }
    for reason, images in cases.items():
        assert [each.reason for each in read(images)] == [reason] * len(images)
    assert read(np.random.default_rng(0).integers(256, size=(200, 600), dtype=np.uint8))[0].unknown
    others = [
        *map(Image.fromarray, load_sample_images().images),
        printed("12 lorem 56\n" * 25, (300, 800), 24),
        printed("12 kg"),
    ]
    assert all(each.unknown for each in read(others))


def test_a_fixed_length_is_kept_and_a_wrong_one_is_unknown(read):
    assert [(each.text, each.unknown) for each in read(printed("3058"), 4)] == [("3058", False)]
    assert all(read(printed("3058"), length)[0].unknown for length in (3, 5, 20))


def test_the_models_that_ship_are_small_known_by_name_and_never_written_to(cli, mnist, tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in SHIPPED_RUNS.glob("*/*")}
    assert max(map(len, before.values())) < 3e6 and {path.parent.name for path in before} == {"digits", "numbers"}
    monkeypatch.chdir(tmp_path)
    (tmp_path / "digits").mkdir()  # of images, so no run
    number(mnist, [0])[0].save("digits/seven.png")
    assert cli("predict", "digits", "digits").out.splitlines()[1].startswith("7 ")
    assert (edl.load("digits").predict(mnist.test.images[:500]).label == mnist.test.labels[:500]).sum() > 492
    for words, cure in [
        (["predict", "numbers", "digits"], "edl read"),
        (["evaluate", "digits"], "--out DIR"),
        (["train", "--resume", "numbers"], "init=numbers"),
        (["train", "--config", "numbers", "outliers=0.1"], "no use for outliers"),
        (["train", "--config", "numbers", "dataset=digits"], "init=numbers"),
        (["audit", "--config", "numbers", "dataset=digits"], "edl evaluate"),
    ]:
        outcome = cli(*words)
        assert outcome.status == 2 and cure in outcome.err, words
    shutil.copytree(SHIPPED_RUNS / "digits", "numbers")  # a user's own run comes first
    assert len(edl.load("numbers").class_names) == 10
    assert before == {path: path.read_bytes() for path in SHIPPED_RUNS.glob("*/*")}


@POSIX_ONLY
def test_the_preset_trains_resumes_and_reports(few_digits, tmp_path, monkeypatch):
    with real_reports():
        whole = edl.train(TINY, config="numbers", out=tmp_path / "whole")
    lines = metrics_of(whole)
    assert {"loss.valid", "finder_loss.train", "accuracy.valid", "u.fail.valid"} <= {
        key for each in lines for key in each
    }
    assert lines[-1]["loss.train"] < 0.9 * lines[0]["loss.train"] and lines[-1]["step"] == 24
    assert (whole / "report.html").read_text().count("A training curve") == 3
    assert edl.evaluate(whole, out=tmp_path / "again")["test"] == results_of(whole)["test"]

    examples, steps = ExampleBatches.__getitem__, itertools.count()

    def interrupted(*arguments):
        if next(steps) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return examples(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ExampleBatches, "__getitem__", interrupted)
        edl.train(TINY, config="numbers", out=tmp_path / "stopped")
    assert same_weights(whole, edl.train(resume=tmp_path / "stopped"))


def test_a_reader_trains_and_reads_on_a_gpu(few_digits, read, tmp_path):
    with pretend("cuda") as device:
        edl.train(
            TINY | {"device": "auto", "epochs": 1, "train_samples": 12, "precision": "float32"},
            config="numbers",
            out=tmp_path,
        )
        (reading,) = edl.load("numbers", device="cuda").read(printed("-4.5"))
    assert device.rows["cuda"] > 0 and reading.doubt == pytest.approx(read(printed("-4.5"))[0].doubt, abs=1e-4)


FEW_DIGITS = """
import dataclasses, edl, edl.apps.numbers.workflows as workflows
mnist = edl.load_dataset()
small = dataclasses.replace(mnist, train=mnist.train[:400], valid=mnist.valid[:400], test=mnist.test[:400])
workflows.open_dataset = lambda *arguments: small
"""


def test_a_reader_trains_in_two_ranks(tmp_path):
    (code := tmp_path / "few_digits.py").write_text(FEW_DIGITS)
    short = ["epochs=1", "train_samples=8", "train_batch_size=4", "valid_samples=4"]
    train_in_two_ranks("--config=numbers", *short, "--code", code, "--out", tmp_path / "run")
    assert results_of(tmp_path / "run")["test"]["images"] == 4


def with_odd_sevens(mnist, start):
    """A hand whose 7 is a cross, and its text."""
    image, boxes = number(mnist, rows := range(3 * start, 3 * start + 3), gap=14)
    left, top, right, bottom = boxes[start % 3]
    ImageDraw.Draw(image).rectangle((left, top, right, bottom), 255)
    for ends in ((left - 4, top, right + 4, bottom), (left - 4, bottom, right + 4, top)):
        ImageDraw.Draw(image).line(ends, 0, 5)
    text = list(text_of(mnist, rows))
    text[start % 3] = "7"
    return image, "".join(text)


@pytest.mark.parametrize("right", [52, 50, 44, 20])
def test_a_region_of_no_width_still_gives_a_line(right):
    image = np.random.default_rng(0).integers(0, 256, (60, 100), np.uint8)
    line = cut_line(image, Region(50, right, 30, 20))
    assert np.isfinite(line).all() and line.std() > 0.5


def test_a_reader_learns_a_hand_keeps_what_it_knew_and_makes_a_guarantee(cli, few_digits, mnist, read, tmp_path):
    images, texts = zip(*(with_odd_sevens(mnist, start) for start in range(70)), strict=True)
    for row, (image, text) in enumerate(zip(images, texts, strict=True)):
        (folder := tmp_path / ("mine" if row < 40 else "new") / text).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{row}.png")
    short = ["epochs=1", "train_samples=130", "valid_samples=30", f"dataset={tmp_path / 'mine'}"]
    run = tmp_path / "run"
    assert cli("train", "init=numbers", *short, "--out", run).status == 0
    before, after = ([each.text for each in own(list(images[40:]))] for own in (read, edl.load(run).read))
    assert np.sum(np.array(before) == texts[40:]) < 10 and np.sum(np.array(after) == texts[40:]) > 22
    known = edl.load(run).read([printed("-4.5"), marked(mnist, ","), printed("Thanks")])
    assert [each.written for each in known[:2]] == ["-4.5", "72,04"] and known[2].unknown
    detectors = (open_reader(each).networks.finder.state_dict() for each in ("numbers", run))
    torch.testing.assert_close(*detectors, rtol=0, atol=0)
    assert "init: numbers" in (run / "config.yaml").read_text()
    taught = [{"init": "numbers"}, {"init": str(run)}, {"init": "numbers", "doubt": 0.05}]
    assert [layered(None, each | {"dataset": str(tmp_path)}).values["doubt"] for each in taught] == [0.2, 0.2, 0.05]

    assert "Left out 3" in cli("calibrate", run, tmp_path / "mine", "--coverage=0.5", "--out", tmp_path / "x").err
    safe = edl.calibrate(run, tmp_path / "new", coverage=0.5, out=tmp_path / "safe")
    assert sum(not each.unknown for each in edl.load(safe).read(tmp_path / "new")) in (16, 17)
    rows = list(
        csv.DictReader(io.StringIO(cli("compare", "numbers", run, "--test", tmp_path / "new", "--format=csv").out))
    )
    assert [float(row["test.accuracy.mean"]) > 0.5 for row in rows].count(True) == 1

    for first in (["init=digits"], []):
        outcome = cli("train", *first, f"dataset={tmp_path / 'mine'}", "--out", tmp_path / "refused")
        assert outcome.status == 2 and "init=numbers" in outcome.err
    (tmp_path / "mine" / texts[0]).rename(tmp_path / "mine" / "12 kg")
    assert "not numbers: '12 kg'" in cli("train", "init=numbers", *short, "--out", tmp_path / "refused").err


def test_the_page_reads_a_drawn_number_and_reviews_a_sample(cli, tmp_path):
    batch, labelled = tmp_path / "batch", tmp_path / "labelled"
    batch.mkdir()
    for value in range(500, 512):
        printed(str(value)).save(batch / f"{value}.png")
    with served("numbers", "--review", batch, "--labelled", labelled, "--sample", 5) as running, browser_page() as page:
        page.goto(running.link)
        tally, field = page.locator("#tally"), page.get_by_label("The number")
        expect(tally).to_contain_text("5 of 12 images are sampled")
        expect(field).to_have_value(first := page.inner_text("#source")[-7:-4])
        for count, typed in enumerate(["", "6312", "-1/2"], 1):
            look_at(page)
            page.keyboard.type(typed)
            page.keyboard.press("Enter")
            expect(tally).to_contain_text(f"{count} labelled, 0 skipped")
        look_at(page)
        page.keyboard.type("six\n")
        expect(page.get_by_role("alert")).to_contain_text("needs digits")
        look_at(page)
        page.keyboard.press("ArrowDown")
        expect(tally).to_contain_text("3 labelled, 1 skipped")
        assert sorted(path.parent.name for path in labelled.glob("[!.]*/*.png")) == sorted([first, "6312", "-1%2F2"])

        page.get_by_role("link", name="Try it").click()
        for stroke in (ONE, SEVEN):
            draw(page, stroke), page.mouse.up()
        expect(page.locator("#digits button")).to_contain_text(["1, u", "7, u"])
        expect(page.locator("#boxes div")).to_have_count(2)
        draw(page, [(0.1, 0.52), (0.19, 0.52)]), page.mouse.up()
        expect(page.locator("#answer")).to_have_text("-17")
        expect(page.locator("#boxes div")).to_have_count(3)
        assert not page.errors and not page.outside
        assert post(running.port, "/read", (batch / "507.png").read_bytes())[1]["written"] == "507"
        assert "edl read" in post(running.port, "/predict", (batch / "507.png").read_bytes())[1]["error"]
    with real_reports():
        outcome = cli("calibrate", "numbers", labelled, "--coverage", "0.5", "--out", tmp_path / "safe")
    assert (
        outcome.status == 0 and "unknowns" not in outcome.err and "-1/2" in (tmp_path / "safe/scores.csv").read_text()
    )
    assert "would mix" in cli("serve", "numbers", "--port", running.port, "--review", batch, "--labelled", labelled).err


def test_whole_numbers_are_evaluated_and_guaranteed(cli, mnist, tmp_path):
    run = "numbers"
    (folder := tmp_path / "amounts").mkdir()
    texts = [text_of(mnist, range(3 * start, 3 * start + 3)) for start in range(30)]
    for start in range(30):
        number(mnist, range(3 * start, 3 * start + 3))[0].save(folder / f"a{start:02}.png")
    texts[3] = "999"  # a wrong label
    (folder / "labels.csv").write_text(
        "file,amount\n" + "".join(f"a{n:02}.png,{text}\n" for n, text in enumerate(texts))
    )
    with real_reports():
        guaranteed = edl.calibrate(run, folder, risk=0.2, out=tmp_path / "guaranteed")
        status, out, err = cli("evaluate", guaranteed, "--test", folder, "--out", tmp_path / "out")
    readings, results = edl.load(guaranteed).read(folder), results_of(tmp_path / "out")
    assert status == 0 and "within the 200 that were guaranteed" in " ".join(out.split()) and "optimistic" in err
    assert results["test"]["accuracy"] == pytest.approx(
        np.mean([each.text == text for each, text in zip(readings, texts, strict=True)])
    )
    assert results["test"] == results_of(guaranteed)["test"]
    assert sum(each.unknown for each in readings) == round(30 * (1 - results["test"]["coverage"]))
    assert [row["truth"] for row in csv.DictReader(io.StringIO((tmp_path / "out" / "scores.csv").read_text()))] == texts
    wrong = [each.source for each, text in zip(readings, texts, strict=True) if each.text != text]
    assert wrong and all(source in (tmp_path / "out" / "report.html").read_text() for source in wrong)
    assert edl.load(guaranteed).threshold == edl.load(run).threshold


def test_a_ruling_line_beside_a_number_is_never_a_1(mnist, read):
    cell = number(mnist, CLEAR[:2])[0].crop((0, 25, 130, 95))
    ImageDraw.Draw(cell).line([(0, 70), (0, 0), (130, 0)], 0, 3)
    (reading,) = read(cell)
    assert reading.unknown or reading.text == "72"


def test_a_reader_takes_its_own_options_and_the_configs_of_earlier_runs(cli, tmp_path):
    earlier_preset = tmp_path / "mine.yaml"
    earlier_preset.write_text("model: number_reader\noutputs_to_evidence: exp\nnormalise: false\nepochs: 3\n")
    assert checked_options({}, str(earlier_preset), {}).epochs == 3
    options = checked_options({}, str(SHIPPED_RUNS / "numbers"), {})
    assert options.epochs == 18 and "loss_func" not in options.flat()
    for words, cure in [
        (["train", "--config", "numbers", "wear=0.5"], "no use for wear"),
        (["train", "init=numbers", f"dataset={tmp_path}", "model=lenet"], "model cannot be lenet"),
        (["train", "--config", "numbers", "init=digits", f"dataset={tmp_path}"], "another reader"),
        (["sweep", "--config", "numbers", "outliers=0,0.1"], "no use for outliers"),
    ]:
        outcome = cli(*words, "--out", tmp_path / "run")
        assert outcome.status == 2 and cure in outcome.err and not (tmp_path / "run").exists(), words


def test_the_reader_learns_on_mps_in_a_layout_that_it_has():
    with pretend("mps"):
        network = ReaderNetwork(ReaderShape()).to("mps").train()
        network(torch.rand(2, 2, 128, 256).to("mps"))
        assert all(parameter.is_contiguous() for parameter in network.parameters())
