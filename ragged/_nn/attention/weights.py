"""The weights that `attention` returns on request."""

from typing import Any

import numpy as np

from ragged import _primitives
from ragged._core.operands import assemble, is_followed, primal, rewrap, values_of
from ragged._nn.attention.scoring import beside, held_in
from ragged._numpy.manipulation.axes import regular_as
from ragged._numpy.math.logic import where
from ragged._numpy.math.matmul import matmul
from ragged._numpy.math.ufuncs import exp, isfinite, tanh


def weights_of(problem: Any, lse: Any, rows_of_lse: Any) -> Any:
    """(B, H, Lq*, Lk*), with a regular axis for a dense q or k."""
    q, k, _, bias = problem.parameters
    inputs = map(primal, (rows_of_lse, *problem.inputs))
    (rows,) = _primitives.attention_weights(*inputs, **problem.options)
    shape = q.shape[0], q.shape[2], q.shape[1], k.shape[1]
    weights = regular_as(assemble(rows, problem.pairs, (2, 3)), shape)
    if not any(map(is_followed, (q, k, bias))):
        return weights
    # The kernel's weights are constants. A weight is exp(score - lse) times dropout's factor, so
    # multiplying it by exp(exponent - detach(exponent)), which is 1, gives it its derivatives.
    with np.errstate(all="ignore"):
        exponent = _scores(q, k, lse.dtype, problem.options) - lse.swapaxes(1, 2)[..., None]
        if bias is not None:
            bias = beside(q, bias)
            exponent = exponent + rewrap(bias, held_in(values_of(bias), lse.dtype))
        moved = where(weights != 0, exponent - primal(exponent), 0)
        return (weights * exp(moved)).astype(q.dtype, copy=False)


def _scores(q: Any, k: Any, dtype: Any, options: dict[str, Any]) -> Any:
    # A NaN that counts has made the weights NaN already. One that is hidden must not meet a 0.
    q, k = (where(isfinite(a), a, 0) for a in (q, k))
    (items, queries, heads, size), key_heads = q.shape, k.shape[2]
    grouped = q.astype(dtype).reshape(items, queries, key_heads, heads // key_heads, size)
    keys = k.astype(dtype).transpose(0, 2, 3, 1)[:, :, None]
    scores = matmul(grouped.transpose(0, 2, 3, 1, 4), keys) * options["scale"]
    scores, cap = scores.reshape(items, heads, queries, k.shape[1]), options["softcap"]
    return tanh(scores / cap) * cap if cap else scores
