"""The bridge to PyTorch. Importing it registers RaggedArray with torch's pytrees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.utils._pytree as pytree
from torch._subclasses.fake_tensor import is_fake

import ragged
from ragged._array import RaggedArray
from ragged._boundary import FUNCTIONS, bridged
from ragged._bridge import (
    Bridge,
    Crossing,
    ragged_sizes,
    with_regular_sizes_of,
)
from ragged._devices import move
from ragged._dim import Dim
from ragged._dtypes import DType
from ragged._operands import on_one_device
from ragged._primitives.base import Primitive
from ragged._tracer import Tracer, WriteRefused
from ragged.interop import _torch_autograd, _torch_dense, _torch_memory
from ragged.interop._plan import Plan
from ragged.interop._torch_compile import call_in_graph, is_compiling, is_recording
from ragged.kernels.interface import Array

# As torch's own twins do under autocast, these run in its dtype, and the loss in float32.
_NARROWED = frozenset({"attention", "linear", "matmul", "neighborhood_attention"})
_WIDENED = frozenset({"cross_entropy"})


class _Torch(Bridge):
    name = "torch"

    def owns(self, a: Any) -> bool:
        return isinstance(a, torch.Tensor)

    def describe(self, a: Any) -> tuple[DType, str]:
        if a.is_nested or a.layout != torch.strided:
            raise TypeError(
                "a nested or sparse tensor is not dense; see ragged.interop.from_nested"
            )
        if a.device.type not in ("cpu", "cuda"):
            raise ValueError(f"a tensor must be on the CPU or a CUDA GPU, not on {a.device}")
        return _torch_memory.numpy_dtype(a.dtype), str(a.device)

    def is_abstract(self, a: Any) -> bool:
        return type(a) is not torch.Tensor and bool(is_fake(a))

    def is_contiguous(self, a: Any) -> bool:
        return bool(a.is_contiguous())

    def is_followed(self, link: Any) -> bool:
        return _torch_autograd.is_followed(link)

    def view(self, a: Any) -> Array:
        return _torch_autograd.plain_view(a)

    def adopt(self, a: Array, copy: bool | None = None) -> Any:
        if is_compiling():  # It becomes a constant of the graph.
            device = "cpu" if isinstance(a, np.ndarray) else f"cuda:{a.device.id}"
            dtype = _torch_memory.torch_dtype(a.dtype)
            return torch.tensor(move(a, "cpu").tolist(), dtype=dtype).reshape(a.shape).to(device)
        return _torch_memory.adopt(a, copy)

    def adopt_offsets(self, dim: Dim, beside: Array) -> Any:
        # They outlive the mode that they were first needed in.
        with torch.inference_mode(False), torch._C._DisableFuncTorch():
            return super().adopt_offsets(dim, beside)

    def stop_gradient(self, a: Any) -> Any:
        return a.detach()

    def shareable(self, a: Any) -> Any:
        return a.clone()

    def run_primitive(self, operation: Primitive, inputs: Sequence[Any], options: Any) -> Any:
        plan = Plan.of(operation, inputs, options)
        if any(type(a) is Tracer and self.is_abstract(a._link) for a in inputs):
            results = _torch_autograd.run_compiled(plan, list(map(self.operand, inputs)))
        else:
            given = [a._link if type(a) is Tracer else a for a in inputs]
            results = list(_torch_autograd.run_eagerly(plan, given))
        return map(self.traced, results)

    def operate(self, name: str, *operands: Any) -> Any:
        return _torch_dense.OPERATORS[name](*operands)

    def operator(self, name: str, a: Any, b: Any, in_place: bool) -> Any:
        if not in_place:
            return super().operator(name, a, b, False)
        if not isinstance(a._values, torch.Tensor):
            raise TypeError("a tensor cannot be written into NumPy or CuPy values; use to_torch")
        if name == "matmul":
            a._values.copy_(ragged.broadcast_to(a.copy() @ b, a.shape)._values)
        else:
            other = b if type(b) in (int, float, bool) else _spread(b, a)._values
            _torch_dense.IN_PLACE[name](a._values, other)
        return a

    def line_up(self, a: Any, b: Any) -> bool:
        return not torch.compiler.is_dynamo_compiling() and super().line_up(a, b)

    def has_symbolic_sizes(self, a: Tracer) -> bool:
        return self.is_abstract(a._link)

    def even_offsets(self, beside: Tracer, items: Any, length: Any) -> Tracer:
        return self.traced(torch.arange(items + 1, device=beside._link.device) * length)

    def mark_rows(self, values: Any) -> None:
        if not self.is_abstract(values):
            torch._dynamo.maybe_mark_dynamic(values, 0)

    def device_of(self, a: Any) -> str:
        return str(a.device)

    def run_dense(self, kind: str, operands: list[Any], **options: Any) -> Any:
        return _torch_dense.KINDS[kind](*operands, **options)

    def call(self, number: int, args: Any, options: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return call_in_graph(number, args, options)
        if (result := self.call_quickly(number, args, options)) is not None:
            return result
        if torch.jit.is_tracing() or (is_recording() and not is_compiling()):
            raise TypeError("tracing would make ragged's results constants; use torch.compile")
        tensors = list(_tensors((args, options)))
        device = next((a for a in tensors if a.is_cuda), tensors[0]).device
        if device.type in ("cpu", "cuda") and torch.is_autocast_enabled(device.type):
            args, options = _autocast(FUNCTIONS[number].__name__, device.type, args, options)
        if is_compiling():
            return super().call(number, args, options)
        with _torch_memory.running(device):
            return super().call(number, args, options)

    def write(self, refusal: WriteRefused, function: Any, args: Any, options: Any) -> Any:
        tensors = list(_tensors((args, options)))
        if is_compiling() or any(map(_torch_autograd.is_followed, tensors)):
            raise refusal
        crossing = Crossing(self, self.view)
        result = crossing.leave(function(*crossing.enter(args), **crossing.enter(options)))
        for target in refusal.targets:  # So that autograd notices, if it has saved one.
            if type(target) is Tracer and not target._link.is_inference():
                torch.autograd.graph.increment_version(target._link)
        return result


@bridged
def _spread(a: Any, like: Any) -> Any:
    return ragged.broadcast_to(on_one_device((like, a), ("one operand", "another"))[1], like.shape)


def _tensors(a: Any) -> Any:
    a = a._values if type(a) is RaggedArray else a
    if isinstance(a, torch.Tensor):
        yield a
    elif type(a) in (tuple, list, dict):
        for each in a.values() if type(a) is dict else a:
            yield from _tensors(each)


def _autocast(name: str, kind: str, args: Any, options: Any) -> Any:
    if name not in _NARROWED and name not in _WIDENED:
        return args, options
    dtype = torch.get_autocast_dtype(kind) if name in _NARROWED else torch.float32

    def cast(leaf: Any) -> Any:
        values = leaf._values if type(leaf) is RaggedArray else leaf
        if not isinstance(values, torch.Tensor) or values.dtype not in _CAST:
            return leaf
        return leaf._holding(values.to(dtype)) if type(leaf) is RaggedArray else values.to(dtype)

    def cast_all(a: Any) -> Any:
        return pytree.tree_map(cast, a, is_leaf=lambda leaf: type(leaf) is RaggedArray)

    # Attention's keywords go into its scores, which are float32 anyway.
    return cast_all(args), {
        key: a if name == "attention" and key in ("bias", "alibi_slopes") else cast_all(a)
        for key, a in options.items()
    }


_CAST = (torch.float16, torch.bfloat16, torch.float32)


def _flatten(x: RaggedArray) -> tuple[list[Any], Any]:
    """The values are the one leaf, since `torch.func` differentiates all that there are."""
    return [x._values], ragged_sizes(x)


def _unflatten(leaves: Any, shape: Any) -> RaggedArray:
    (values,) = leaves
    return with_regular_sizes_of(values, shape)


BRIDGE = _Torch()
pytree.register_pytree_node(RaggedArray, _flatten, _unflatten)
