"""Attention over a window of one to three spatial axes, where each item has its own size."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ragged import _primitives
from ragged._buffers.inputs import as_int, imported
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import unwrap
from ragged._core.public import public
from ragged._core.typing import Kind, Operand
from ragged._nn.attention.problem import MAX_LENGTH, check_heads, check_rows, checked_scale
from ragged._numpy.manipulation.axes import make_ragged, regular_as
from ragged.kernels.interface import MAX_NARROW_HEAD, Array, Window


@public(autocast="half")
def neighborhood_attention(
    q: Operand[Kind],
    k: Any,
    v: Any,
    kernel_size: int | Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    causal: bool | Sequence[bool] = False,
    scale: float | None = None,
) -> Kind:
    """`attention` in which each query sees a window of `kernel_size` keys along each spatial axis.

    The windows are NATTEN's. At an edge the window slides inward and keeps its size. An item that
    is smaller than the window attends to what it has. `kernel_size`, `stride`, `dilation` and
    `causal` are each one value, or one for each spatial axis.

    Parameters
    ----------
    q, k, v : (B, *spatial, heads, features)
        They have the same one to three spatial axes, each ragged or regular. Heads and dtypes are
        as in `attention`.
    kernel_size
        The number of keys in a window.
    stride
        Runs of so many queries share a window. It is at most `kernel_size`.
    dilation
        The distance between a window's keys.
    causal
        End the window at the query.
    scale
        The factor on every score; `D ** -0.5` by default.

    Returns
    -------
    out : (B, *spatial, H, Dv)
        Dense if q is.

    Examples
    --------
    >>> q = ragged.from_lengths(np.zeros((6, 1, 1)), [4, 2])
    >>> v = q.with_values(np.array([0.0, 3, 6, 12, 1, 2]).reshape(6, 1, 1))
    >>> ragged.neighborhood_attention(q, q, v, 3).values.ravel().round(6)
    array([3. , 3. , 7. , 7. , 1.5, 1.5])
    """
    problem = neighborhoods(q, k, v, kernel_size, stride, dilation, causal, scale)
    out, _ = _primitives.neighborhood(*problem.inputs, **problem.options)
    result: Kind = problem.laid_out(0, out)
    return result


class Neighborhoods(NamedTuple):
    """The checked arguments of `neighborhood_attention`, and the call of its primitive."""

    parameters: list[Any]
    grids: list[RaggedArray]  # q, k and v, with every spatial axis made ragged.
    inputs: tuple[Array, ...]
    options: dict[str, Any]

    def laid_out(self, place: int, rows: Array) -> Any:
        """Rows of a grid, under the spatial axes that its parameter came with."""
        return regular_as(self.grids[place]._around(rows), self.parameters[place].shape)


def neighborhoods(
    q: Any, k: Any, v: Any, kernel_size: Any, stride: Any, dilation: Any, causal: Any, scale: Any
) -> Neighborhoods:
    """The checks and the shape logic of `neighborhood_attention` and of its backward pass."""
    parameters = [unwrap(a, name)[0] for a, name in zip((q, k, v), "qkv", strict=True)]
    for a, name in zip(parameters, "qkv", strict=True):
        _check_axes(a, name, parameters[0].ndim)
    windows = _windows(parameters[0].ndim - 3, kernel_size, stride, dilation, causal)
    grids = q, k, v = [make_ragged(a, range(1, a.ndim - 2)) for a in parameters]
    for a, name in zip(grids, "qkv", strict=True):
        if not 1 <= (size := a.shape[-1]) <= MAX_NARROW_HEAD:
            raise ValueError(f"{name} has heads of {size}; the size must be 1 to {MAX_NARROW_HEAD}")
    check_heads(q, k, v)
    levels = q._layout.levels
    for other, name in ((k, "k"), (v, "v")):
        dims = zip(levels.dims, other._layout.levels.dims, strict=True)
        for axis, (size, theirs) in enumerate(dims, 1):
            if difference := levels.upto(axis - 1).difference(size, theirs):
                raise ValueError(f"q and {name} differ along axis {axis}: {difference}")
    check_rows(rows := levels.runs(0), "q")
    sizes = []
    for axis, dim in enumerate(levels.dims, 1):  # Nested lists will do, if each item is a grid.
        fault = f"item {{}} is no grid: its lengths along axis {axis} differ"
        sizes.append(levels.lowered(dim, 0, fault)._beside(q._values).lengths)
    inputs = q._values, k._values, v._values, rows._beside(q._values).offsets, *sizes
    options = {"scale": checked_scale(scale, q), "windows": windows}
    return Neighborhoods(parameters, grids, inputs, options)


def _check_axes(a: Any, name: str, ndim: int) -> None:
    if not 4 <= a.ndim <= 6 or any(isinstance(size, Dim) for size in a.shape[-2:]):
        raise ValueError(
            f"{name} must be (batch, one to three spatial axes, heads, features), with regular "
            f"heads and features, not shape {a.shape}; {name}[..., None, :] makes one head"
        )
    if a.ndim != ndim:
        raise ValueError(f"q has {ndim - 3} spatial axes but {name} has {a.ndim - 3}")


def _windows(
    axes: int, kernel_size: Any, stride: Any, dilation: Any, causal: Any
) -> tuple[Window, ...]:
    given = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    counts = ([as_int(n, name, 1) for n in _per_axis(a, name, axes)] for name, a in given.items())
    windows = []
    for size, step, gap, is_causal in zip(*counts, _per_axis(causal, "causal", axes), strict=True):
        if step > size:
            raise ValueError(f"a stride of {step} is more than the kernel_size of {size}")
        if is_causal not in (False, True):
            raise ValueError(f"causal must be True or False for each axis, not {causal!r}")
        # No item is longer than this limit, so a number above it means the same.
        size, step, gap = (min(n, MAX_LENGTH) for n in (size, step, gap))
        windows.append(Window(size, step, gap, bool(is_causal)))
    return tuple(windows)


def _per_axis(given: Any, name: str, axes: int) -> Sequence[Any]:
    given = imported(given).tolist() if hasattr(given, "ndim") else given
    if not isinstance(given, list | tuple):
        return [given] * axes
    if len(given) != axes:
        raise ValueError(f"{name} has {len(given)} entries for {axes} spatial axes")
    return given
