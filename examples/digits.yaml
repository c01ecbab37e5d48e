# Tunes train_digits.py, unchanged, by what it prints: hpo run examples/digits.yaml
command: [python, train_digits.py, --optimizer, "{optimizer}", --lr, "{lr}", --momentum, "{momentum}",
          --epochs, 27, --seed, "{seed}", --out, "{trial_dir}"]
metric: 'val_acc=([-+.\w]+)'
direction: maximize
space:
  optimizer: [sgd, adam]
  lr: {low: 1e-4, high: 1, log: true}
  momentum: {low: 0, high: 0.99, when: {optimizer: sgd}}   # for adam, --momentum is dropped
epochs: 27
trials: 15
seed: 0
path: runs/digits
