"""Preparation, drawn digits, whole numbers and adapting. The images are made from MNIST's test digits."""

import csv
import io
import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import edl
from edl.data.synthetic.digits import synthetic_digits
from edl.data.synthetic.shapes import DIGITS
from edl.data.synthetic.strokes import draw_shapes
from edl.runs.folder import RunFolder
from tests.helpers import real_reports, results_of, shared_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {"epochs": 1, "train_samples": 16000, "valid_samples": 1000, "train_batch_size": 128, "device": "cpu"}
    return shared_run(tmp_path_factory, "handwriting", options, "handwriting")


def strokes(lines, size=(95, 95), ink=40, paper=255, width=3):
    image = Image.new("L", size, paper)
    for line in lines:
        ImageDraw.Draw(image).line(line, ink, width)
    return image


FOUR = [[(45, 15), (20, 55), (50, 55)], [(58, 35), (56, 80)]]
MARKS = {
    "a 4 in two strokes": ("4", strokes(FOUR)),
    "a 5 with a loose top": ("5", strokes([[(35, 20), (32, 45), (55, 45), (62, 60), (52, 76), (28, 74)], [(42, 16), (75, 14)]])),
    "a 4 against the edge": ("4", strokes([[(x + 36, y + 14) for x, y in line] for line in FOUR])),
    "a tall 7 at one side": ("7", strokes([[(62, 2), (92, 2), (66, 93)]], width=3)),
    "faint pencil": ("4", strokes(FOUR, ink=222, paper=240, width=2)),
    "a barred 7 that fills its crop": ("7", strokes([[(6, 2), (60, 2), (28, 94)], [(0, 48), (70, 48)]], (70, 95), width=4)),
    "a 1 whose base fills its crop": ("1", strokes([[(8, 35), (38, 1), (36, 92)], [(0, 92), (70, 92)]], (70, 95), width=4)),
    "a 4 in a box": ("4", strokes([*FOUR, [(5, 5), (90, 5), (90, 90), (5, 90), (5, 5)]], width=2)),
    "a 4 on a line": ("4", strokes([*FOUR, [(0, 70), (140, 72)]], (140, 110), width=2)),
}  # fmt: skip


@pytest.mark.parametrize("name", MARKS)
def test_preparation_keeps_the_whole_digit_and_nothing_else(run, name):
    truth, image = MARKS[name]
    (prepared,) = edl.prepare(image)
    assert str(int(edl.load(run).predict(image).label)) == truth
    if truth == "4":
        assert np.corrcoef(prepared.ravel(), edl.prepare(strokes(FOUR)).ravel())[0, 1] > 0.8
    else:
        assert (prepared > 100).sum(1).max() >= 8 and (prepared > 100).any(1).sum() >= 19  # its bar, and its height


def test_drawn_digits_are_legible_to_a_model_of_mnist_and_teach_what_it_lacks(best_run, run):
    digits = synthetic_digits(1000, list("9876543210"), seed=5)
    assert (edl.load(best_run).predict(digits.images).label == 9 - digits.labels).double().mean() > 0.7
    torch.manual_seed(0)
    peaked = draw_shapes(DIGITS["1"][3:5], 200)
    before, after = (edl.load(each).predict(peaked) for each in (best_run, run))
    assert ((before.label == 1) & ~before.unknown).sum() < ((after.label == 1) & ~after.unknown).sum() - 40
    assert results_of(run)["test"]["accuracy"] > 0.975


