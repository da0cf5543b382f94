"""The loss of `ragged.nn`."""

import math
from typing import Any, Literal, NamedTuple

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, move, require_host_or_same_device
from ragged._buffers.dtypes import INT64, DType
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import cast, has_shape, primal, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._nn.layers import features_of, floats_in_shape
from ragged._numpy.creation.from_items import array
from ragged._numpy.indexing.take import as_ignore_index, row_numbers
from ragged._numpy.math import reductions
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array


@public(module="ragged.nn", autocast="float32")
def cross_entropy(
    logits: Any,
    targets: Any,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    check: bool = True,
) -> Any:
    """`-log_softmax(logits)` at each target.

    Parameters
    ----------
    logits : (B, L*, C)
        A ragged or a dense array of any shape whose last axis, the C classes, is regular.
    targets : (B, L*)
        Integers from 0 to C - 1, in the shape of `logits` without its classes.
    ignore_index
        Targets equal to this have a loss of 0, and do not count in the mean.
    reduction : "mean", "sum" or "none"
        The mean is over all targets of all items, and is NaN if all are ignored.
    check
        A target out of range raises IndexError, which costs one wait if the targets are on a GPU.
        With False it gives NaN instead.

    Returns
    -------
    array
        A scalar, or with "none" a loss for each target, in the shape of `targets`.

    Examples
    --------
    >>> logits = ragged.from_lengths(np.zeros((3, 4)), [2, 1])
    >>> round(float(ragged.nn.cross_entropy(logits, ragged.array([[0, -100], [3]]))), 4)
    1.3863
    """
    problem = classification(logits, targets, ignore_index, reduction, check)
    losses, _ = _primitives.cross_entropy(*problem.inputs, **problem.options)
    dtype = problem.inputs[0].dtype
    with device_guard(losses):
        if reduction == "none":
            losses = cast(losses, dtype).reshape(values_of(problem.logits).shape[:-1])
            return rewrap(problem.logits, losses) if losses.ndim else losses[()]
        total = reductions.sum(losses, keepdims=True)
        if reduction == "mean":
            total = total * problem.share(total.dtype)
        return cast(total, dtype)[0]


class Classification(NamedTuple):
    logits: Any
    inputs: tuple[Array, Array]  # The logits as (rows, classes), and int64 targets beside them.
    options: dict[str, Any]

    def share(self, dtype: DType) -> Array:
        """The weight of one target in the mean, (1,). With no targets it is NaN."""
        counted = self.inputs[1] != self.options["ignore_index"]
        count = reductions.count_nonzero(counted, keepdims=True).astype(dtype)
        return 1 / _dense.where(count == 0, math.nan, count)[0]


def classification(
    logits: Any, targets: Any, ignore_index: int, reduction: str, check: bool
) -> Classification:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    ignored = as_ignore_index(ignore_index)
    logits, values = unwrap(logits, "logits")
    if logits.ndim and isinstance(logits.shape[-1], Dim):
        raise ValueError(
            f"cross_entropy needs a regular last axis of classes, unlike {logits.shape}; for "
            "ragged classes, use take_along_axis on -log_softmax(logits)"
        )
    if (classes := features_of(logits, "cross_entropy")) == 0:
        raise ValueError(f"logits of shape {logits.shape} have no classes")
    if isinstance(logits, RaggedArray) and isinstance(targets, list | tuple):
        targets = array(targets, device="cpu", ragged_axes=logits._layout.axes)
    targets, numbers = unwrap(primal(targets), "targets", "cpu")
    if numbers.dtype.kind not in "iu" and numbers.size:
        raise TypeError(f"targets must be the integer numbers of classes, not {numbers.dtype}")
    require_host_or_same_device(values, "logits", numbers, "targets")
    if not has_shape(targets, logits.shape[:-1]):
        raise ValueError(
            f"targets must have shape {logits.shape[:-1]}, that of the logits without their "
            f"classes, not {targets.shape}"
        )
    flat = row_numbers(classes, targets, check, "target", "{} classes", least=0, ignored=ignored)
    rows = floats_in_shape(values, "cross_entropy", flat.shape[0], classes)
    flat = move(cast(flat, INT64), device_of(values))
    return Classification(logits, (rows, flat), {"ignore_index": ignored})
