"""`init=`: fine-tuning a classifier, with replay of its earlier images."""

import shutil

import numpy as np
import torch

import edl
from edl.data.synthetic.shapes import DIGITS
from edl.data.synthetic.strokes import draw_shapes
from edl.runs.folder import RunFolder
from tests.helpers import results_of
from tests.workflows.test_calibrate import saved


def test_a_run_learns_a_new_hand_and_a_new_class_and_forgets_nothing(cli, mnist, best_run, tmp_path, short_fine_tuning):
    torch.manual_seed(0)
    peaked, crosses = ((255 * draw_shapes(shapes, 240)).byte() for shapes in (DIGITS["1"][3:5], ["00 89|80 09"]))
    np.savez(tmp_path / "few.npz", x=torch.cat([peaked[:40], crosses[:40]]), y=["01"] * 40 + ["cross"] * 40)
    first = shutil.copytree(best_run, tmp_path / "first")
    status, _, err = cli("train", f"init={first}", f"dataset={tmp_path / 'few.npz'}", "--out", tmp_path / "run")
    model, folder = edl.load(tmp_path / "run"), RunFolder(tmp_path / "run")
    assert status == 0 and "New classes: cross" in err and model.class_names == [*"0123456789", "cross"]
    assert (edl.load(best_run).predict(peaked[40:]).label == 1).sum() < 180
    assert (model.predict(peaked[40:]).label == 1).sum() > 185
    assert (model.predict(crosses[40:]).label == 10).sum() > 175
    accuracy = (model.predict(mnist.test.images).label == mnist.test.labels).double().mean()
    assert accuracy > results_of(best_run)["test"]["accuracy"] - 0.01
    assert (
        folder.read_options().init == str(first)
        and folder.read_info()["init_uuid"] == RunFolder(first).read_info()["uuid"]
    )
    shutil.rmtree(first)
    assert edl.evaluate(folder.path, quick=True)["test"]["images"] == results_of(folder.path)["test"]["images"]


def test_fine_tuning_is_refused_where_it_would_forget_or_cannot_fit(cli, mnist, small_data, tmp_path):
    first = edl.train({"dataset": shutil.copy(small_data, tmp_path / "gone.npz"), "epochs": 1}, out=tmp_path / "first")
    np.savez(few := tmp_path / "few.npz", x=mnist.test.images[:20], y=[1] * 20)
    for options, words in (
        ([f"init={first}"], "dataset=PATH"),
        ([f"init={tmp_path}", f"dataset={few}"], "not a run"),
        ([f"init={first}", f"dataset={few}", "model=compact"], "its own model"),
    ):
        assert words in cli("train", *options, "--out", tmp_path / "run").err
    (tmp_path / "gone.npz").unlink()
    assert "would be forgotten" in cli("train", f"init={first}", f"dataset={few}", "--out", tmp_path / "run").err
    assert not (tmp_path / "run").exists()


def test_a_run_that_has_taken_its_first_runs_place_still_works(cli, mnist, small_data, tmp_path, short_fine_tuning):
    first = edl.train({"dataset": small_data, "epochs": 1}, out=tmp_path / "first")
    np.savez(few := tmp_path / "few.npz", x=mnist.test.images[:40], y=[1] * 40)
    second = edl.train({"init": first, "dataset": few}, out=tmp_path / "second")
    again = ["train", f"dataset={few}", "--out", tmp_path / "third"]

    shutil.rmtree(first)
    edl.train({"dataset": small_data, "epochs": 1, "classes": ["7", "3"]}, out=first)
    assert "with other classes" in cli(*again, f"init={second}").err  # whose labels would mean 0 and 1

    shutil.rmtree(first)
    second.rename(first)
    assert "was replaced" in cli(*again, f"init={first}").err
    assert cli("predict", first, few, "--explain").status == 0
    assert cli("evaluate", first, "--quick").status == 0
    assert cli("evaluate", first, "--quick", "--test", small_data, "--out", tmp_path / "report").status == 0


def test_fine_tuning_to_a_new_class_scores_the_old_ones_too(plain_run, mnist, short_fine_tuning, tmp_path):
    turned = np.rot90(mnist.train.images[mnist.train.labels == 7][:8].numpy(), axes=(1, 2))
    path = saved(tmp_path / "new.npz", turned, ["turned"] * 8)
    run = edl.train({"init": plain_run, "dataset": path, "epochs": 1, "device": "cpu"}, out=tmp_path / "run")
    for results in (results_of(run), edl.evaluate(run, quick=True)):
        assert [each["images"] for each in results["classes"].values()] == [30] * 10 + [1]
        assert "collapsed" not in " ".join(results["warnings"])
    blank = saved(tmp_path / "blank.npz", np.zeros((1, 28, 28), np.uint8), [3])
    (warning,) = edl.evaluate(plain_run, test=blank, quick=True)["warnings"]
    assert "too few" in warning
