"""The losses of `ragged.nn`."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, move, require_host_or_same_device
from ragged._buffers.dtypes import INT64, DType
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import (
    cast,
    expects_gradient,
    has_shape,
    primal,
    rewrap,
    unwrap,
    values_of,
)
from ragged._core.public import public
from ragged._nn.steps import features_of, floats_in_shape, linear_operands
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
    return problem.reduced(losses, problem.inputs[0].dtype)


@public(module="ragged.nn", autocast="half")
def linear_cross_entropy(
    x: Any,
    weight: Any,
    targets: Any,
    *,
    bias: Any = None,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    check: bool = True,
) -> Any:
    """`cross_entropy(linear(x, weight, bias), targets)`, without the logits of all rows in memory.

    Parameters
    ----------
    x : (B, L*, D)
        A ragged or a dense array of any shape whose last axis is regular.
    weight : (C, D)
        A dense array, with a row for each class.
    targets : (B, L*)
        Integers from 0 to C - 1, in the shape of `x` without its features.
    bias : (C,)
        A dense array, or None for no bias.
    ignore_index, reduction, check
        As in `cross_entropy`.

    Returns
    -------
    array
        A scalar, or with "none" a loss for each target. Halves give float32.

    Examples
    --------
    >>> x = ragged.from_lengths(np.ones((3, 2)), [2, 1])
    >>> round(float(ragged.nn.linear_cross_entropy(x, np.ones((4, 2)), [[0, -100], [3]])), 4)
    1.3863
    """
    problem = linear_classification(x, weight, targets, bias, ignore_index, reduction, check)
    ahead = tuple(reduction != "none" and expects_gradient(a) for a in problem.inputs[:3])
    losses, *_ = _primitives.linear_cross_entropy(*problem.inputs, **problem.options, ahead=ahead)
    return problem.reduced(losses, losses.dtype)


class Classification(NamedTuple):
    parameters: tuple[Any, ...]  # The first has a row for each target.
    inputs: tuple[Array, ...]  # Those of the primitive. The last is the targets, in int64.
    options: dict[str, Any]
    reduction: str

    def share(self, dtype: DType) -> Array:
        """The weight of one target in the mean, (1,). With no targets it is NaN."""
        counted = self.inputs[-1] != self.options["ignore_index"]
        count = reductions.count_nonzero(counted, keepdims=True).astype(dtype)
        return 1 / _dense.where(count == 0, math.nan, count)[0]

    def reduced(self, losses: Array, dtype: DType) -> Any:
        x = self.parameters[0]
        with device_guard(losses):
            if self.reduction == "none":
                losses = cast(losses, dtype).reshape(values_of(x).shape[:-1])
                return rewrap(x, losses) if losses.ndim else losses[()]
            total = reductions.sum(losses, keepdims=True)
            if self.reduction == "mean":
                total = total * self.share(total.dtype)
            return cast(total, dtype)[0]


def classification(
    logits: Any, targets: Any, ignore_index: int, reduction: str, check: bool
) -> Classification:
    ignored = _checked_options(ignore_index, reduction)
    logits, values = unwrap(logits, "logits")
    if logits.ndim and isinstance(logits.shape[-1], Dim):
        raise ValueError(
            f"cross_entropy needs a regular last axis of classes, unlike {logits.shape}; for "
            "ragged classes, use take_along_axis on -log_softmax(logits)"
        )
    if (classes := features_of(logits, "cross_entropy")) == 0:
        raise ValueError(f"logits of shape {logits.shape} have no classes")
    flat = _targets(targets, logits, "logits", classes, ignored, check)
    rows = floats_in_shape(values, "cross_entropy", flat.shape[0], classes)
    return Classification((logits,), (rows, flat), {"ignore_index": ignored}, reduction)


def linear_classification(
    x: Any, weight: Any, targets: Any, bias: Any, ignore_index: int, reduction: str, check: bool
) -> Classification:
    ignored = _checked_options(ignore_index, reduction)
    x, weight, bias = parameters = linear_operands(x, weight, bias)
    classes, features = weight.shape
    if classes == 0:
        raise ValueError(f"a weight of shape {weight.shape} has no classes")
    flat = _targets(targets, x, "x", classes, ignored, check)
    dtype = np.result_type(*(a.dtype for a in parameters if a is not None))
    rows = floats_in_shape(
        cast(values_of(x), dtype), "linear_cross_entropy", flat.shape[0], features
    )
    layer = (None if a is None else cast(a, rows.dtype) for a in (weight, bias))
    return Classification(parameters, (rows, *layer, flat), {"ignore_index": ignored}, reduction)


def _checked_options(ignore_index: int, reduction: str) -> int:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return as_ignore_index(ignore_index)


def _targets(targets: Any, x: Any, name: str, classes: int, ignored: int, check: bool) -> Array:
    """One for each row of `x`, and on its device."""
    if isinstance(x, RaggedArray) and isinstance(targets, list | tuple):
        targets = array(targets, device="cpu", ragged_axes=x._layout.axes)
    targets, numbers = unwrap(primal(targets), "targets", "cpu")
    if numbers.dtype.kind not in "iu" and numbers.size:
        raise TypeError(f"targets must be the integer numbers of classes, not {numbers.dtype}")
    require_host_or_same_device(values_of(x), name, numbers, "targets")
    if not has_shape(targets, x.shape[:-1]):
        raise ValueError(
            f"targets must have shape {x.shape[:-1]}, that of {name} without the last axis, "
            f"not {targets.shape}"
        )
    flat = row_numbers(classes, targets, check, "target", "{} classes", least=0, ignored=ignored)
    return move(cast(flat, INT64), device_of(values_of(x)))
