"""What is copied must read back, in the real reader, as the very values."""

import argparse
import json
import shlex
import subprocess
import sys

import pytest
import yaml
from ruamel.yaml import YAML

import hpo
from hpo.report import snippets
from hpo.study import snapshot

TEXTS = ["adam", "no", "1e5", "null", "a: b # c", 'it\'s "$HOME" `x`', "学习率😀\n\x1b\\", "", "- x", "2024-01-01"]
PARAMS = {"lr": 0.1 + 0.2, "tiny": 1e-05, "big": -2e20, "cap": float("inf"), "n": 2**60, "on": True, "none": None}
PARAMS |= {"sizes": [1, 1e-7], "nested": {"a": "y"}} | {f"text {i}": text for i, text in enumerate(TEXTS)}


def test_python():
    assert eval(snippets.as_python(PARAMS)) == PARAMS


@pytest.mark.parametrize("read", [yaml.safe_load, YAML(typ="safe", pure=True).load])
def test_yaml_of_either_version(read):
    assert read(snippets.as_yaml(PARAMS)) == PARAMS


def test_options_for_argparse():
    params = {"lr": -5e-06, "name": TEXTS[5], "amp": True, "ema": False, "cap": None, "sizes": [-1e-7, 2.0]}
    parser = argparse.ArgumentParser()
    for name, how in {"lr": {"type": float}, "name": {}, "cap": {}, "sizes": {"type": float, "nargs": "+"}}.items():
        parser.add_argument(f"--{name}", **how)
    for name in ("amp", "ema"):
        parser.add_argument(f"--{name}", action="store_true")
    assert vars(parser.parse_args(shlex.split(snippets.as_options(params)))) == params


def test_a_commands_own_line_gives_the_same_arguments_again(tmp_path):
    code = "import json, sys; json.dump(sys.argv[2:], open(sys.argv[1] + '/got.json', 'w')); print('score=1')"
    arguments = [sys.executable, "-c", code, "{trial_dir}", "--rate", "{lr}", "{--name}", "{size}", "seed={seed}"]
    space = {"lr": hpo.Float(-1e-5, -1e-6), "name": [TEXTS[5]]}
    command = hpo.Command(arguments, r"score=(\S+)")
    hpo.tune(command, space, options={"size": 3}, direction="maximize", trials=1, path=tmp_path / "run")
    study = hpo.load(tmp_path / "run")
    subprocess.run(
        snippets.snippets(snapshot(study), study.trials[0])["Command line"], shell=True, cwd=tmp_path, check=True
    )
    first, again = (json.loads((folder / "got.json").read_text()) for folder in (study.best.dir, tmp_path / "rerun-0"))
    assert again == first


def test_a_nested_space_is_copied_as_the_objective_gets_it():
    study = hpo.Study({"model": {"depth": [3], "kind": [dict]}, "lr": [1e-5]}, direction="maximize")
    copies = snippets.snippets(snapshot(study), study.ask())
    assert (
        eval(copies["Python"]) == yaml.safe_load(copies["YAML"]) == {"model": {"depth": 3, "kind": "dict"}, "lr": 1e-5}
    )
    assert copies["Command line"] == "--model.depth=3 --model.kind=dict --lr=1e-05"
