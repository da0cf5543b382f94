"""Looking up rows of a table and pooling them, in one kernel."""

from typing import Any, Literal, NamedTuple

from ragged import _primitives
from ragged._buffers.devices import device_of, move
from ragged._buffers.inputs import as_dense
from ragged._core import rows as _rows
from ragged._core.levels import Levels
from ragged._core.operands import as_floats, assemble, cast, is_traced, on_one_device
from ragged._core.public import public
from ragged._core.shape import check_axis_count
from ragged._numpy.indexing.take import as_ignore_index, row_numbers, table_and_index
from ragged._numpy.manipulation.axes import make_ragged, regular_as
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._primitives.lookups import sparse_bag
from ragged.kernels.interface import Array


@public()
def embedding_bag(
    table: Any,
    index: Any,
    mode: Literal["sum", "mean", "max"] = "sum",
    weights: Any = None,
    *,
    ignore_index: int | None = None,
    check: bool = True,
    sparse: bool = False,
) -> Any:
    """`take(table, index)` reduced along the last axis of `index`, with no gathered copy.

    Parameters
    ----------
    table : (N, D)
        A dense array. Integers give float64.
    index : (B, L*)
        Ragged or dense ids, of two axes or more. A negative id is out of range, as in torch.
    mode : "sum", "mean" or "max"
        How the rows of a bag are pooled. An empty bag gives 0.
    weights
        Factors that broadcast to `index` and scale the rows first; "max" takes none. A mean still
        divides by the number of ids.
    ignore_index
        Ids equal to this, which may be negative, are left out, of a mean's count too.
    check
        As in `take`.
    sparse
        The table, a torch tensor of two axes, gets a sparse gradient with a row for each id, as
        from torch's own option. Not for "max".

    Returns
    -------
    array : (B, D)
        In general, the axes of `index` but its last, then those of `table` but its first.

    Examples
    --------
    >>> table = np.array([[1.0, 10.0], [2.0, 20.0]])
    >>> ragged.embedding_bag(table, ragged.array([[0, 1, 1], []]))
    array([[ 5., 50.],
           [ 0.,  0.]])
    >>> ragged.embedding_bag(table, [[0, 1], [1, -1]], "mean", ignore_index=-1)
    array([[ 1.5, 15. ],
           [ 2. , 20. ]])
    """
    bags = bags_of(table, index, mode, weights, ignore_index, check)
    if sparse:
        _check_sparse(bags.table, mode)
        has_strays = not check or ignore_index is not None
        (out,) = sparse_bag(*bags.inputs, **bags.options, has_strays=has_strays)
        return bags.laid_out(out, bags.index.ndim - 2)
    (out,) = _primitives.embedding_bag(*bags.inputs, **bags.options)
    return bags.laid_out(out.reshape(out.shape[0], *bags.table.shape[1:]), bags.index.ndim - 2)


def _check_sparse(table: Array, mode: str) -> None:
    if not (is_traced(table) and table._trace.takes_sparse_gradient(table._link)):
        raise TypeError(
            "sparse=True needs a table that is a torch tensor, outside torch.compile's graphs and "
            "torch.func; leave it out for a dense gradient"
        )
    if mode == "max":
        raise ValueError("mode='max' has no sparse gradient, as in torch; leave out sparse=True")
    if table.ndim != 2:
        raise ValueError(f"sparse=True needs a table of two axes, not of shape {table.shape}")


class Bags(NamedTuple):
    """The checked arguments of `embedding_bag`, and the call of its primitive."""

    table: Array
    index: Any
    weights: Any
    levels: Levels  # Those of `index`, with all its axes made ragged.
    inputs: tuple[Array, ...]
    options: dict[str, Any]

    def laid_out(self, values: Array, level: int) -> Any:
        """Values for the rows of a level, under the axes of `index` up to that one."""
        result = assemble(values, self.levels.upto(level), range(1, level + 1))
        return regular_as(result, self.index.shape)


def bags_of(
    table: Any, index: Any, mode: str, weights: Any, ignore_index: int | None, check: bool
) -> Bags:
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
    if mode == "max" and weights is not None:
        raise ValueError("mode='max' takes no weights")
    ignored = None if ignore_index is None else as_ignore_index(ignore_index)
    table, index = table_and_index(table, index)
    table = as_dense(table, "table")
    matrix = _rows.as_matrix(as_floats(table, "embedding_bag"))
    if index.ndim < 2:
        raise ValueError(f"index needs a batch axis and an axis of bags, not shape {index.shape}")
    check_axis_count(index.ndim + table.ndim - 2)
    axes, factors = range(1, index.ndim), None
    if weights is not None:
        _, weights = on_one_device((table, weights), ("table", "weights"))
        factors = make_ragged(fitted(weights, index.shape), axes)._values
        factors = cast(as_floats(factors, "embedding_bag"), matrix.dtype)
    bags = make_ragged(index, axes)
    extent = "a table of {} rows; an id that stands for padding must be given as ignore_index"
    rows = row_numbers(table.shape[0], bags, check, extent=extent, least=0, ignored=ignored)
    levels, rows = bags._layout.levels, move(rows, device_of(table))
    offsets = levels.runs(levels.count - 1)._beside(table).offsets
    inputs, options = (matrix, rows, factors, offsets), {"mode": mode, "ignored": ignored}
    return Bags(table, index, weights, levels, inputs, options)
