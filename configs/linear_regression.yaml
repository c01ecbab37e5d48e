# Tunes mini-batch gradient descent for linear regression.
objective: hpo.training.linear:objective
options:
  data: diabetes                           # scikit-learn's, or a CSV file with a header and the target last
  stop: {patience: 10, loss_change: 1e-3}  # also: updates, gradient, gradient_change, gap
direction: minimize                        # its score is half the mean squared error on held-out rows
space:
  lr: {low: 1e-4, high: 1, log: true}
  momentum: {low: 0, high: 0.95}
  batch_size: [1, 8, 32, 128, 512]         # from one example to the whole training set
trials: 30
epochs: 40
pause: true
seed: 12345
path: runs/linear_regression
