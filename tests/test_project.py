import os
import re
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

import edl
from tests.helpers import ROOT, python


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
def test_notebook_runs(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


def test_an_install_from_a_git_url_trains_outside_the_checkout(small_data, tmp_path):
    site = tmp_path / "site"  # pip builds a wheel on the way
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, f"git+{ROOT.as_uri()}"],
        check=True,
    )
    settings = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("-c", "import edl; print(edl.__file__)", **settings).out.startswith(str(site))
    outcome = python(
        site / "bin" / "edl", "train", "--config", "labml", f"dataset={small_data}", "epochs=1", **settings
    )
    assert outcome.status == 0 and len(list(tmp_path.glob("logs/evidence_mnist/*/report.html"))) == 1


def test_the_public_names_exist_and_are_documented():
    docs = (ROOT / "docs" / "interface.md").read_text()
    for name in edl.__all__:
        assert getattr(edl, name) and f"`{name}" in docs


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
