"""Answering from an ONNX file, without torch; and answering other machines."""

import json
import os

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import edl
from edl.apps.access import Access
from edl.cli import main
from tests.helpers import assert_same_answers, free_port, made_once, python, started, wait_until
from tests.test_handwriting import CLEAR, MARKS, marked, number
from tests.test_photos import crops
from tests.test_serve import post, served
from tests.test_stored import STORED
from tests.test_tables import TEXTS, page_of

OLD = STORED / "version_2"
RUNS = {"digits": "digits", "numbers": "numbers", "photos": OLD / "photos"}
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import edl; from edl.cli import main; "


@pytest.fixture
def exported(tmp_path_factory):
    def export(name):
        return made_once(
            tmp_path_factory, f"{name}.onnx", lambda path: main(["export", str(RUNS[name]), f"--onnx={path}"])
        )

    return export


@pytest.fixture(scope="module")
def marks(tmp_path_factory, mnist):
    folder = tmp_path_factory.mktemp("marks")
    for place, (_, image) in enumerate(MARKS.values()):
        image.resize((5 * image.width, 5 * image.height)).convert("RGB").save(folder / f"{place}.jpg")
    Image.new("L", (90, 90), 250).save(folder / "blank.png")
    number(mnist, CLEAR)[0].save(folder / "several.png")
    number(mnist, [0])[0].rotate(90, expand=True).save(folder / "turned.png")
    return folder


def assert_same_json(cli, command, run, path, *arguments):
    """From a process in which torch cannot be imported."""
    outcome = python("-c", WITHOUT_TORCH + "sys.exit(main())", command, path, *arguments, "--format=json")
    assert outcome.status == 0, outcome.err
    ours = cli(command, run, *arguments, "--format=json").out
    theirs, numbers = [], ([], [])
    for text, found in zip((outcome.out, ours), numbers, strict=True):
        theirs.append(json.loads(text, parse_float=lambda each, found=found: found.append(float(each))))
    assert theirs[0] == theirs[1] and numbers[0] == pytest.approx(numbers[1], abs=5e-3)
    return theirs[0]


def test_digits_get_their_runs_answers_and_reasons(cli, exported, marks, tmp_path):
    path = exported("digits")
    rows = assert_same_json(cli, "predict", "digits", path, marks, "--sheet", tmp_path / "sheet.png")
    assert {row["reason"] for row in rows} >= {None, "unfamiliar", "blank", "several"}
    assert assert_same_json(cli, "read", "digits", path, marks / "several.png")[0]["text"] == "7204"
    assert_same_answers(*(edl.load(each, coverage=0.3).predict(marks) for each in (path, "digits")))
    explained = cli("predict", path, marks, "--explain")
    assert "the threshold of" in explained.out and "exported model has none" in explained.err
    assert len(edl.load(path).predict([])) == 0 and np.array_equal(edl.prepare(marks, model=path), edl.prepare(marks))


def test_a_reader_reads_numbers_and_pages_as_its_run_does(cli, exported, mnist, tmp_path):
    page_of(TEXTS).save(tmp_path / "page.png")
    assert len(assert_same_json(cli, "read", "numbers", exported("numbers"), tmp_path / "page.png", "--table")) > 15
    theirs, ours = (edl.load(each).read(marked(mnist, ","))[0] for each in (exported("numbers"), "numbers"))
    assert theirs.written == "72,04" and theirs.doubt == pytest.approx(ours.doubt, abs=1e-3)
    assert "edl read" in cli("predict", exported("numbers"), tmp_path / "page.png").err


def test_the_file_says_how_a_photo_becomes_its_input(exported, tmp_path):
    path, paths = exported("photos"), [tmp_path / "temple.jpg", tmp_path / "flower.jpg"]
    for photo, place in enumerate(paths):
        crops(photo, 1, 5)[0].save(place)
    recipe = "import numpy; numpy.save(sys.argv[1], edl.prepare(sys.argv[3:], model=sys.argv[2]))"
    assert python("-c", WITHOUT_TORCH + recipe, tmp_path / "images.npy", path, *paths).status == 0
    images, session = np.load(tmp_path / "images.npy"), onnxruntime.InferenceSession(path)
    _, _, u, _, _ = session.run(None, {"images": images})  # as released programs unpack them
    # A random backbone's features lie so close together that their rounding moves the evidence by 0.3%.
    assert u == pytest.approx(edl.load(RUNS["photos"]).predict(paths).uncertainty.numpy(), abs=1e-2)

    facts = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    image, (height, width, _), (side,) = Image.open(paths[0]), facts["image_shape"], facts["resized"]
    size = [side * each // min(image.size) for each in image.size]
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    by_the_docs = image.resize(size, facts["resampling"]).crop((left, top, left + width, top + height))
    assert facts["preparation"] == "photo" and np.abs(np.asarray(by_the_docs) - images[0].astype(int)).max() <= 1


def test_released_files_answer_where_they_say_enough(cli, marks, mnist):
    for images in (marks, mnist.test.images[:300]):
        assert_same_answers(*(edl.load(OLD / name).predict(images) for name in ("guaranteed.onnx", "guaranteed")))
    outcome = cli("predict", OLD / "guaranteed.onnx", marks)
    assert "cut out as MNIST's" in outcome.err and "as calibrated on" in outcome.err
    arrays = edl.prepare(crops(0, 2, 1), model=OLD / "photos")
    assert_same_answers(*(edl.load(OLD / name).predict(arrays) for name in ("photos.onnx", "photos")), 1e-2)
    for words in (
        ["predict", OLD / "photos.onnx", marks],
        ["predict", OLD / "guaranteed.onnx", marks, "--coverage=0.9"],
        ["read", OLD / "guaranteed.onnx", marks / "several.png"],
    ):
        outcome = cli(*words)
        assert outcome.status == 2 and "Export it again" in outcome.err, words


def test_other_files_are_refused(cli, marks, tmp_path):
    model = onnx.load(OLD / "guaranteed.onnx")
    model.metadata_props.add(key="format_version", value="99")
    onnx.save(model, tmp_path / "newer.onnx")
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "bare.onnx")
    (tmp_path / "cut.onnx").write_bytes((OLD / "guaranteed.onnx").read_bytes()[:5000])
    for name, cause in [("newer", "Upgrade edl"), ("bare", "metadata"), ("cut", "damaged"), ("absent", "the path")]:
        outcome = cli("predict", tmp_path / f"{name}.onnx", marks)
        assert outcome.status == 2 and cause in outcome.err, name
    assert "give its run" in cli("predict", OLD / "guaranteed.onnx", marks, "--device=cuda").err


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
