"""Products and norms."""

import numpy as np

import ragged
from tests.autodiff.calls.arguments import heads_first, scores

CALLS = {
    "matmul": [
        lambda x, table, features: (x @ table.T, x @ features, table @ x.mT, features @ x.mT),
        lambda x, cube: heads_first(x) @ cube[:, None, :4],
        lambda x, cube: heads_first(x) @ cube[:2].mT,
        lambda x, y: heads_first(x).mT @ heads_first(y),
        lambda x, k, v: scores(x, k) @ heads_first(v),
        lambda x, k: heads_first(x).mT @ scores(x, k),
        lambda x, k: scores(x, k) @ scores(x, k).mT,
        lambda cube, table, features: (cube @ table.T, table @ cube.mT, features @ cube.mT),
        lambda features, more: features @ more,
    ],
    "diag": [lambda table, five, row: (np.diag(table, 1), np.diag(five, -1), np.diag(row, 1))],
    "diagonal": [lambda cube, x: (cube.diagonal(1, 0, 2), x.diagonal(-1, 1, 3))],
    "dot": [
        lambda cube, table, number: (
            np.dot(table, cube.mT),
            table.dot(table[0]),
            np.dot(table, number),
        )
    ],
    "cross": [lambda x, features: np.cross(x[..., :3], features[1:])],
    "kron": [lambda row, five: (np.kron(row, row), np.kron(five, five))],
    "matrix_norm": [lambda x: [np.linalg.matrix_norm(x, ord=p) for p in ("fro", 1, -np.inf)]],
    "matrix_power": [lambda cube: np.linalg.matrix_power(cube[:, :4], 3)],
    "matvec": [lambda table, x: ragged.matvec(table, x)],
    "multi_dot": [lambda x, table, five: np.linalg.multi_dot([x[:, :, 0], table.T, five])],
    "vecdot": [lambda x, y, item: (np.vecdot(x, y, axis=1), np.vecdot(x, item))],
    "vecmat": [lambda row, x: ragged.vecmat(row, x[:, :, 0])],
    "einsum": [
        lambda x, k, v: np.einsum("bqhd,bkhd,bkhe->bqhe", x, k, v),
        lambda x, y: (np.einsum("blhd,blhe->bde", x, y), np.einsum("blhd,blhe->de", x, y)),
        lambda cube, table: np.einsum("bij,kj->kb", cube, table),
        lambda cube, table, five: np.einsum("...ij,ij,i", cube, table, five),
        lambda cube: (np.einsum("iji->j", cube), np.einsum("bij,bkj->bik", cube, cube[:1])),
    ],
    "inner": [lambda cube, table: np.inner(cube, table)],
    "norm": [
        lambda table: np.linalg.norm(table),
        lambda row: [np.linalg.norm(row, p, 1) for p in (2, 0.5, 3)],
        lambda table: [np.linalg.norm(table, p, 1) for p in (None, 1, 3, np.inf)],
    ],
    "outer": [lambda five, table: np.outer(five, table)],
    "tensordot": [
        lambda cube, table: (np.tensordot(cube, table), np.tensordot(cube, table, (0, 1)))
    ],
    "trace": [lambda cube: cube.trace()],
    "vector_norm": [
        lambda cube: (
            np.linalg.vector_norm(cube, ord=3)
            if cube.device == "cpu"
            else np.linalg.norm(cube.ravel(), 3)
        )
    ],
    "vdot": [lambda table, cube: np.vdot(table, cube[0])],
}
