"""A trial sees the same in a worker as in the script's own process."""

import json
import logging
import sys

import pytest

import hpo

SCRIPT = """
    import functools, json, logging, multiprocessing, sys, warnings
    import numpy as np, torch, hpo

    class Tiny(torch.nn.Linear):
        @functools.cached_property
        def size(self):
            return self.weight.numel()

    class Squares(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, i):
            return square(i)

    @functools.cache
    def square(i):
        return square(i - 1) + 2 * i - 1 if i else 0

    def objective(n, trial):
        backends, model = torch.backends, Tiny(2, 3)
        torch.save(model, trial.dir / "model.pt")
        logging.getLogger("mine").debug("trial %s", n)
        seen = [sys.argv, model.weight.dtype, model.size, torch.get_float32_matmul_precision(), np.geterr()]
        seen += [torch.backends.cudnn.benchmark, backends.cudnn.conv.fp32_precision, backends.cuda.flash_sdp_enabled()]
        seen += [torch.are_deterministic_algorithms_enabled(), multiprocessing.get_start_method()]
        try:
            warnings.warn("old", torch.jit.TracerWarning)
        except Warning as error:
            seen.append(error)
        if trial.epochs:
            seen += torch.utils.data.DataLoader(Squares(), batch_size=3, num_workers=1)
        (trial.dir / "seen.json").write_text(json.dumps(list(map(str, seen))))
        return n

    if __name__ == "__main__":
        multiprocessing.set_start_method(sys.argv[1])
        logging.basicConfig(filename="all.log", format="%(name)s: %(message)s")
        logging.getLogger("mine").setLevel("DEBUG")
        warnings.simplefilter("error", torch.jit.TracerWarning)
        np.seterr(over="raise")
        torch.set_default_dtype(torch.float64)
        torch.set_float32_matmul_precision("medium")
        torch._C._set_deterministic_algorithms(True)  # the public one takes seconds, as it loads the compiler
        torch.backends.cudnn.benchmark, torch.backends.cudnn.conv.fp32_precision = True, "ieee"
        torch.backends.cuda.enable_flash_sdp(False)
        for workers in (None, 1):  # only the worker starts a loader, which is slow
            settings = dict(direction="minimize", trials=1, strategy="grid", epochs=workers, repeats=0, progress=False)
            folder = hpo.tune(objective, {"n": [7]}, workers=workers, **settings).best.dir
            assert type(torch.load(folder / "model.pt", weights_only=False)) is Tiny
            print((folder / "seen.json").read_text())
"""


def test_the_scripts_settings_classes_and_helpers_reach_a_worker_and_its_loaders(script, tmp_path):
    output, errors = script(SCRIPT, "spawn").communicate()
    assert output.count("\n") == 2, errors
    here, in_worker = map(json.loads, output.splitlines())
    assert in_worker == [*here, "tensor([0, 1, 4])"]
    assert here[:4] == ["['script.py', 'spawn']", "torch.float64", "6", "medium"] and here[-1] == "old"
    assert (tmp_path / "all.log").read_text() == "mine: trial 7\n" * 2


def test_a_scripts_function_can_be_sent_on_under_forkserver_with_no_main_guard(script):
    output, errors = script("""
        import multiprocessing, hpo
        OFFSET = 10
        def helper(n):
            return n + OFFSET
        def objective(n):
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                return pool.apply(helper, [n])
        print(hpo.tune(objective, {"n": [1]}, direction="minimize", trials=1, strategy="grid", workers=1,
                       progress=False).best.score)
    """).communicate()
    assert output == "11.0\n", errors


@pytest.mark.parametrize("settings", [{"workers": 1}, {"workers": 1, "ranks": 1}], ids=str)
def test_the_terminals_log_goes_to_the_trials_and_other_handlers_get_their_records(settings, caplog, monkeypatch):
    def objective(n):
        logging.getLogger("mine").info("loss %d", n, extra={"unpicklable": sys.stdin})
        logging.getLogger("mine").debug("too fine")
        return "torch" in sys.modules

    console = logging.StreamHandler(sys.stderr)
    console.setFormatter(logging.Formatter("<%(message)s>"))
    monkeypatch.setattr(logging.getLogger("mine"), "handlers", [console])
    caplog.set_level("INFO", "mine")
    best = hpo.tune(objective, {"n": [3]}, direction="minimize", trials=1, strategy="grid", **settings).best
    assert (best.dir / "output.log").read_text() == "<loss 3>\n" and caplog.messages == ["loss 3"]
    assert not best.score  # torch's settings wait until a trial needs it


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once before Python 3.14")
def test_annotations_may_name_what_only_a_type_checker_imports(script):
    output, errors = script("""
        import dataclasses, hpo
        @dataclasses.dataclass
        class Holder:
            value: Missing
        def length(n: Missing) -> Missing:
            return 1
        def objective(n: Missing, trial: Missing) -> Missing:
            yield Holder(n).value
        for workers in (None, 1):
            print(hpo.tune(objective, {"n": [1]}, direction="minimize", trials=1, strategy="grid", epochs=length,
                           workers=workers, progress=False).best.score)
    """).communicate()
    assert output == "1.0\n1.0\n", errors
