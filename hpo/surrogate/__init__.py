"""The Gaussian process, score warping and acquisition functions. This package knows only arrays."""
