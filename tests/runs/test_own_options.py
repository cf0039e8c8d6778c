"""Options that a researcher adds: to an edited `Configs`, or as keyword arguments of a registered part."""

import re
import shlex
from contextlib import chdir

import pytest
import yaml

import edl
from edl.runs.folder import RunFolder, find_runs
from edl.training.labml_packets import description
from tests.forks import run_forked
from tests.helpers import ROOT, TINY_RUN, assert_onnx_agrees, assignments, metrics_of, python, same_weights

OWN = """    gamma: float = 2
    repeats: int = 1
    is_on: bool = False
    note: str = "007"
    limit: float = float("inf")
    plain = 3
"""
PARTS = """
import edl
from torch import nn

@edl.register("model")
def dense(shape, width=16):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, width), nn.ReLU())

@edl.register("outputs_to_evidence")
def power(outputs, *, exponent: float = 2):
    return nn.functional.softplus(outputs) ** exponent

@edl.register("loss_func")
def offset(opinion, target, by=0.0, unused=None):
    return by + (target - opinion.probability).square().sum(-1)
"""


@pytest.fixture
def mine(tmp_path):
    source = (ROOT / "experiment.py").read_text()
    source = source.replace("    model: Layers\n", f"    model: Layers\n{OWN}")
    (tmp_path / "mine.py").write_text(source.replace("loss=loss,", "loss=loss, gamma=self.gamma * self.repeats,"))
    return tmp_path / "mine.py"


@pytest.fixture
def code(tmp_path):
    (tmp_path / "parts.py").write_text(PARTS)
    return ["--code", tmp_path / "parts.py"]


@pytest.fixture
def tiny(small_data):
    return assignments(TINY_RUN | {"dataset": small_data, "optimizer.optimizer": "Adam"})


def test_an_attribute_is_listed_trained_saved_resumed_and_opened_without_its_file(
    cli, mine, tiny, small_data, tmp_path
):
    assert "gamma=2.0\n" in run_forked(mine, "--list").out and "gamma" not in cli("train", "--list").out
    (tmp_path / "own.yaml").write_text("repeats: 3\n")
    outcome = run_forked(mine, *tiny, "gamma=1e-5", "--config", tmp_path / "own.yaml", "--out", run := tmp_path / "run")
    assert outcome.status == 0, outcome.err
    expected = {"gamma": 1e-5, "repeats": 3, "is_on": False, "note": "007", "limit": float("inf")}
    assert yaml.safe_load((run / "config.yaml").read_text()).items() >= expected.items()
    assert repr(RunFolder(run).read_options().own) == repr(expected)
    assert description(RunFolder(run))["configs"]["gamma"]["value"] == 1e-5
    assert metrics_of(run)[-1]["gamma.train"] == pytest.approx(3e-5)

    for name in ("results.json", "checkpoint.safetensors"):
        (run / name).unlink()
    status, _, err = cli("train", "--resume", run)
    assert status == 2 and f"python {mine} --resume" in err
    assert "cannot change gamma" in run_forked(mine, "--resume", run, "gamma=1").err
    assert run_forked(mine, "--resume", run).status == 0 and metrics_of(run)[-1]["gamma.train"] == pytest.approx(3e-5)

    mine.unlink()
    assert cli("evaluate", run, "--quick").status == cli("predict", run, small_data).status == 0
    assert "Unknown option gamma" in cli("train", "--config", run, "--out", tmp_path / "again").err


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("gama=1", "Did you mean gamma?"),
        ("gamma=high", "gamma is 'high', but it must be a valid number"),
        ("gamma=nan", "must be a number"),
        ("plain=1", "needs an annotation"),
        ("repeats=1.5", "whole number"),
        ("is_on=2", "true or false"),
        ("loss_func.gamma=1", "loss_func=squared_error_bayes_risk takes none"),
    ],
)
def test_a_wrong_name_or_type_is_refused_before_training(mine, tmp_path, option, words):
    status, _, err = run_forked(mine, option, "--out", tmp_path / "run")
    assert status == 2 and words in err and not (tmp_path / "run").exists()


def test_the_unedited_file_refuses_a_mistyped_name_without_loading_torch():
    status, _, err = python("-X", "importtime", "experiment.py", "gamma=1")
    assert status == 2 and "Unknown option gamma" in err and " torch" not in err


