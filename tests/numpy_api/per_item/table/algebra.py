"""Products, diagonals and norms."""

import numpy as np

import ragged
from tests.numpy_api.per_item.entries import INT64, Call, Entry, per_item, rows, shared
from tests.support import FLOAT16, FLOAT32

OTHERS = rows(3, own_lengths=True)


def product(call, *operands, on_item=None, **options):
    """With more than two operands, the order of the contractions decides whether 0 * NaN arises."""
    specials = (np.nan,) if len(operands) < 3 else ()
    return Entry(call, on_item, operands=operands, specials=specials, scale=64, **options)


def einsum(subscripts, *operands):
    def on_item(*items):
        return np.einsum(subscripts.replace("b", ""), *items)

    return product(lambda *arrays: np.einsum(subscripts, *arrays), *operands, on_item=on_item)


def pairs(a, b):
    return a[..., None] - b[..., None, :]


def of_pairs(function, **options):
    def call(a, b):
        return function(pairs(a, b), **options)

    return Entry(call, operands=(rows(), rows(own_lengths=True)), scale=64)


def norm(ord):
    empty = np.inf if ord is not None and ord < 0 else 0
    dtypes = (FLOAT32, INT64, FLOAT16) if ord in (None, 1) else (FLOAT32,)
    return Entry(Call(np.linalg.norm, ord, axis=1), operands=(rows(2),), empty=empty, dtypes=dtypes)


def matrix_norm(ord):
    def on_item(a):
        sums = abs(a).sum(int(np.isinf(ord)))
        return sums.max(initial=0) if ord > 0 else sums.min(initial=np.inf)

    call = Call(np.linalg.matrix_norm, ord=ord)
    return Entry(call, on_item, operands=(rows(2),), dtypes=(FLOAT32,))


TABLE = {
    "einsum of scores": einsum("bld,bmd->blm", rows(3), OTHERS),
    "einsum over rows": einsum("bld,ble->bed", rows(3), rows(2)),
    "einsum of three": einsum("bld,bmd,de->ble", rows(3), OTHERS, shared(3, 2)),
    "vecdot": product(Call(np.vecdot, axis=1), rows(3), rows(3)),
    "linalg.vecdot": product(Call(np.linalg.vecdot), rows(3), shared(3)),
    "matvec": product(ragged.matvec, rows(3), per_item(3), on_item=np.matmul),
    "vecmat": product(ragged.vecmat, rows(), rows(3), on_item=np.matmul),
    "tensordot": product(Call(np.tensordot), rows(2, 3), shared(2, 3, 2)),
    "tensordot of items": product(Call(np.tensordot), rows(3), rows(3)),
    "dot of vectors": product(Call(np.dot), rows(), rows()),
    "dot by a matrix": product(lambda x, w: x.dot(w), rows(3), shared(3, 2)),
    "inner": product(Call(np.inner), rows(3), OTHERS),
    "inner, dense first": product(lambda x, w: np.inner(w, x), rows(3), shared(2, 3)),
    "vdot": product(Call(np.vdot), rows(3), rows(3), flat=True),
    "multi_dot": product(lambda *a: np.linalg.multi_dot(a), rows(), rows(3), shared(3, 2)),
    "outer": Entry(Call(np.outer), operands=(rows(2), rows(own_lengths=True))),
    "linalg.outer": Entry(Call(np.linalg.outer), operands=(rows(), shared(2))),
    "subtract.outer": Entry(np.subtract.outer, operands=(rows(2), rows(own_lengths=True))),
    "kron": Entry(Call(np.kron), operands=(rows(2), OTHERS)),
    "kron by a vector": Entry(Call(np.kron), operands=(rows(2), shared(3))),
    "cross": product(Call(np.cross), rows(3), rows(3)),
    "linalg.cross": product(Call(np.linalg.cross), rows(3), shared(3)),
    "diagonal": of_pairs(np.diagonal, offset=1, axis1=-1, axis2=-2),
    "diagonal of features": Entry(Call(np.linalg.diagonal, offset=-1), operands=(rows(3, 2),)),
    "diagonal of rows": Entry(Call(np.linalg.diagonal, offset=1), operands=(rows(3),)),
    "trace": of_pairs(np.linalg.trace),
    "diag": Entry(Call(np.diag, -1)),
    "diag of a matrix": Entry(Call(np.diag), operands=(rows(3),)),
    **{f"matrix_power {n}": product(
        lambda a, n=n: np.linalg.matrix_power(pairs(a, a) / 8, n), rows(), dtypes=(FLOAT32,)
    ) for n in (0, 3)},
    **{f"norm {ord}": norm(ord) for ord in (None, 0, 1, 3, 0.5, -1, np.inf, -np.inf)},
    "vector_norm": Entry(Call(np.linalg.vector_norm, axis=(1, 2)), operands=(rows(2),)),
    "matrix_norm": of_pairs(np.linalg.matrix_norm, keepdims=True),
    **{f"matrix_norm {ord}": matrix_norm(ord) for ord in (1, -1, np.inf, -np.inf)},
}  # fmt: skip
