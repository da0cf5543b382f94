"""Bags, attention and the layers of `ragged.nn`."""

import ragged
from ragged import nn
from tests.autodiff.calls.arguments import heads_first, ids, ids_of_rows

CALLS = {
    "embedding_bag": [
        lambda table, row: ragged.embedding_bag(table, ids(row), "sum", row),
        lambda table, row: ragged.embedding_bag(table, ids(row, 7) - 1, "mean", row, check=False),
        lambda table: ragged.embedding_bag(table, ids_of_rows(table) // 2, "max"),
        lambda table, row: ragged.embedding_bag(table, ids(row) - 1, "mean", row, ignore_index=-1),
    ],
    "attention": [
        lambda x, k, v: ragged.attention(x, k, v, return_lse=True),
        lambda x, y: ragged.attention(x, y, x, causal=True, window=(1, None), scale=0.3),
        lambda item, k: ragged.attention(item, k, k, causal="top_left", return_lse=True)[1],
        lambda x, k, v: ragged.attention(
            x,
            k,
            v,
            bias=x[..., :1].swapaxes(1, 2) * k[:, None, None, :, 0, 0],
            softcap=1.5,
            alibi_slopes=[0.5, 0.1],
            dropout=0.3,
            seed=1,
            return_lse=True,
            return_weights=True,
        ),
        lambda x, k, five: ragged.attention(
            x, k, k, sinks=five[:2], return_lse=True, return_weights=True
        ),
        lambda x, k, v: [ragged.attention(x, k[3:], v[3:], causal=each) for each in (False, True)],
        lambda x, y, row: ragged.attention(x, y, x, bias=row[:, None, None], causal=True),
        lambda x, row: ragged.attention(x, x, x, bias=row[:, None, :, None], return_lse=True),
    ],
    "neighborhood_attention": [
        lambda x, y: ragged.neighborhood_attention(x, y, x, 2, dilation=2, scale=0.3),
        lambda x: ragged.neighborhood_attention(*[x[..., None, :]] * 3, 2, causal=(True, False)),
    ],
    "maxsim": [
        lambda x, cube: ragged.maxsim(x[:, :, 0], cube),
        lambda table, x: ragged.maxsim(table, x[:, :, 1], candidates=[3, 0, -1, 2]),
        lambda x, k: ragged.maxsim(x[:, :, 0], k[:, :, 0], candidates=ids(k, 2) * 3),
    ],
    "linear": [lambda x, table, five: nn.linear(x, table, five)],
    "layer_norm": [
        lambda x, features, more: nn.layer_norm(x, features, more),
        lambda table: nn.layer_norm(table),
    ],
    "rms_norm": [
        lambda x, features: nn.rms_norm(x, features),
        lambda table: nn.rms_norm(table, eps=0.5),
    ],
    "normalize": [lambda x: nn.normalize(x), lambda table: nn.normalize(table, eps=2)],
    "relu": [lambda x: nn.relu(x)],
    "silu": [lambda x: nn.silu(x * 3)],
    "gelu": [lambda x: (nn.gelu(x * 2), nn.gelu(x * 2, "tanh"))],
    "rotary": [
        lambda x: nn.rotary(heads_first(x)),
        lambda cube: nn.rotary(cube, [0.5, 9, 2, 3, 4], base=10, interleaved=True),
    ],
    "linear_cross_entropy": [
        lambda x, table, five: [
            nn.linear_cross_entropy(
                x[:, :, 0], table, ids(x), bias=five, ignore_index=2, reduction=reduction
            )
            for reduction in ("mean", "sum", "none")
        ]
    ],
    "merge_attention": [
        lambda x, y, row: ragged.merge_attention([x, y], [y[..., 0], x[..., 1] + row[..., None]])
    ],
    "cross_entropy": [
        lambda x: [
            nn.cross_entropy(x[:, :, 0], ids(x, 4), ignore_index=2, reduction=reduction)
            for reduction in ("mean", "sum", "none")
        ]
    ],
}
