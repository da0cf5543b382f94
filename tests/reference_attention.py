"""One item's masked attention, and its derivatives, in float64 and with the whole score matrix."""

import numpy as np

from tests.reference import quietly, softmax, visible, widen


def _by_head(a, heads):
    """(L, Hkv, D) as (H, L, D)."""
    return np.repeat(widen(a), heads // a.shape[1], axis=1).swapaxes(0, 1)


def neighbors(sizes, kernel_size, stride=1, dilation=1, causal=False):
    """The mask over the rows of a grid, in C order."""
    mask = np.ones((1, 1), bool)
    for n, k, s, d, is_causal in np.broadcast(sizes, kernel_size, stride, dilation, causal):
        along = np.zeros((n, n), bool)
        for i in range(n):
            p, group = i // d, along[i, i % d :: d]
            if is_causal:
                leader = min(p // s * s + s - 1, len(group) - 1)
                group[max(leader - k + 1, 0) : p + 1] = True
            else:
                leader = min(p // s * s + s // 2, len(group) - 1)
                start = max(min(leader - k // 2, len(group) - k), 0)
                group[start : start + k] = True
        mask = np.kron(mask, along)
    return mask


@quietly
def masked(q, k, v, scale, mask):
    """The result."""
    q, k, v = (_by_head(a, q.shape[1]) for a in (q, k, v))
    return (_weights(q, k, scale, False, None, mask)[0] @ v).swapaxes(0, 1)


def _weights(q, k, scale, causal, window, mask):
    """The (H, Lq, Lk) weights, and an (Lq, 1) mask of the queries that see a key."""
    mask = visible(q.shape[1], k.shape[1], causal, window) & mask
    sighted = mask.any(axis=1, keepdims=True)
    return np.where(sighted, softmax(np.where(mask, q @ k.mT * scale, -np.inf), -1), 0), sighted


@quietly
def gradients(q, k, v, d_out, d_lse, scale, causal=False, window=None, mask=True):
    """d_q, d_k and d_v."""
    heads, kv_heads = q.shape[1], k.shape[1]
    q, k, v, d_out, d_lse = (_by_head(a, heads) for a in (q, k, v, d_out, d_lse[..., None]))
    weights, sighted = _weights(q, k, scale, causal, window, mask)
    d_out, d_lse = np.where(sighted, d_out, 0), np.where(sighted, d_lse, 0)
    d_weights = d_out @ v.mT
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True) + d_lse) * scale
    d_k, d_v = (
        a.reshape(kv_heads, heads // kv_heads, *a.shape[1:]).sum(axis=1)
        for a in (d_scores.mT @ q, weights.mT @ d_out)
    )
    return [a.swapaxes(0, 1) for a in (d_scores @ k, d_k, d_v)]


@quietly
def tangents(q, k, v, t_q, t_k, t_v, scale, causal=False, window=None, mask=True):
    """t_out and t_lse."""
    heads = q.shape[1]
    q, k, v, t_q, t_k, t_v = (_by_head(a, heads) for a in (q, k, v, t_q, t_k, t_v))
    weights, sighted = _weights(q, k, scale, causal, window, mask)
    t_scores = np.where(sighted, t_q @ k.mT + q @ t_k.mT, 0) * scale
    t_lse = (weights * t_scores).sum(-1, keepdims=True)
    t_out = weights * (t_scores - t_lse) @ v + weights @ t_v
    return [t_out.swapaxes(0, 1), t_lse[..., 0].T]
