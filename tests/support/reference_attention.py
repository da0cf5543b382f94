"""One item's attention, and its derivatives, in float64 and with the whole score matrix."""

import numpy as np

from tests.support.reference import logsumexp, quietly, softmax, visible, widen
from tests.support.reference_layers import philox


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


def kept(item, heads, queries, keys, dropout, seed):
    """Dropout's factor for each weight."""
    # Each draw has a word for each weight of a 2 x 2 square.
    h, i, j = np.indices((heads, -(-queries // 2), -(-keys // 2)))
    words = philox((i, j, h, np.full_like(h, item)), (seed % 2**32, seed >> 32))
    i, j = np.indices((queries, keys), sparse=True)
    word = words[:, i // 2, j // 2, i % 2 * 2 + j % 2]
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

    @quietly
    def gradients(self, d_out, d_lse, d_weights=0):
        """Those of q, k and v, and of the scores after the cap."""
        d_out, d_lse = (_by_head(a, self.heads) for a in (d_out, d_lse[..., None]))
        d_out, d_lse = np.where(self.sighted, d_out, 0), np.where(self.sighted, d_lse, 0)
        d_shares = (d_out @ self.v.mT + d_weights) * self.factors
        d_bias = self.shares * (d_shares - (self.shares * d_shares).sum(-1, keepdims=True) + d_lse)
        d_scores = d_bias * self.slope
        d_k, d_v = (
            a.reshape(self.kv_heads, self.heads // self.kv_heads, *a.shape[1:]).sum(axis=1)
            for a in (d_scores.mT @ self.q, self.weights.mT @ d_out)
        )
        return [*(a.swapaxes(0, 1) for a in (d_scores @ self.k, d_k, d_v)), d_bias]

    @quietly
    def tangents(self, t_q, t_k, t_v, t_bias=0):
        """Those of the result, the lse and the weights."""
        t_q, t_k, t_v = (_by_head(a, self.heads) for a in (t_q, t_k, t_v))
        t_scores = (t_q @ self.k.mT + self.q @ t_k.mT) * self.slope + t_bias
        t_scores = np.where(self.sighted, t_scores, 0)
        t_lse = (self.shares * t_scores).sum(-1, keepdims=True)
        t_weights = self.weights * (t_scores - t_lse)
        return [
            (t_weights @ self.v + self.weights @ t_v).swapaxes(0, 1),
            t_lse[..., 0].T,
            t_weights,
        ]
