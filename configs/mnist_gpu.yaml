# A wide search of the MNIST job for a GPU, with many trials trained at once. docs/gpu.md explains it.
objective: hpo.training.mnist:objective
options:
  batch_size: 512
  device: auto
direction: maximize
space:                                     # trials that differ only in these can share a stack
  lr: {low: 1e-3, high: 0.3, log: true}
  momentum: {low: 0.5, high: 0.97}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
trials: 64
epochs: 20
min_epochs: 3                              # here an epoch takes less time than choosing a trial does
fuse: true                                 # measure how many to stack, or give the number
pause: true
seed: 12345
path: runs/mnist_gpu
