"""experiment.py, edited and configured as labml's users do."""

import inspect
import os
from itertools import takewhile
from pathlib import Path

import pytest
from labml import experiment
from labml.configs import option

import edl
from edl.runs.folder import RunFolder
from edl.runs.request import make_request
from edl.training.isolation import isolated_labml
from edl.user_code import import_file
from edl.workflows.train import launch
from tests.forks import run_forked
from tests.helpers import ROOT, metrics_of, real_reports, results_of, same_weights


def test_an_edited_step_and_an_edited_default_are_what_is_trained(small_data, tmp_path):
    source = (ROOT / "experiment.py").read_text()
    for old, new in (
        ("one_hot(labels,", "one_hot((labels + 1) % 10,"),
        ("loss=loss,", "loss=loss, strength=opinion.strength,"),
        ("return total\n", "return total.mean()\n"),
        ("    model: Layers\n", "    model: Layers\n    train_batch_size = 50\n"),
    ):
        assert source.count(old) == 1
        source = source.replace(old, new)
    (tmp_path / "experiment.py").write_text(source)
    outcome = run_forked(
        tmp_path / "experiment.py", f"dataset={small_data}", "epochs=3", "model=slim", "--out", tmp_path / "run"
    )
    assert outcome.status == 0, outcome.err
    test = edl.load_dataset(str(small_data)).test
    assert (edl.load(tmp_path / "run").predict(test.images).label == (test.labels + 1) % 10).double().mean() > 0.85
    assert metrics_of(tmp_path / "run")[-1]["strength.valid"] > 10
    assert RunFolder(tmp_path / "run").read_options().train_batch_size == 50


def run_by_hand(configs, values, **attributes):
    with isolated_labml():
        experiment.create(name="by_hand", writers={"screen"})
        conf = configs()
        for name, value in attributes.items():
            setattr(conf, name, value)
        experiment.configs(conf, values)
        with experiment.start():
            conf.run()
    return conf.request.folder.path


@pytest.fixture
def configs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return import_file(ROOT / "experiment.py").Configs


def test_options_set_labmls_way_are_trained_saved_and_reported(configs, small_data, tmp_path):
    values = {"outputs_to_evidence": "relu", "calibrate": True, "coverage": 0.5, "optimizer.optimizer": "Adam"}
    values |= {"dataset": small_data, "kl_div_coef_schedule": 0.01, "train_batch_size": 64, "model": "slim"}
    with real_reports():
        run = run_by_hand(configs, values, epochs=2)
    same = edl.train(values | {"epochs": 2}, out=tmp_path / "same")
    assert same_weights(run, same) and (run / "config.yaml").read_text() == (same / "config.yaml").read_text()
    assert results_of(run)["valid"]["coverage"] == 0.5 and "· relu ·" in (run / "report.html").read_text()
    assert (edl.load(run).predict(edl.load_dataset(str(small_data)).test.images).evidence == 0).any()


def test_a_labml_option_of_ones_own_is_saved_by_name(configs, small_data):
    def no_loss(opinion, target):
        return 0 * opinion.strength

    option(configs.loss_func, "mine")(lambda: no_loss)
    run = run_by_hand(configs, {"loss_func": "mine", "dataset": small_data, "epochs": 1})
    assert RunFolder(run).read_options().loss_func == "no_loss" and metrics_of(run)[-1]["loss.valid"] == 0


@pytest.mark.parametrize("values", [{"epochs.x": 1}, {"epoch": 1}, {"epochs": "many"}, {"loss_func": "nothing"}])
def test_what_labml_would_pass_over_is_refused(configs, tmp_path, values):
    with pytest.raises(edl.UserError, match=next(iter(values))):
        run_by_hand(configs, values)
    assert not (tmp_path / "logs").exists()


def test_the_step_sees_each_option_as_the_run_resolved_it(configs, small_data, monkeypatch):
    monkeypatch.setattr("edl.runs.resolution.MIN_STEPS", 22)
    seen = set()

    class Mine(configs):
        def step(self, images, labels):
            seen.add((self.epochs, self.session.options.epochs, self.dataset))
            return super().step(images, labels)

    run = run_by_hand(Mine, {"dataset": os.path.relpath(small_data), "model": "slim"})
    saved = RunFolder(run).read_options()
    assert saved.epochs == 11 and seen == {(11, 11, str(small_data.resolve()))}


def test_only_the_training_loop_stands_between_the_experiment_and_its_step(small_data, tmp_path):
    module, files = import_file(ROOT / "experiment.py"), set()

    class Mine(module.Configs):
        def step(self, images, labels):
            frames = takewhile(lambda frame: frame.function != "run_experiment", inspect.stack(0))
            files.update(Path(frame.filename) for frame in frames)
            return super().step(images, labels)

    module.Configs = Mine
    launch(make_request({"dataset": small_data, "epochs": 1}, out=tmp_path), module.run_experiment)
    ours = {file for file in files if file.is_relative_to(ROOT / "edl") or file == ROOT / "experiment.py"}
    assert ours == {ROOT / "experiment.py", ROOT / "edl" / "training" / "loop.py"}
