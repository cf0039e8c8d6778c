from dataclasses import replace

import numpy as np
import pytest

from edl.runs.folder import RunFolder
from edl.runs.options import Options
from edl.runs.request import layered
from edl.runs.resolution import suited
from tests.helpers import ROOT, SHORT, TINY_RUN, assignments


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_precedence_and_files_as_people_save_them(tmp_path, encoding):
    path = tmp_path / "mine.yaml"
    text = "# café\r\nepochs: 3\r\nseed: 4\r\noptimizer:\r\n\tlearning_rate: 1e-3\r\nclasses: [no, 007]\r\n"
    path.write_bytes((text + "kl_div_coef_schedule: [(0, 0.), (0.2, 1e-2), (1, 1.)]\r\n").encode(encoding))
    options = Options().changed(layered(str(path), {"seed": "5"}).values).flat()
    assert [options[name] for name in ("epochs", "seed", "optimizer.learning_rate", "dropout")] == [3, 5, 0.001, 0.5]
    assert options["classes"] == ["no", "007"]
    assert options["kl_div_coef_schedule"] == [[0, 0], [0.2, 0.01], [1, 1]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("epochs: 1\nepochs: 2", "twice"),
        ("epochs: [1", "Cannot read"),
        ("- epochs", "does not hold options"),
        ("format_version: 99", "newer"),
        ("epochs: !!python/object/apply:os.getpid []", "whole number"),
    ],
)
def test_a_bad_config_file_is_explained(cli, tmp_path, text, words):
    (tmp_path / "bad.yaml").write_text(text)
    status, _, err = cli("train", "--config", tmp_path / "bad.yaml")
    assert status == 2 and words in err


def test_the_labml_preset_is_labml_nns_recipe():
    options = Options().changed(layered("labml", {}).values).flat()
    expected = {
        "model": "lenet",
        "dropout": 0.5,
        "epochs": 10,
        "train_batch_size": 64,
        "loss_func": "squared_error_bayes_risk",
        "outputs_to_evidence": "softplus",
        "kl_div_coef_schedule": [[0, 0], [0.2, 0.01], [1, 1]],
        "optimizer.optimizer": "Adam",
        "optimizer.learning_rate": 1e-3,
        "optimizer.schedule": [[0, 1]],
        "optimizer.weight_decay": 0.005,
    }
    assert {name: options[name] for name in expected} == expected


def test_values_are_taken_as_python_and_the_command_line_write_them():
    given = {"epochs": "1e2", "seed": np.int64(3), "classes": range(3), "normalise": "off", "dataset": ROOT}
    options = Options().changed(given | {"optimizer.schedule": 0.5})
    assert (options.epochs, options.seed, options.classes, options.normalise) == (100, 3, ["0", "1", "2"], False)
    assert (options.dataset, options.optimizer.schedule) == (str(ROOT), [[0, 0.5]])


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        ("epochs: 1", {}, True),
        ("epochs: 1", {"coverage": "0.95"}, False),  # though it is the default
        ("coverage: 0.9", {}, False),
        ("coverage: 0.9\nguard_rare: true", {}, True),
        ("format_version: 1\ncoverage: 0.95", {}, True),  # a released run's file lists every option
        ("format_version: 1\ncoverage: 0.9", {}, False),
    ],
)
def test_setting_a_coverage_ends_the_guard_of_rare_classes(tmp_path, text, overrides, expected):
    (tmp_path / "mine.yaml").write_text(text)
    assert Options().changed(layered(str(tmp_path / "mine.yaml"), overrides).values).guard_rare is expected


def test_a_preset_leaves_a_run_its_network_and_a_backbone_its_one_view(plain_run):
    adapting, own = {"init": plain_run, "dataset": "mnist"}, RunFolder(plain_run).read_options().model
    assert layered("fast", adapting).values["model"] == own != layered("fast", {}).values["model"]
    assert layered("fast", adapting | {"model": "compact"}).values["model"] == "compact"
    assert "/" in layered("photos", adapting).values["model"]  # which is then refused
    assert "views" not in layered("fast", {"model": "owner/name"}).values
    assert layered("fast", {"model": "owner/name", "views": 2}).values["views"] == 2


def test_fine_tuning_to_few_images_keeps_its_two_epochs(mnist, plain_run):
    values, given, _ = layered(None, {"init": plain_run, "dataset": "few.npz"})
    few = replace(mnist, train=mnist.train[:12_000])
    assert suited(Options().changed(values), given, few).epochs == 2


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"letters": True, "drawn": 0.1, "outliers": 0.1}, "letters has no effect beside drawn"),
        ({"letters": True}, "letters has no effect: it needs outliers"),
        ({"focus": 0.5, "balance": True}, "focus has no effect beside balance"),
    ],
)
def test_an_option_without_effect_is_named(cli, small_data, tmp_path, options, said):
    options = SHORT | TINY_RUN | {"dataset": small_data} | options
    assert said in cli("train", *assignments(options), "--out", tmp_path / "run").err
