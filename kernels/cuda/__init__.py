"""The CUDA kernels, none of which waits for the device. `api.py` exports them."""
