"""All four attention kernels under one random `Scoring`, and their float64 reference."""

import numpy as np

from ragged.kernels.cpu import api as cpu
from ragged.kernels.interface import AttentionParams, PerPair, Scoring
from tests.support import FLOAT32, assert_close, offsets_of, random_values
from tests.support.reference_attention import Scored, kept

OF_KEYS = {"k", "v", "t_k", "t_v", "d_k", "d_v"}
SEED = 2**63 + 11


class ScoredProblem:
    """`mask` and `bias` name what they vary by: heads, queries, keys. `place` copies each array."""

    def __init__(
        self, rng, queries, keys, dtype, heads=(2, 1), sizes=(8, 8), *, mask=None, bias=None,
        softcap=0.0, alibi=False, dropout=0.0, causal=False, window=(None, None), place=np.array,
    ):  # fmt: skip
        self.rng, self.place, self.dropout = rng, place, dropout
        self.queries, self.keys, self.heads = np.array(queries), np.array(keys), heads[0]
        self.dtype, self.wide = dtype, np.promote_types(dtype, FLOAT32)
        self.band, self.scale = {"causal": causal, "window": window}, sizes[0] ** -0.5
        rows, key_rows = (sum(queries), heads[0]), (sum(keys), heads[1])
        forms = {
            "q": ((*rows, sizes[0]), dtype),
            "k": ((*key_rows, sizes[0]), dtype),
            "v": ((*key_rows, sizes[1]), dtype),
            "out": ((*rows, sizes[1]), dtype),
            "lse": (rows, self.wide),
        }
        self.forms = {p + name: form for name, form in forms.items() for p in ("", "d_", "t_")}
        self.arrays = {
            name: place(random_values(rng, *self.forms[name]))
            for name in ["q", "k", "v", "t_q", "t_k", "t_v", "d_out", "d_lse"]
        }
        self.t_bias = self.table(bias, lambda shape: random_values(rng, shape, self.wide))
        self.scoring = Scoring(
            self.table(mask, lambda shape: rng.random(shape) < 0.6),
            self.table(bias, lambda shape: random_values(rng, shape, self.wide)),
            place(rng.random((len(keys), heads[0])).astype(self.wide) / 64) if alibi else None,
            softcap, round(dropout * 2**32), 1 / (1 - dropout), SEED,
        )  # fmt: skip

    def table(self, axes, draw):
        if axes is None:
            return None
        offsets = offsets_of(self.queries ** ("q" in axes) * self.keys ** ("k" in axes))
        values = self.place(draw((offsets[-1], self.heads if "h" in axes else 1)))
        if "h" not in axes:
            values = np.broadcast_to(values, (len(values), self.heads))
        return PerPair(values, self.place(offsets[:-1]), "q" in axes, "k" in axes)

    def entries(self, table, item, absent=0):
        """One item's, in a shape that broadcasts to (H, Lq, Lk)."""
        if table is None:
            return absent
        queries, keys = self.queries[item] ** table.by_query, self.keys[item] ** table.by_key
        rows = table.values[table.starts[item] :][: queries * keys]
        return rows.T.reshape(self.heads, queries, keys)

    def rows(self, name, item):
        offsets = offsets_of(self.keys if name in OF_KEYS else self.queries)
        return self.arrays[name][offsets[item] : offsets[item + 1]]

    def params(self):
        left, right = (-1 if side is None else side for side in self.band["window"])
        causal = self.band["causal"]
        band = {"left": left, "right": 0 if causal else right, "top_left": causal == "top_left"}
        cuts = map(self.place, (offsets_of(self.queries), offsets_of(self.keys), self.keys))
        qkv = self.operands(*"qkv")
        return AttentionParams(*qkv, *cuts, self.scale, **band, scoring=self.scoring)

    def unwritten(self, *names):
        for name in names:
            shape, dtype = self.forms[name]
            self.arrays[name] = self.place(np.full(shape, np.nan, dtype))
        return self.operands(*names)

    def operands(self, *names):
        return [self.arrays[name] for name in names]

    def attend(self, **options):
        results = self.unwritten("out", "lse")
        cpu.attention(self.params()._replace(**options), *results)
        return results

    def run(self):
        """Every result of every kernel."""
        forward, params, bias = self.attend(), self.params(), self.scoring.bias
        given = params, *forward
        axes = ("hqk" if bias.by_query else "hk") if bias and bias.by_key else None
        self.d_bias = self.table(axes, lambda shape: np.full(shape, np.nan, self.wide))
        self.weights = self.table("hqk", lambda shape: np.full(shape, np.nan, self.dtype))
        gradients, tangents = self.unwritten("d_q", "d_k", "d_v"), self.unwritten("t_out", "t_lse")
        cpu.attention_backward(*given, *self.operands("d_out", "d_lse"), *gradients, self.d_bias)
        cpu.attention_tangent(*given, *self.operands("t_q", "t_k", "t_v"), *tangents, self.t_bias)
        pair_offsets = self.place(offsets_of(self.queries * self.keys))
        cpu.attention_weights(params, forward[1], pair_offsets, self.weights.values)
        tables = [table.values for table in (self.weights, self.d_bias) if table]
        return [*forward, *gradients, *tangents, *tables]

    def reference(self, item):
        mask, bias, slopes, softcap, *_ = self.scoring
        sizes = self.heads, self.queries[item], self.keys[item]
        return Scored(
            *(self.rows(name, item) for name in "qkv"), self.scale, **self.band,
            mask=self.entries(mask, item, True), bias=self.entries(bias, item), softcap=softcap,
            slopes=0 if slopes is None else slopes[item],
            factors=kept(item, *sizes, self.dropout, SEED) if self.dropout else 1,
        )  # fmt: skip

    def check(self):
        """Derivatives are sums that may cancel, so they get the tolerance of plain ones."""
        self.run()
        for item in range(len(self.keys)):
            expected = self.reference(item)
            *d_qkv, d_bias = expected.gradients(self.rows("d_out", item), self.rows("d_lse", item))
            moves = [self.rows(name, item) for name in ("t_q", "t_k", "t_v")]
            moved = expected.tangents(*moves, self.entries(self.t_bias, item))[:2]
            derived = zip(["d_q", "d_k", "d_v", "t_out", "t_lse"], [*d_qkv, *moved], strict=True)
            comparisons = [
                (self.rows("out", item), expected.out, 1),
                (self.rows("lse", item), expected.lse, 1),
                (self.entries(self.weights, item), expected.weights, 1),
                *((self.rows(name, item).astype(self.dtype), x, 2) for name, x in derived),
            ]
            if self.d_bias:
                d_bias = d_bias if self.d_bias.by_query else d_bias.sum(1, keepdims=True)
                comparisons.append((self.entries(self.d_bias, item).astype(self.dtype), d_bias, 2))
            for got, wanted, scale in comparisons:
                assert_close(got, wanted, scale * abs(wanted[np.isfinite(wanted)]).max(initial=1))
