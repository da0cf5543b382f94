"""The array API standard's own names and keywords, and the smaller functions of NumPy."""

import numpy as np

import ragged
from tests.numpy_api.per_item.entries import (
    BOOL,
    FLOAT_ONLY,
    INT64,
    UINT8,
    Call,
    Entry,
    per_item,
    rows,
    shared,
)
from tests.support import FLOAT16, FLOAT32, FLOAT64

MATRICES = (rows(3),)
COMPLEX_TOO = (FLOAT32, INT64, np.complex64)
INFINITIES = (np.nan, np.inf, -np.inf)


def descending_order(a):
    return np.argsort(-a.astype(float), stable=True)


TABLE = {
    **{
        f.__name__: Entry(Call(f), dtypes=COMPLEX_TOO)
        for f in (np.real, np.imag, np.angle, np.isreal, np.iscomplex, np.copy)
    },
    **{
        f.__name__: Entry(Call(f), dtypes=(FLOAT32, INT64, UINT8), specials=INFINITIES)
        for f in (np.isposinf, np.isneginf, np.fix, np.nan_to_num)
    },
    "angle in degrees": Entry(Call(np.angle, deg=True), dtypes=(FLOAT32, np.complex64)),
    "sinc": Entry(Call(np.sinc), dtypes=(*COMPLEX_TOO, FLOAT64), specials=(np.nan, 0.003, 0.07)),
    "around": Entry(Call(np.around, -1)),
    "astype": Entry(Call(np.astype, FLOAT64)),
    "asarray": Entry(Call(ragged.asarray, FLOAT64), Call(np.asarray, FLOAT64)),
    "cumulative_sum": Entry(
        Call(np.cumulative_sum, axis=1, include_initial=True), dtypes=(FLOAT32, INT64, BOOL)
    ),
    "cumulative_prod": Entry(
        Call(np.cumulative_prod, axis=2, include_initial=True), operands=MATRICES
    ),
    "descending": Entry(
        lambda x: (ragged.sort(x, descending=True), ragged.argsort(x, descending=True)),
        lambda a: (a[descending_order(a)], descending_order(a)),
        dtypes=(FLOAT32, INT64, UINT8, FLOAT16),
        specials=INFINITIES,
    ),
    "unstack": Entry(Call(np.unstack, axis=2), operands=MATRICES),
    "permute_dims": Entry(Call(ragged.permute_dims, (0, -1, 1)), np.transpose, operands=MATRICES),
    "reshape": Entry(lambda x: ragged.reshape(x, (len(x), -1)), np.ravel, operands=MATRICES),
    "reshape undoes ravel": Entry(
        lambda x: ragged.reshape(x.mT.ravel(), x.mT.shape), np.transpose, operands=MATRICES
    ),
    "broadcast_arrays": Entry(
        Call(np.broadcast_arrays), operands=(rows(1), per_item(1, 2), shared(2))
    ),
    "linspace": Entry(Call(np.linspace, 4, axis=-1), operands=(rows(), rows()), specials=(np.nan,)),
    "linspace, with its step": Entry(
        Call(np.linspace, 2, 3, False, True, axis=1), dtypes=FLOAT_ONLY, specials=()
    ),
    "linspace of a Dim": Entry(
        lambda x, a, b: ragged.linspace(a, b, x.shape[1], retstep=True),
        lambda x, a, b: np.linspace(a, b, len(x), retstep=True),
        operands=(rows(), per_item(), per_item()),
        dtypes=(FLOAT64, INT64),
    ),
    "eye": Entry(
        lambda x, y: ragged.eye(x.shape[1], y.shape[1], 1),
        lambda a, b: np.eye(len(a), len(b), 1),
        operands=(rows(), rows(own_lengths=True)),
        dtypes=FLOAT_ONLY,
    ),
    "eye, with one Dim": Entry(
        lambda x: ragged.eye(2, x.shape[1], -1, bool),
        lambda a: np.eye(2, len(a), -1, bool),
        dtypes=FLOAT_ONLY,
    ),
    "meshgrid": Entry(Call(np.meshgrid), operands=(rows(), rows(own_lengths=True), shared(2))),
    "meshgrid, sparse": Entry(
        Call(np.meshgrid, sparse=True, indexing="ij"), operands=(rows(), rows(own_lengths=True))
    ),
}
