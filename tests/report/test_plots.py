import io
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import norm

import hpo
from hpo.analysis.scale import ScoreScale
from hpo.report.words import score_ticks
from hpo.search.model.acquisition import Acquisition
from hpo.study import findings, view

PLOTS = ["posterior", "contour", "progress", "curves", "importance", "cross_validation", "pareto"]


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.filterwarnings("error", "ignore:Glyph")
def test_every_plot_draws_any_study(any_study):
    for name in PLOTS:
        figure = getattr(any_study, f"plot_{name}")()
        figure.savefig(io.BytesIO(), format="raw", dpi=30)
        assert isinstance(figure, Figure)
        assert figure.axes[0].has_data() or figure.axes[0].texts, f"{name} shows nothing and doesn't say why"


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_goes_on_the_callers_axes(studies, name):
    figure = Figure()
    axes = figure.subplots(1, 2)
    assert getattr(studies("two metrics"), f"plot_{name}")(ax=axes) is figure
    assert axes[0].has_data()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: study.plot_posterior("m"), "not a parameter that varies"),
        (lambda study: study.plot_posterior(ax=Figure().subplots()), "ax must be 2 matplotlib axes"),
        (lambda study: study.plot_posterior(first=-1), "first must be at least 0"),
        (lambda study: study.plot_contour("x", "x"), "Name two parameters"),
        (lambda study: study.plot_progress("epoch"), "Did you mean epochs"),
        (lambda study: study.write_report(), "Name a file"),
    ],
)
def test_a_bad_call_names_its_fix(studies, call, message):
    with pytest.raises(hpo.UsageError, match=message):
        call(studies("one trial"))


def test_the_posterior_tells_origins_and_cut_runs_apart(studies):
    study = studies("staged")
    above, below = study.plot_posterior().axes
    assert above.get_xscale() == "log" and below.get_xlabel() == "lr"
    assert {"mean", "90% band", "initial", "model (queried)", "hollow: unfinished", "best"} <= set(legend(above))
    assert line(above, "best").get_xydata().tolist() == [[study.best.params["lr"], study.best.score]]
    squares = {x for each in above.lines if each.get_marker() == "s" for x in each.get_xdata()}
    hollow = {x for each in above.lines if each.get_markerfacecolor() == "white" for x in each.get_xdata()}
    assert squares == {t.params["lr"] for t in study.trials if t.origin == "initial"}
    assert hollow == {t.params["lr"] for t in study.trials if t.state != "finished"}


def test_good_accuracies_stay_apart_beside_chance_level(studies):
    ax = studies("staged").plot_posterior().axes[0]
    to_height = ax.transData + ax.transAxes.inverted()
    chance, good, better = to_height.transform([(0.01, 0.1), (0.01, 0.97), (0.01, 0.985)])[:, 1]
    assert 0 < chance < good < better - 0.15 < better < 1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("unit, offset", [(1, 0), (1e-9, 0), (1, 1e9)])
def test_a_wild_score_takes_no_room_from_the_others(sign, unit, offset):
    scores = offset - sign * unit * np.array([0.3, 0.31, 0.33, 0.4, 0.5, 0.9, 1e50])
    scale = ScoreScale("loss", scores, sign)
    heights = (scale.forward(scale.clip(scores)) - scale.ends[0]) / np.ptp(scale.ends)
    assert ((heights > 0) & (heights < 1)).all() and np.ptp(heights[:-1]) > 0.7
    assert score_ticks(scale, 8)[scale.clip(scores)[-1]] == "worse" and len(set(score_ticks(scale, 8).values())) >= 7


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_expected_improvement_is_in_the_scores_units(search, direction):
    study = search({"x": hpo.Float(0, 1)}, lambda x: 100 * np.sin(9 * x), 6, direction)
    acquisition, points = Acquisition(view(study)), np.linspace(0, 1, 20)[:, None]
    posterior = acquisition.models[0]
    mean, sd = posterior.posterior(points)
    draws = posterior.unwarp(mean + sd * norm.ppf((np.arange(50_000)[:, None] + 0.5) / 50_000))
    gains = np.maximum(posterior.sign * (draws - posterior.unwarp(posterior.mean(acquisition.leaders).max())), 0).mean(
        0
    )
    assert findings(study).surface.improvement(points) == pytest.approx(gains, abs=0.01 * gains.max())


