"""Reductions, running sums, order, joins and element-wise functions."""

import numpy as np

import ragged
from tests.numpy_api.per_item.entries import BOOL, FLOAT_ONLY, Call, Entry, per_item, rows, shared

MATRICES = (rows(3),)

TABLE = {
    **{
        f.__name__: Entry(Call(f, axis=1))
        for f in (np.sum, np.mean, np.var, np.std, np.any, np.all, np.count_nonzero, np.cumsum)
    },
    "prod": Entry(Call(np.prod, axis=1), dtypes=FLOAT_ONLY),
    "cumprod": Entry(Call(np.cumprod, axis=1), dtypes=FLOAT_ONLY),
    "min": Entry(Call(np.min, axis=1), dtypes=FLOAT_ONLY, empty=np.inf),
    "max": Entry(Call(np.max, axis=(1, 2)), operands=MATRICES, dtypes=FLOAT_ONLY, empty=-np.inf),
    "argmin": Entry(Call(np.argmin, axis=1), empty=-1),
    "argmax": Entry(Call(np.argmax, axis=1), empty=-1),
    "sum of all": Entry(Call(np.sum), flat=True),
    "ravel": Entry(Call(np.ravel), operands=MATRICES, flat=True),
    "diff": Entry(Call(np.diff, 2, axis=1)),
    "flip": Entry(Call(np.flip, axis=1), operands=MATRICES),
    "sort": Entry(Call(np.sort, axis=1)),
    "argsort": Entry(Call(np.argsort, axis=1, stable=True)),
    "topk": Entry(
        lambda x: ragged.topk(x, 3),
        lambda a: (-np.sort(-a)[:3], np.argsort(-a, stable=True)[:3]),
        specials=(np.inf,),
    ),
    "take_along_axis": Entry(
        Call(np.take_along_axis, axis=1), operands=(rows(), rows(prepare=np.argsort))
    ),
    "concatenate": Entry(
        lambda x, y: np.concatenate([x, y], 1),
        lambda a, b: np.concatenate([a, b]),
        operands=(rows(), rows(own_lengths=True)),
    ),
    "stack": Entry(lambda x, y: np.stack([x, y], -1), operands=(rows(), rows())),
    "expand_dims": Entry(Call(np.expand_dims, axis=1)),
    "squeeze": Entry(Call(np.squeeze, axis=2), operands=(rows(1),)),
    "moveaxis": Entry(Call(np.moveaxis, -1, -2), operands=MATRICES),
    "swapaxes": Entry(Call(np.swapaxes, -1, -2), operands=MATRICES),
    "matrix_transpose": Entry(Call(np.matrix_transpose), operands=MATRICES),
    "matmul": Entry(Call(np.matmul), operands=(rows(3), shared(3, 2)), dtypes=FLOAT_ONLY),
    "where": Entry(Call(np.where), operands=(rows(dtype=BOOL), rows(), per_item(1))),
    "clip": Entry(Call(np.clip, -1, 2)),
    "isclose": Entry(Call(np.isclose, atol=0.5), operands=(rows(), rows())),
    "divmod": Entry(Call(np.divmod, 2), specials=(np.nan,)),
    "round": Entry(Call(np.round)),
    "nan_to_num": Entry(Call(np.nan_to_num, posinf=9)),
    "full_like": Entry(Call(np.full_like, 3)),
}
