"""One item's masked attention, and its derivatives, in float64 and with the whole score matrix."""

import numpy as np

from tests.reference import logsumexp, quietly, softmax, visible, widen
from tests.reference_layers import philox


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


def kept(item, heads, queries, keys, dropout, seed):
    """Dropout's factor for each weight."""
    h, i, j = np.indices((heads, queries, keys))
    words = philox((i // 2, j // 2, h, np.full_like(h, item)), (seed % 2**32, seed >> 32))
    word = np.take_along_axis(words, (i % 2 * 2 + j % 2)[..., None], -1)[..., 0]
    return np.where(word < round(dropout * 2**32), 0, 1 / (1 - dropout) if dropout < 1 else 0)


class Scored:
    """One item's attention with every option. `mask`, `bias` and `factors` broadcast to scores."""

    @quietly
    def __init__(
        self, q, k, v, scale, *, causal=False, window=None, mask=True, bias=0, softcap=None,
        slopes=0, factors=1,
    ):  # fmt: skip
        self.heads, self.kv_heads, self.factors = q.shape[1], k.shape[1], factors
        self.q, self.k, self.v = (_by_head(a, self.heads) for a in (q, k, v))
        scores = self.q @ self.k.mT * scale
        self.slope = scale * (1 - np.tanh(scores / softcap) ** 2 if softcap else 1)
        scores = softcap * np.tanh(scores / softcap) if softcap else scores
        place = np.arange(len(q))[:, None] + (0 if causal == "top_left" else len(k) - len(q))
        scores = scores + bias - np.reshape(slopes, (-1, 1, 1)) * abs(np.arange(len(k)) - place)
        scores = np.where(visible(len(q), len(k), causal, window) & mask, scores, -np.inf)
        self.sighted = (scores != -np.inf).any(-1, keepdims=True)
        self.shares = np.where(self.sighted, softmax(scores, -1), 0)
        self.weights = self.shares * factors
        self.out, self.lse = (self.weights @ self.v).swapaxes(0, 1), logsumexp(scores, -1).T

    def gradients(self, d_out, d_lse, d_weights=0):
        """Those of q, k and v, and of the scores after the cap."""
        d_out, d_lse = (_by_head(a, self.heads) for a in (d_out, d_lse[..., None]))
        d_shares = (d_out @ self.v.mT + d_weights) * self.factors
        d_bias = self.shares * (d_shares - (self.shares * d_shares).sum(-1, keepdims=True) + d_lse)
        d_scores = d_bias * self.slope
        d_k, d_v = (
            a.reshape(self.kv_heads, self.heads // self.kv_heads, *a.shape[1:]).sum(axis=1)
            for a in (d_scores.mT @ self.q, self.weights.mT @ d_out)
        )
        return [*(a.swapaxes(0, 1) for a in (d_scores @ self.k, d_k, d_v)), d_bias]

    def tangents(self, t_q, t_k, t_v, t_bias=0):
        """Those of the result, the lse and the weights."""
        t_q, t_k, t_v = (_by_head(a, self.heads) for a in (t_q, t_k, t_v))
        t_scores = (t_q @ self.k.mT + self.q @ t_k.mT) * self.slope + t_bias
        t_lse = (self.shares * t_scores).sum(-1, keepdims=True)
        t_weights = self.weights * (t_scores - t_lse)
        return [
            (t_weights @ self.v + self.weights @ t_v).swapaxes(0, 1),
            t_lse[..., 0].T,
            t_weights,
        ]
