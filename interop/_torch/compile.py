"""A public call under `torch.compile`.

Dynamo records the call whole, without reading our shape logic, and AOTAutograd then runs it on fake
tensors. So arguments must be what a graph can hold: anything else travels as a dict with one tag.

Dynamo interprets `tree_flatten` twice over the arguments, which takes it milliseconds for each
container and leaf. So their nesting travels as one string, the *outline*, and only tensors and
numbers travel as leaves.
"""

import ast
import functools
import inspect
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
import torch.utils.checkpoint

import ragged
from ragged._buffers.boundary import DECLARATIONS, bridge_among, bridge_of
from ragged._core import dim as _dim
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged.interop._bridge.crossing import ragged_axes, wrap_offsets
from ragged.interop._torch import guard, internals

_CHECKPOINT_SETTINGS = {"preserve_rng_state"} | {
    name
    for name, parameter in inspect.signature(torch.utils.checkpoint.checkpoint).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
}

# A call that breaks the graph must run eagerly. All bridged functions share one code object.
internals.never_compile_frames_of(ragged.sum)
# Arithmetic on Dims reads their lengths. Dynamo would trace its NumPy calls as tensors, and fail.
_dim._arithmetic = torch.compiler.disable(
    _dim._arithmetic,
    reason="under torch.compile only sizes are known, and a new Dim needs lengths; do it outside "
    "the compiled function",
)


def call_in_graph(number: int, args: Any, options: Any) -> Any:
    packer = _Packer(is_inside=False)
    outline = packer.pack((args, options))
    if packer.fits_graph:
        # With `dynamic=True` the number may be a symbol, which has no `repr`.
        result = _call_traced(number, repr(outline), *packer.leaves)
        if not (isinstance(result, dict) and "<refused>" in result):
            return packer.unpack(result)
        (reason,) = result["<refused>"]
        internals.graph_break(msg=reason)  # Under fullgraph=True, the user reads this.
    return _call_with_graph_break(number, args, options)


def _call(number: int, args: Any, options: Any) -> Any:
    return bridge_among((*args, *options.values())).call(number, args, options)


_call_with_graph_break = torch.compiler.disable(
    _call,
    reason="under torch.compile only sizes are known, and a graph holds only arrays of tensors "
    "with one ragged axis, and their Dims; do it outside the compiled function",
)


_parsed = functools.lru_cache(1024)(ast.literal_eval)


@internals.nonstrict_trace  # type: ignore[untyped-decorator]
def _call_traced(number: int, outline: str, *leaves: Any) -> Any:
    packer = _Packer(is_inside=True, leaves=leaves)
    try:
        has_tangents = internals.in_functorch_transform() or internals.in_dual_level()
        if has_tangents and internals.in_fake_mode():
            _refuse("torch.func or forward mode")  # A custom operator would give tangents of zero.
        args, options = packer.unpack(_parsed(outline))
        if packer.has_dim and not DECLARATIONS[number].takes_dim:
            _refuse("a Dim in this call")  # It need not have the total of the first array.
        results = packer.pack(_call(number, args, options))
        if not packer.fits_graph:
            _refuse("a result with several ragged axes")
        return results
    except (IndexError, NotImplementedError, TypeError, ValueError) as error:
        if not internals.in_fake_mode():
            raise
        # Dynamo would put a message of its own in the error's place. It takes text only as a key.
        return {"<refused>": {f"ragged: {error}": 0}}


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"under torch.compile only sizes are known, and a graph cannot hold {what}; do it outside "
        "the compiled function"
    )


def checkpoint_in_graph(checkpoint: Any, args: Any, options: Any) -> Any:
    """`torch.utils.checkpoint`, which Dynamo hands to us if any argument is ragged.

    The block's arguments go in a closure, where Dynamo finds their tensors by itself.
    """
    settings = {key: a for key, a in options.items() if key in _CHECKPOINT_SETTINGS}
    others = {key: a for key, a in options.items() if key not in _CHECKPOINT_SETTINGS}
    return checkpoint(lambda: args[0](*args[1:], **others), **settings)


