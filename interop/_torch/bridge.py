"""The bridge to PyTorch. Importing it registers RaggedArray with torch's pytrees."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import ragged
from ragged._autodiff.snapshots import compact_copy
from ragged._buffers.boundary import DECLARATIONS, Declaration, bridged
from ragged._buffers.devices import device_of, is_dense, move
from ragged._buffers.dtypes import DType
from ragged._buffers.tracer import Tracer, WriteRefused
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import is_followed, on_one_device, values_of
from ragged._core.shape import Layout, check_axis_count
from ragged._primitives import dense, even_offsets
from ragged._primitives.base import Primitive
from ragged._primitives.operation import Operation
from ragged.interop._bridge.bridge import Bridge
from ragged.interop._bridge.crossing import (
    Crossing,
    ragged_sizes,
    with_regular_sizes_of,
    wrap_offsets,
)
from ragged.interop._bridge.plan import Plan
from ragged.interop._torch import autograd, guard, internals, memory, replay, sparse_bags
from ragged.interop._torch.compile import call_in_graph
from ragged.interop._torch.dense import IN_PLACE, KINDS, OPERATORS
from ragged.interop._torch.recording import Recording
from ragged.interop._torch.signature import Signature
from ragged.kernels.interface import Array

# Autograd saves the operands of these, and would not notice NumPy's or CuPy's writes to them.
_SAVE_OPERANDS = (dense.elementwise, dense.product, dense.where)
_AUTOCAST_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_DETACH = vars(RaggedArray.detach)["_number"]
_FROM_LENGTHS = vars(ragged.from_lengths)["_number"]
_EMBEDDING_BAG = vars(ragged.embedding_bag)["_number"]


class _Torch(Bridge):
    name, dense_operations, operators = "torch", KINDS, OPERATORS
    is_followed = staticmethod(autograd.is_followed)
    is_writable = True
    view = staticmethod(autograd.plain_view)

    def owns(self, a: Any) -> bool:
        return isinstance(a, torch.Tensor)

    def expects_gradient(self, link: Any) -> bool:
        return bool(link.requires_grad and torch.is_grad_enabled())

    def describe(self, a: Any) -> tuple[DType, str]:
        if a.is_nested or a.layout is not torch.strided:
            raise TypeError(
                "a nested or sparse tensor is not dense; see ragged.interop.from_nested"
            )
        if not (a.is_cpu or a.is_cuda):
            raise ValueError(f"a tensor must be on the CPU or a CUDA GPU, not on {a.device}")
        return memory.numpy_dtype(a.dtype), memory.device_of(a)

    def is_abstract(self, a: Any) -> bool:
        return type(a) is not torch.Tensor and bool(internals.is_fake(a))

    def is_contiguous(self, a: Any) -> bool:
        return bool(a.is_contiguous())

    def adopt(self, a: Array, copy: bool | None = None) -> Any:
        if internals.in_fake_mode():  # As a constant of the graph, it is uploaded only once.
            dtype = memory.torch_dtype(a.dtype)
            device = memory.torch_device(device_of(a))
            numbers = move(a, "cpu").tolist()
            return torch.tensor(numbers, dtype=dtype, device=device).reshape(a.shape)
        return memory.adopt(a, copy)

    def adopt_offsets(self, dim: Dim, inner: Array, values: Any) -> Any:
        if internals.in_fake_mode():
            return super().adopt_offsets(dim, inner, values)
        # They are cached, and so must outlive inference mode and any transform of `torch.func`.
        stream = memory.torch_stream(device_of(inner))
        with torch.inference_mode(False), internals.no_functorch(), stream:
            offsets = super().adopt_offsets(dim, inner, values)
        memory.share_among_streams(offsets, self.notes_on(offsets))
        return offsets

    def await_offsets(self, offsets: Any) -> None:
        if "written" in (notes := self.notes_on(offsets)) and not internals.in_fake_mode():
            memory.await_written(notes)

    def notes_on(self, a: Any) -> dict[Any, Any]:
        notes: dict[Any, Any] = vars(a).setdefault("_ragged_notes", {})
        return notes

    def scope_of(self, a: Any) -> Any:
        graph = internals.make_fx_mode()
        return graph and weakref.ref(graph), a.is_inference() or internals.version_of(a)

    def keep(self, check: Tracer) -> None:
        # This always holds. An assertion with a message is a side effect, which no pass removes.
        internals.assert_async(check._link[0] == 0, "offsets start at 0")

    def stop_gradient(self, a: Any) -> Any:
        return a.detach()

    def shareable(self, a: Any) -> Any:
        return a.clone()

    def run_primitive(self, operation: Primitive, inputs: Sequence[Any], options: Any) -> Any:
        plan = Plan.of(operation, inputs, options)
        if any(type(a) is Tracer and self.is_abstract(a._link) for a in inputs):
            results = autograd.run_compiled(plan, list(map(self.operand, inputs)))
        else:
            given = [a._link if type(a) is Tracer else a for a in inputs]
            results = list(autograd.run_eagerly(plan, given))
        is_unsigned = not operation.is_custom and any(a.dtype == torch.uint64 for a in results)
        if is_unsigned and inputs[0].dtype != np.uint64:
            results = [a.view(torch.int64) for a in results]  # As torch sums unsigned integers.
        return map(self.traced, results)

    def apply(self, operation: Operation, inputs: Sequence[Any], options: Any) -> list[Any]:
        if operation in _SAVE_OPERANDS and any(map(is_followed, inputs)):
            inputs = [
                a if type(a) is Tracer or not is_dense(a) else compact_copy(a) for a in inputs
            ]
        return super().apply(operation, inputs, options)

    def values_of(self, x: RaggedArray) -> Any:
        guard.check(x)
        return x._values

    def unary(self, name: str, x: RaggedArray) -> Any:
        return guard.marked(super().unary(name, x), x)

    def operator(self, name: str, a: Any, b: Any, in_place: bool) -> Any:
        if not in_place:
            return guard.marked(super().operator(name, a, b, False), (a, b))
        if not isinstance(a._values, torch.Tensor):
            raise TypeError("a tensor cannot be written into NumPy or CuPy values; use to_torch")
        if name == "matmul":
            a._values.copy_(ragged.broadcast_to(a.copy() @ b, a.shape)._values)
        elif type(b) in (int, float, bool):
            IN_PLACE[name](self.values_of(a), b)
        else:
            if memory.may_overlap(a._values, other := fitted_to(b, a)._values):
                other = other.clone()  # Torch would read what it has already written.
            IN_PLACE[name](self.values_of(a), other)
        return a

    def same_layout(self, a: Any, b: Any) -> bool:
        return not torch.compiler.is_dynamo_compiling() and super().same_layout(a, b)

    def has_symbolic_sizes(self, a: Tracer) -> bool:
        return self.is_abstract(a._link)

    def takes_sparse_gradient(self, link: Any, /) -> bool:
        return not (self.is_abstract(link) or internals.in_functorch_transform())

    def even_offsets(self, beside: Tracer, items: Any, length: Any) -> Any:
        if not self.has_symbolic_sizes(beside):
            return super().even_offsets(beside, items, length)
        return self.traced(torch.arange(items + 1, device=beside._link.device) * length)

    @torch.compiler.disable(  # type: ignore[untyped-decorator]
        reason="a KVCache counts its rows on the host; inside a graph, use ragged.paged"
    )
    def eagerly(self, function: Any, *args: Any) -> Any:
        return function(*args)

    def staying_writable(self) -> Any:
        return torch.inference_mode(False)

    def mark_rows_dynamic(self, values: Any) -> None:
        if not self.is_abstract(values):
            internals.maybe_mark_dynamic(values, 0)

    def device_of(self, a: Any) -> str:
        return memory.device_of(a)

    def call(self, number: int, args: Any, options: Any) -> Any:
        if number == _DETACH:  # A fresh array has no mark, so the guard lets `detach` through.
            args = (args[0]._holding(args[0]._values),)
        if torch.compiler.is_dynamo_compiling():
            return guard.marked(call_in_graph(number, args, options), (args, options))
        if guard.may_be_inside() or internals.is_intercepted():
            return guard.marked(self._call_intercepted(number, args, options), (args, options))
        declared = DECLARATIONS[number]
        if declared.ufunc and (result := self.try_fast_path(number, args, options)) is not None:
            return result
        if number == _FROM_LENGTHS and (result := self._try_known_dim(args, options)) is not None:
            return result
        is_bag = number == _EMBEDDING_BAG and "sparse" in options
        if is_bag and (result := sparse_bags.try_short_cut(*args, **options)) is not None:
            return result
        if declared.autocast and internals.is_any_autocast_enabled():
            args, options = _autocast(declared, args, options)
        if (call := Signature(number, args, options)).key is None:
            return self._call_in_stream(number, args, options)
        if call.device == "cpu":
            return self._call_or_replay(call, number, args, options)
        with memory.torch_stream(call.device):
            return self._call_or_replay(call, number, args, options)

    def _try_known_dim(self, args: Any, options: Any) -> RaggedArray | None:
        """`from_lengths` with a Dim that has met a tensor on this device already; else None."""
        if options or len(args) != 2:
            return None
        values, dim = args
        if type(values) not in memory.PLAIN_TENSORS or type(dim) is not Dim:
            return None
        if dim._source is not None or dim._depth or not internals.has_storage(values):
            return None
        offsets = dim._exports.get(self.place_of(values))
        if offsets is None or values.is_nested or values.shape[:1] != (dim._total,):
            return None
        check_axis_count(values.ndim + 1)
        self.describe(values)  # It refuses what no kernel takes.
        self.await_offsets(offsets)
        x = wrap_offsets(values, offsets, 1, dim)
        x._layout, x._is_cut_off = Layout(Levels(dim._count).below(dim), (1,)), False
        return x

    def _call_intercepted(self, number: int, args: Any, options: Any) -> Any:
        """Inside a Function, a mode, a transform or a tracer. Nothing is replayed there."""
        if (result := self.try_fast_path(number, args, options)) is not None:
            return result
        is_fake = internals.in_fake_mode()
        if torch.jit.is_tracing() or (internals.make_fx_mode() is not None and not is_fake):
            raise TypeError("tracing would make ragged's results constants; use torch.compile")
        args, options = _autocast(DECLARATIONS[number], args, options)
        return (super().call if is_fake else self._call_in_stream)(number, args, options)

    def _call_in_stream(self, number: int, args: Any, options: Any) -> Any:
        with memory.torch_stream(memory.device_of(_leading_tensor(args, options))):
            return super().call(number, args, options)

    def _call_or_replay(self, call: Signature, number: int, args: Any, options: Any) -> Any:
        if (program := replay.programs.get(call.key)) is not None:
            try:
                return program.run(self, call)
            except (IndexError, TypeError, ValueError):
                pass  # Nothing has been written, and the shape logic may have more to say.
        elif replay.is_due(call.key):
            return _Recorder(call).call(number, args, options)
        return super().call(number, args, options)

    def write(self, refusal: WriteRefused, function: Any, args: Any, options: Any) -> Any:
        tensors = _tensors(args, options)
        if internals.in_fake_mode() or any(map(autograd.is_followed, tensors)):
            raise refusal
        result = Crossing(self, self.view).run(function, args, options)
        for target in refusal.targets:  # So that autograd notices, if it has saved one.
            if type(target) is Tracer and not target._link.is_inference():
                torch.autograd.graph.increment_version(target._link)
        return result


class _Recorder(_Torch):
    """The bridge for one call, which it records."""

    def __init__(self, call: Signature) -> None:
        self._key, self._recording = call.key, Recording(call)

    def call(self, number: int, args: Any, options: Any) -> Any:
        recording = self._recording
        function = functools.partial(recording.run, DECLARATIONS[number].function)
        result = self.run(function, args, options, lambda a: recording.given(self.traced(a)))
        replay.keep(self._key, recording.program)
        return result

    def apply(self, operation: Operation, inputs: Sequence[Any], options: Any) -> list[Any]:
        try:
            results = super().apply(operation, inputs, options)
        except BaseException:
            self._recording.is_spoilt = True  # The shape logic may catch it, and go another way.
            raise
        self._recording.note(operation, inputs, options, results)
        return results

    def even_offsets(self, beside: Tracer, items: Any, length: Any) -> Any:
        return self._recording.made_by(
            functools.partial(even_offsets, beside._value, items, length)
        )

    def constant(self, a: Tracer) -> Any:
        self._recording.is_spoilt = True  # What follows may depend on the values.
        return super().constant(a)


@bridged
def fitted_to(a: Any, like: Any) -> Any:
    """`a` broadcast to the shape of `like`."""
    return ragged.broadcast_to(on_one_device((like, a), ("one operand", "another"))[1], like.shape)


def _tensors(*arguments: Any) -> list[Any]:
    return list(map(values_of, guard.arrays_in(arguments)))


def _leading_tensor(*arguments: Any) -> Any:
    """The one whose device a call runs on."""
    tensors = _tensors(*arguments)
    return next((a for a in tensors if a.is_cuda), tensors[0])


def _autocast(declared: Declaration, args: Any, options: Any) -> Any:
    if declared.autocast is None:
        return args, options
    kind = _leading_tensor(args, options).device.type
    if kind not in ("cpu", "cuda") or not torch.is_autocast_enabled(kind):
        return args, options
    dtype = torch.get_autocast_dtype(kind) if declared.autocast == "half" else torch.float32

    def cast(leaf: Any) -> Any:
        values = leaf._values if type(leaf) is RaggedArray else leaf
        if not isinstance(values, torch.Tensor) or values.dtype not in _AUTOCAST_DTYPES:
            return leaf
        return leaf._holding(values.to(dtype)) if type(leaf) is RaggedArray else values.to(dtype)

    def cast_all(a: Any) -> Any:
        if a is None or isinstance(a, (RaggedArray, torch.Tensor, int, float, str)):
            return cast(a)  # A tree takes far longer to walk.
        return internals.tree_map(cast, a, is_leaf=lambda leaf: type(leaf) is RaggedArray)

    options = {key: a if key in declared.uncast else cast_all(a) for key, a in options.items()}
    return tuple(map(cast_all, args)), options


def _flatten(x: RaggedArray) -> tuple[list[Any], Any]:
    """The values are the one leaf, since `torch.func` differentiates all that there are."""
    return [x._values], ragged_sizes(x)


def _unflatten(leaves: Any, shape: Any) -> Any:
    """The leaf need not be a tensor: the checkpointing of torch 2.11 puts None there."""
    (values,) = leaves
    return with_regular_sizes_of(values, shape) if hasattr(values, "shape") else values


BRIDGE = _Torch()
internals.register_pytree_node(RaggedArray, _flatten, _unflatten)
