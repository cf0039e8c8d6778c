"""Images as cameras and scanners save them."""

import json
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from matplotlib.figure import Figure
from PIL import Image

import edl
from edl.data.formats.sources import ImageLoader
from edl.data.preprocessing.digits import DigitPreprocessing
from edl.evaluation.reports.style import rendered, shorten_name, styled
from edl.evaluation.reports.tables import class_title, csv_line
from tests.data.test_sources import count_openings
from tests.models.test_prediction import read, saved


def pixels(*paths):
    return [block.images[0] for block in ImageLoader().read(list(paths))]


@pytest.fixture
def digit(mnist):
    return mnist.test.images[0].numpy()


def colour_png_of_16_bits(values):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("kind", ["png", "tif", "colour.png"])
def test_deep_images_share_one_scale(digit, tmp_path, bits, kind):
    originals = [digit // 20, digit]
    for index, original in enumerate(originals):
        values = (original * ((2**bits - 1) / 255)).round().astype(np.uint16)
        path = tmp_path / f"{index}.{kind}"
        if kind == "colour.png":
            path.write_bytes(colour_png_of_16_bits(np.dstack([values] * 3)))
        else:
            Image.fromarray(values).save(path)
    for found in (pixels(tmp_path), pixels(*sorted(tmp_path.iterdir()))):
        assert np.array_equal([np.atleast_3d(each)[..., 0] for each in found], originals)


def test_training_finds_its_datas_scale_once_and_keeps_it_for_a_dark_image(mnist, tmp_path, monkeypatch):
    for index, image in enumerate(mnist.test.images[:20].numpy()):
        (tmp_path / "data" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.astype(np.uint16) * 16 + 1).save(tmp_path / "data" / str(index % 2) / f"{index}.png")
    Image.fromarray(image.astype(np.uint16) // 8 * 16).save(tmp_path / "dark.png")
    opened = count_openings(monkeypatch)
    run = edl.train({"dataset": tmp_path / "data", "epochs": 1}, out=tmp_path / "run")
    assert len(opened) == 2 * 20  # each image for the scale, and then for its pixels
    predict = edl.load(run).predict
    assert predict(tmp_path / "dark.png").evidence.equal(predict(image // 8).evidence)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_is_upright(digit, tmp_path, orientation, dtype):
    upright = digit[:, 3:23]
    turned = upright.T if orientation > 4 else upright
    stored = turned[:: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1]
    Image.fromarray(stored.astype(dtype) * (np.iinfo(dtype).max // 255)).save(
        tmp_path / "a.tif", tiffinfo={274: orientation}
    )
    assert np.array_equal(pixels(tmp_path / "a.tif"), [upright])


def test_a_tiff_whose_white_is_zero(digit, tmp_path):
    plain = saved(lambda file: Image.fromarray((255 - digit).astype(np.uint16) * 257).save(file, "TIFF"))
    (tmp_path / "a.tif").write_bytes(
        plain.replace(struct.pack("<HHII", 262, 3, 1, 1), struct.pack("<HHII", 262, 3, 1, 0))
    )
    assert np.array_equal(pixels(tmp_path / "a.tif"), [digit])


def test_each_page_of_a_tiff_is_answered(cli, mnist, plain_run, tmp_path):
    first, *others = map(Image.fromarray, mnist.test.images[:3].numpy())
    first.save(tmp_path / "a.tif", save_all=True, append_images=others, compression="tiff_lzw")
    rows = json.loads(cli("predict", plain_run, tmp_path / "a.tif", "--format", "json").out)
    assert [(row["source"][-8:], row["label"]) for row in rows] == [(f"a.tif[{n}]", "721"[n]) for n in range(3)]


def test_an_iphones_photo(digit, tmp_path):
    photo = Image.fromarray(255 - digit).resize((200, 300)).convert("RGB")
    pillow_heif.from_pillow(photo).save(tmp_path / "IMG_1.HEIC", quality=95)
    assert np.abs(pixels(tmp_path)[0].astype(int) - np.asarray(photo)).mean() < 1


def test_a_jpeg_past_its_limit_is_told_that_limit(digit, tmp_path):
    content = saved(lambda file: Image.fromarray(digit).save(file, "JPEG"))
    (tmp_path / "a.jpg").write_bytes(
        content.replace(struct.pack(">BHH", 8, 28, 28), struct.pack(">BHH", 8, 17000, 17000))
    )
    with pytest.raises(edl.UserError, match="over 250 million pixels"):
        pixels(tmp_path / "a.jpg")


@pytest.mark.parametrize("mark", [",", ";", "\t", " "])
def test_a_grid_of_numbers_is_one_image(digit, tmp_path, mark):
    np.savetxt(tmp_path / "a.csv", digit, "%d", mark)
    indexed = [["", *range(28)], *([number, *row] for number, row in enumerate(digit))]
    (tmp_path / "pandas.csv").write_text("\n".join(",".join(map(str, row)) for row in indexed))
    assert np.array_equal(read(tmp_path), [digit, digit])


def test_a_small_image_is_prepared_unless_it_is_in_mnists_form(mnist, digit):
    preprocessing, mark = DigitPreprocessing((28, 28)), Image.fromarray(digit).crop(Image.fromarray(digit).getbbox())
    assert all(
        np.array_equal(preprocessing.apply(Image.fromarray(image)).image, image) for image in mnist.test.images.numpy()
    )
    for size in (12, 20, 28):
        page = Image.new("L", (28, 28))
        page.paste(mark.resize((size * mark.width // mark.height, size)))
        assert np.corrcoef(preprocessing.apply(page).image.ravel(), digit.ravel())[0, 1] > 0.7


@pytest.mark.parametrize("prepare", ["auto", "always"])
def test_arrays_of_dark_digits_on_white_are_read_as_images_of_them_are(cli, mnist, plain_run, tmp_path, prepare):
    np.save(tmp_path / "a.npy", 255 - mnist.test.images[:3].numpy())
    _, out, err = cli("predict", plain_run, tmp_path / "a.npy", "--prepare", prepare, "--format", "json")
    assert [row["label"] for row in json.loads(out)] == list("721") and not err


@pytest.mark.filterwarnings("error")
def test_odd_class_names_are_told_apart_and_drawn():
    assert class_title("Unknown") == '"Unknown"' and csv_line(["-1", "-1+A1"]) == "-1,'-1+A1"
    with styled():
        figure, names = Figure(), [shorten_name(name) for name in ("猫", "犬", "𝒜")]
        figure.text(0, 0, " ".join(names))
        rendered(figure)  # a missing glyph would be a warning
    assert len(set(names)) == 3 and names[2] == "𝒜"