class _Packer:
    """Turns arguments and results into what a graph can hold, and back.

    There is one on each side of `_call_traced`, and both number the arguments' Dims alike. So a
    result can name a Dim that it shares, and gets that very Dim, with the lengths the host knows.
    """

    def __init__(self, *, is_inside: bool, leaves: Sequence[Any] = ()) -> None:
        self.leaves = list(leaves)  # Of the arguments. The outline has their places in this list.
        self.fits_graph = True  # Whether a graph can hold all that was packed.
        self.has_dim = False
        self._is_inside = is_inside
        self._dims: dict[int, tuple[Dim, Any]] = {}  # Each with its offsets.

    def pack(self, a: Any) -> Any:
        if isinstance(a, RaggedArray):
            axes = ragged_axes(a)
            if len(axes) > 1 or not isinstance(a._values, torch.Tensor):
                self.fits_graph = False
                return None
            if not self._is_inside:
                guard.check(a)
            values = self._packed_leaf(a._values)
            return {"<ragged>": (values, axes[0], *self._numbered(a._dim, a._segments))}
        if isinstance(a, Dim):
            offsets = a._source
            if offsets is None and self._dims:
                first = self._dims[0][1]
                offsets = a._exports.get(bridge_of(first).place_of(first))
            self.fits_graph &= offsets is not None and a._depth == 0
            return {"<dim>": self._numbered(a, offsets)}
        if isinstance(a, slice):
            return {"<slice>": self.pack((a.start, a.stop, a.step))}
        if a is None or a is ...:
            return {"<none>" if a is None else "<ellipsis>": 0}
        if isinstance(a, (tuple, list)):
            plain = tuple if isinstance(a, tuple) else list  # An outline holds only literals.
            return (type(a) if self._is_inside else plain)([self.pack(each) for each in a])
        if isinstance(a, dict):
            return {key: self.pack(each) for key, each in a.items()}
        return self._packed_leaf(a)

    def _packed_leaf(self, a: Any) -> Any:
        if self._is_inside:
            return a
        self.leaves.append(a)
        return len(self.leaves) - 1

    def _unpacked_leaf(self, a: Any) -> Any:
        return self.leaves[a] if self._is_inside else a

    def _numbered(self, dim: Dim, offsets: Any) -> tuple[int, Any]:
        if self._is_inside:  # Dynamo would not guard on which Dims are one object.
            for number, (known, _) in self._dims.items():
                if known is dim:
                    return number, 0
        self._dims[len(self._dims)] = dim, offsets
        return len(self._dims) - 1, self._packed_leaf(offsets)

    def unpack(self, a: Any) -> Any:
        if isinstance(a, (tuple, list)):
            return (tuple if isinstance(a, tuple) else list)([self.unpack(each) for each in a])
        if not isinstance(a, dict):
            return self._unpacked_leaf(a)
        if "<ragged>" in a:
            values, axis, number, offsets = a["<ragged>"]
            values = self._unpacked_leaf(values)
            dim, offsets = self._dim(number, offsets, values.shape[0])
            return wrap_offsets(values, offsets, axis, dim)
        if "<dim>" in a:
            # A graph has no symbol for its total. Where it is allowed, that is the first array's.
            if not self._dims:
                _refuse("a Dim with no ragged array")
            self.has_dim = True
            number, offsets = a["<dim>"]
            return self._dim(number, offsets, self._dims[0][0]._total)[0]
        if "<slice>" in a:
            return slice(*self.unpack(a["<slice>"]))
        if "<none>" in a or "<ellipsis>" in a:
            return None if "<none>" in a else ...
        return {key: self.unpack(each) for key, each in a.items()}

    def _dim(self, number: int, offsets: Any, total: Any) -> tuple[Dim, Any]:
        if number not in self._dims:
            offsets = self._unpacked_leaf(offsets)
            self._dims[number] = Dim._around(offsets, total), offsets
        return self._dims[number]
