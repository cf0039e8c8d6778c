"""Labelled images as people keep them. Each layout must give what the clean folder gives."""

import io
import json
import shutil
import tarfile
import zipfile
from collections import Counter

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import edl
from edl.data.formats.sources import ImageLoader
from edl.data.loading.own_data import read_own
from tests.models.test_prediction import saved, table

NAMES = ["cat", "dög", "eel"]


def png(image):
    return saved(lambda file: Image.fromarray(image).save(file, "PNG"))


@pytest.fixture(scope="module")
def items(mnist):
    """A number, a class and an image."""
    return [(n, NAMES[n % 3], png(mnist.test.images[n].numpy())) for n in range(18)]


def as_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


def written(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(as_bytes(content))
    return root


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, each in files.items():
            archive.writestr(name, each)
    return content.getvalue()


def tarred(files, mode="w:gz"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, each in reversed(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(as_bytes(each))
            archive.addfile(member, io.BytesIO(as_bytes(each)))
    return content.getvalue()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return saved(book.save)


def parquet(columns, metadata=None):
    return saved(lambda file: pq.write_table(pa.table(columns, metadata=metadata), file))


def hugging_face(items):
    features = {"image": {"_type": "Image"}, "label": {"names": NAMES, "_type": "ClassLabel"}}
    columns = {
        "image": [{"bytes": image, "path": None} for _, _, image in items],
        "label": [NAMES.index(name) for _, name, _ in items],
    }
    return parquet(columns, {"huggingface": json.dumps({"info": {"features": features}})})


def found(path, **settings):
    """Each image with its label and split, in no order."""
    data = read_own(path, None, **settings).train
    return Counter(zip(map(bytes, data.images.numpy()), data.truths, data.splits, strict=True))


def expected(items, split=lambda n: ""):
    return Counter((Image.open(io.BytesIO(image)).tobytes(), name, split(n)) for n, name, image in items)


def in_folders(items, preprocessing="{name}/{n}.png"):
    return {preprocessing.format(n=n, name=name): image for n, name, image in items}


def lines(items, preprocessing, header="", end="\n"):
    return header + "".join(preprocessing.format(n=n, name=name, i=NAMES.index(name)) + end for n, name, _ in items)


TABLES = {
    "labels.csv": lambda x: lines(x, "{n:03}.png,{name}", "file,label\n"),
    "other words.csv": lambda x: lines(x, "{name},images/{n:03}.png", "Tierart,Bild\n"),
    "headless.txt": lambda x: lines(x, "{n:03}.png {name}"),
    "excel.CSV": lambda x: lines(x, '"{n:03}.PNG";{name};1,5', "sep=;\r\nMy set\r\n\r\nFile;Class;w\r\n", "\r\n;;\r\n").encode("cp1252"),
    "unicode.tsv": lambda x: lines(x, "C:\\Users\\me\\images\\{n:03}.png\t {name} ", "path\tspecies\r\n").encode("utf-16"),
    "zeros lost.csv": lambda x: lines(x, "{i}{n},{n},{name}", "\ufeff,image_id,category\n"),
    "two columns.csv": lambda x: lines(x, "{n:03},{i},{name}", "id,class_id,class_name\n"),
    "one-hot.csv": lambda x: "filename, cat, dög, eel\n" + "".join(f"{n:03}.png, {', '.join(str(int(name == each)) for each in NAMES)}\n" for n, name, _ in x),
    "metadata.jsonl": lambda x: lines(x, '{{"file_name": "images/{n:03}.png", "label": "{name}"}}', end="\r\n").encode("utf-16"),
    "records.json": lambda x: json.dumps([{"image": f"{n:03}.png", "kind": name} for n, name, _ in x], indent=1),
    "mapping.json": lambda x: json.dumps({f"{n:03}.png": name for n, name, _ in x}),
    "book.xlsx": lambda x: workbook([["Labels"], [], ["scan", "label"], *([n, name] for n, name, _ in x)]),
    "captions.csv": lambda x: lines(x, "{n:03}.png,An image with the number {n},{name},2024-03-0{i},2{n}", "file,about,Tier,am,width\n"),
    "studio.json": lambda x: json.dumps([{"id": n + 1, "data": {"image": f"/data/upload/1/0a1b2c3d-{n:03}.png"}, "annotations": [{"result": [{"from_name": "animal", "value": {"choices": [name]}}]}, {"was_cancelled": True, "result": []}]} for n, name, _ in x]),
    "studio.csv": lambda x: lines(x, "{n},{i},{name},2024-03-0{i}T10:00:00Z,{n},/data/local-files/?d=images%2F{n:03}.png,{i}.5", "annotation_id,annotator,choice,created_at,id,image,lead_time\n"),
    "labels.parquet": lambda x: parquet({"file": [f"{n:03}.png" for n, _, _ in x], "label": [name for _, name, _ in x]}),
}  # fmt: skip


@pytest.mark.parametrize("name", TABLES)
def test_images_with_a_table_of_labels(items, tmp_path, name):
    strays = {"README.txt": "Some 3 classes\n", "sample_submission.csv": "file,label\n000.png,x\n", "info.json": "{"}
    written(tmp_path, in_folders(items, "images/{n:03}.png") | {name: TABLES[name](items)} | strays)
    assert found(tmp_path) == found(tmp_path / name) == expected(items)
    assert len(list(ImageLoader().read(tmp_path))) == len(items)


ARCHIVES = {
    "set.zip": zipped,
    "windows.ZIP": lambda files: zipped({f"set\\{name}".replace("/", "\\"): each for name, each in files.items()}),
    "mac.zip": lambda files: zipped(files | {f"__MACOSX/{name}": b"fork" for name in files} | {"cat/": b""}),
    "climbing.zip": lambda files: zipped({f"../../{name}": each for name, each in files.items()}),
    "set.tar": lambda files: tarred(files, "w"),
    "set.tar.gz": lambda files: tarred({f"./set/{name}": each for name, each in files.items()}),
    "set.tbz2": lambda files: tarred(files, "w:bz2"),
    "set.tar.xz": lambda files: tarred(files, "w:xz"),
    "download": tarred,
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_reads_as_its_folder(items, tmp_path, name):
    with_table = in_folders(items, "{n:03}.png") | {"labels.csv": TABLES["labels.csv"](items)}
    for files in (in_folders(items), with_table, {"data/all.parquet": hugging_face(items)}):
        (tmp_path / name).write_bytes(ARCHIVES[name](files))
        assert found(tmp_path / name) == expected(items) and len(list(ImageLoader().read(tmp_path / name))) == len(
            items
        )
    assert [path.name for path in tmp_path.iterdir()] == [name]


def arrays(items):
    images = np.stack([Image.open(io.BytesIO(image)) for _, _, image in items])
    return images, np.array([name for _, name, _ in items])


def both(items, train, test):
    return in_folders(items[:12], train) | in_folders(items[12:], test)


SPLIT_LAYOUTS = {
    "sets": lambda x: both(x, "training_set/{name}/{n}.png", "test_set/{name}/{n}.png"),
    "intel": lambda x: both(x, "seg_train/seg_train/{name}/{n}.png", "seg_test/seg_test/{name}/{n}.png") | {"seg_pred/1.png": x[0][2]},
    "camel case": lambda x: both(x, "all/TrainImages/{name}/{n}", "all/TestImages/{name}/{n}.001"),
    "class first": lambda x: both(x, "{name}/train/{n}.png", "{name}/test/{n}.png"),
    "other case": lambda x: in_folders(x[:12], "train/{name}/{n}.png") | {f"test/{name.upper()}/{n}.png": each for n, name, each in x[12:]},
    "two tables": lambda x: {f"{'train' if n < 12 else 'test'}/{n % 12}.png": each for n, _, each in x} | {
        "train.csv": lines(x[:12], "{n}.png,{name}"), "test.csv": lines([(n - 12, *rest) for n, *rest in x[12:]], "{n}.png,{name}")},
    "split column": lambda x: in_folders(x, "{n}.png") | {"all.csv": lines(x[:12], "{n}.png,{name},train", "a,b,c\n") + lines(x[12:], "{n}.png,{name},Test")},
    "hugging face": lambda x: {"data/train-00000-of-00001.parquet": hugging_face(x[:12]), "data/test-00000-of-00001.parquet": hugging_face(x[12:]), "README.md": ""},
    "two archives": lambda x: {"train.zip": zipped(in_folders(x[:12])), "test.tar.gz": tarred(in_folders(x[12:]))},
    "npy pairs": lambda x: {f"{kind}_{split}.npy": saved(np.save, values) for split, part in (("train", x[:12]), ("test", x[12:])) for kind, values in zip("Xy", arrays(part), strict=True)},
    "parquet arrays": lambda x: {f"{split}.parquet": parquet({"pixels": arrays(part)[0].reshape(len(part), -1).tolist(), "animal": arrays(part)[1]}) for split, part in (("train", x[:12]), ("test", x[12:]))},
}  # fmt: skip


@pytest.mark.parametrize("name", SPLIT_LAYOUTS)
def test_splits_are_found_by_any_usual_name(items, tmp_path, name):
    written(tmp_path, SPLIT_LAYOUTS[name](items))
    assert found(tmp_path) == expected(items, lambda n: "train" if n < 12 else "test")


def test_a_test_folder_may_have_one_class_and_classes_may_sound_like_splits(items, tmp_path):
    kept = [item for item in items if item[0] <= 12]
    written(tmp_path / "a", both(kept, "train/{name}/{n}.png", "test/{name}/{n}.png"))
    assert found(tmp_path / "a") == expected(kept, lambda n: "train" if n < 12 else "test")
    for number, names in enumerate((["bus", "car", "train"], ["bus", "test_tube", "train_station"])):
        written(tmp_path / str(number), {f"{names[n % 3]}/{n}.png": each for n, _, each in items})
        assert edl.load_dataset(tmp_path / str(number)).class_names == names


def test_two_readings_are_both_named_and_can_be_settled(items, tmp_path):
    written(tmp_path / "a", both(items, "monday/{name}/{n}.png", "friday/{name}/{n}.png"))
    with pytest.raises(edl.UserError, match=r"friday, monday, or cat, dög, eel within.*a::cat"):
        edl.load_dataset(tmp_path / "a")
    assert found(tmp_path / "a", expected=NAMES) == found(tmp_path / "a::cat") == expected(items)
    assert edl.load_dataset(tmp_path / "a", classes=["monday", "friday"]).class_names == ["monday", "friday"]

    written(tmp_path / "b", in_folders(items) | {"labels.csv": lines(items, "{n}.png,{name}").replace("cat", "eel", 1)})
    with pytest.raises(edl.UserError, match=r"the folders or the labels in .*labels.csv"):
        edl.load_dataset(tmp_path / "b")
    assert found(tmp_path / "b::folders") == expected(items)
    assert found(tmp_path / "b::labels.csv") == expected([(0, "eel", items[0][2]), *items[1:]])
    written(
        tmp_path / "c",
        in_folders(items, "{n}.png")
        | {"t.csv": lines(items[:9], "{n}.png,{name},a", "f,x,z\n") + lines(items[9:], "{n}.png,{name},b")},
    )
    with pytest.raises(edl.UserError, match="could be 'x' or 'z'"):
        edl.load_dataset(tmp_path / "c")


def test_what_was_found_skipped_and_merged_is_said(items, plain_run, tmp_path):
    written(
        tmp_path,
        in_folders(items)
        | {"Cat/x.png": png(np.eye(28, dtype=np.uint8)), "cat/notes.docx": b"PK", "eel/cut.png": b"\x89PNG"},
    )
    written(tmp_path, {"cat/0 - Copy.png": items[0][2]})
    shutil.copytree(plain_run, tmp_path / "logs" / "run")
    written(tmp_path, {"logs/run/figures/loss.png": items[0][2]})
    said = "\n".join(edl.load_dataset(tmp_path).description())
    assert (
        "Found 20 images of 3 classes: cat (8), dög (6), eel (6)." in said and "'Cat' (1) is read as 'cat' (7)" in said
    )
    assert "1 of other kinds" in said and "1 unreadable" in said and "1 images are duplicates" in said


def test_letters_of_both_cases_stay_apart(items, tmp_path):
    np.savez(tmp_path / "a.npz", x=arrays(items)[0], y=np.array(list("AaB" * 6)))
    assert edl.load_dataset(tmp_path / "a.npz").class_names == ["A", "B", "a"]


@pytest.mark.parametrize("named_test", [False, True])
def test_identical_images_stay_in_one_split(mnist, tmp_path, named_test):
    x, y = mnist.test.images[:100].numpy(), mnist.test.labels[:100].numpy()
    test = {"x_test": x[:20], "y_test": y[:20]} if named_test else {}
    np.savez(tmp_path / "a.npz", x_train=np.concatenate([x, x, x[:30]]), y_train=np.concatenate([y, y, y[:30]]), **test)
    dataset = edl.load_dataset(tmp_path / "a.npz")
    parts = [set(map(bytes, part.images.numpy())) for part in (dataset.train, dataset.valid, dataset.test)]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 100


def test_a_headerless_csv_sorted_by_class(mnist, tmp_path):
    part = mnist.test[mnist.test.labels.argsort(stable=True)[730:1000]]
    for last in (True, False):
        (tmp_path / "a.csv").write_text(table(part.images.numpy(), part.labels.numpy(), last=last))
        data = read_own(tmp_path / "a.csv", None).train
        assert data.images.equal(part.images) and list(data.truths) == list(map(str, part.labels.tolist()))


def count_openings(monkeypatch):
    """A list that grows whenever Pillow opens an image."""
    opened, real = [], Image.open

    def counting(file, **settings):
        opened.append(file)
        return real(file, **settings)

    monkeypatch.setattr(Image, "open", counting)
    return opened


def test_each_file_is_opened_for_its_pixels_once(items, tmp_path, monkeypatch):
    written(tmp_path, in_folders(items))
    opened = count_openings(monkeypatch)
    edl.load_dataset(tmp_path)
    assert len(opened) == len(items)


def declared_as(content, size):
    """A zip whose first member claims this size."""
    place = content.index(b"PK\x01\x02") + 24
    return content[:place] + size.to_bytes(4, "little") + content[place + 4 :]


def huge_tar():
    member = tarfile.TarInfo("huge.png")
    member.size = 5 << 30
    return member.tobuf() + bytes(2048)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("declared.zip", declared_as(zipped({"a.png": b"a", "b.png": bytes(9)}), 2**32 - 2), "over 4 GiB"),
        (
            "lying.zip",
            declared_as(zipped({"a.npy": saved(np.save, np.zeros((999, 28, 28), np.uint8))}), 999),
            "damaged",
        ),
        ("declared.tar", huge_tar(), "over 4 GiB"),
        ("cut.tar", tarred({"a.png": bytes(512), "b.png": b"b"}, "w")[:1024], "truncated"),
        ("cut.tar.gz", tarred({"a.png": np.random.default_rng(0).bytes(9999)})[:5000], "truncated"),
        ("set.7z", b"7z\xbc\xaf\x27\x1c", "only zip and tar"),
        ("empty.zip", zipped({}), "no images"),
        ("paths.parquet", parquet({"image": [{"bytes": b"", "path": "/etc/hostname"}]}), "only a path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives_are_refused_with_their_cause(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(edl.UserError, match=words):
        list(ImageLoader().read(tmp_path / name))


def test_a_csv_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("w") as file:
        file.write(table(np.ones((2, 784), int)))
        file.truncate(5 << 30)
    with pytest.raises(edl.UserError, match="over 4 GiB"):
        next(ImageLoader().read(tmp_path / "huge.csv"))


@pytest.mark.parametrize(
    "name", ["set.zip", "set.tar", "set.tar.xz", "set.parquet", "labels.csv", "metadata.jsonl", "book.xlsx", "set.tif"]
)
def test_damaged_sources_raise_only_our_error(items, tmp_path, name):
    if name in TABLES:
        written(tmp_path, in_folders(items[:4], "images/{n:03}.png"))
        whole = as_bytes(TABLES[name](items[:4]))
    elif name in ARCHIVES:
        whole = ARCHIVES[name](in_folders(items[:4]))
    elif name == "set.parquet":
        whole = hugging_face(items[:4])
    else:
        first, *others = [Image.open(io.BytesIO(image)) for _, _, image in items[:3]]
        whole = saved(lambda file: first.save(file, "TIFF", save_all=True, append_images=others))
    outcomes = set()
    pieces = st.one_of(st.binary(max_size=4), st.sampled_from([b'"', b"\n", b",", b"{", b"\xff\xff\xff\x7f", b"\0"]))

    @settings(max_examples=150)
    @given(st.lists(st.tuples(st.integers(0, len(whole)), pieces), max_size=3), st.none() | st.integers(0, len(whole)))
    def read_damaged(edits, end):
        content = bytearray(whole)
        for start, piece in edits:
            content[start : start + len(piece)] = piece
        (tmp_path / name).write_bytes(content[:end])
        try:
            if name == "set.tif":  # which has no labels
                list(ImageLoader().read(tmp_path / name))
            else:
                found(tmp_path / name)
            outcomes.add("read")
        except edl.UserError:
            outcomes.add("refused")

    read_damaged()
    assert outcomes == {"read", "refused"}
