"""The baseline: the MNIST job as a tutorial writes it, a DataLoader over torchvision's MNIST.

    python benchmarks/training/tutorial.py ROOT [--trials 12] [--epochs 20]

ROOT holds MNIST/raw/. Two choices favour the baseline: its rates are drawn at random, so it pays for no
Gaussian process, and it validates once a trial, not once an epoch.
"""

import argparse
import json
import time

import psutil
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, random_split
from torchvision import datasets, transforms


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 20, 5),
        nn.ReLU(),
        nn.MaxPool2d(3, 3),
        nn.Flatten(),
        nn.Linear(1280, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )


def loaders(root: str) -> tuple[DataLoader, DataLoader]:
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))])
    images = datasets.MNIST(root, transform=transform)
    train, validation, _ = random_split(images, [24_000, 6_000, 30_000], torch.Generator().manual_seed(0))
    return DataLoader(train, batch_size=512, shuffle=True), DataLoader(validation, batch_size=512)


def train_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, loader: DataLoader, device: str) -> None:
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x.to(device)), y.to(device)).backward()
        optimizer.step()


@torch.no_grad()
def accuracy(model: nn.Module, loader: DataLoader, device: str) -> float:
    hits: list[Tensor] = [model(x.to(device)).argmax(1).cpu() == y for x, y in loader]
    return torch.cat(hits).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    train, validation = loaders(args.root)
    trials = []
    for lr in (1e-6 * (0.2 / 1e-6) ** torch.rand(args.trials)).tolist():
        start = time.perf_counter()
        model = network().to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9)
        for _ in range(args.epochs):
            train_epoch(model, optimizer, train, device)
        score = accuracy(model, validation, device)
        trials.append({"lr": lr, "accuracy": score, "seconds": time.perf_counter() - start})
    result = {
        "seconds": time.time() - psutil.Process().create_time(),  # the whole command, imports included
        "epochs": args.epochs,
        "device": device,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "trials": trials,
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
