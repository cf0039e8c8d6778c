import csv
import gzip
import io
import json
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import edl
from benchmarks.photo_simulator import simulate_photo
from edl.data.formats.idx import idx_bytes
from edl.data.formats.sources import ImageLoader
from edl.data.preprocessing.batches import inputs_of
from edl.data.preprocessing.digits import DigitPreprocessing
from tests.helpers import assert_onnx_agrees, python

FORM = DigitPreprocessing((28, 28))


def read(path):
    return np.concatenate([inputs_of(block, FORM) for block in ImageLoader().read(path)])


def table(images, labels=None, header=False, mark=",", end="\n", last=False):
    rows = [[f"pixel{index}" for index in range(784)]] * header + images.reshape(len(images), -1).tolist()
    if labels is not None:
        names = ["label"] * header + labels.tolist()
        rows = [[*row, name] if last else [name, *row] for row, name in zip(rows, names, strict=True)]
    return end.join(mark.join(map(str, row)) for row in rows) + end


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


FILES = {
    "train-images.idx3-ubyte": lambda x, y: idx_bytes(x),
    "train-images-idx3-ubyte.gz": lambda x, y: gzip.compress(idx_bytes(x)),
    "unpacked-by-a-browser.gz": lambda x, y: idx_bytes(x),
    "emnist-digits-test-images-idx3-ubyte": lambda x, y: idx_bytes(x.swapaxes(1, 2)),
    "kaggle.csv": lambda x, y: table(x, y, header=True).encode(),
    "bare.csv": lambda x, y: table(x).encode(),
    "labelled.csv.gz": lambda x, y: gzip.compress(table(x, y).encode()),
    "label-last.csv": lambda x, y: table(x, y, last=True).encode(),
    "excel.CSV": lambda x, y: ("sep=;\r\n" + table(x, y, True, ";", "\r\n;;;\r\n\r\n")).encode("utf-8-sig"),
    "unicode.txt": lambda x, y: table(x, y, True, "\t").encode("utf-16"),
    "decimal-commas.csv": lambda x, y: table(x / 255, mark=";").replace(".", ",").encode(),
    "pandas.csv": lambda x, y: ("," + ",".join(map(str, range(784))) + "\n" + table(x, np.arange(len(x)))).encode(),
    "reordered.csv": lambda x, y: "\n".join(
        ",".join([*line.split(",")[::-1], "note"]) for line in table(x, y, header=True).splitlines()
    ).encode(),
    "plain.npy": lambda x, y: saved(np.save, x),
    "flat-floats.npy": lambda x, y: saved(np.save, x.reshape(-1, 784) / 255),
    "channels-first.npy": lambda x, y: saved(np.save, x[:, None].astype(">i4")),
    "fortran.npy": lambda x, y: saved(np.save, np.asfortranarray(x)),
    "keras.npz": lambda x, y: saved(np.savez_compressed, x_test=x, y_test=y),
    "unnamed.npz": lambda x, y: saved(np.savez, x, y),
}


@pytest.fixture
def digits(mnist):
    return mnist.test.images[:12].numpy(), mnist.test.labels[:12].numpy()


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_array_file_reads_alike(digits, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name](*digits))
    assert np.array_equal(read(tmp_path / name), digits[0])


IMAGES = {
    "grey.png": Image.fromarray,
    "dark-on-white.png": lambda x: Image.fromarray(255 - x),
    "rgb.bmp": lambda x: Image.fromarray(x).convert("RGB"),
    "palette.png": lambda x: Image.fromarray(x).convert("P"),
    "sixteen.png": lambda x: Image.fromarray(x.astype(np.uint16) * 257),
    "cmyk.tiff": lambda x: Image.fromarray(x).convert("RGB").convert("CMYK"),
    "alpha.png": lambda x: Image.fromarray(np.dstack([0 * x, 0 * x, 0 * x, x])),
}


@pytest.mark.parametrize("name", IMAGES)
def test_every_form_of_image_reads_alike(digits, tmp_path, name):
    IMAGES[name](digits[0][0]).save(tmp_path / name)
    assert np.array_equal(read(tmp_path / name), digits[0][:1])


