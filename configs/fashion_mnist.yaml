# Tunes seven parameters of the CNN on half of Fashion-MNIST, which torchvision downloads on first use.
objective: hpo.training.mnist:objective
options: {dataset: FashionMNIST, root: data, download: true}
direction: maximize
space:
  lr: {low: 1e-4, high: 0.3, log: true}
  momentum: {low: 0.5, high: 0.98}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  batch_size: [64, 128, 256, 512]
  hidden: {low: 32, high: 256, type: int, log: true}
  dropout: {low: 0, high: 0.5}
  schedule: [constant, cosine]
epochs: 20
total_epochs: 300                          # as many as 15 full runs
pause: true
seed: 12345
path: runs/fashion_mnist
