"""The head and last block of a pretrained ResNet-18, on 2,000 Fashion-MNIST images."""

import copy
import statistics
from collections.abc import Generator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.jobs.real.common import FRESH_SEEDS, Params, Trace, fashion, hpo_by_epoch, optuna_by_epoch

EPOCHS, TOTAL_EPOCHS = 8, 160
SPACE = {
    "head_lr": {"low": 1e-4, "high": 0.1, "log": True},
    "block_lr": {"low": 1e-5, "high": 0.1, "log": True},
    "weight_decay": {"low": 1e-4, "high": 1.0, "log": True},
    "dropout": {"low": 0.0, "high": 0.6},
    "batch_size": {"low": 32, "high": 256, "log": True, "type": "int"},
}


def prepare(data: Path, scratch: Path) -> None:
    """Runs the frozen layers once, for every search."""
    import timm

    net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    block, net.layer4[1] = net.layer4[1], nn.Identity()
    mean, spread = (torch.tensor(net.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))

    @torch.no_grad()
    def features(part: str, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
        images, labels = map(torch.from_numpy, fashion(data, part, rows))
        return torch.cat([net.forward_features((x[:, None] - mean) / spread) for x in images.split(250)]), labels

    # At 28 pixels the block sees a 1x1 map, so all but the centre of each 3x3 kernel meets only padding.
    x, y = features("train", 5000)
    whole = block(x[:8])
    for conv in (block.conv1, block.conv2):
        conv.weight, conv.padding = nn.Parameter(conv.weight[:, :, 1:2, 1:2].clone()), (0, 0)
    torch.testing.assert_close(block(x[:8]), whole, atol=1e-4, rtol=1e-4)
    body = nn.Sequential(block.conv1, block.bn1, nn.ReLU(), block.conv2, block.bn2)
    cache = {"body": body, "train": (x[:2000], y[:2000]), "validation": (x[2000:], y[2000:])}
    torch.save(cache | {"test": features("t10k", 10_000)}, scratch / "features.pt")


class Job:
    def __init__(self, data: Path, scratch: Path) -> None:
        self._cache = torch.load(scratch / "features.pt", weights_only=False)

    def train(
        self,
        head_lr: float,
        block_lr: float,
        weight_decay: float,
        dropout: float,
        batch_size: int,
        seed: int,
        score_on: str = "validation",
    ) -> Generator[float, None, None]:
        torch.manual_seed(seed)
        body = copy.deepcopy(self._cache["body"])
        head = nn.Sequential(nn.ReLU(), nn.Flatten(), nn.Dropout(dropout), nn.Linear(512, 10))
        both = nn.ModuleList([body, head])
        groups = [{"params": body.parameters(), "lr": block_lr}, {"params": head.parameters(), "lr": head_lr}]
        optimizer = torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True)
        (x, y), (held_x, held_y) = self._cache["train"], self._cache[score_on]
        for _ in range(EPOCHS):
            both.train()
            for rows in torch.randperm(len(y)).split(batch_size):
                optimizer.zero_grad()
                nn.functional.cross_entropy(head(x[rows] + body(x[rows])), y[rows]).backward()
                optimizer.step()
            both.eval()
            with torch.no_grad():
                right = head(held_x + body(held_x)).argmax(1) == held_y
            yield 100 * int(right.sum()) / len(right)

    def hpo(self, seed: int, trace: Trace) -> Params:
        def objective(trial: Any, **params: Any) -> Generator[float, None, None]:
            yield from self.train(**params, seed=trial.seed)

        return hpo_by_epoch(objective, SPACE, trace, epochs=EPOCHS, total_epochs=TOTAL_EPOCHS, seed=seed)

    def optuna(self, seed: int, trace: Trace) -> Params:
        return optuna_by_epoch(self.train, SPACE, trace, TOTAL_EPOCHS, seed)

    def test(self, params: Params) -> float:
        return statistics.mean(list(self.train(**params, seed=seed, score_on="test"))[-1] for seed in FRESH_SEEDS)