@pytest.mark.parametrize(
    "name",
    ["train-images.idx3-ubyte", "train-images-idx3-ubyte.gz", "kaggle.csv", "bare.csv", "plain.npy", "keras.npz"],
)
def test_damaged_files_raise_only_our_error(digits, tmp_path, name):
    whole, outcomes = FILES[name](digits[0][:2], digits[1][:2]), set()
    places = st.one_of(st.integers(0, 20), st.integers(0, len(whole)))
    pieces = st.one_of(
        st.binary(max_size=4), st.sampled_from([b'"', b"\n", b",", b"-", b"nan", b"1e99", b"\xff\xfe", b"\0"])
    )

    @given(st.lists(st.tuples(places, st.integers(0, 4), pieces), max_size=4), st.one_of(st.none(), places))
    def read_damaged(edits, end):
        content = bytearray(whole)
        for start, length, piece in edits:
            content[start : start + length] = piece
        (tmp_path / name).write_bytes(content[:end])
        try:
            outcomes.add(read(tmp_path / name).shape[1:])
        except edl.UserError as error:
            outcomes.add("named" if name in str(error) else "unnamed")

    read_damaged()
    assert outcomes == {(28, 28), "named"}


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 12_000, 12_000, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("huge.png", huge_png(), "million pixels"),
        ("huge.idx", struct.pack(">4I", 0x803, 2**31, 28, 28), "4 GiB"),
        ("short.idx", struct.pack(">4I", 0x803, 2, 28, 28), "truncated"),
        ("pickled.npy", saved(np.save, np.array([{}])), "pickled"),
        ("standardised.npy", saved(np.save, np.full((2, 28, 28), -0.4)), "not normalised"),
        ("either.csv", table(np.arange(3 * 784).reshape(3, -1) % 9 + 1, np.arange(3)).encode(), "'first' or 'last'"),
        ("ragged.csv", table(np.ones((1, 784), int)).encode() + b"1,2\n", "line 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_their_cause(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(edl.UserError, match=words):
        read(tmp_path / name)


def test_one_bad_file_is_named_and_the_rest_are_answered(cli, digits, plain_run, tmp_path):
    for index, image in enumerate(digits[0]):
        Image.fromarray(image).save(tmp_path / f"{index:02}.png")
    for stray in (".DS_Store", "Thumbs.db", "._00.png", "05-broken.png"):
        (tmp_path / stray).write_bytes(b"not an image")
    status, out, err = cli("predict", plain_run, tmp_path, "--format", "json", "--sheet", tmp_path / "sheet.pdf")
    rows, expected = json.loads(out), edl.load(plain_run).predict(digits[0])
    assert status == 2 and err.count("error:") == 1 and "05-broken.png" in err
    assert [row["source"] for row in rows] == [str(tmp_path / f"{index:02}.png") for index in range(12)]
    assert [row["label"] for row in rows] == [str(label) for label in expected.label.tolist()]
    assert [row["probabilities"] for row in rows] == expected.probabilities.tolist()
    assert (tmp_path / "sheet.pdf").read_bytes().startswith(b"%PDF")


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(cli, digits, plain_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "=1+1,\x1b[2J.png"
    Image.fromarray(digits[0][0]).save(name)
    (row,) = csv.DictReader(io.StringIO(cli("predict", plain_run, name, "--format", "csv").out))
    assert (row["source"], row["label"]) == (f"'{name}", "7")
    assert "\\x1b" in cli("predict", plain_run, name).out


def test_python_takes_tensors_images_and_nothing(digits, plain_run):
    predict = edl.load(plain_run).predict
    expected = predict(digits[0]).evidence
    for inputs in (torch.from_numpy(digits[0]), [Image.fromarray(image) for image in digits[0]], list(digits[0] / 255)):
        torch.testing.assert_close(predict(inputs).evidence, expected, atol=1e-4, rtol=1e-4)
    assert predict([]).probabilities.shape == predict(digits[0][:0]).probabilities.shape == (0, 10)


def test_photos_are_read_and_blank_pages_are_unknown(mnist, best_run, tmp_path):
    rng, sample = np.random.default_rng(0), mnist.valid[:24]
    for index, image in enumerate([*sample.images.numpy(), *np.zeros((4, 28, 28), np.uint8)]):
        (tmp_path / f"{index:02}.jpg").write_bytes(simulate_photo(image, rng, 4000 if index == 0 else 480))
    answers = edl.load(best_run).predict(tmp_path)
    assert (answers.label[:24] == sample.labels).sum() >= 22 and answers.unknown[:24].sum() <= 6
    assert answers.unknown[24:].all()


@pytest.mark.parametrize("dark_ink", [True, False])
@pytest.mark.parametrize("margin", [0, 30, 200])
def test_preparation_gives_mnists_form_back(digits, dark_ink, margin):
    for digit in digits[0][:4]:
        mark = Image.fromarray(digit).resize((224, 224), Image.Resampling.BICUBIC)
        page = np.pad(
            mark.crop(mark.point(lambda level: level > 30).getbbox()), ((margin, margin // 3), (margin // 2, margin))
        )
        prepared = FORM.apply(Image.fromarray(255 - page if dark_ink else page)).image
        assert max(np.ptp(np.nonzero(prepared), axis=1)) + 1 == 20
        assert np.corrcoef(prepared.ravel(), digit.ravel())[0, 1] > 0.7


def test_preparation_can_be_forced_either_way(digits, plain_run):
    predict, shifted = edl.load(plain_run).predict, np.roll(digits[0][:1], (-6, 5), (1, 2))
    assert predict(shifted, prepare="always").uncertainty < predict(shifted).uncertainty
    inverted = 255 - digits[0][0]
    assert predict(Image.fromarray(inverted), prepare="never").evidence.equal(predict(inverted, "never").evidence)
    assert predict(inverted).evidence.equal(predict(Image.fromarray(inverted)).evidence)
    hazy = 140 + digits[0][:20] // 3  # still light on dark, so left alone
    assert predict(hazy).evidence.equal(predict(hazy, "never").evidence)
    assert predict([Image.new("RGB", size, "white") for size in ((1, 1), (900, 2), (28, 28), (300, 200))]).unknown.all()


@pytest.mark.parametrize("fault", ["truncated", "foreign", "newer"])
def test_a_bad_model_says_which_kind(cli, plain_run, tmp_path, fault):
    good, bad = plain_run / "model.safetensors", tmp_path / "other.safetensors"
    if fault == "truncated":
        bad.write_bytes(good.read_bytes()[:50_000])
    else:
        metadata = safe_open(good, "pt").metadata() | {"format_version": "99"}
        save_file(load_file(good), bad, metadata if fault == "newer" else None)
    status, _, err = cli("predict", bad, "any.png")
    assert status == 2 and fault in err.replace(str(bad), "")


def test_prediction_loads_nothing_heavy(digits, plain_run, tmp_path):
    Image.fromarray(digits[0][0]).save(tmp_path / "7.png")
    status, out, err = python("-X", "importtime", "-m", "edl", "predict", plain_run, tmp_path / "7.png")
    loaded = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert status == 0 and out.splitlines()[1].startswith("7") and "torch" in loaded
    assert not loaded & {"labml", "matplotlib", "torchvision", "onnx", "scipy", "cv2", "pyarrow"}


@pytest.mark.parametrize("which", ["plain_run", "daedl_run"])
def test_onnx_runtime_agrees_with_torch(cli, mnist, request, which):
    known = mnist.test.images[:200]
    assert_onnx_agrees(cli, request.getfixturevalue(which), torch.cat([known, 255 - known, 0 * known[:1]]))


def test_onnx_is_uniform_without_evidence_under_a_tiny_prior():
    class Probabilities(torch.nn.Module):
        def forward(self, evidence):
            return torch.cat([edl.Opinion(evidence, prior).probability for prior in (0, 1e-9)])

    nothing = torch.zeros(1, 4)
    exported = torch.onnx.export(Probabilities().eval(), (nothing,), dynamo=True, verbose=False)
    assert exported(nothing)[0].tolist() == [pytest.approx([0.25] * 4)] * 2
