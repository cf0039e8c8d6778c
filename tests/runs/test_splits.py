"""A run keeps its split, a user's validation set is the validation set, and what is held out was never learnt."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import edl
from edl.data.images import checksums_of
from edl.runs.folder import RunFolder
from edl.runs.replay import training_data
from edl.runs.run_data import reopen_dataset
from tests.helpers import results_of, same_weights
from tests.stored_data import write_npz_with_validation

TINY = {"model": "oriented", "epochs": 1, "train_batch_size": 64, "device": "cpu"}


def write_digits(mnist, folder, rows, side=28):
    for row in rows:
        label = folder / str(int(mnist.test.labels[row]))
        label.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mnist.test.images[row].numpy()).resize((side, side)).save(label / f"{row}.png")
    return folder


def parts_of(run, data=None):
    dataset = reopen_dataset(RunFolder(run), data)
    return [(checksums_of(part.images).tolist(), part.labels.tolist()) for part in (dataset.valid, dataset.test)]


def test_a_users_validation_set_is_the_validation_set(mnist, tmp_path):
    write_npz_with_validation(mnist, tmp_path / "a.npz")
    write_digits(mnist, tmp_path / "folders" / "train", range(250))  # of which ten are copies of validation images
    write_digits(mnist, tmp_path / "folders" / "val", range(240, 300))
    expected = set(checksums_of(mnist.test.images[240:300]).tolist())
    for path in (tmp_path / "a.npz", tmp_path / "folders"):
        dataset = edl.load_dataset(path, valid_samples=5)
        assert set(checksums_of(dataset.valid.images).tolist()) == expected
        assert (len(dataset.train), len(dataset.test)) == (204, 36)
    assert set(edl.load_dataset(tmp_path / "a.npz", classes=[1, 7]).valid.truths) == {"1", "7"}


@pytest.mark.parametrize("side", [28, 90])
def test_a_run_keeps_its_split_when_files_are_added_moved_or_relabelled(mnist, tmp_path, side):
    folder = write_digits(mnist, tmp_path / "digits", range(120), side)
    run = edl.train(TINY | {"dataset": folder}, out=tmp_path / "run")
    trained, finished = parts_of(run), shutil.copytree(run, tmp_path / "finished")
    expected = edl.load_dataset(folder)
    assert trained[1] == (checksums_of(expected.test.images).tolist(), expected.test.labels.tolist())

    write_digits(mnist, folder, range(120, 150), side)
    (folder / "7" / "0.png").rename(folder / "1" / "renamed.png")
    (folder / "labels.csv").write_text("file,label,label\n1.png,a,b\n")  # which a new run would refuse
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "digits")
    assert parts_of(run) == trained == parts_of(run, tmp_path / "packed.zip")
    for name in ("results.json", "checkpoint.safetensors"):
        (run / name).unlink()
    assert same_weights(edl.train(resume=run), finished)

    Image.new("L", (side, side), 9).save(folder / "2" / "1.png")
    with pytest.raises(edl.UserError, match=r"1\.png changed since"):
        parts_of(run)
    (folder / "2" / "1.png").unlink()
    with pytest.raises(edl.UserError, match=r"1 of them cannot be found or read \(.*1\.png\)"):
        parts_of(run)


def test_a_change_to_the_readers_or_the_splitter_locks_no_run_out(mnist, small_data, tmp_path, monkeypatch):
    own = edl.train(TINY | {"dataset": write_digits(mnist, tmp_path / "digits", range(100))}, out=tmp_path / "own")
    arrays = edl.train(TINY | {"dataset": small_data}, out=tmp_path / "arrays")
    named = edl.train(TINY | {"train_samples": 100, "valid_samples": 50}, out=tmp_path / "named")
    before = [reopen_dataset(RunFolder(run), None) for run in (own, arrays, named)]
    monkeypatch.setattr("edl.data.splits.SPLIT_SEED", 1)
    monkeypatch.setattr("edl.data.formats.label_columns.Labelling.texts", pytest.fail)
    monkeypatch.setattr("edl.data.formats.image_files._upright", lambda image: image.point(lambda level: level * 0.9))
    for run, expected in zip((own, arrays, named), before, strict=True):
        found = reopen_dataset(RunFolder(run), None)
        for part in ("train", "valid", "test"):
            assert list(getattr(found, part).sources) == list(getattr(expected, part).sources)
            assert getattr(found, part).labels.equal(getattr(expected, part).labels)


def test_fine_tuning_is_refused_without_the_earlier_images(cli, mnist, short_fine_tuning, tmp_path):
    first = edl.train(TINY | {"dataset": write_digits(mnist, tmp_path / "old", range(100))}, out=tmp_path / "first")
    (tmp_path / "old").rename(tmp_path / "moved")
    command = [
        "train",
        f"init={first}",
        f"dataset={write_digits(mnist, tmp_path / 'new', range(100, 200))}",
        "epochs=1",
    ]
    refused = cli(*command, "--out", tmp_path / "refused")
    assert refused.status == 2 and "--data" in refused.err and "replay=false" in refused.err
    assert not (tmp_path / "refused").exists()
    assert "are replayed" in cli(*command, "--data", tmp_path / "moved", "--out", tmp_path / "replayed").err
    alone = cli(*command, "replay=false", "--out", tmp_path / "alone")
    assert alone.status == 0 and "replayed" not in alone.err


def test_a_grown_folder_holds_out_nothing_that_the_first_run_learnt(mnist, short_fine_tuning, tmp_path):
    folder = write_digits(mnist, tmp_path / "digits", range(200))
    first = edl.train(TINY | {"dataset": folder}, out=tmp_path / "first")
    write_digits(mnist, folder, range(200, 300))
    second = RunFolder(edl.train({"init": first, "dataset": folder, "epochs": 1}, out=tmp_path / "second"))
    dataset = training_data(reopen_dataset(second, None), second.read_options(), None, second)
    learnt = checksums_of(torch.cat([reopen_dataset(RunFolder(first), None).train.images, dataset.train.images]))
    for held_out in (dataset.valid, dataset.test):
        assert len(held_out) > 10 and not torch.isin(checksums_of(held_out.images), learnt).any()
    assert np.isin(checksums_of(mnist.test.images[200:300]), learnt).mean() > 0.75
    assert results_of(second.path)["valid"]["images"] == len(dataset.valid)


@pytest.mark.parametrize("config", [None, "iedl", "softmax", "fast"])
def test_inherited_options_count_as_given_under_any_preset(mnist, tmp_path, monkeypatch, config):
    monkeypatch.setattr("edl.training.loop.Trainer.train", lambda trainer: exit(trainer.options.epochs))
    monkeypatch.setattr("edl.runs.replay.NEW_IMAGES", 100)
    monkeypatch.setattr("edl.runs.replay.REPLAYED_IMAGES", 100)
    options = {"init": "digits", "dataset": write_digits(mnist, tmp_path / "digits", range(80)), "replay": False}
    with pytest.raises(SystemExit, match=r"^2$"):
        edl.train(options, config=config, out=tmp_path / "run")