def test_the_classic_plot_peaks_where_that_strategy_goes_next(search):
    study = search({"x": hpo.Float(0, 10)}, lambda x: np.sin(x), 4, strategy="classic", initial=4, epsilon=0)
    outline = study.plot_posterior().axes[1].collections[0].get_paths()[0].vertices
    hpo.tune(lambda x: 0, study.space, direction="maximize", study=study, trials=5, strategy="classic", epsilon=0)
    assert outline[outline[:, 1].argmax(), 0] == pytest.approx(study.trials[-1].params["x"], abs=0.15)


def test_looking_back_ignores_later_trials(search):
    early, late = (search({"x": hpo.Float(0, 1)}, lambda x: np.sin(9 * x), n, strategy="sobol") for n in (5, 9))
    then, back = (line(study.plot_posterior(first=5).axes[0], "mean").get_ydata() for study in (early, late))
    assert back == pytest.approx(then)


def test_a_conditional_parameter_is_sliced_where_it_applies(studies):
    study = studies("conditional")
    x, y = line(study.plot_posterior("momentum").axes[0], "mean").get_data()
    assert y[np.searchsorted(x, [0.3, 0.9])] == pytest.approx([0.3, 0.9], abs=0.2)
    assert line(study.plot_posterior("beta").axes[0], "mean").get_ydata().max() < 0.6


def test_the_contour_is_lightest_at_the_optimum(search):
    space = {"a": hpo.Float(1e-4, 1, log=True), "b": [1, 2, 3, 4]}
    study = search(space, lambda a, b: (np.log10(a) + 3) ** 2 + (b - 3) ** 2, 30, "minimize", strategy="sobol")
    ax = study.plot_contour("a", "b").axes[0]
    heights = ax.collections[0].get_array()
    row, column = np.unravel_index(heights.argmin(), heights.shape)
    assert ax.get_yticklabels()[row].get_text() == "3" and 4 * column / 39 - 4 == pytest.approx(-3, abs=0.4)


def test_progress_counts_every_epoch_and_no_time_between_calls(studies, monkeypatch):
    study = studies("staged")
    x, y = line(study.plot_progress("epochs").axes[0], "best so far").get_data()
    assert x[-1] == study.epochs_spent and y[-1] == max(trial.score for trial in study.trials)

    now, study = [1e9], None
    monkeypatch.setattr("time.time", lambda: now[0])

    def ten_seconds(x):
        now[0] += 10
        return x

    for trials in (2, 4):
        study = hpo.tune(ten_seconds, {"x": hpo.Float(0, 1)}, direction="maximize", trials=trials, study=study)
        now[0] += 86_400
    assert line(study.plot_progress("seconds").axes[0], "finished").get_xdata().tolist() == [
        10,
        20,
        40,
        50,
    ]  # one check


def test_curves_mark_stops_and_promotions(studies):
    study = studies("staged")
    ax = study.plot_curves().axes[0]
    stopped = sorted(len(t.curve) for t in study.trials if t.state == "stopped")
    assert sorted(line(ax, "stopped").get_xdata()) == stopped
    reruns = {len(t.runs[0].curve) for t in study.trials if t.run is not t.runs[0]}
    promoted = line(ax, "promoted").get_xdata()
    assert reruns <= set(promoted) <= {1, 3}
    assert len(promoted) >= sum(t.state == "finished" for t in study.trials) > 0


def test_cross_validation_follows_a_smooth_function_but_not_noise(search):
    rng, fits = np.random.default_rng(0), []
    for objective in (lambda x: np.sin(5 * x), lambda x: rng.normal()):
        ax = search({"x": hpo.Float(0, 1)}, objective, 30, "minimize", strategy="sobol").plot_cross_validation().axes[0]
        fits.append(np.corrcoef(*line(ax, "finished").get_data())[0, 1])
    assert fits[0] > 0.95 and fits[1] < 0.5