def test_arguments_of_parts_are_options_and_those_of_the_model_are_stored_with_it(
    cli, code, tiny, forget_parts, mnist, short_fine_tuning, small_data, tmp_path
):
    assert "outputs_to_evidence.exponent=2.0\n" in cli("train", *code, "--list").out
    parts = ["model=dense", "outputs_to_evidence=power", "loss_func=offset"]
    arguments = ["model.width=7", "outputs_to_evidence.exponent=0.5", "loss_func.by=100"]
    run = tmp_path / "run"
    assert cli("train", *code, *tiny, *parts, *arguments, "--out", run).status == 0
    assert 100 < metrics_of(run)[-1]["loss.valid"] < 102
    assert cli("train", *code, "--config", run, "--out", tmp_path / "same").status == 0
    assert same_weights(run, tmp_path / "same")
    assert cli("train", *code, "--config", run, "loss_func=fisher_loss", "--out", tmp_path / "other").status == 0
    assert "Did you mean model.width?" in cli("train", *code, *parts, "model.with=3").err
    assert "model.width=7" in cli("train", *code, f"init={run}", f"dataset={small_data}", "model.width=8").err

    forget_parts()
    images = mnist.test.images[:20]
    assert_onnx_agrees(cli, run / "model.safetensors", images, *code)
    model = edl.load(run / "model.safetensors")
    network = model.model.member.network
    assert network.n_features == 7
    expected = network(images[:, None] / 255).exp().log1p().sqrt()
    assert model.predict(images).evidence.allclose(expected, rtol=1e-4)


def test_a_sweep_gives_an_argument_only_to_the_part_that_takes_it(
    cli, code, tiny, forked_sweeps, few_corrupted, tmp_path
):
    grid = [*code, *tiny, "loss_func=offset,fisher_loss", "--out", tmp_path / "sweep"]
    assert "Unknown option loss_func.bye" in cli("sweep", *grid, "loss_func.bye=1,2").err
    status, out, err = cli("sweep", *grid, "loss_func.by=1,2")
    names = [re.split("  +", line)[0] for line in out.splitlines()[1:4]]
    assert names == ["loss_func=offset loss_func.by=1.0", "loss_func=offset loss_func.by=2.0", "loss_func=fisher_loss"]
    assert status == 0 and "3 runs" in err


def test_an_edited_file_is_never_taken_for_the_stock_one(cli, mine, code, tiny, tmp_path):
    for command, cure in (("sweep", f"--experiment {mine}"), ("train", f"python {mine}")):
        status, _, err = cli(command, "--code", mine, *tiny, "--out", tmp_path / "runs")
        assert status == 2 and cure in err and not (tmp_path / "runs").exists()
    assert "no Configs class" in cli("sweep", "--experiment", code[1]).err
    unedited = ROOT / "tests" / "stored" / "version_3" / "experiment.py"
    assert cli("train", "--code", unedited, *tiny, "--out", tmp_path / "run").status == 0


def test_the_page_from_an_idea_to_a_table(cli, small_data, forked_sweeps, few_corrupted, tmp_path):
    """Its edits and commands, with fewer images, epochs and seeds."""
    page = (ROOT / "docs" / "your-idea.md").read_text()
    source = (ROOT / "experiment.py").read_text()
    for patch in re.findall(r"```diff\n(.*?)```", page, re.S):
        lines = patch.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert source.count(old) == 1
        source = source.replace(old, new)
    tiny = assignments(TINY_RUN | {"dataset": small_data, "classes": "0,1,2,3,4", "model": "slim", "valid_samples": 20})
    commands = [
        shlex.split(line) for block in re.findall(r"```sh\n(.*?)```", page, re.S) for line in block.splitlines()
    ]
    assert commands[0] == ["cp", "experiment.py", "mine.py"]
    (tmp_path / "mine.py").write_text(source)

    for program, *words in commands[1:]:
        words = [re.sub("^logs/|^(?=mine.py)|^(?=\\w+.html)", f"{tmp_path}/", word) for word in words]
        words = [word.replace("seed=0,1,2", "seed=0,1") for word in words]
        if words[0] != "compare" and "--list" not in words:
            words += tiny
        with chdir(tmp_path):
            outcome = run_forked(*words) if program == "python" else cli(*words)
        assert outcome.status == 0, outcome.err
        if words[0] == "sweep":
            sweep = words
    rows = [line.split(" & ")[:2] for line in outcome.out.splitlines() if line.endswith(r"\\")][1:]
    assert rows == [[name, "2"] for name in ("default", "mine.py gamma=1.0", "mine.py gamma=2.0", "softmax")]
    edited = [run for run in find_runs([tmp_path / "idea"]) if run.name.startswith("mine")]
    assert len(edited) == 4 and all("focal_weight.valid" in metrics_of(run.path)[-1] for run in edited)

    (tmp_path / "mine.py").write_text(source.replace("** self.gamma", "** (2 * self.gamma)"))
    assert "before the step of" in cli(*sweep).err
