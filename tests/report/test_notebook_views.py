import sys
from xml.etree import ElementTree

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output


def test_a_study_displays_as_a_table_of_text(any_study):
    page = ElementTree.fromstring(any_study._repr_html_())
    assert {element.tag for element in page.iter()} <= {"div", "table", "tr", "th", "td"}
    assert next(page.itertext()) == "Best"


def test_a_dataframe_has_a_row_for_each_trial(any_study):
    frame, name = any_study.to_dataframe(), next(iter(any_study.space))
    assert frame["state"].tolist() == [trial.state for trial in any_study.trials]
    assert frame[name].dropna().tolist() == [t.params[name] for t in any_study.trials if t.params[name] is not None]


def test_without_pandas_the_error_says_how_to_install_it(studies, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"pip install .*\[notebook\]"):
        studies("one trial").to_dataframe()


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    yield InteractiveShell.instance()
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(("every", "pictures"), [(0, 3), (3600, 2)])
def test_the_live_posterior_redraws_in_place_and_ends_up_to_date(shell, every, pictures):
    with capture_output() as seen:
        shell.run_cell(
            "import hpo; from hpo.report.notebook import LivePosterior\n"
            "study = hpo.tune(lambda x: x, {'x': hpo.Float(0, 1)}, direction='maximize', trials=3, progress=False,"
            f" callbacks=[LivePosterior(every={every})])"
        ).raise_error()
    assert [output.update for output in seen.outputs] == [False] + [True] * (pictures - 1)
    assert seen.outputs[-1].data["image/png"] == shell.user_ns["study"].plot_posterior()._repr_png_()
