"""Padding, rolling, repeating, editing, joining, choosing and writing."""

import itertools

import numpy as np

import ragged
from tests.numpy_api.per_item.entries import BOOL, INT64, UINT8, Call, Entry, per_item, rows, shared

MATRICES, PAIR = (rows(3),), (rows(), rows(own_lengths=True))
COUNTS = rows(dtype=INT64, prepare=abs)
# Indices with repeats, of which some count from the end.
INDICES = rows(dtype=INT64, prepare=lambda a: a % max(2 * len(a), 1) - len(a))


def shifted(a, by, fill=0):
    places = np.arange(len(a)) - by
    result = np.full_like(a, fill)
    is_inside = (places >= 0) & (places < len(a))
    result[is_inside] = a[places[is_inside]]
    return result


def chosen(a, n):
    places = np.array(list(itertools.combinations(range(len(a)), n)), int).reshape(-1, n)
    return tuple(a[places.T])


def padded(mode):
    """Empty items get no margins, which only a constant could give them."""
    return Entry(
        lambda x: np.pad(x, {1: (2 * (x.lengths > 0), 9 * (x.lengths > 0))}, mode),
        lambda a: np.pad(a, (2, 9), mode) if len(a) else a,
    )


def written(write):
    def call(x, *operands, **options):
        write(x := x.copy(), *operands, **options)
        return x

    return call


def flat(write):
    return lambda *operands: written(write)(*operands).ravel()


TABLE = {
    "pad": Entry(Call(np.pad, (1, 2), constant_values=(3, 4)), operands=MATRICES),
    **{f"pad, {mode}": padded(mode) for mode in ("edge", "reflect", "symmetric", "wrap")},
    "roll": Entry(Call(np.roll, (-3, 1), axis=(1, 2)), operands=MATRICES),
    "roll each item": Entry(Call(np.roll, axis=1), operands=(rows(), per_item(1, dtype=INT64))),
    "roll all": Entry(lambda x: np.roll(x, 4).ravel(), operands=MATRICES, flat=True),
    "shift": Entry(
        lambda x: ragged.shift(x, 2, fill=1),
        lambda a: shifted(a, 2, 1),
        dtypes=(INT64, BOOL, UINT8),
    ),
    "shift each item": Entry(ragged.shift, shifted, operands=(rows(3), per_item(dtype=INT64))),
    "repeat": Entry(Call(np.repeat, 3, axis=1), operands=MATRICES),
    "repeat features": Entry(Call(np.repeat, [2, 0, 1], axis=2), operands=MATRICES),
    "repeat each item": Entry(
        Call(np.repeat, axis=1), operands=(rows(), per_item(1, dtype=INT64, prepare=abs))
    ),
    "repeat each entry": Entry(Call(np.repeat, axis=1), operands=(rows(3), COUNTS)),
    "repeat all": Entry(Call(np.repeat), operands=(rows(), COUNTS), flat=True),
    "tile": Entry(Call(np.tile, (3, 2)), operands=MATRICES),
    "resize": Entry(Call(np.resize, (9, 5)), flat=True),
    "append": Entry(Call(np.append, axis=1), operands=PAIR),
    "append to all": Entry(Call(np.append, axis=1), operands=(rows(3), shared(2, 3))),
    "insert": Entry(
        lambda x, y, at: np.insert(x, at, y, 1),
        lambda a, b, at: np.insert(a, at, b),
        operands=(rows(), rows(), INDICES),
    ),
    "insert rows": Entry(Call(np.insert, [0], [[1, 2, 3], [4, 5, 6]], axis=1), operands=MATRICES),
    "insert at a slice": Entry(Call(np.insert, np.s_[1::2], 7, axis=1)),
    "insert features": Entry(Call(np.insert, [3, -2], [8, 9], axis=2), operands=MATRICES),
    "delete": Entry(Call(np.delete, axis=1), operands=(rows(3), INDICES)),
    "delete a slice": Entry(Call(np.delete, np.s_[-2::-3], axis=1)),
    "delete by a mask": Entry(Call(np.delete, axis=1), operands=(rows(), rows(dtype=BOOL))),
    "compress": Entry(Call(np.compress, axis=1), operands=(rows(), rows(3))),
    "extract": Entry(Call(np.extract), operands=(rows(3), rows(3)), flat=True),
    **{
        f"trim_zeros, {trim}": Entry(lambda x, trim=trim: np.trim_zeros(x * (x > 0), trim))
        for trim in ("fb", "f", "b")
    },
    **{
        f"combinations of {n}": Entry(
            lambda x, n=n: ragged.combinations(x, n),
            lambda a, n=n: chosen(a, n),
            operands=(rows(2),),
        )
        for n in (1, 2, 3)
    },
    "hstack": Entry(lambda x, y: np.hstack([x, y]), operands=PAIR),
    "column_stack": Entry(lambda x, y: np.column_stack([x, y]), np.append, operands=PAIR),
    "vstack": Entry(
        lambda x: np.vstack([x, x]).values,
        operands=MATRICES,
        on_item=lambda a: np.vstack([a, a]),
        flat=True,
    ),
    "dstack": Entry(lambda x: np.dstack([x, -x]), lambda a: np.stack([a, -a], -1)),
    "array_split": Entry(Call(np.array_split, 3, axis=1)),
    "hsplit": Entry(Call(np.hsplit, [1, 4])),
    "dsplit": Entry(Call(np.dsplit, 3), lambda a: np.hsplit(a, 3), operands=MATRICES),
    "atleast_3d": Entry(Call(np.atleast_3d), lambda a: a[:, None]),
    "fliplr": Entry(Call(np.fliplr), np.flipud),
    **{
        f"rot90, {k}": Entry(Call(np.rot90, k, (1, 2)), Call(np.rot90, k), operands=MATRICES)
        for k in range(4)
    },
    "rollaxis": Entry(Call(np.rollaxis, -1, -2), operands=MATRICES),
    "tril": Entry(Call(np.tril, -1), operands=MATRICES),
    "triu": Entry(lambda x, y: np.triu(x[..., None] + y[..., None, :], 1), operands=PAIR),
    "select": Entry(lambda x, y: np.select([x > 1, x < 0], [y, 7], -1), operands=(rows(), rows())),
    **{
        f"choose, {mode}": Entry(
            lambda x, y, at, mode=mode: np.choose(
                at % 3 if mode == "raise" else at, [x, y, 7], mode=mode
            ),
            operands=(rows(), per_item(1), rows(dtype=INT64)),
        )
        for mode in ("raise", "wrap", "clip")
    },
    "copyto": Entry(
        lambda x, y, mask: written(np.copyto)(x, y, where=mask),
        operands=(rows(), per_item(1), rows(dtype=BOOL)),
    ),
    "put_along_axis": Entry(
        Call(written(np.put_along_axis), axis=1), operands=(rows(), INDICES, rows())
    ),
    "put": Entry(lambda x: flat(np.put)(x, [9, -1, 9, 99][: x.size], [7, 8, 9], "wrap"), flat=True),
    "place": Entry(flat(np.place), operands=(rows(), rows(dtype=BOOL), shared(3)), flat=True),
    "putmask": Entry(flat(np.putmask), operands=(rows(), rows(dtype=BOOL), shared(3)), flat=True),
    "fill_diagonal": Entry(lambda x: written(np.fill_diagonal)(x, 9), operands=MATRICES),
}
