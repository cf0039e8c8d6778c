import numpy as np
import pytest
import torch
from PIL import Image

import edl
from benchmarks.digit_pairs import pairs_of
from edl.data.outliers import Outliers
from edl.formats.idx import idx_bytes
from edl.runs.folder import RunFolder
from tests.helpers import SHORT, assert_onnx_agrees, results_of
from tests.test_prediction import table


def test_idx_csv_and_npz_give_the_same_data_set(mnist, tmp_path):
    x, y = mnist.test.images[:300].numpy(), mnist.test.labels[:300].numpy()
    (tmp_path / "idx").mkdir()
    (tmp_path / "idx" / "my-images-idx3-ubyte").write_bytes(idx_bytes(x))
    (tmp_path / "idx" / "my-labels-idx1-ubyte").write_bytes(idx_bytes(y))
    (tmp_path / "a.csv").write_text(table(x, y, header=True))
    (tmp_path / "b.csv").write_text(table(x, y.astype(float), last=True))
    np.savez(tmp_path / "c.npz", X=x / 255, y=np.eye(10)[y])
    sets = [edl.load_dataset(str(path)) for path in tmp_path.iterdir()]
    assert len({(each.fingerprint(), tuple(each.class_names), each.form.preparation) for each in sets}) == 1
    assert sets[0].class_names == list("0123456789") and sets[0].form.preparation == "digit"
    assert sorted(torch.cat([sets[0].train.labels, sets[0].valid.labels, sets[0].test.labels]).tolist()) == sorted(y)


def test_named_splits_are_honoured_inside_an_unpacked_archive(mnist, tmp_path):
    for split, count in (("train", 40), ("test", 6), ("extra", 2)):
        for index in range(count):
            folder = tmp_path / "archive" / split / ("bus", "train")[index % 2]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(mnist.test.images[index].numpy()).save(folder / f"{index}.png")
    dataset = edl.load_dataset(str(tmp_path))
    assert dataset.class_names == ["bus", "train"]
    assert (len(dataset.train), len(dataset.valid), len(dataset.test)) == (32, 8, 6)


def test_a_lone_train_folder_of_classes_is_pointed_out(mnist, tmp_path, capsys):
    for name in ("train/cats", "train/dogs", "to_predict"):
        (tmp_path / name).mkdir(parents=True)
        for index in range(10):
            Image.fromarray(mnist.test.images[index].numpy()).save(tmp_path / name / f"{index}.png")
    edl.load_dataset(str(tmp_path))
    assert capsys.readouterr().err.count(f"give dataset={tmp_path / 'train'}.") == 1
    assert edl.load_dataset(str(tmp_path / "train")).class_names == ["cats", "dogs"]


def test_tiny_imbalanced_colour_folders_train_evaluate_and_predict(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("edl.training.session.FEWEST_STEPS", 80)
    rng, classes = np.random.default_rng(0), {"=red": (30, 0), "<b>green": (10, 1), "blü $x^^$": (4, 2)}
    for name, (count, channel) in classes.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for index in range(count):
            image = rng.integers(0, 90, (*rng.integers(12, 30, 2), 3), np.uint8)
            image[..., channel] += 150
            Image.fromarray(image).save(tmp_path / "data" / name / f"{index}.png")
    (tmp_path / "data" / ".DS_Store").write_text("stray")
    (tmp_path / "data" / "=red" / "broken.jpg").write_text("broken")
    run = tmp_path / "run"
    status, _, err = cli("train", f"dataset={tmp_path / 'data'}", "image_size=16", "--config", "fast", "--out", run)
    assert status == 0 and err.count("broken.jpg") == 1 and RunFolder(run).read_options().epochs == 80
    dataset, predictor = edl.load_dataset(str(tmp_path / "data")), edl.load(run)
    assert set(dataset.valid.labels.tolist()) == set(dataset.test.labels.tolist()) == {0, 1, 2}
    assert [maker.__name__ for maker, _ in Outliers(dataset, dataset.train.images).makers] == [
        "shuffled_tiles",
        "blobs",
    ]
    for name in classes:
        assert predictor.class_names[predictor.predict(tmp_path / "data" / name / "0.png").label] == name
    assert cli("evaluate", run).status == 0
    assert_onnx_agrees(cli, run, edl.load_dataset(str(tmp_path / "data"), image_size=16).train.images)
    (tmp_path / "data" / "=red" / "0.png").unlink()
    assert "not those that this run was trained with" in cli("evaluate", run).err


def test_left_out_classes_become_an_unfamiliar_set(cli, tmp_path):
    run = edl.train(SHORT | {"classes": [7, 0, 1]}, out=tmp_path)
    cli("compare", run)
    results = results_of(run)
    assert edl.load(run).class_names == ["7", "0", "1"] and results["test"]["accuracy"] > 0.95
    left_out = results["unfamiliar"]["left_out_classes"]
    assert left_out["images"] + results["test"]["images"] == 10_000 and left_out["auroc"] > 0.7


def test_a_hundred_classes_are_warned_of_and_learnt(cli, mnist, tmp_path):
    images, labels = pairs_of(mnist.train[:7000])
    np.savez(tmp_path / "pairs.npz", images=images, labels=labels)
    dataset = f"dataset={tmp_path / 'pairs.npz'}"
    assert (
        "--config many_classes" in cli("train", dataset, "epochs=1", "train_samples=200", "--out", tmp_path / "a").err
    )
    assert "warning" not in cli("train", dataset, "epochs=2", "--config", "many_classes", "--out", tmp_path / "b").err
    assert results_of(tmp_path / "b")["test"]["accuracy"] > 0.7


@pytest.mark.parametrize(
    ("labels", "words"),
    [({}, "no labels"), ({"y": np.arange(49) % 2}, "49 labels"), ({"y": np.zeros(50)}, "1 classes")],
)
def test_unusable_data_is_explained(cli, mnist, tmp_path, labels, words):
    np.savez(tmp_path / "data.npz", x=mnist.test.images[:50].numpy(), **labels)
    status, _, err = cli("train", f"dataset={tmp_path / 'data.npz'}", "--out", tmp_path / "run")
    assert status == 2 and words in err and not (tmp_path / "run").exists()
