# The tutorial's recipe: 2 random learning rates, then 10 from a GP on the raw values, each trained in full.
objective: hpo.training.mnist:objective
options: {batch_size: 512}
direction: maximize
space:
  lr: {low: 1e-6, high: 0.2, log: true}
strategy: classic
trials: 12
initial: 2
classic: {steps: 100, rate: 0.05, candidates: 1000, xi: 0.03, final_epsilon: 0.08}
epochs: 20
seed: 12345
path: runs/mnist_classic
