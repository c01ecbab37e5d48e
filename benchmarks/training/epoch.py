"""One training epoch of the MNIST job: ours, the tutorial's, and a plain loop over tensors.

    python -m benchmarks.training.epoch ROOT [--device cpu]

ROOT holds MNIST/raw/, for the tutorial's loop.
"""

import argparse
from functools import partial

import torch
from torch.nn import functional as F

from benchmarks.training import tutorial
from benchmarks.training.common import Epoch, race, report, tensor_batches, usual_epoch
from hpo.training import idx, mnist

LR = 0.02


def tutorial_loop(root: str, device: str) -> Epoch:
    model = tutorial.network().to(device)
    optimizer = torch.optim.SGD(model.parameters(), LR, momentum=0.9)
    return partial(tutorial.train_epoch, model, optimizer, tutorial.loaders(root)[0], device)


def plain_loop(device: str) -> Epoch:
    train = idx.load_splits("MNIST", None, 0.5, False, device).train
    x, y = train.fetch(train.rows)
    model = tutorial.network().to(device)
    optimizer = torch.optim.SGD(model.parameters(), LR, momentum=0.9)
    return lambda: usual_epoch(model, optimizer, tensor_batches(x, y, 512), F.cross_entropy)


def ours(device: str, validate: bool) -> Epoch:
    run = mnist.objective.fusion.start(None, lr=LR, epochs=1000, device=device)
    return partial(mnist.objective.fusion.epoch, [run]) if validate else run.trainer.epoch


def compare(root: str, device: str, rounds: int) -> dict:
    contenders = {
        "tutorial": partial(tutorial_loop, root, device),
        "plain": partial(plain_loop, device),
        "ours": partial(ours, device, validate=False),
        "ours_with_validation": partial(ours, device, validate=True),
    }
    results = race(contenders, rounds)
    times = {name: result["median_seconds"] for name, result in results.items()}
    return results | {"speedup": {name: round(times[name] / times["ours"], 1) for name in ("tutorial", "plain")}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    report(compare(**vars(parser.parse_args())))
