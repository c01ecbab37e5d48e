"""Each script in docs/recipes.md, as it stands before and after its change."""

import re
from pathlib import Path

import pytest

import hpo

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text(encoding="utf-8")
SECTIONS = {section.partition("\n")[0]: section for section in re.split(r"^## ", PAGE, flags=re.MULTILINE)[1:]}
DIFFS = {
    title: found[1].splitlines()
    for title, section in SECTIONS.items()
    if (found := re.search(r"```diff\n(.*?)```", section, re.DOTALL))
}
pytestmark = pytest.mark.filterwarnings("ignore")


def run(title, without):
    names = {"__name__": "recipe"}
    exec("\n".join(line[1:] for line in DIFFS[title] if not line.startswith(without)), names)
    return names


@pytest.mark.parametrize("title", DIFFS)
def test_a_recipe_runs_before_its_change_and_stops_runs_early_after_it(title, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("secrets.randbits", lambda bits: 0)  # the seed of a search that names none
    assert "hpo" not in run(title, without="+")
    names = run(title, without="-")
    study = names["study"] if "study" in names else names["best"].run_summary
    assert isinstance(study, hpo.Study) and study.trials[study.best.number].state == "finished"
    assert {trial.state for trial in study.trials} == {"finished", "stopped"}


@pytest.mark.parametrize("title", DIFFS)
def test_the_table_counts_the_lines_to_write(title):
    written = sum(line.startswith("+") for line in DIFFS[title])
    assert written <= 3 and re.search(rf"^\| \[{title}\]\S+ \| {written} \|", PAGE, re.MULTILINE)
