"""Making arrays, indexing, reshaping and joining."""

import copy

import numpy as np

import ragged
from ragged import Dim
from tests.autodiff.calls.arguments import LENGTHS, SHAPES, heads_first, ids, ids_of_rows, scores

CALLS = {
    # Making arrays.
    "RaggedArray": [lambda table: ragged.RaggedArray(table, (2, 4, Dim([1, 4])))],
    "array": [
        lambda x: (ragged.array(x), ragged.array([x[3], x[0].mT[:, :2].mT.repeat(2, 2)])),
        lambda table, cube: (ragged.array([table, cube[0, :2, :3]]), ragged.array(cube)),
    ],
    "asarray": [
        lambda x, table: (ragged.asarray(x, copy=True), ragged.asarray([table, table])),
        lambda table: ragged.asarray(ragged.asarray(table, device="cpu"), device=table.device),
    ],
    "linspace": [
        lambda features, more: ragged.linspace(features, more, LENGTHS),
        lambda row: np.linspace(row, 2, 3, retstep=True, axis=-1),
    ],
    "meshgrid": [lambda row, five: np.meshgrid(row, five)],
    "broadcast_arrays": [lambda x, item: np.broadcast_arrays(x, item)],
    "from_dense": [lambda cube: ragged.from_dense(cube.swapaxes(0, 1))],
    "from_lengths": [lambda table: ragged.from_lengths(table, [(2, 2), (1, 1)])],
    "from_offsets": [lambda table: ragged.from_offsets(table, [1, 1, 4])],
    "from_dlpack": [lambda table: ragged.from_dlpack(table, np.array([0, 2, 4]))],
    "from_padded": [
        lambda cube: ragged.from_padded(cube, LENGTHS, side="left"),
        lambda cube: ragged.from_padded(cube, mask=cube[..., 0] > 0),
    ],
    "from_segment_ids": [
        lambda table: ragged.from_segment_ids(table, [3, 0, 3, 1, 0]),
        lambda table: ragged.from_segment_ids(table, [[3, 0], [1, 1], [0, 2], [3, 1], [0, 3]]),
    ],
    "full": [lambda item: ragged.full(SHAPES["x"], item)],
    "full_like": [lambda x, number: ragged.full_like(x, number)],
    "to_padded": [
        lambda x: x.to_padded(7, side="left", multiple_of=3),
        lambda x: x.to_padded(shape=(6, 2, 3, 3), side="left", truncate=True),
        lambda x: x.to_padded(shape=(3, 2, None, None), truncate=True),
    ],
    "values": [lambda x: x.values],
    "with_values": [lambda x: x.with_values(x.values[:, 0] ** 2)],
    "to": [lambda x: x.to("cpu").to(x, copy=True)],
    "to_device": [
        lambda x: x.to_device("cpu").sum(1),
        lambda x: x.to_device("cpu").to_device(x.device),
    ],
    "astype": [lambda x: x.astype(float), lambda table: np.astype(table, float)],
    "copy": [lambda x: (x.copy(), copy.copy(x), copy.deepcopy(x)), lambda table: np.copy(table)],
    "contiguous": [lambda x: x.mT.contiguous()],
    "unbind": [lambda x: x.unbind()],
    "__getitem__": [
        lambda x: (x[3], x[1:3], x[::-1, 1:], x[[3, 0, 3], ::-2], x[[0, 3], [1, -1]]),
        lambda x: (
            x[..., 1, None],
            x[:, :, :, [1, 1, 0]],
            x[3, [0, 0], 1],
            x[[0, 3]][:, [0, 2, 0]],
        ),
        lambda x: (x[x > 0], x[x.positions() // 2]),
        lambda cube: (cube[1, ::-2], cube[[0, 0, -1]], cube[cube > 0], cube[:, [1, 1], [0, 2]]),
        lambda cube: (cube[..., [1]], cube[cube[:, 0, 0] > 0], cube[None, [[1], [2]]], cube[[]]),
    ],
    # Shapes and joining.
    "reshape": [lambda x: heads_first(x).reshape(4, -1), lambda cube: cube.reshape(-1, 2)],
    "ravel": [lambda x: heads_first(x).ravel(), lambda cube: np.ravel(cube.T)],
    "flatten": [lambda x: x.flatten(), lambda table: table.flatten()],
    "transpose": [lambda x: x.transpose(0, 3, 1, 2), lambda cube: np.transpose(cube, (1, -1, 0))],
    "swapaxes": [lambda x: np.swapaxes(x, 1, 3), lambda cube: cube.swapaxes(0, 2)],
    "moveaxis": [lambda x: np.moveaxis(x, 1, 3), lambda cube: np.moveaxis(cube, 0, 2)],
    "mT": [lambda x, k: scores(x, k).mT],
    "matrix_transpose": [lambda cube: np.matrix_transpose(cube)],
    "expand_dims": [lambda x: ragged.expand_dims(x, 1), lambda table: np.expand_dims(table, 0)],
    "squeeze": [lambda k: k.squeeze(), lambda item: np.squeeze(item)],
    "broadcast_to": [
        lambda item: ragged.broadcast_to(item, SHAPES["x"]),
        lambda features: np.broadcast_to(features, (2, 3, 4)),
    ],
    "concatenate": [
        lambda x, y: ragged.concatenate([x, y[1:]]),
        lambda x, item: ragged.concatenate([item, x, x], 1),
        lambda table, cube: np.concatenate([table, cube[0]], 1),
    ],
    "stack": [lambda x, y: ragged.stack([x, y], 2), lambda number: np.stack([number, -number])],
    "split": [lambda x: ragged.split(x, [1, 3], 1), lambda table: np.split(table, 2, 1)],
    "append": [
        lambda table, five: np.append(table, five),
        lambda x, item: ragged.append(x, item, 1),
    ],
    "array_split": [lambda table: np.array_split(table, 3)],
    "atleast_1d": [lambda number: np.atleast_1d(number)],
    "atleast_2d": [lambda five: np.atleast_2d(five)],
    "atleast_3d": [lambda row: np.atleast_3d(row)],
    "choose": [lambda row, number: ids(row, 3).choose([row, number, row * row])],
    "column_stack": [lambda table, five: np.column_stack([table, five])],
    "combinations": [lambda row: ragged.combinations(row)],
    "compress": [lambda row: row.compress(row > 0, 1)],
    "delete": [lambda table: np.delete(table, 1, 0), lambda x: np.delete(x, np.s_[::2], 1)],
    "dsplit": [lambda x: np.dsplit(x, 2)],
    "dstack": [lambda row: np.dstack([row, -row])],
    "extract": [lambda row: np.extract(row > 0, row)],
    "fliplr": [lambda table: np.fliplr(table)],
    "flipud": [lambda table: np.flipud(table)],
    "hsplit": [lambda row: np.hsplit(row, [2])],
    "hstack": [lambda table, five: (np.hstack([table, table]), np.hstack([five, table[0]]))],
    "insert": [lambda row, number: np.insert(row, [0, 0], number, 1)],
    "pad": [
        lambda table: (np.pad(table, 2, constant_values=3), np.pad(table, (1, 2), "reflect")),
        lambda x, number: ragged.pad(x, 1, constant_values=number),
        lambda x: np.pad(x[2:], 5, "wrap"),
    ],
    "repeat": [
        lambda table: (table.repeat(2, 0), table.repeat([1, 0, 3, 2], 1), table.repeat(2)),
        lambda x: (x.repeat(ids(x, 3), 1), x.repeat(2, 1)),
    ],
    "resize": [lambda row: np.resize(row, (3, 4))],
    "roll": [lambda table: np.roll(table, 2, 0), lambda x: np.roll(x, [[1], [2], [3], [-1]], 1)],
    "rollaxis": [lambda x: np.rollaxis(x, 3, 1)],
    "rot90": [lambda table: np.rot90(table)],
    "select": [lambda row, number: np.select([row > 1, row < 0], [row, number], row * row)],
    "shift": [lambda x, item: (ragged.shift(x, 2, fill=item), ragged.shift(x, -1, 3))],
    "tile": [lambda table: np.tile(table, (2, 1, 2)), lambda row: np.tile(row, (2, 2))],
    "tril": [lambda table: np.tril(table), lambda x, k: np.tril(scores(x, k))],
    "trim_zeros": [lambda row: np.trim_zeros(ragged.where(row > 0, row, 0))],
    "triu": [lambda table: np.triu(table, 1)],
    "vsplit": [lambda row: np.vsplit(row, 2)],
    "vstack": [lambda table, features: np.vstack([table, features])],
    "take": [
        lambda table: ragged.take(table, ids_of_rows(table) - 2),
        lambda table: ragged.take(table, [0, 9, -9, 4, 4], check=False),
        lambda x: (ragged.take(x, [3, 3, 0]), ragged.take(x, [1, 1], axis=3), x.take([5, 5])),
        lambda table: (table.take([1, 1], 1), ragged.take(table, [[3], [3]], axis=1)),
    ],
    "take_along_axis": [
        lambda x: ragged.take_along_axis(x, x.argsort(1) // 2, 1),
        lambda table: np.take_along_axis(table, table.argmax(1, keepdims=True), 1),
    ],
    "unstack": [lambda x, table: (*ragged.unstack(x, axis=2), *ragged.unstack(table, axis=1))],
}
