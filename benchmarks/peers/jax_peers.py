"""JAX's segment operations, jitted, and told all that they can use: sorted ids, all in range."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contender
from ragged import RaggedArray

_PROMISES: dict[str, Any] = {"indices_are_sorted": True, "mode": "promise_in_bounds"}


def _jitted(function: Callable[[Any, Any], Any], x: RaggedArray) -> Contender:
    import jax

    compiled = jax.jit(function)
    values, ids = map(jax.device_put, (x.values, x.segment_ids().values.astype(np.int32)))
    return Contender(lambda: compiled(values, ids).block_until_ready())


def sum_of_segments(values: Any, ids: Any, items: int) -> Any:
    import jax

    return jax.ops.segment_sum(values, ids, items, **_PROMISES)


def softmax_of_segments(values: Any, ids: Any, items: int) -> Any:
    import jax

    tops = jax.ops.segment_max(values, ids, items, **_PROMISES)
    weights = jax.numpy.exp(values - tops.at[ids].get(**_PROMISES))
    return weights / sum_of_segments(weights, ids, items).at[ids].get(**_PROMISES)


def segment_sum(x: RaggedArray) -> Contender:
    return _jitted(partial(sum_of_segments, items=len(x)), x)


def segment_softmax(x: RaggedArray) -> Contender:
    return _jitted(partial(softmax_of_segments, items=len(x)), x)


def maxsim(query: Any, documents: RaggedArray) -> Contender:
    import jax

    def scores(values: Any, ids: Any) -> Any:
        return jax.ops.segment_max(values @ query.T, ids, len(documents), **_PROMISES).sum(1)

    return _jitted(scores, documents)
