import numpy as np
import pytest

import hpo
from hpo.analysis.failures import cause, failure_groups
from hpo.study import findings

FRAMES = 'Traceback (most recent call last):\n  File "train.py", line 3, in f\n    step()\n'
SPACE = {"lr": hpo.Float(1e-4, 1, log=True), "batch": [32, 64, 512], "kind": ["a", "b"], "idle": hpo.Float(0, 1)}


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (FRAMES + "RuntimeError: CUDA error: assert\nCompile with DSA.\n", "RuntimeError: CUDA error: assert"),
        (
            FRAMES + "KeyError: 1\n\nDuring handling:\n\n" + FRAMES + "torch.OutOfMemoryError: no",
            "torch.OutOfMemoryError: no",
        ),
        (FRAMES + "data.Corrupt: row 3\nof many", "data.Corrupt: row 3"),
        ("The command was killed. It ended:\nepoch 3 loss 0.2", "The command was killed. It ended:"),
        (" ", "No reason was given."),
    ],
)
def test_the_cause_is_the_line_that_names_it(error, expected):
    assert cause(error) == expected


def test_failures_are_grouped_by_cause_with_the_settings_that_they_share(search):
    def objective(lr, batch, kind, idle):
        if batch == 512 and kind == "b":
            raise RuntimeError(f"out of memory. Tried to allocate {idle:.2f} {'MiB' if idle < 0.5 else 'GiB'}")
        return float("nan") if lr > 0.4 else lr

    study = search(SPACE, objective, 64, strategy="sobol")
    memory, diverged = failure_groups(findings(study))
    assert {(each.name, each.relation, each.value) for each in memory.shared} == {
        ("batch", "=", 512),
        ("kind", "=", "b"),
    }
    assert [(each.name, each.relation) for each in diverged.shared] == [("lr", "≥")] and diverged.shared[0].value > 0.4
    assert memory.others_alike == 0 and len(memory.trials + diverged.trials) == sum(
        t.state == "failed" for t in study.trials
    )


def test_failures_by_chance_are_seldom_blamed_on_a_setting(search):
    rng = np.random.default_rng(0)

    def flaky(**params):
        if rng.random() < 0.15:
            raise RuntimeError("lost")
        return 1.0

    groups = [
        group for _ in range(20) for group in failure_groups(findings(search(SPACE, flaky, 30, strategy="random")))
    ]
    assert len(groups) > 15 and sum(bool(group.shared) for group in groups) <= 3
