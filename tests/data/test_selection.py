"""What a file leaves open is chosen by name and said, or refused. Labels stay as the user sees them."""

import json
import re
import shutil
import zipfile

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits, load_sample_image

import edl
from edl.data.formats.label_columns import Labelling
from edl.data.formats.sources import ImageLoader
from edl.data.loading.own_data import read_own
from edl.data.preprocessing.photos import PhotoPreprocessing
from edl.runs.folder import RunFolder
from edl.runs.run_data import reopen_dataset
from tests.data.test_sources import NAMES, arrays, expected, found, in_folders, items, lines, parquet, written, zipped  # noqa: F401
from tests.helpers import ROOT
from tests.models.test_prediction import saved, table


def truths(path):
    return list(read_own(path, None).train.truths)


def images_in(source):
    return [image for block in ImageLoader().read(source) for image in block.images]


def with_table(items, root, content, name="t.csv"):
    return written(root, in_folders(items, "{n:03}.png") | {name: content})


def labelled_as(items, root, labels):
    rows = "".join(f'{n:03}.png,"{label}"\n' for n, label in enumerate(labels))
    return with_table(items[: len(labels)], root, "file,label\n" + rows)


def test_a_column_is_chosen_by_its_name_or_as_the_only_one_and_is_named(items, tmp_path, capsys):
    postcodes = [f"8{n:03}" for n, _, _ in items]
    with_table(items, tmp_path, lines(items, "{n:03}.png,8{n:03},0{i}.03.2024", "file,postcode,scanned\n"))
    assert truths(tmp_path) == postcodes and "column 'postcode' of" in capsys.readouterr().err

    with_table(items, tmp_path, lines(items, "{n:03}.png,8{n:03},{name}", "file,postcode,office\n"))
    with pytest.raises(edl.UserError, match="could be 'office' or 'postcode'") as refusal:
        truths(tmp_path)
    assert found(tmp_path.parent / re.search(r'"(.*)"', str(refusal.value))[1]) == expected(items)
    assert truths(tmp_path / "t.csv::Postcode") == postcodes
    with_table(items, tmp_path, lines(items, "{n:03}.png,{name}", "file,label\n"))
    with pytest.raises(edl.UserError, match="has no column, sheet, table or array 'lable'"):
        truths(tmp_path / "t.csv::lable")


def test_every_command_takes_the_same_choice(cli, mnist, plain_run, tmp_path):
    part = mnist.test[:120]
    for n, image in enumerate(part.images.numpy()):
        Image.fromarray(image).save(tmp_path / f"{n}.png")
    (tmp_path / "t.csv").write_text(
        "file,page,Ziffer\n" + "".join(f"{n}.png,{n % 4},{label}\n" for n, label in enumerate(part.labels.tolist()))
    )
    out = tmp_path / "logs"
    commands = [
        ["evaluate", plain_run, "--quick", "--test", "{}"],
        ["calibrate", plain_run, "{}", "--coverage", "0.8", "--out", out / "guaranteed"],
        ["train", "dataset={}", "epochs=1", "--out", out / "run"],
    ]
    for command in commands:
        refused = cli(*(str(word).format(tmp_path / "t.csv") for word in command))
        assert refused.status == 2 and "'page' or 'Ziffer'" in refused.err
        done = cli(*(str(word).format(tmp_path / "t.csv::Ziffer") for word in command))
        assert done.status == 0 and done.err.count("Labels: column 'Ziffer'") == 1
    assert len(edl.load(out / "run").class_names) == 10 and cli("evaluate", out / "run", "--quick").status == 0


def test_a_released_run_finds_its_images_as_it_read_them(items, tmp_path):
    rows = "".join(f"{n:03}.png,{n}7,{'?' if name == 'eel' else name}\n" for n, name, _ in items)
    data = with_table(items, tmp_path / "data", "file,grams,animal\n" + rows)
    run = RunFolder(shutil.copytree(ROOT / "tests/stored/version_2/plain", tmp_path / "run"))
    run.config.write_text(re.sub("dataset: .*", f"dataset: {data}", run.config.read_text()))
    run.update_info(fingerprint=None)
    assert reopen_dataset(run, None).class_names == ["?", "cat", "dög"]


