"""Trains a one-layer perceptron on Fashion-MNIST. An ordinary script, which knows nothing of any tuner."""

import argparse
import json
import logging
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="the folder of IDX files")
parser.add_argument("--learning-rate", type=float, default=1e-3)
parser.add_argument("--l2", type=float, default=1e-4)
parser.add_argument("--hidden", type=int, default=64)
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--activation", choices=["relu", "tanh"], default="relu")
parser.add_argument("--standardize", action="store_true")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--output-dir", type=Path, default=Path("output"))
args = parser.parse_args()
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")


def load(part: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    images = np.fromfile(args.data / f"{part}-images-idx3-ubyte", np.uint8, rows * 784, offset=16)
    labels = np.fromfile(args.data / f"{part}-labels-idx1-ubyte", np.uint8, rows, offset=8)
    return images.reshape(rows, 784) / np.float32(255), labels


x, y = load("train", 7000)
mean, spread = (x[:4000].mean(0), x[:4000].std(0) + 0.01) if args.standardize else (0, 1)
x = (x - mean) / spread
model = MLPClassifier(
    [args.hidden],
    activation=args.activation,
    alpha=args.l2,
    batch_size=args.batch_size,
    learning_rate_init=args.learning_rate,
    random_state=np.random.RandomState(args.seed),
)
for epoch in range(1, args.epochs + 1):
    model.partial_fit(x[:4000], y[:4000], classes=range(10))
    accuracy = model.score(x[4000:], y[4000:])
    logging.info("Epoch %d/%d, loss: %.4f, val accuracy: %.2f%%", epoch, args.epochs, model.loss_, 100 * accuracy)

x, y = load("t10k", 10_000)
args.output_dir.mkdir(parents=True, exist_ok=True)
(args.output_dir / "test.json").write_text(json.dumps({"accuracy": 100 * model.score((x - mean) / spread, y)}))
