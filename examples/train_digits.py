"""An ordinary training script, which knows nothing of hpo. digits.yaml tunes it as it is."""

import argparse

import torch
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser()
parser.add_argument("--optimizer", choices=["sgd", "adam"], default="sgd")
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--momentum", type=float, default=0.0)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", default=".")
args = parser.parse_args()

torch.manual_seed(args.seed)
images, labels = load_digits(return_X_y=True)
x, y = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
held_out = torch.arange(len(y)) % 4 == 0
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
if args.optimizer == "sgd":
    optimizer = torch.optim.SGD(model.parameters(), args.lr, args.momentum)
else:
    optimizer = torch.optim.Adam(model.parameters(), args.lr)

for epoch in range(args.epochs):
    rows = torch.nonzero(~held_out).flatten()
    for batch in rows[torch.randperm(len(rows))].split(32):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    accuracy = (model(x[held_out]).argmax(1) == y[held_out]).float().mean()
    print(f"epoch {epoch + 1} val_acc={accuracy:.4f}")
torch.save(model.state_dict(), f"{args.out}/model.pt")