def test_parquet_has_one_column_of_labels_for_all_its_shards(items, tmp_path):
    def shard(part, features=(), **columns):
        declared = {name: {"names": ["web", "zoo"], "_type": "ClassLabel"} for name in features}
        cells = {name: [cell(n, label) for n, label, _ in part] for name, cell in columns.items()}
        return parquet(
            {"image": [{"bytes": each} for _, _, each in part], **cells},
            {"huggingface": json.dumps({"info": {"features": declared}})},
        )

    written(tmp_path, {
        "text.parquet": shard(items, ["source"], source=lambda n, _: n % 2, label=lambda _, name: name),
        "lists.parquet": shard(items, width=lambda n, _: n % 2, labels=lambda _, name: [name]),
        "several.parquet": shard(items, width=lambda n, _: n % 2, labels=lambda _, name: [name, "wet"]),
    })  # fmt: skip
    for place, name in enumerate(NAMES):
        written(
            tmp_path,
            {f"sorted/{place}.parquet": shard(items[place::3], animal=lambda _, name: name, width=lambda n, _: n % 2)},
        )
        written(
            tmp_path,
            {f"unclear/{name}.parquet": shard(items[place::3], animal=lambda _, name: name, cage=lambda n, _: n % 2)},
        )
    for name in ("text.parquet", "lists.parquet", "sorted", "unclear::animal"):
        assert found(tmp_path / name) == expected(items)
    for name, words in (("several.parquet", "several labels per image"), ("unclear", "'animal' or 'cage'")):
        with pytest.raises(edl.UserError, match=words):
            found(tmp_path / name)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["12.00", "1,000", "-4.5", "007", "m²"], ["12.00", "1,000", "-4.5", "007", "m²"]),
        (["12.0", "12.5"], ["12.0", "12.5"]),
        (["7.0", "", "1.700000000000000000e+01"], ["7", "17"]),  # as pandas and numpy write whole numbers
        (["12", "?", "NaN", "n/a", "#DIV/0!", "#N/A", "-", "34"], ["12", "34"]),
        (["?", "+", "-", "none"], ["?", "+", "-", "none"]),
    ],
)
def test_a_label_is_its_text_unless_it_says_that_there_is_none(items, tmp_path, cells, labels):
    data = read_own(labelled_as(items, tmp_path, cells), None)
    assert list(data.train.truths) == labels
    assert (f"{len(cells) - len(labels)} without a label" in " ".join(data.notes)) == (len(cells) > len(labels))


def test_rows_of_an_array_may_lack_a_label(items, tmp_path):
    images, _ = arrays(items[:4])
    np.savez(tmp_path / "a.npz", images=images, labels=[1, np.nan, 2, 1])
    (tmp_path / "a.csv").write_text(table(images, np.array(["1", "?", "2", "1"])))
    for name in ("a.npz", "a.csv"):
        data = read_own(tmp_path / name, None).train
        assert list(data.truths) == ["1", "2", "1"] and (data.images.numpy() == images[[0, 2, 3]]).all()
        assert data.sources[1].endswith("[2]")


def test_a_workbook_is_read_as_it_is_shown(items, tmp_path, capsys):
    shown = [(1067, "00000", "01067"), (12.5, "0.00", "12.50"), (1234.5, '#,##0.00\\ "CHF"', "1,234.50"), (12.0, "General", "12"),
             (2.5, "0", "3"), (123456, "000\\-0000", "012-3456"), (-4.5, "[Red]0.0#", "-4.5"), (0.1 + 0.2, "General", "0.3")]  # fmt: skip
    book = openpyxl.Workbook()
    sheets = {name: book.create_sheet(name) for name in ("old", "train", "test")}
    sheets["old"].sheet_state = "hidden"
    for n, name, _ in [("file", "label", b""), *items]:
        sheets["old"].append([n, name])
    for n, (value, number_format, _) in enumerate(shown):
        sheet = sheets["train" if n < 5 else "test"]
        sheet.append([f"{n:03}.png", value])
        sheet.cell(sheet.max_row, 2).number_format = number_format
    with_table(items, tmp_path, saved(book.save), "book.xlsx")
    data = read_own(tmp_path, None).train
    assert list(data.truths) == [text for _, _, text in shown] and list(data.splits) == ["train"] * 5 + ["test"] * 3
    assert re.findall(r"sheet '(\w+)'", capsys.readouterr().err) == ["train", "test"]
    assert found(tmp_path / "book.xlsx::old") == expected(items)


def test_several_labels_an_image_are_called_that(items, tmp_path, capsys):
    truths(labelled_as(items, tmp_path / "names", ["red fox", "red panda", "sea lion", "1 000", "2 000", "1"]))
    assert "several labels" not in capsys.readouterr().err
    for tags in (["one thick", "one thin", "two thick", "two thin"], ["cat", "dog", "cat;dog"]):
        truths(labelled_as(items, tmp_path / tags[0], tags))
        assert "several labels per image" in capsys.readouterr().err
    hot = "file,cat,dog,wet\n000.png,1,0,1\n001.png,0,1,0\n002.png,1,0,0\n"
    for name, content in (
        ("hot.csv", hot),
        ("lists.json", json.dumps({"000.png": ["cat", "wet"], "001.png": ["dog"]})),
    ):
        with pytest.raises(edl.UserError, match="several labels per image"):
            truths(with_table(items[:3], tmp_path / name, content, name))
    assert truths(tmp_path / "hot.csv::wet") == ["1", "0", "0"]


