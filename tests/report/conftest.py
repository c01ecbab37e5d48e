import functools
import math

import numpy as np
import pytest

import hpo

NASTY = ["<script>alert(1)</script>", "$x^$", "</script><img src=x onerror=alert(1)>", "学习率\x1b[31m"]


def told(space, objective, trials, direction="maximize", **settings):
    """Ask and tell, so that any objective will do: one that always raises too."""
    study = hpo.Study(space, direction=direction, seed=0, trials=trials or None, **settings)
    while trials and (trial := study.ask()):
        try:
            study.tell(trial, objective(**trial.params))
        except RuntimeError as error:
            study.fail(trial, f"Traceback (most recent call last):\nRuntimeError: {error}")
    return study


def broken(**params):
    raise RuntimeError(NASTY[0])


def accuracy(lr):
    """Like MNIST: a plateau near 0.98, with chance level on either side."""
    final = 0.985 - 0.004 * (math.log10(lr) + 1.5) ** 2 if 1e-4 < lr < 0.12 else 0.1
    for epoch in range(1, 10):
        yield final - (final - 0.1) * 0.1 / epoch**3 + np.random.normal(0, 1e-4)


def staged():
    space = {"lr": hpo.Float(1e-6, 0.2, log=True)}
    return hpo.tune(accuracy, space, direction="maximize", trials=18, epochs=9, seed=0, progress=False)


def narrowed():
    study = told({"x": hpo.Float(0, 1), "kind": ["a", "b", "c"]}, lambda x, kind: x + (kind == "a"), 8)
    space = {"x": hpo.Float(0.4, 0.6), "kind": ["a", "b"]}
    return hpo.tune(lambda x, kind: x, space, direction="maximize", trials=10, study=study, progress=False)


def edited():
    """Its first objective scores higher than its second can."""
    space = {"x": hpo.Float(0, 1)}

    def run(objective, trials, **more):
        return hpo.tune(objective, space, direction="maximize", trials=trials, seed=0, progress=False, **more)

    return run(lambda x: 1 - (x - 0.6) ** 2, 12, study=run(lambda x: 5 - (x - 0.3) ** 2, 8))


def three_metrics():
    def measure(x, n):
        return {"gain": x * math.log(n + 1), "cost": n + x, "risk": (x - 0.4) ** 2, "size": n}

    direction = {"gain": "maximize", "cost": "minimize", "risk": "minimize"}
    return told(PLAIN, measure, 16, direction, limits="size <= 20", strategy="sobol")


def long_names():
    name, choice = "model.encoder." + "very_long_name_" * 12, "a_choice_that_goes_on_" * 10
    space = {name: hpo.Float(1e-5, 1, log=True), name + "2": [choice + "a", choice + "b"], "state": hpo.Int(1, 9)}
    return told(space, lambda **p: {name * 2: p[name] * p["state"]}, 8, {name * 2: "minimize"}, strategy="sobol")


def running():
    study = told(PLAIN, None, 0, epochs=9, min_epochs=3, strategy="sobol")
    study.add({"x": 0.5, "n": 3}, [0.1 * epoch for epoch in range(9)])
    study.ask().report(0.5)
    study.ask()
    return study


PLAIN = {"x": hpo.Float(0, 1), "n": hpo.Int(1, 64, log=True)}
CONDITIONAL = {
    "optimizer": ["sgd", "adam"],
    "momentum": hpo.Float(0, 0.99, when={"optimizer": "sgd"}),
    "beta": hpo.Float(0.8, 0.999, when={"optimizer": "adam"}),
}
STUDIES = {
    "no trials": lambda: told(PLAIN, None, 0),
    "one trial": lambda: told(PLAIN, lambda x, n: x, 1),
    "only failures": lambda: told(PLAIN, broken, 4),
    "only NaN": lambda: told(PLAIN, lambda x, n: math.nan, 3),
    "equal scores": lambda: told({"x": hpo.Float(0, 1)}, lambda x: 0.0, 4),
    "only constants": lambda: told({"x": [1]}, lambda x: 1.0, 1),
    "only categories": lambda: told({"a": ["p", "q", None], "b": [True, False]}, lambda a, b: (a == "q") + 2 * b, 6),
    "conditional": lambda: told(CONDITIONAL, lambda optimizer, momentum=0.3, beta=1: momentum * beta, 10),
    "penalties": lambda: told(PLAIN, lambda x, n: 1e50 if x > 0.8 else (x - 0.3) ** 2, 10, "minimize"),
    "classic": lambda: told({"x": hpo.Float(0, 1)}, lambda x: (x - 0.3) ** 2, 3, "minimize", strategy="classic"),
    "two metrics": lambda: told(
        PLAIN,
        lambda x, n: {"gain": x * math.log(n + 1), "cost": n + x, "size": n},
        10,
        {"gain": "maximize", "cost": "minimize"},
        limits="size <= 30",
    ),
    "nasty text": lambda: told(
        {NASTY[1]: NASTY, NASTY[2]: hpo.Float(0, 1)},
        lambda **p: broken() if p[NASTY[1]] == NASTY[3] else {"$a^$": p[NASTY[2]]},
        10,
        {"$a^$": "maximize"},
        strategy="grid",
    ),
    "staged": staged,
    "narrowed": narrowed,
    "edited": edited,
    "three metrics": three_metrics,
    "long names": long_names,
    "running": running,
    "odd values": lambda: told(
        {"momentum": hpo.Float(0.9, 0.9999, logit=True), "sizes": [(8,), (8, 8)], "fixed": [None]},
        lambda momentum, sizes, fixed: {"score": momentum * len(sizes), "note": "text", "more": {"a": [1]}},
        6,
        strategy="sobol",
    ),
}


@pytest.fixture(scope="session")
def studies():
    """Each of STUDIES by its name, made once."""
    return functools.cache(lambda name: STUDIES[name]())


@pytest.fixture(params=STUDIES)
def any_study(request, studies):
    return studies(request.param)


@pytest.fixture
def search():
    return told


@pytest.fixture
def nasty():
    return NASTY
