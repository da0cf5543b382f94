"""The CPU kernels, in Numba with explicit vectors. `api.py` exports them."""