def test_the_pareto_plot_marks_the_front(studies):
    study = studies("two metrics")
    front = [[trial.metrics["cost"], trial.metrics["gain"]] for trial in study.pareto_front]
    assert line(study.plot_pareto().axes[0], "on the front").get_xydata().tolist() == front


def test_a_label_is_never_read_as_a_formula(studies):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        studies("nasty text").plot_importance().savefig(svg := io.StringIO(), format="svg")
    assert ">$x^$  " in svg.getvalue()


def test_nothing_heavy_loads_before_it_is_needed():
    code = """if True:
        import sys, hpo, hpo.cli.commands
        study = hpo.Study({"x": hpo.Float(0, 1)}, direction="maximize")
        study.add({"x": 0.5}, 1), study._repr_html_()
        assert not {"matplotlib", "torch", "scipy", "jinja2"} & sys.modules.keys()
        study.plot_posterior()
        assert not {"matplotlib.pyplot", "torch"} & sys.modules.keys()
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_band_holds_the_final_score_where_only_short_runs_were_made():
    def objective(x, y):
        yield from ((x - 0.3) ** 2 + (y - 0.6) ** 2 + 1 / epoch for epoch in range(1, 28))

    space = {"x": hpo.Float(0, 1), "y": hpo.Float(0, 1)}
    points = np.random.default_rng(0).random((200, 2))
    truth, held = np.array([list(objective(*point))[-1] for point in points]), []
    for seed in range(5):  # one search's errors go together, so coverage shows only over several
        study = hpo.tune(objective, space, direction="minimize", epochs=27, trials=60, seed=seed, progress=False)
        _, low, high, _ = findings(study).surface.predict(points)
        held.append((low <= truth) & (truth <= high))
    assert np.mean(held) > 0.85


def test_the_posterior_has_no_line_where_short_runs_leave_much_open_and_marks_the_cliff():
    def objective(lr):
        for epoch in range(1, 21):
            yield 0.1 if lr > 0.1 else 0.1 + 0.88 * (1 - 1 / (1 + 1000 * lr * epoch))

    space = {"lr": hpo.Float(1e-6, 0.2, log=True)}
    study = hpo.tune(objective, space, direction="maximize", epochs=20, total_epochs=60, initial=16, seed=0, pause=True)
    ax = study.plot_posterior().axes[0]
    rates, line = next(each for each in ax.lines if each.get_label() == "mean").get_data()
    drawn, truth = np.isfinite(line), np.array([list(objective(rate))[-1] for rate in rates])
    assert drawn[(rates > 0.003) & (rates < 0.04)].all() and not drawn[(rates < 5e-5) | (rates > 0.15)].any()
    assert np.abs(line - truth)[drawn & (rates <= 0.1)].max() < 0.05
    marked = next(each for each in ax.collections if "collapse" in each.get_label()).get_paths()[0].vertices[:, 0]
    assert 0.03 < marked.min() < 0.12 and marked.max() == pytest.approx(0.2)


def test_the_posterior_passes_through_what_is_expected_of_the_best(studies):
    best, ax = studies("staged").best, studies("staged").plot_posterior().axes[0]
    point = pytest.approx([best.params["lr"], best.prediction], rel=1e-9)
    assert point in line(ax, "mean").get_xydata().tolist()
    ax.figure.savefig(io.BytesIO(), format="raw")
    assert ax.get_legend().get_window_extent().x1 < ax.figure.bbox.x1


def test_cross_validation_predicts_a_stopped_runs_score_as_it_was():
    def objective(x):
        yield from (x + np.log(epoch) for epoch in range(1, 28))

    study = hpo.tune(
        objective, {"x": hpo.Float(0, 1)}, direction="maximize", epochs=27, trials=30, strategy="sobol", seed=0
    )
    observed, predicted = line(study.plot_cross_validation().axes[0], "stopped").get_data()
    assert np.median(np.abs(observed - predicted)) < 0.1
