"""Numba's type for a RaggedArray, with its `len`, indexing and iteration.

Compiled code holds the values and the offsets, as two of Numba's arrays. An item is a view that
owns a reference, so it may outlive the call. Items are made inline, where Numba can cancel the
count's increment against its decrement: the two atomics would cost more than a short item does.
"""

# mypy: allow-untyped-decorators

import operator
from typing import Any

from numba import types
from numba.core import cgutils, imputils
from numba.extending import (
    lower_builtin,
    make_attribute_wrapper,
    models,
    overload,
    register_model,
    type_callable,
)

NAME = "RaggedArray"
OFFSETS = types.Array(types.int64, 1, "C", readonly=True)


class RaggedType(types.IterableType):  # type: ignore[misc]
    """`axis` is the ragged one. Numba's cache on disk names this class."""

    def __init__(self, values: Any, axis: int) -> None:
        self.values, self.axis = values, axis
        self.item = values if axis == 1 else values.copy(layout="A")
        super().__init__(f"{NAME}({values}, ragged axis {axis})")

    @property
    def iterator_type(self) -> "ItemIterator":
        return ItemIterator(self)


class ItemIterator(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, array: RaggedType) -> None:
        self.array = array
        super().__init__(f"iter({array})", array.item)


@register_model(RaggedType)
class _RaggedModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: RaggedType) -> None:
        super().__init__(manager, kind, [("values", kind.values), ("offsets", OFFSETS)])


@register_model(ItemIterator)
class _IteratorModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: ItemIterator) -> None:
        members = [("array", kind.array), ("index", types.EphemeralPointer(types.intp))]
        super().__init__(manager, kind, members)


make_attribute_wrapper(RaggedType, "values", "values")
make_attribute_wrapper(RaggedType, "offsets", "offsets")


@type_callable(len)
def _type_len(context: Any) -> Any:
    return lambda x: types.intp if isinstance(x, RaggedType) else None


@lower_builtin(len, RaggedType)
def _len(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _count(context, builder, signature.args[0], arguments[0])


@type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    def typer(x: Any, index: Any) -> Any:
        if isinstance(x, RaggedType) and isinstance(index, types.Integer):
            return x.item(x, types.intp if index.signed else types.uintp)
        return None

    return typer


@lower_builtin(operator.getitem, RaggedType, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (kind, index_type), (x, index) = signature.args, arguments
    count = _count(context, builder, kind, x)
    if index_type.signed:
        index = builder.select(cgutils.is_neg_int(builder, index), builder.add(index, count), index)
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, count)):
        context.call_conv.return_user_exc(builder, IndexError, ("the item is out of range",))
    item = _item(context, builder, kind, x, index)
    return imputils.impl_ret_borrowed(context, builder, kind.item, item)


@overload(operator.setitem)
def _setitem(x: Any, index: Any, value: Any) -> Any:
    """So that `x[i] += 1` works too."""

    def assign(x: Any, index: Any, value: Any) -> Any:
        x[index][...] = value

    return assign if isinstance(x, RaggedType) and isinstance(index, types.Integer) else None


@lower_builtin("getiter", RaggedType)
def _getiter(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    iterator = context.make_helper(builder, signature.return_type)
    iterator.array = arguments[0]
    iterator.index = cgutils.alloca_once_value(builder, cgutils.intp_t(0))
    return imputils.impl_ret_borrowed(context, builder, signature.return_type, iterator._getvalue())


@lower_builtin("iternext", ItemIterator)
@imputils.iternext_impl(imputils.RefType.BORROWED)
def _iternext(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    kind = signature.args[0].array
    iterator = context.make_helper(builder, signature.args[0], arguments[0])
    index = builder.load(iterator.index)
    is_valid = builder.icmp_signed("<", index, _count(context, builder, kind, iterator.array))
    result.set_valid(is_valid)
    with builder.if_then(is_valid, likely=True):
        result.yield_(_item(context, builder, kind, iterator.array, index))
        builder.store(cgutils.increment_index(builder, index), iterator.index)


def _offsets(context: Any, builder: Any, kind: RaggedType, x: Any) -> Any:
    return context.make_helper(builder, OFFSETS, context.make_helper(builder, kind, x).offsets)


def _count(context: Any, builder: Any, kind: RaggedType, x: Any) -> Any:
    return builder.sub(_offsets(context, builder, kind, x).nitems, cgutils.intp_t(1))


def _item(context: Any, builder: Any, kind: RaggedType, x: Any, index: Any) -> Any:
    """Emit a view of an item that is in range. It has no reference of its own yet."""
    values = context.make_helper(builder, kind.values, context.make_helper(builder, kind, x).values)
    bounds = builder.gep(_offsets(context, builder, kind, x).data, [index])
    start, stop = builder.load(bounds), builder.load(cgutils.gep(builder, bounds, 1))
    length = builder.sub(stop, start)
    builder.assume(builder.icmp_signed(">=", length, cgutils.intp_t(0)))
    _, *shape = cgutils.unpack_tuple(builder, values.shape)
    row_stride, *strides = cgutils.unpack_tuple(builder, values.strides)
    shape.insert(kind.axis - 1, length)
    strides.insert(kind.axis - 1, row_stride)

    item = context.make_helper(builder, kind.item)
    context.populate_array(
        item,
        data=cgutils.pointer_add(builder, values.data, builder.mul(start, row_stride)),
        shape=shape,
        strides=strides,
        itemsize=values.itemsize,
        meminfo=values.meminfo,
        parent=values.parent,
    )
    return item._getvalue()
