import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import hpo
from hpo.cli.commands import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run(config, *overrides):
    result = CliRunner().invoke(app, ["run", str(config), "path=study", *overrides])
    assert result.exit_code == 0, result.output
    return hpo.load("study")


@pytest.mark.parametrize(
    "page", ["README.md", "docs/guide.md", "docs/checkpoints.md", "docs/workers.md", "docs/steering.md"]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(block, scope)
    assert scope["study"].trials[scope["study"].best.number].state == "finished"


def test_the_config_for_any_program_tunes_an_argparse_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("""if True:
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--amp", action="store_true")
        for option, kind in {"--lr": float, "--epochs": int, "--seed": int, "--out": str}.items():
            parser.add_argument(option, type=kind, required=True)
        args = parser.parse_args()
        for epoch in range(1, args.epochs + 1):
            print(f"val_acc={epoch + args.amp + args.lr}")
    """)
    Path("config.yaml").write_text(blocks("docs/workers.md", "yaml")[1])
    best = run("config.yaml").best
    assert best.score == 3 + best.params["amp"] + best.params["lr"]


def test_the_config_for_ray_asks_for_each_workers_share(monkeypatch):
    from ruamel.yaml import YAML

    from hpo.execution.executors import cluster

    node = {"Alive": True, "Resources": {"CPU": 16, "GPU": 3}}
    monkeypatch.setattr(cluster.ray, "is_initialized", lambda: True)
    monkeypatch.setattr(cluster.ray, "nodes", lambda: [node])
    with cluster.connected(YAML(typ="safe").load(blocks("docs/workers.md", "yaml")[0])["ray"], None) as launches:
        assert [launch.args for launch in launches] == [(4, 1)] * 3


def test_the_perceptron_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = np.arange(10_000, dtype=np.uint8) % 10
    for part in ("train", "t10k"):
        Path(f"{part}-labels-idx1-ubyte").write_bytes(bytes(8) + labels.tobytes())
        Path(f"{part}-images-idx3-ubyte").write_bytes(bytes(16) + (255 * np.eye(784, dtype=np.uint8))[labels].tobytes())
    overrides = [f"options.data={tmp_path}", "trials=1", "epochs=2", "repeats=0", "space.learning_rate=[0.01]"]
    study = run(ROOT / "examples/mlp.yaml", *overrides)
    assert study.best.score == 100 and (study.best.dir / "test.json").exists()


def test_the_reference_has_every_argument():
    text = (ROOT / "docs/reference.md").read_text()
    assert [name for name in inspect.signature(hpo.tune).parameters if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
