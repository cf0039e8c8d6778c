import ast
import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

import edl
from tests.helpers import POSIX_ONLY, ROOT, python, same_weights

NO_REPORTS = (
    "import edl.evaluation.reports.report; edl.evaluation.reports.report.write_report = lambda *arguments: None"
)


def assert_has_its_figures(notebook):
    drawing = [cell for cell in notebook.cells if cell.cell_type == "code" and "plt." in cell.source]
    assert drawing
    for cell in drawing:
        assert any("image/png" in output.get("data", {}) for output in cell.outputs), cell.source


@pytest.mark.parametrize("name", ["1_the_method.ipynb", "2_your_own_use.ipynb"])
def test_notebook_runs(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    for cell in notebook.cells:
        for size, smaller in (
            ("10_000", "300"),
            ('"valid_samples": 1000', '"valid_samples": 100, "model": "slim"'),
            ("[:4000]", "[:500]"),
            ("steps = 800", "steps = 50"),
        ):
            cell.source = cell.source.replace(size, smaller)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(NO_REPORTS))
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
    assert_has_its_figures(notebook)


def test_the_first_notebook_can_be_read_without_running_it():
    assert_has_its_figures(nbformat.read(ROOT / "notebooks" / "1_the_method.ipynb", as_version=4))


@POSIX_ONLY
def test_the_wheel_runs_the_same_experiment_outside_the_checkout(small_data, tmp_path):
    site = tmp_path / "site"  # pip builds a wheel on the way
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", site, ROOT]
    subprocess.run(install, check=True)
    assert (site / "edl" / "experiment.py").read_text() == (ROOT / "experiment.py").read_text()
    settings = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("-c", "import edl; print(edl.__file__)", **settings).out.startswith(str(site))
    outcome = python(
        site / "bin" / "edl", "train", "--config", "labml", f"dataset={small_data}", "epochs=1", **settings
    )
    assert outcome.status == 0, outcome.err
    assert sorted(path.parent.name for path in site.glob("edl/runs/shipped/*/model.safetensors")) == [
        "digits",
        "numbers",
    ]
    (run,) = tmp_path.glob("logs/evidence_mnist/*")
    assert (run / "report.html").exists() and same_weights(run, edl.train(config=run, out=tmp_path / "checkout"))


def test_the_public_names_are_those_documented():
    table = (ROOT / "docs" / "interface.md").read_text().partition("| Name | Use |")[2]
    documented = [name for cell in re.findall(r"^\| (`.*?) \|", table, re.M) for name in re.findall(r"`@?(\w+)", cell)]
    assert sorted(documented) == sorted(edl.__all__)
    assert [getattr(edl, name).__name__ for name in edl.__all__] == edl.__all__


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], anchor


WITHOUT_APPS = """
import sys, numpy, edl, edl.cli, edl.evaluation.reports.report
assert edl.__file__.startswith(sys.argv[1])
edl.evaluation.reports.report.write_report = lambda *arguments: None
numpy.save("few.npy", edl.load_dataset().test.images[:3])
for words in (["evaluate", "run", "--quick"], ["predict", "run", "few.npy"], ["compare", "run", "--test", sys.argv[2]]):
    assert edl.cli.main(words) == 0, words
"""


def test_the_library_works_with_the_applications_deleted(small_data, tmp_path):
    shutil.copytree(ROOT / "edl", tmp_path / "edl", ignore=shutil.ignore_patterns("apps"))
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    shutil.copy(ROOT / "experiment.py", tmp_path)
    trained = python(
        "experiment.py", "--config=fast", "train_samples=500", "valid_samples=100", "--out=run", cwd=tmp_path
    )
    assert trained.status == 0, trained.err
    used = python("-c", WITHOUT_APPS, tmp_path, small_data, cwd=tmp_path)
    assert used.status == 0, used.err


def test_none_of_our_modules_is_imported_by_a_string():
    """The layer check sees only import statements."""
    for path in (ROOT / "edl").rglob("*.py"):
        texts = [node.value for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.Constant)]
        named = [text for text in texts if isinstance(text, str) and re.fullmatch(r"edl(\.\w+)+(:\w+)?", text)]
        assert named in ([], ["edl.apps.dashboard"]), path  # which is started as a process of its own
