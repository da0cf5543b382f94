"""GPU peers for reductions and grouped products: torch's scatters, JAX, and `_grouped_mm`.

Each row's item is found beforehand, and given in 32 bits where a peer's manual allows that.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.gpu.attention_peers import capability
from benchmarks.gpu.clocks import JaxCall
from benchmarks.gpu.protocol import Unavailable
from benchmarks.harness import Contender
from benchmarks.peers import jax_peers
from benchmarks.peers.torch_peers import tensor
from ragged import RaggedArray
from tests import gpusim


def _ids(x: RaggedArray) -> Any:
    return x.segment_ids().values.astype(np.int32)


def _scatter_operands(x: RaggedArray) -> tuple[Any, Any, Any, tuple[int, ...]]:
    """The values, the item of each row and of each element, and the shape of a reduction."""
    values, ids = tensor(x.values), tensor(_ids(x))
    spread = ids.long().reshape(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values, ids, spread, (len(x), *values.shape[1:])


def index_add_sum(x: RaggedArray) -> Contender:
    values, ids, _, shape = _scatter_operands(x)
    return Contender(lambda: values.new_zeros(shape).index_add_(0, ids, values))


def scatter_reduce_sum(x: RaggedArray) -> Contender:
    values, _, spread, shape = _scatter_operands(x)
    return Contender(lambda: values.new_zeros(shape).scatter_reduce_(0, spread, values, "sum"))


def scatter_reduce_softmax(x: RaggedArray) -> Contender:
    values, ids, spread, shape = _scatter_operands(x)

    def call() -> Any:
        tops = values.new_full(shape, -np.inf).scatter_reduce_(0, spread, values, "amax")
        weights = (values - tops.index_select(0, ids)).exp_()
        sums = values.new_zeros(shape).scatter_reduce_(0, spread, weights, "sum")
        return weights.div_(sums.index_select(0, ids))

    return Contender(call)


def _jitted(function: Callable[[Any, Any, int], Any], x: RaggedArray) -> Contender:
    import jax

    if gpusim.installed():
        values, ids = (jax.device_put(a.get()) for a in (x.values, _ids(x)))
    elif jax.default_backend() == "gpu":
        values, ids = (jax.numpy.from_dlpack(a) for a in (x.values, _ids(x)))
    else:
        raise Unavailable("needs jax with CUDA")
    call = partial(jax.jit(function, static_argnums=2), values, ids, len(x))
    next_to_nothing = partial(jax.jit(jax.lax.neg), jax.device_put(np.float32(1)))
    next_to_nothing()
    # DLPack's bfloat16 does not reach NumPy, through which the rehearsal goes.
    return Contender(JaxCall(call, next_to_nothing), lambda result: result.astype(np.float32))


jax_sum = partial(_jitted, jax_peers.sum_of_segments)
jax_softmax = partial(_jitted, jax_peers.softmax_of_segments)


def grouped_mm(a: Any, b: Any) -> Contender:
    """`a` is ragged. If `b` is too, the product is over the ragged axis, and `a` is transposed."""
    import torch

    if capability() < 8:
        raise Unavailable("needs sm_80 or later")
    ends = tensor(a.offsets[1:].astype(np.int32))
    if isinstance(b, RaggedArray):
        left, right = tensor(a.mT.values).T, tensor(b.values)
    else:
        left, right = tensor(a.values), tensor(b)
    return Contender(partial(torch._grouped_mm, left, right, ends))
