"""A simulated GPU under unmodified CuPy. docs/internals/simulator.md is its manual.

Importing this package changes nothing and compiles nothing; `install` does both.
"""

from .counts import Counts, KernelCounts, measure
from .faults import DeviceFault, allow_unwritten_reads, only_the_ends
from .installation import borrow, install, installed, real_gpu_present
from .ptx import kernel_parameters

__all__ = [
    "Counts",
    "DeviceFault",
    "KernelCounts",
    "allow_unwritten_reads",
    "borrow",
    "install",
    "installed",
    "kernel_parameters",
    "measure",
    "only_the_ends",
    "real_gpu_present",
]
