"""What a reader does with the page, with a real mouse and keyboard."""

import functools
import json

import hpo


@functools.cache
def grid():
    """Sixty trials, whose loss is least at n = 20 with adam. One of them fails."""
    study = hpo.Study({"n": hpo.Int(1, 30), "the optimizer": ["adam", "sgd"]}, direction={"loss": "minimize"})
    for n in range(1, 31):
        for optimizer in ("adam", "sgd"):
            loss = float("nan") if (n, optimizer) == (7, "sgd") else abs(n - 20) + 0.5 * (optimizer == "sgd") + n / 100
            study.add({"n": n, "the optimizer": optimizer}, {"loss": loss, "accuracy": 100 - loss})
    return study


def test_hovering_names_a_trial_and_clicking_marks_it_everywhere(tab, address, studies):
    study = studies("staged")
    tab.visit(address(study))
    worst = min(study.trials, key=lambda trial: (trial.score, trial.number))
    point = min(tab.series("progress")["stopped"], key=lambda point: point[1])
    assert f"Trial {worst.number}\n" in tab.tooltip("progress", point)
    start, end = tab.series("curves")["best curves"][0]["coords"][:2]
    assert "Trial " in tab.tooltip("curves", [(a + b) / 2 for a, b in zip(start, end, strict=True)])

    tab.press(tab.pixel("progress", point))
    tab.settle()
    assert tab.selected() == [worst.number] and tab.series("progress")["selected"] == [point]
    assert [len(tab.series(plot)["selected"]) for plot in ("curves", "timeline", "parallel", "slice-3")] == [1] * 4
    assert tab.texts("#comparison thead th") == ["", f"Trial {worst.number}", f"Trial {study.best.number}"]
    assert tab.text(
        "#panel h2"
    ) == f"Trial {worst.number}" and f"Stopped at epoch {len(worst.curve)}, where it is" in tab.text("#panel li")
    facts = dict(zip(tab.texts("#panel dt"), tab.texts("#panel dd"), strict=True))
    assert (float(facts["lr"]), int(facts["seed"])) == (worst.params["lr"], worst.seed)


def test_dragging_selects_and_the_table_does_too(tab, address):
    tab.visit(address(grid()))
    low, high = tab.js("[columns[SCORE].axis.low, columns[SCORE].axis.high]")
    tab.press(*(tab.pixel("slice-3", point) for point in ([17.5, low + (high - low) / 50], [21.5, high])))
    assert tab.selected() == [trial.number for trial in grid().trials if 18 <= trial.params["n"] <= 21]
    tab.click("[data-do=only]")
    assert sorted(tab.numbers()) == list(range(34, 42))
    tab.click("[data-do=clear]")
    assert len(tab.numbers()) == 50 and not tab.selected()

    for number in (38, 39):
        tab.click(f"#table [data-toggle='{number}']")
    tab.settle()
    assert [x for x, _ in tab.series("slice-3")["selected"]] == [20, 20]
    rows = tab.js("[...document.querySelectorAll('#comparison tbody tr')].map(row => [row.className, row.innerText])")
    assert ["same", "n\t20\t20"] in rows and ["", "the optimizer\tadam\tsgd"] in rows


def test_a_range_on_a_parallel_axis_selects(tab, address):
    tab.visit(address(grid()))
    box = tab.box("#plot-parallel .chart")
    system = f"{tab.chart('parallel')}.getModel().getComponent('parallel').coordinateSystem"
    ends = [tab.js(f"{system}.dataToPoint({n}, 'dim0')") for n in (14.5, 17.5)]
    tab.press(*([box["x"] + x, box["y"] + y] for x, y in ends))
    tab.settle()
    assert tab.selected() == [trial.number for trial in grid().trials if 15 <= trial.params["n"] <= 17]


def test_a_first_click_sorts_the_best_to_the_top(tab, address):
    tab.visit(address(grid()))
    for name in ("loss", "accuracy"):
        tab.click(f"[data-sort={name}]")
        assert tab.numbers()[:2] == [38, 39]
    tab.click("[data-sort=accuracy]")
    accuracies = tab.column("accuracy")
    tab.click("[data-page='1']")
    *accuracies, failed = accuracies + tab.column("accuracy")
    assert len(accuracies) == 59 and accuracies == sorted(accuracies, key=float) and failed == ""


def test_the_filter_narrows_the_table_and_the_plots(tab, address):
    tab.visit(address(grid())).filter("n >= 9 n<11, the optimizer = sgd")
    tab.settle()
    assert sorted(tab.numbers()) == [17, 19] and sorted(x for x, _ in tab.series("slice-3")["finished"]) == [9, 10]
    tab.click("[data-do=all]")
    tab.click("[data-facet=failed]")
    assert tab.numbers() == [13]


FILTERS = {
    "failed": [13],
    "ADAM and N ≤ 2": [0, 2],
    "loss<1e0": [38, 39],
    "loss = 0.2": [38],
    "n == 30, the optimizer != 'adam'": [59],
    "trial > 57": [58, 59],
    "41": [41],
    "nothing": [],
    "lr < 1": "No column is named lr",
    "n < many": "needs a number",
    "loss < 0,5": "with a point",
    "n < 1,000": "with a point",
}


def test_what_people_type_into_the_filter(chromium_tab, address):
    tab = chromium_tab.visit(address(grid()))
    for query, expected in FILTERS.items():
        tab.filter(query)
        if isinstance(expected, str):
            assert expected in tab.text("#filter-problem") and len(tab.numbers()) == 50, query
        else:
            assert sorted(tab.numbers()) == expected and not tab.text("#filter-problem"), query


def test_sections_and_trials_have_links(chromium_tab, address):
    tab = chromium_tab.visit(address(grid()) + "#trial-13")
    assert "Failed: It diverged" in tab.text("#panel li")
    tab.page.keyboard.press("Escape")
    tab.click("nav [href='#trials']")
    assert tab.js("location.hash") == "#trials" and tab.js("document.querySelector('#panel').hidden")
    assert 0 < tab.js("document.querySelector('#trials').getBoundingClientRect().top") < 80


def test_a_crowd_of_trials_can_still_be_named(chromium_tab, address, search):
    study = search({"n": hpo.Int(1, 600)}, lambda n: n % 2 * 1000 + n, 600, strategy="grid")
    tab = chromium_tab.visit(address(study))
    tab.box("#plot-progress")
    tab.settle()
    point = tab.series("progress")["finished"][100]
    assert "Trial " in tab.tooltip("progress", point) and len(tab.series("progress")["finished"]) == 599


def test_the_table_writes_numbers_as_the_sentences_do(chromium_tab, address):
    values = [0.1 + 0.2, 1e-5, 1.234567e-4, 99999.7, 123456.7, -2.5e-300, 0.99999951, 7]
    written = chromium_tab.visit(address(grid())).js(f"{json.dumps(values)}.map(short)")
    assert written == [f"{value:.5g}" for value in values]
