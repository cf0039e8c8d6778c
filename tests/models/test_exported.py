"""Answering from an ONNX file, without torch; and answering other machines."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import edl
from edl.cli import main
from edl.runs.folder import SHIPPED_RUNS
from tests.data.test_digit_preprocessing import CLEAR, MARKS, number
from tests.helpers import assert_same_answers, made_once, python
from tests.models.test_pretrained import crops
from tests.runs.test_stored import STORED

OLD = STORED / "version_2"
RUNS = {"numbers": "numbers", "photos": OLD / "photos"}
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import edl; from edl.cli import main; "


@pytest.fixture
def exported(tmp_path_factory):
    def export(name):
        if name == "digits":  # other tests export classifiers afresh, and this one must agree with its run
            return SHIPPED_RUNS / name / "model.onnx"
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
    rows = assert_same_json(
        cli,
        "predict",
        SHIPPED_RUNS / "digits" / "model.safetensors",
        "digits",
        marks,
        "--sheet",
        tmp_path / "sheet.png",
    )
    assert {row["reason"] for row in rows} >= {None, "unfamiliar", "blank", "several"}
    assert edl.load("digits").model.rule == edl.load(path).model.rule
    assert "reader, `numbers`" in cli("read", path, marks / "several.png").err
    assert_same_answers(*(edl.load(each, coverage=0.3).predict(marks) for each in (path, "digits")))
    explained = cli("predict", path, marks, "--explain")
    assert "the threshold of" in explained.out and "exported model has none" in explained.err
    assert len(edl.load(path).predict([])) == 0 and np.array_equal(edl.prepare(marks, model=path), edl.prepare(marks))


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
        assert_same_answers(*(edl.load(OLD / name).predict(images) for name in ("promised.onnx", "promised")))
    outcome = cli("predict", OLD / "promised.onnx", marks)
    assert "cropped as MNIST's" in outcome.err and "as calibrated on" in outcome.err
    arrays = edl.prepare(crops(0, 2, 1), model=OLD / "photos")
    assert_same_answers(*(edl.load(OLD / name).predict(arrays) for name in ("photos.onnx", "photos")), 1e-2)
    for words in (
        ["predict", OLD / "photos.onnx", marks],
        ["predict", OLD / "promised.onnx", marks, "--coverage=0.9"],
    ):
        outcome = cli(*words)
        assert outcome.status == 2 and "Export it again" in outcome.err, words


def test_other_files_are_refused(cli, marks, tmp_path):
    model = onnx.load(OLD / "promised.onnx")
    model.metadata_props.add(key="format_version", value="99")
    onnx.save(model, tmp_path / "newer.onnx")
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "bare.onnx")
    (tmp_path / "cut.onnx").write_bytes((OLD / "promised.onnx").read_bytes()[:5000])
    for name, cause in [("newer", "Upgrade edl"), ("bare", "metadata"), ("cut", "damaged"), ("absent", "the path")]:
        outcome = cli("predict", tmp_path / f"{name}.onnx", marks)
        assert outcome.status == 2 and cause in outcome.err, name
    assert "give its run" in cli("predict", OLD / "promised.onnx", marks, "--device=cuda").err
