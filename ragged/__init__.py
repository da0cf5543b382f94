"""A NumPy-like ragged array with its own CUDA and CPU kernels."""

__version__ = "0.1.0"
