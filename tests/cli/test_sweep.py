"""`hpo import`, and the recipes of docs/commands.md."""

import json
import math
import re
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import hpo
from hpo.cli.commands import app
from hpo.cli.config import Config
from hpo.problem.space import Space

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hpo.cli.commands._draw", lambda study: None)


def invoke(*arguments):
    return CliRunner().invoke(app, list(arguments))


def imported(text):
    Path("sweep.yaml").write_text(text, encoding="utf-8")
    result = invoke("import", "sweep.yaml")
    assert result.exit_code == 0, result.output
    Path("tune.yaml").write_text(result.stdout, encoding="utf-8")
    config = Config(Path("tune.yaml"))
    config.arguments()
    assert config.values == yaml.safe_load(result.stdout)
    return config.values, result.stdout


def run(*overrides):
    result = invoke("run", "tune.yaml", "seed=0", "repeats=0", *overrides)
    assert result.exit_code == 0, result.output
    return hpo.load("runs/tune")


def blocks(heading):
    """Of the section with this heading, on whichever page it stands."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in sorted(DOCS.glob("*.md")))
    section = text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("min: 1, max: 8", hpo.Int(1, 8)),
        ("min: 0, max: 1.0", hpo.Float(0, 1)),
        ("min: 1e-4, max: 1", hpo.Float(1e-4, 1)),
        ("distribution: uniform, min: 0, max: 1", hpo.Float(0, 1)),
        ("distribution: int_uniform, min: -2, max: 2", hpo.Int(-2, 2)),
        ("distribution: log_uniform_values, min: 1e-5, max: 1", hpo.Float(1e-5, 1, log=True)),
        ("distribution: inv_log_uniform_values, min: 0.1, max: 2", hpo.Float(0.1, 2, log=True)),
        ("distribution: log_uniform, min: -9, max: 0", hpo.Float(math.exp(-9), 1, log=True)),
        ("distribution: inv_log_uniform, min: 1, max: 3", hpo.Float(math.exp(-3), math.exp(-1), log=True)),
        ("distribution: q_uniform, min: 10, max: 100, q: 8", hpo.Int(8, 96, step=8)),
        ("distribution: q_uniform, min: 0.12, max: 0.3, q: 0.1", hpo.Float(0.1, 0.3, step=0.1)),
        ("distribution: q_log_uniform_values, min: 32, max: 256, q: 8", hpo.Int(32, 256, log=True, step=8)),
        ("distribution: q_log_uniform, min: -2, max: 3", hpo.Int(1, 20, log=True, step=1)),
        ("distribution: normal, mu: 10, sigma: 2", hpo.Float(4, 16)),
        ("distribution: q_normal", hpo.Int(-3, 3, step=1)),
        ("distribution: log_normal, mu: 1", hpo.Float(math.exp(-2), math.exp(4), log=True)),
        ("distribution: beta, a: 2, b: 5", hpo.Float(0, 1)),
        ("value: [64, 32]", hpo.Choice([[64, 32]])),
        ("value: null", hpo.Choice([None])),
        ("values: [a, b, c], probabilities: [0.5, 0, 0.5]", hpo.Choice(["a", "c"])),
        ("values: [yes, 'no', None, '1.0', 'a: b', \"it's\"]", hpo.Choice([True, "no", "None", "1.0", "a: b", "it's"])),
    ],
)
def test_a_parameter_has_its_documented_meaning(given, meant):
    space = Space(imported(f"parameters:\n  x: {{{given}}}")[0]["space"])
    expected = Space({"x": meant})["x"].spec()
    assert space["x"].spec() == {k: pytest.approx(v) if type(v) is float else v for k, v in expected.items()}


def test_the_rest_of_a_sweep_carries_over_or_gets_a_comment():
    values, text = imported("""
        name: "two\\nlines: 1"
        project: cats
        program: train.py
        method: grid
        controller: {type: local}
        metric: {name: val/acc, goal: maximize, target: 0.99}
        early_terminate: {type: hyperband, max_iter: 27, s: 2, eta: 3}
        command: ["${env}", "${interpreter}", "${program}", "${envvar:DATA}", "${args}"]
        parameters:
          optim: {parameters: {lr: {values: [0.1, 0.2]}}}
          depth: {min: 1, max: 3}
    """)
    assert values["command"] == ["python", "train.py", "${envvar:DATA}", "--optim={optim}", "--depth={depth}"]
    assert list(Space(values["space"])) == ["optim.lr", "depth"] and values["env"]["WANDB_PROJECT"] == "cats"
    assert [values[key] for key in ("direction", "strategy", "trials", "epochs", "min_epochs")] == [
        *("maximize", "grid", 6, 27, 3)
    ]
    assert re.findall(values["metric"], "best_val/acc=1 val/acc=2 {'val/acc': 3} wandb: val/acc 4") == ["2", "3"]
    comments = " ".join(re.findall("#.*", text))
    assert all(word in comments for word in ("controller", "target", "eta", "envvar", "wandb.log", "lines: 1"))


@pytest.mark.parametrize(
    "macro",
    ["args", "args_no_boolean_flags", "args_no_equals", "args_no_hyphens", "args_json", "args_override_hydra"],
)
def test_the_program_gets_the_arguments_that_wandbs_agent_would_give(macro, offline):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    Path("train.py").write_text("import json, sys\nprint(json.dumps(sys.argv[1:]))\nprint('score=1')")
    values = {
        "learning-rate": {"value": 1e-05},
        "a.b": {"value": "x y"},
        "amp": {"value": True},
        "no": {"value": False},
    }
    imported(json.dumps({"parameters": values, "command": ["python", "-S", "train.py", f"${{{macro}}}"]}))
    log = (run().best.dir / "output.log").read_text()
    assert json.loads(log.splitlines()[0]) == create_sweep_command_args({"args": values})[macro]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("space: {x: [1]}", "not a sweep file"),
        ("parameters:\n  x: {min: 1}", "line 2: parameters.x: max must be a finite number"),
        ("parameters:\n  x:\n    distribution: loguniform", "line 3: parameters.x: distribution can't be"),
        ("parameters:\n  x: {distribution: log_uniform_values, min: 0, max: 1}", "min must be a number above 0"),
        ("parameters:\n  x: {distribution: log_uniform, min: 1, max: 1024}", "log_uniform_values"),
        ("parameters:\n  x: [1, 2]", "expected value, values, or min and max"),
        ("parameters:\n  x: {value: 1}\nmetric: {name: a, goal: max}", "line 3: metric.goal can't be 'max'"),
    ],
)
def test_a_bad_sweep_gives_its_line_and_no_config(text, words):
    Path("sweep.yaml").write_text(text)
    result = invoke("import", "sweep.yaml")
    assert (result.exit_code, result.stdout) == (2, "") and words in result.stderr


@pytest.mark.parametrize("text", ["method: grid\nparameters:\n  a: {values: [yes, no]}", '{"parameters": {"a": {}}}'])
def test_a_sweep_that_is_run_points_to_import(text):
    Path("sweep.yaml").write_text(text)
    result = invoke("run", "sweep.yaml")
    assert result.exit_code == 2 and "hpo import sweep.yaml" in result.stderr


@pytest.fixture
def offline(tmp_path, monkeypatch):
    settings = {"MODE": "offline", "ERROR_REPORTING": "false", "DISABLE_GIT": "true"}
    settings |= dict.fromkeys(["X_DISABLE_STATS", "X_DISABLE_META", "X_DISABLE_MACHINE_INFO"], "true")
    settings |= dict.fromkeys(["DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"], str(tmp_path))
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", value)


def test_the_recipe_for_wandb_runs(offline):
    script, sweep, _ = blocks("Moving from W&B")
    Path("train.py").write_text(script)
    imported(sweep)
    study = run("trials=2", "space.lr=[1e-5, 0.25]")  # JSON's spelling of the first would be text to W&B
    assert study.best.score == 0.5**18 and len(study.trials) == 2
    for trial in study.trials:
        assert trial.curve[:3] == pytest.approx([(1 - 2 * trial.params["lr"]) ** (2 * epoch) for epoch in (1, 2, 3)])


def test_the_recipe_for_hydra_runs():
    Path("conf").mkdir()
    for file, block in zip(["train.py", "conf/config.yaml", "tune.yaml"], blocks("A Hydra project"), strict=True):
        Path(file).write_text(block)
    study = run("trials=2", "space.optim.lr=[0.25]")
    assert {t.params["optim.clip"]: t.curve[0] for t in study.trials} == {None: 0.25, 0.1: pytest.approx(0.81)}
    assert study.best.score == 0.5**18 and (study.best.dir / ".hydra/config.yaml").exists()


def test_the_config_for_a_metric_file_runs():
    Path("train.py").write_text("""if True:
        import pathlib, sys
        (folder := pathlib.Path(sys.argv[4], "lightning_logs/version_0")).mkdir(parents=True)
        (folder / "metrics.csv").write_text(f"val_loss\\n3\\n2\\n{sys.argv[2]}\\n")
    """)
    Path("tune.yaml").write_text(blocks("Metric files")[0])
    best = run().best
    assert best.score == best.params["lr"]
