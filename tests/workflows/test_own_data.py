import re

import numpy as np
import pytest
import torch
from PIL import Image

import edl
from benchmarks.digit_pairs import pairs_of
from edl.data.formats.idx import idx_bytes
from edl.runs.folder import RunFolder
from tests.helpers import SHORT, assert_onnx_agrees, real_reports, results_of
from tests.models.test_prediction import table


def test_idx_csv_and_npz_give_the_same_data_set(mnist, tmp_path):
    x, y = mnist.test.images[:300].numpy(), mnist.test.labels[:300].numpy()
    (tmp_path / "idx").mkdir()
    (tmp_path / "idx" / "my-images-idx3-ubyte").write_bytes(idx_bytes(x))
    (tmp_path / "idx" / "my-labels-idx1-ubyte").write_bytes(idx_bytes(y))
    (tmp_path / "a.csv").write_text(table(x, y, header=True))
    (tmp_path / "b.csv").write_text(table(x, y.astype(float), last=True))
    np.savez(tmp_path / "c.npz", X=x / 255, y=np.eye(10)[y])
    sets = [edl.load_dataset(str(path)) for path in tmp_path.iterdir()]
    assert len({(each.fingerprint(), tuple(each.class_names), each.preprocessing.name) for each in sets}) == 1
    assert sets[0].class_names == list("0123456789") and sets[0].preprocessing.name == "digit"
    assert sorted(torch.cat([sets[0].train.labels, sets[0].valid.labels, sets[0].test.labels]).tolist()) == sorted(y)


def test_named_splits_are_honoured_inside_an_unpacked_archive(mnist, tmp_path):
    for split, count in (("train", 40), ("test", 6), ("extra", 2)):
        for index in range(count):
            folder = tmp_path / "archive" / split / ("bus", "train")[index % 2]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(mnist.test.images[index + count].numpy()).save(folder / f"{index}.png")
    dataset = edl.load_dataset(str(tmp_path))
    assert dataset.class_names == ["bus", "train"]
    assert (len(dataset.train), len(dataset.valid), len(dataset.test)) == (32, 8, 6)


def test_a_lone_train_folder_of_classes_is_pointed_out(mnist, tmp_path):
    for name in ("train/cats", "train/dogs", "to_predict"):
        (tmp_path / name).mkdir(parents=True)
        for index in range(10):
            Image.fromarray(mnist.test.images[index].numpy()).save(tmp_path / name / f"{index}.png")
    with pytest.raises(edl.UserError, match=r"to_predict, train, or cats, dogs within.*::cats"):
        edl.load_dataset(str(tmp_path))
    assert edl.load_dataset(str(tmp_path / "train")).class_names == ["cats", "dogs"]