def number(mnist, rows, gap=8, side=60):
    """Dark on white, with each digit's box."""
    page, boxes, left = Image.new("L", (side * (len(rows) + 1), 2 * side)), [], 20
    for row in rows:
        digit = Image.fromarray(mnist.test.images[row].numpy()).resize((side, side), Image.Resampling.BICUBIC)
        digit = digit.crop(digit.point(lambda level: level > 60).getbbox())
        boxes.append((left, (top := side - digit.height // 2), left + digit.width, top + digit.height))
        page.paste(255, boxes[-1], digit)
        left += digit.width + gap
    return page.point(lambda level: 255 - level), boxes


def text_of(mnist, rows):
    return "".join(str(int(mnist.test.labels[row])) for row in rows)


@pytest.mark.parametrize(("gap", "least", "slips"), [(8, 17, 1), (-1, 10, 3)])
def test_numbers_are_read_apart_or_touching(mnist, run, gap, least, slips):
    groups = [range(4 * start, 4 * start + 2 + start % 3) for start in range(20)]
    readings = edl.load(run).read([number(mnist, rows, gap)[0] for rows in groups])
    right = [reading.text == text_of(mnist, rows) for reading, rows in zip(readings, groups, strict=True)]
    assert sum(right) >= least
    assert sum(not (ok or each.unknown) for ok, each in zip(right, readings, strict=True)) <= slips


def test_each_digit_has_its_box_in_the_images_own_pixels(cli, mnist, run, tmp_path):
    image, boxes = number(mnist, range(4), gap=80, side=400)
    image.save(tmp_path / "large.jpg")
    status, out, _ = cli("read", run, tmp_path / "large.jpg", "--format", "json", "--sheet", tmp_path / "sheet.png")
    (reading,) = json.loads(out)
    assert (status, reading["text"], reading["unknown"]) == (0, "7210", False) and (tmp_path / "sheet.png").exists()
    assert np.abs(np.subtract([digit["box"] for digit in reading["digits"]], boxes)).max() < 25
    assert reading["uncertainty"] == max(digit["uncertainty"] for digit in reading["digits"])
    assert (
        next(csv.DictReader(io.StringIO(cli("read", run, tmp_path / "large.jpg", "--format", "csv").out)))["text"]
        == "7210"
    )


def test_separators_boxes_and_broken_strokes_are_no_digits(mnist, run):
    amount, boxes = number(mnist, range(4), gap=22)
    draw, (_, _, right, bottom) = ImageDraw.Draw(amount), boxes[0]
    draw.ellipse((right + 7, bottom - 6, right + 13, bottom), 0)
    draw.line((boxes[3][2] + 10, 60, boxes[3][2] + 35, 60), 0, 4)
    preprocessing, boxes = number(mnist, range(4), gap=26)
    edges = [boxes[0][0] - 13, *(box[2] + 13 for box in boxes)]
    for left, right in pairwise(edges):
        ImageDraw.Draw(preprocessing).rectangle((left, 25, right, 95), outline=30, width=2)
    broken, boxes = number(mnist, range(4))
    ImageDraw.Draw(broken).line((0, 58, 300, 58), 255, 2)
    readings = edl.load(run).read([amount, preprocessing, broken])
    assert ["".join(digit.label for digit in reading.digits) for reading in readings] == ["7210"] * 3


def test_a_fixed_length_is_kept_and_a_wrong_one_is_unknown(cli, mnist, run, tmp_path):
    image, read = number(mnist, range(3))[0], edl.load(run).read
    assert [(len(each.text), each.unknown) for length in (2, 3) for each in read(image, length)] == [
        (2, True),
        (3, False),
    ]
    assert read(image, 9)[0].unknown
    image.save(tmp_path / "721.png")
    status, _, err = cli("read", run, tmp_path / "721.png", "--digits", "0")
    assert status == 2 and "from 1 to" in err


def test_what_is_no_number_is_unknown(run):
    rng, images = np.random.default_rng(0), [Image.new("L", size, 255) for size in ((300, 80), (1, 1), (4000, 3))]
    images.append(strokes([rng.integers(10, 90, 30).tolist()], (100, 100)))
    images.append(Image.fromarray(rng.integers(256, size=(200, 600), dtype=np.uint8)))
    for text, size, font in (
        ("Thanks", (300, 80), 50),
        ("12 34 lorem ipsum 56\n" * 25, (600, 800), 24),
        ("12\n34", (120, 160), 50),
    ):
        images.append(Image.new("L", size, 255))
        ImageDraw.Draw(images[-1]).text((10, 10), text, 0, font_size=font)
    assert [reading.unknown for reading in edl.load(run).read(images)] == [True] * len(images)


def test_predict_calls_several_digits_unknown_and_points_to_read(cli, mnist, run, tmp_path):
    images = [number(mnist, range(start, start + 2 + start % 2), gap=start % 5 * 4 - 1)[0] for start in range(60)]
    assert edl.load(run).predict(images).unknown.sum() >= 58
    images[0].save(tmp_path / "72.png")
    _, out, err = cli("predict", run, tmp_path / "72.png")
    assert out.splitlines()[1].startswith("unknown") and err.count("edl read") == 1


def test_whole_numbers_are_evaluated_and_guaranteed(cli, mnist, run, tmp_path):
    (folder := tmp_path / "amounts").mkdir()
    texts = [text_of(mnist, range(3 * start, 3 * start + 3)) for start in range(30)]
    for start in range(30):
        number(mnist, range(3 * start, 3 * start + 3))[0].save(folder / f"a{start:02}.png")
    (folder / "labels.csv").write_text(
        "file,amount\n" + "".join(f"a{n:02}.png,{text}\n" for n, text in enumerate(texts))
    )
    with real_reports():
        guaranteed = edl.calibrate(run, folder, risk=0.2, out=tmp_path / "guaranteed")
        status, out, err = cli("evaluate", guaranteed, "--test", folder, "--out", tmp_path / "out")
    readings, results = edl.load(guaranteed).read(folder), results_of(tmp_path / "out")
    assert status == 0 and "within the 200 that were guaranteed" in " ".join(out.split()) and "flatter" in err
    assert results["test"]["accuracy"] == pytest.approx(
        np.mean([each.text == text for each, text in zip(readings, texts, strict=True)])
    )
    assert results["test"] == results_of(guaranteed)["test"]
    assert sum(each.unknown for each in readings) < sum(each.unknown for each in edl.load(run).read(folder))
    assert [row["truth"] for row in csv.DictReader(io.StringIO((tmp_path / "out" / "scores.csv").read_text()))] == texts
    assert edl.load(guaranteed).threshold == edl.load(run).threshold


def test_a_run_learns_a_new_hand_and_a_new_class_and_forgets_nothing(cli, mnist, best_run, tmp_path, short_adapting):
    torch.manual_seed(0)
    peaked, crosses = ((255 * draw_shapes(shapes, 240)).byte() for shapes in (DIGITS["1"][3:5], ["00 89|80 09"]))
    np.savez(tmp_path / "few.npz", x=torch.cat([peaked[:40], crosses[:40]]), y=["01"] * 40 + ["cross"] * 40)
    first = shutil.copytree(best_run, tmp_path / "first")
    status, _, err = cli("train", f"init={first}", f"dataset={tmp_path / 'few.npz'}", "--out", tmp_path / "run")
    model, folder = edl.load(tmp_path / "run"), RunFolder(tmp_path / "run")
    assert status == 0 and "New classes: cross" in err and model.class_names == [*"0123456789", "cross"]
    assert (edl.load(best_run).predict(peaked[40:]).label == 1).sum() < 180 and (
        model.predict(peaked[40:]).label == 1
    ).sum() > 185
    assert (model.predict(crosses[40:]).label == 10).sum() > 175
    assert (model.predict(mnist.test.images).label == mnist.test.labels).double().mean() > results_of(best_run)["test"][
        "accuracy"
    ] - 0.01
    assert (
        folder.read_options().init == str(first)
        and folder.read_info()["init_uuid"] == RunFolder(first).read_info()["uuid"]
    )
    shutil.rmtree(first)
    assert edl.evaluate(folder.path, quick=True)["test"]["images"] == results_of(folder.path)["test"]["images"]


def test_adapting_is_refused_where_it_would_forget_or_cannot_fit(cli, mnist, small_data, tmp_path):
    first = edl.train({"dataset": shutil.copy(small_data, tmp_path / "gone.npz"), "epochs": 1}, out=tmp_path / "first")
    np.savez(few := tmp_path / "few.npz", x=mnist.test.images[:20], y=[1] * 20)
    for options, words in (
        ([f"init={first}"], "dataset=PATH"),
        ([f"init={tmp_path}", f"dataset={few}"], "not a run"),
        ([f"init={first}", f"dataset={few}", "model=compact"], "its own model"),
    ):
        assert words in cli("train", *options, "--out", tmp_path / "run").err
    (tmp_path / "gone.npz").unlink()
    assert "would be forgotten" in cli("train", f"init={first}", f"dataset={few}", "--out", tmp_path / "run").err
    assert not (tmp_path / "run").exists()


def test_a_run_that_has_taken_its_first_runs_place_still_works(cli, mnist, small_data, tmp_path, short_adapting):
    first = edl.train({"dataset": small_data, "epochs": 1}, out=tmp_path / "first")
    np.savez(few := tmp_path / "few.npz", x=mnist.test.images[:40], y=[1] * 40)
    second = edl.train({"init": first, "dataset": few}, out=tmp_path / "second")
    again = ["train", f"dataset={few}", "--out", tmp_path / "third"]

    shutil.rmtree(first)
    edl.train({"dataset": small_data, "epochs": 1, "classes": ["7", "3"]}, out=first)
    assert "with other classes" in cli(*again, f"init={second}").err  # whose labels would mean 0 and 1

    shutil.rmtree(first)
    second.rename(first)
    assert "was replaced" in cli(*again, f"init={first}").err
    assert cli("predict", first, few, "--explain").status == 0
    assert cli("evaluate", first, "--quick").status == 0
    assert cli("evaluate", first, "--quick", "--test", small_data, "--out", tmp_path / "report").status == 0


def test_other_processes_prepare_as_this_one_does(mnist, monkeypatch):
    images = [number(mnist, [row])[0] for row in range(200)]
    monkeypatch.setattr("edl.parallel.usable_cores", lambda: 1)
    alone = edl.prepare(images)
    for name, value in (("usable_cores", lambda: 2), ("ALONE_SECONDS", 0), ("CHEAP_SECONDS", 0)):
        monkeypatch.setattr(f"edl.parallel.{name}", value)
    assert np.array_equal(edl.prepare(images), alone) and len(set(map(bytes, alone))) == 200


CLEAR = [0, 1, 3, 4]  # 7, 2, 0 and 4 in the test set


def marked(mnist, mark):
    """With a mark in the middle, or a minus sign in front."""
    first, second = (number(mnist, rows)[0] for rows in (CLEAR[:2], CLEAR[2:]))
    end = number(mnist, CLEAR[:2])[1][-1][2] + 30
    page = Image.new("L", (480, 120), 255)
    page.paste(first, (30, 0))
    page.paste(second.crop((18, 0, 180, 120)), (end + {"-": 8, "/": 36, " ": 130}.get(mark, 22), 0))
    lines = {"-": [18, 60, 40, 59], ".": [end + 8, 79, end + 13, 79], ",": [end + 13, 76, end + 8, 90]}
    if mark != " ":
        ImageDraw.Draw(page).line(lines.get(mark, [end + 28, 30, end + 6, 92]), 0, 5)
    return page


def test_marks_are_written_and_other_ink_makes_a_number_unknown(cli, run, mnist, tmp_path):
    readings = edl.load(run).read([marked(mnist, mark) for mark in "-.,/ "])
    assert [(each.text, each.written) for each in readings[:3]] == [(w, w) for w in ("-7204", "72.04", "72,04")]
    assert [each.doubt == 1 for each in readings] == [False, False, False, True, True]
    assert readings[3].unknown and readings[4].unknown
    marked(mnist, ".").save(tmp_path / "amount.png")
    assert json.loads(cli("read", run, tmp_path / "amount.png", "--format", "json").out)[0]["written"] == "72.04"
    assert "72.04" in cli("read", run, tmp_path / "amount.png").out


def test_a_rule_or_a_pages_edge_is_never_a_1(run, mnist):
    model, cell = edl.load(run), number(mnist, CLEAR[:2])[0].crop((0, 25, 130, 95))
    ImageDraw.Draw(cell).line([(0, 70), (0, 0), (130, 0)], 0, 3)
    (reading,) = model.read(cell)
    assert reading.unknown or reading.text == "72"
    edges = [strokes([[(left, 0), (left + 2, 95)]], width=width) for left, width in [(12, 3), (80, 5), (3, 8)]]
    edges.append(strokes([[(0, 0), (0, 150)]], (146, 150), ink=10, width=125))  # the scanner's lid, beside a torn edge
    ImageDraw.Draw(edges[-1]).line([(70, 0), (70, 150)], 90, 5)
    assert model.predict(edges).unknown.all() and all(each.unknown for each in model.read(edges))


def test_an_enlarged_or_coloured_number_reads_as_the_plain_one(run, mnist):
    plain = number(mnist, CLEAR)[0].crop((0, 25, 230, 95))
    red_on_green = Image.composite(
        *(Image.new("RGB", plain.size, each) for each in [(20, 125, 20), (200, 30, 30)]), plain
    )
    images = [plain, plain.resize((4 * plain.width, 4 * plain.height), Image.Resampling.BICUBIC), red_on_green]
    readings = edl.load(run).read(images)
    assert [each.text for each in readings] == ["7204"] * 3
    assert readings[1].digits[-1].box == pytest.approx([4 * side for side in readings[0].digits[-1].box], abs=12)
