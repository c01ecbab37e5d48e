"""Train on two processes: `torchrun --nproc-per-node 2 torchrun_script.py FOLDER`."""

import sys

import torch
from torch import nn

from hpo.training import fit, process_group


def train(seed, distributed):
    """37 examples in batches of 9: shares of 5 and 4, and a last batch that leaves one process empty."""
    torch.manual_seed(0)
    x, y = torch.randn(37, 5, dtype=torch.float64), torch.randint(3, (37,))
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3)).double()
    model.unused = nn.Parameter(torch.ones(1, dtype=torch.float64))
    settings = {"momentum": 0.9, "weight_decay": 0.01, "batch_size": 9, "epochs": 4}
    result = fit(model, (x, y), lr=0.1, distributed=distributed, **settings)
    return {"weights": model.cpu().state_dict(), "losses": result.losses}


if __name__ == "__main__":
    with process_group() as rank:
        torch.save(train(seed=rank, distributed=True), f"{sys.argv[1]}/{rank}.pt")