def test_tiny_imbalanced_colour_folders_train_evaluate_and_predict(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("edl.runs.resolution.MIN_STEPS", 80)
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
    with real_reports():
        status, _, err = cli("train", f"dataset={tmp_path / 'data'}", "image_size=16", "--config", "fast", "--out", run)
    assert status == 0 and err.count("broken.jpg") == 2 and RunFolder(run).read_options().epochs == 80
    dataset, predictor = edl.load_dataset(str(tmp_path / "data")), edl.load(run)
    assert set(dataset.valid.labels.tolist()) == set(dataset.test.labels.tolist()) == {0, 1, 2}
    assert dataset.preprocessing.name == "resize"  # so that it gets neither a digit's outliers nor its augmentation
    for name in classes:
        assert predictor.class_names[predictor.predict(tmp_path / "data" / name / "0.png").label] == name
    assert cli("evaluate", run).status == 0
    assert_onnx_agrees(cli, run, edl.load_dataset(str(tmp_path / "data"), image_size=16).train.images)
    with real_reports():
        assert cli("evaluate", run, "--quick").status == 0
    (tmp_path / "data" / "=red" / "0.png").unlink()
    assert "not those that this run was trained with" in cli("evaluate", run, "--quick").err


def test_classes_may_be_numbers():
    assert edl.load_dataset(classes=[1, 0]).class_names == ["1", "0"]


def test_left_out_classes_become_an_ood_set(cli, tmp_path):
    run = edl.train(SHORT | {"classes": [7, 0, 1], "model": "slim"}, out=tmp_path)
    cli("compare", run)
    results = results_of(run)
    assert edl.load(run).class_names == ["7", "0", "1"] and results["test"]["accuracy"] > 0.95
    left_out = results["unfamiliar"]["left_out_classes"]
    assert left_out["images"] + results["test"]["images"] == 10_000 and left_out["auroc"] > 0.7


@real_reports()
def test_a_hundred_classes_are_learnt_without_a_false_alarm(cli, mnist, tmp_path):
    images, labels = pairs_of(mnist.train[:7000])
    np.savez(tmp_path / "pairs.npz", images=images, labels=labels)
    dataset = f"dataset={tmp_path / 'pairs.npz'}"
    assert "collapse" not in cli("train", dataset, "epochs=2", "--config", "many_classes", "--out", tmp_path / "b").err
    assert results_of(tmp_path / "b")["test"]["accuracy"] > 0.7


@pytest.mark.parametrize(
    ("labels", "words"),
    [({}, "no labels"), ({"y": np.arange(49) % 2}, "49 labels"), ({"y": np.zeros(50)}, "1 classes (0)")],
)
def test_unusable_data_is_explained(cli, mnist, tmp_path, labels, words):
    np.savez(tmp_path / "data.npz", x=mnist.test.images[:50].numpy(), **labels)
    status, _, err = cli("train", f"dataset={tmp_path / 'data.npz'}", "--out", tmp_path / "run")
    assert status == 2 and words in err and not (tmp_path / "run").exists()


@pytest.mark.parametrize("epochs", [2, 5, 20])
def test_a_tiny_set_is_as_good_in_test_mode_as_in_training(mnist, tmp_path, epochs):
    part = [mnist.valid[mnist.valid.labels == label][:40] for label in (0, 1, 2)]
    np.savez(
        tmp_path / "a.npz", x=torch.cat([each.images for each in part]), y=torch.cat([each.labels for each in part])
    )
    run = edl.train({"dataset": tmp_path / "a.npz", "epochs": epochs}, config="fast", out=tmp_path / "run")
    new = mnist.test[mnist.test.labels < 3][:500]
    assert (edl.load(run).predict(new.images).label == new.labels).double().mean() > 0.85


@real_reports()
def test_a_rare_class_is_learnt_guarded_and_shown(cli, mnist, tmp_path):
    fours, nines = (mnist.train.images[mnist.train.labels == label] for label in (4, 9))
    np.savez(tmp_path / "a.npz", x=torch.cat([fours[:600], nines[:12]]), y=["ok"] * 600 + ["defect"] * 12)
    _, out, err = cli(
        "train",
        "--config",
        "fast",
        f"dataset={tmp_path / 'a.npz'}",
        "epochs=10",
        "train_batch_size=64",
        "--out",
        tmp_path / "run",
    )
    assert "defect (12), ok (600)" in err and re.search(r"Recall of defect +[\d.]+% \(\d of 2; 95% interval", out)
    common, rare = (edl.load(tmp_path / "run").predict(images[1000:1500]) for images in (fours, nines))
    assert ((common.label == 1) & ~common.unknown).double().mean() > 0.65 and (rare.label == 0).double().mean() > 0.5
    assert ((rare.label == 1) & ~rare.unknown).double().mean() < 0.05


@real_reports()
def test_a_useless_model_is_called_so_with_its_cause(cli, small_data, tmp_path):
    options = [f"dataset={small_data}", "epochs=2", "optimizer.learning_rate=1e-9"]
    status, _, err = cli("train", *options, "--out", tmp_path)
    assert status == 0 and re.search("near chance.*never predicts.*learning_rate=1e-09", err)
    assert "near chance" in (tmp_path / "report.html").read_text()
