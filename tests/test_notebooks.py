from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_a_notebook_runs_on_a_small_budget_and_draws(file, tmp_path, monkeypatch):
    monkeypatch.setenv("HPO_QUICK", "1")
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "TMPDIR"):  # so that no kernel of the user's stands in
        monkeypatch.setenv(variable, str(tmp_path))
    notebook = nbformat.read(file, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Notebooks are committed without outputs."
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
