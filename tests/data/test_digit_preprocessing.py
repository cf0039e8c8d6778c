"""Preparation, drawn digits, whole numbers and adapting. The images are made from MNIST's test digits."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import edl
from edl.data.synthetic.digits import synthetic_digits
from edl.data.synthetic.shapes import DIGITS
from edl.data.synthetic.strokes import draw_shapes
from tests.helpers import results_of, shared_run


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
        bar, height = (prepared > 100).sum(1).max(), (prepared > 100).any(1).sum()
        assert bar >= (8 if name == "a tall 7 at one side" else 10) and height >= 19  # that 7 is drawn narrow


def test_synthetic_digits_are_legible_to_a_model_of_mnist_and_teach_what_it_lacks(best_run, run):
    digits = synthetic_digits(1000, list("9876543210"), seed=5)
    assert (edl.load(best_run).predict(digits.images).label == 9 - digits.labels).double().mean() > 0.7
    torch.manual_seed(0)
    peaked = draw_shapes(DIGITS["1"][3:5], 200)
    predictions = (edl.load(each).predict(peaked) for each in (best_run, run))
    before, after = (((each.label == 1) & ~each.unknown).sum() for each in predictions)
    assert after > 120 and after > before + 40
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


def test_predict_calls_several_digits_unknown_and_points_to_read(cli, mnist, run, tmp_path):
    images = [number(mnist, range(start, start + 2 + start % 2), gap=start % 5 * 4 - 1)[0] for start in range(60)]
    assert edl.load(run).predict(images).unknown.sum() >= 58
    images[0].save(tmp_path / "72.png")
    _, out, err = cli("predict", run, tmp_path / "72.png")
    assert out.splitlines()[1].startswith("unknown") and err.count("edl read") == 1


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


def page_edges():
    edges = [strokes([[(left, 0), (left + 2, 95)]], width=width) for left, width in [(12, 3), (80, 5), (3, 8)]]
    edges.append(strokes([[(0, 0), (0, 150)]], (146, 150), ink=10, width=125))  # the scanner's lid, beside a torn edge
    ImageDraw.Draw(edges[-1]).line([(70, 0), (70, 150)], 90, 5)
    return edges


def test_a_pages_edge_is_never_a_1(run):
    assert edl.load(run).predict(page_edges()).unknown.all()


def test_a_classifier_refuses_whole_numbers_and_names_the_reader(cli, mnist, tmp_path):
    for start in range(6):
        rows = range(3 * start, 3 * start + 3)
        (folder := tmp_path / "amounts" / text_of(mnist, rows)).mkdir(parents=True)
        number(mnist, rows)[0].save(folder / "a.png")
    amounts, out = tmp_path / "amounts", tmp_path / "out"
    for words in (
        ["read", "digits", amounts],
        ["read", "digits", amounts, "--table"],
        ["evaluate", "digits", "--test", amounts, "--out", out],
        ["calibrate", "digits", amounts, "--risk", 0.2, "--out", out],
        ["compare", "digits", "--test", amounts],
    ):
        outcome = cli(*words)
        assert outcome.status == 2 and "reader, `numbers`" in outcome.err and not out.exists(), words
    with pytest.raises(edl.UserError, match="reader, `numbers`"):
        edl.load("digits").read(amounts)