@pytest.mark.parametrize(("name", "code_page"), [("кот", "cp866"), ("表示", "cp932")])
def test_a_zip_of_another_country_names_its_cause_and_cure(items, tmp_path, capsys, name, code_page):
    raw = name.encode(code_page)
    (tmp_path / "a.zip").write_bytes(
        zipped({"@" * len(raw) + "/1.png": items[0][2], "b/2.png": items[1][2]}).replace(b"@" * len(raw), raw)
    )
    truths(tmp_path / "a.zip")
    assert re.search(f"code page.*{code_page}", capsys.readouterr().err)
    assert set(truths(tmp_path / f"a.zip::{code_page}")) == {name, "b"}


def test_deflate64_is_not_called_damage(items, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a/1.png", items[0][2])
        archive.infolist()[0].compress_type = 9
    with pytest.raises(edl.UserError, match=r"Deflate64.*Unpack it"):
        images_in(tmp_path / "a.zip")


@pytest.mark.parametrize("size", [(400, 300), (1024, 768), (784, 588), (768, 1024), (256, 256)])
def test_a_grey_array_of_any_width_is_one_image(mnist, tmp_path, size):
    photo, digit = (
        Image.fromarray(load_sample_image("china.jpg")).convert("L"),
        Image.fromarray(mnist.test.images[0].numpy()),
    )
    for image in (photo, digit):
        values = np.array(image.resize(size))
        values[::30] = 128  # ruled
        np.save(tmp_path / "a.npy", values / 255)
        for source in (values, tmp_path / "a.npy"):
            assert np.array_equal(images_in(source), values[None])
    assert len(images_in(tmp_path / "a.npy::rows")) == size[1]


def test_rows_of_pixels_are_images_and_rows_of_features_are_refused(mnist, tmp_path):
    padded = np.pad(mnist.test.images[:300].numpy(), ((0, 0), (2, 2), (2, 2)))
    for images in (padded, load_digits().images[:64].astype(np.uint8), padded[:1]):
        assert np.array_equal(images_in(images.reshape(len(images), -1)), images)
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    spectra = np.abs(np.sin(np.arange(1024) / rng.uniform(20, 50, (60, 1))))
    for features in (rng.random((60, 1024)), rng.normal(size=(60, 768)), spectra, rng.random((60, 500))):
        np.savez(tmp_path / "a.npz", x=features, y=labels)
        (tmp_path / "a.csv").write_text(
            "\n".join(",".join(map(str, [*row, f"class{label}"])) for row, label in zip(features, labels, strict=True))
        )
        for name in ("a.npz", "a.csv"):
            with pytest.raises(edl.UserError, match="features"):
                found(tmp_path / name)


def test_floats_just_past_one_are_scaled_as_0_to_1(mnist, tmp_path):
    image = mnist.test.images[0].numpy()
    for scale in (1.02, 2.5):
        values = (image / 255 * scale - 0.01).astype(np.float32)
        Image.fromarray(values).save(tmp_path / "a.tif")
        for source in (values, tmp_path / "a.tif"):
            if scale < 2:
                assert np.abs(images_in(source)[0].astype(int) - image).max() <= 3
                continue
            with pytest.raises(edl.UserError, match=r"run from -0\.01 to 2\.49"):
                images_in(source)


def test_a_scanners_pdf_has_an_image_a_page(mnist, plain_run, tmp_path):
    first, *others = [Image.fromarray(255 - image).resize((200, 200)) for image in mnist.test.images[:3].numpy()]
    first.save(tmp_path / "scan.pdf", save_all=True, append_images=others)
    (tmp_path / "manual.pdf").write_bytes(saved(lambda file: Figure().savefig(file, format="pdf")))
    pages = [f"{tmp_path / 'scan.pdf'}[{page}]" for page in range(3)]
    assert [block.origin for block in ImageLoader().read(tmp_path)] == [str(tmp_path / "manual.pdf"), *pages]
    assert edl.load(plain_run).predict(tmp_path / "scan.pdf").label.tolist() == mnist.test.labels[:3].tolist()
    (tmp_path / "cut.pdf").write_bytes((tmp_path / "scan.pdf").read_bytes()[:300])
    with pytest.raises(edl.UserError, match="damaged"):
        images_in(tmp_path / "cut.pdf")


def test_matlab_and_hdf5_are_read_as_npz_is(mnist, tmp_path):
    images, labels = mnist.test.images[:40].numpy(), mnist.test.labels[:40].numpy()
    colour = np.pad(images, ((0, 0), (2, 2), (2, 2)))[..., None] // np.uint8([1, 2, 3])
    scipy.io.savemat(
        tmp_path / "svhn.mat", {"X": colour.transpose(1, 2, 3, 0), "y": np.where(labels, labels, 10)[:, None]}
    )
    scipy.io.savemat(
        tmp_path / "grey.mat",
        {"images": images.transpose(1, 2, 0), "labels": labels.astype(float), "about": {"by": "us"}},
    )
    with h5py.File(tmp_path / "usps.h5", "w") as file:
        for split, rows in (("train", slice(10, None)), ("test", slice(10))):
            file[f"{split}/data"], file[f"{split}/target"] = images[rows].reshape(-1, 784) / 255, labels[rows]
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["images"], file["labels"] = images.transpose(0, 2, 1), labels[None]
    with (tmp_path / "new.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    for name in ("svhn.mat", "grey.mat", "new.mat", "usps.h5"):
        data = read_own(tmp_path / name, None).train
        assert np.array_equal(data.images, colour if name == "svhn.mat" else images) and list(data.truths) == list(
            map(str, labels)
        )
        (tmp_path / f"cut-{name}").write_bytes((tmp_path / name).read_bytes()[:1500])
        with pytest.raises(edl.UserError, match="damaged"):
            found(tmp_path / f"cut-{name}")
    assert list(data.splits) == ["test"] * 10 + ["train"] * 30


def test_cut_outs_get_one_ground_for_a_model_of_photos(tmp_path):
    for name, colour in (("a", (255, 0, 0)), ("b", (0, 0, 255))):
        icon = Image.new("RGBA", (32, 32))
        icon.paste((*colour, 255), (2, 2, 30, 30))
        written(tmp_path, {f"{name}/icon.png": saved(lambda file, icon=icon: icon.save(file, "PNG"))})
    images = read_own(tmp_path, PhotoPreprocessing((32, 32, 3), resized=(32,))).train.images.loaded()
    assert images[:, 0, 0].tolist() == [[255] * 3] * 2 and images[:, 16, 16].tolist() == [[255, 0, 0], [0, 0, 255]]


def test_a_mistyped_exif_tag_does_not_keep_a_photo_from_being_rotated(mnist, tmp_path):
    upright, exif = Image.fromarray(mnist.test.images[0].numpy()).resize((40, 80)), Image.Exif()
    exif.update({274: 6, 271: "abc"})
    content = saved(lambda file: upright.rotate(90, expand=True).save(file, "JPEG", exif=exif, quality=95))
    (tmp_path / "a.jpg").write_bytes(content.replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"))  # a resolution as text
    assert Image.open(tmp_path / "a.jpg").getexif()[282] == "abc"
    assert np.abs(images_in(tmp_path / "a.jpg")[0].astype(int) - np.array(upright)).mean() < 2


def test_one_broken_image_in_parquet_costs_only_its_row(items, tmp_path, capsys):
    images = [each if n != 3 else each[:40] for n, _, each in items]
    (tmp_path / "a.parquet").write_bytes(parquet({"image": images, "label": [name for _, name, _ in items]}))
    assert (
        found(tmp_path / "a.parquet") == expected(items[:3] + items[4:]) and "a.parquet[3]" in capsys.readouterr().err
    )


def test_a_report_among_the_images_does_not_hide_them(items, tmp_path):
    report = {"results.json": "{}", "report.html": "", "scores.csv": "", "figures/a.png": items[0][2]}
    written(
        tmp_path,
        {f"set/{name}": each for name, each in (in_folders(items) | report).items()}
        | {"set.zip": zipped(in_folders(items) | report)},
    )
    assert found(tmp_path / "set") == found(tmp_path / "set.zip") == expected(items)


@pytest.mark.parametrize(
    "wrong",
    [{"preparation": "digits"}, {"train_samples": -5}, {"valid_samples": 0}, {"image_size": 3}, {"classes": [1]}],
)
def test_load_dataset_refuses_what_the_command_line_does(wrong):
    with pytest.raises(edl.UserError, match=next(iter(wrong))):
        edl.load_dataset(**wrong)


def test_whole_numbers_in_a_spreadsheets_scientific_form_are_those_numbers():
    assert Labelling().texts(["7E+00", "1.7E+01", "0E+00", ""]) == ["7", "17", "0", ""]
