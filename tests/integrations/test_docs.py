"""The examples in the docs, run as they are printed."""

import re
from pathlib import Path

import pytest

import hpo

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = pytest.mark.filterwarnings("ignore")


def examples(page):
    """Each section's Python, by its heading."""
    sections = re.split(r"^## ", (DOCS / page).read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {s.partition("\n")[0]: "\n".join(re.findall(r"```python\n(.*?)```", s, re.DOTALL)) for s in sections}


@pytest.mark.parametrize("tuner", ["Optuna", "Ax", "hpo"])
def test_each_side_of_the_comparison_finds_a_configuration(tuner):
    code, names = examples("side-by-side.md"), {}
    exec(code["The training loop"] + code[tuner], names)
    assert len(list(names["train"](**names["best"]))) == names["EPOCHS"]


@pytest.mark.parametrize("tool", ["An Optuna objective", "Optuna", "Ax", "scikit-learn", "Lightning", "TensorBoard"])
def test_each_integration_ends_with_a_study(tool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples("integrations.md")[tool], names := {"__name__": "example"})
    assert isinstance(names["study"], hpo.Study) and names["study"].best.params
