"""NumPy's `linalg`, without the factorisations. Each function takes ragged or dense arrays."""

from ragged._numpy import unsupported as _unsupported
from ragged._numpy.algebra.norms import matrix_norm, norm, vector_norm
from ragged._numpy.algebra.products import multi_dot, tensordot, vecdot
from ragged._numpy.algebra.standard import cross, diagonal, matrix_power, outer, trace
from ragged._numpy.manipulation.rearranging import matrix_transpose
from ragged._numpy.math.matmul import matmul

__all__ = [
    "cross", "diagonal", "matmul", "matrix_norm", "matrix_power", "matrix_transpose", "multi_dot",
    "norm", "outer", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


def __getattr__(name: str) -> object:
    _unsupported.refuse_name(__name__, name)
