"""What the command line says before any work: `--help`, `--list`, and wrong options."""

import re

import pytest

from edl.runs.choices import choices_of
from edl.runs.config_files import presets
from edl.runs.options import FIELDS, OPTION_GROUPS, Options
from edl.training.optimizers import OPTIMIZERS
from tests.helpers import ROOT, python


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("epoch=3", "Did you mean epochs?"),
        ("learning_rate=0.1", "Did you mean optimizer.learning_rate?"),
        ("epochs.x=1", "Unknown option epochs.x"),
        ("epochs=two", "epochs is 'two'"),
        ("epochs=1.5", "whole number"),
        ("normalise=perhaps", "true or false"),
        ("model=resnet", "--code"),
        ("--code=missing.py", "not a file"),
        ("dropout=1", "dropout is '1'"),
        ("optimizer.learning_rate=nan", "a finite number"),
        ("loss_func=max_likelihood", "Did you mean max_likelihood_loss?"),
        ("dataset=mnsit", "Did you mean mnist?"),
        ("device=gpu", "cuda:N"),
        ("device=cuda:63", "not available"),
        ("kl_div_coef_schedule=[(1,0),(0,1)]", "in order"),
        ("prior=0", "outputs_to_evidence=exp"),
        ("classes=0,12", "'12'"),
        ("app_url=http://me:secret@127.0.0.1", "without a password"),
        ("epochs", "key=value"),
        ("--epochs=3", "epochs=VALUE"),
        ("--config=bset", "Did you mean best?"),
    ],
)
def test_a_wrong_option_is_refused_before_any_work(cli, tmp_path, argument, words):
    status, out, err = cli("train", argument, "--out", tmp_path / "run")
    assert (status, out) == (2, "") and words in err and "secret" not in err
    assert not (tmp_path / "run").exists()


def test_list_and_docs_give_every_option_as_it_is_declared(cli):
    listed, docs = " ".join(cli("train", "--list").out.split()), (ROOT / "docs" / "options.md").read_text()
    rows = re.findall(r"^\| `([\w.]+)` \| (.*?) \| (.*) \|$", docs, re.MULTILINE)
    grouped = [name for names in OPTION_GROUPS.values() for name in names]
    assert [name for name, _, _ in rows] == grouped and sorted(grouped) == sorted(FIELDS)
    assert listed.startswith("The paper's method") and list(OPTIMIZERS) == choices_of("optimizer.optimizer")
    for name, default, meaning in rows:
        declared, choices = FIELDS[name], choices_of(name)
        assert Options().changed({name: "" if default == "none" else default.strip("`")}) == Options(), name
        assert meaning == declared.description + (f" One of `{'`, `'.join(choices)}`." if choices else "")
        assert re.search(rf"{name}=.*? {re.escape(declared.description)}", listed) and ", ".join(choices) in listed
    described = {name: path.read_text().splitlines()[0].lstrip("# ") for name, path in presets().items()}
    assert dict(re.findall(r"^\| \[`(\w+)`\].*? \| (.*) \|$", docs, re.MULTILINE)) == described
    assert all(f"{name} {meaning}" in listed for name, meaning in described.items())


def test_help_and_a_misspelt_option_do_not_load_torch():
    for argument, status in (("--help", 0), ("epoch=1", 2)):
        outcome = python("-X", "importtime", "experiment.py", argument)
        assert outcome.status == status and " edl.cli" in outcome.err
        assert " torch" not in outcome.err and " labml" not in outcome.err
