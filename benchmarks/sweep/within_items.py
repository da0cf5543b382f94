"""Cases that work along the ragged axis, or that make or take apart a ragged array."""

from benchmarks.sweep.cases import Case, as_ours, on_each


def _both_ways(expression: str, flat: str) -> Case:
    return Case(as_ours(expression), flat=flat, each=expression)


_DEVIATIONS = "x - np.repeat(np.add.reduceat(x, starts) / sizes, n, 0)"
_VARIANCE = f"np.add.reduceat(({_DEVIATIONS}) ** 2, starts) / sizes"
_REDUCTIONS = [
    _both_ways("np.sum(x, L)", "np.add.reduceat(x, starts)"),
    _both_ways("np.prod(near_one, L)", "np.multiply.reduceat(near_one, starts)"),
    _both_ways("np.max(x, L)", "np.maximum.reduceat(x, starts)"),
    _both_ways("np.min(x, L)", "np.minimum.reduceat(x, starts)"),
    _both_ways("np.mean(x, L)", "np.add.reduceat(x, starts) / sizes"),
    _both_ways("np.any(x > 4, L)", "np.logical_or.reduceat(x > 4, starts)"),
    _both_ways("np.all(x < 4, L)", "np.logical_and.reduceat(x < 4, starts)"),
    _both_ways("np.count_nonzero(m, L)", "np.add.reduceat(m, starts, dtype=int)"),
    _both_ways("np.ptp(x, L)", "np.maximum.reduceat(x, starts) - np.minimum.reduceat(x, starts)"),
    _both_ways("np.nanmax(nans, L)", "np.fmax.reduceat(nans, starts)"),
    _both_ways("np.nanmin(nans, L)", "np.fmin.reduceat(nans, starts)"),
    _both_ways("np.nansum(nans, L)", "np.add.reduceat(np.where(np.isnan(nans), 0, nans), starts)"),
    _both_ways("np.sum(x, L, where=m)", "np.add.reduceat(np.where(m, x, 0), starts)"),
    _both_ways("np.linalg.norm(x, axis=L)", "np.sqrt(np.add.reduceat(x * x, starts))"),
    _both_ways("np.linalg.vector_norm(x, axis=L, ord=1)", "np.add.reduceat(abs(x), starts)"),
    _both_ways("np.linalg.vecdot(x, y, axis=L)", "np.add.reduceat(x * y, starts)"),
    _both_ways(
        "np.average(x, L, unit)",
        "np.add.reduceat(x * unit, starts) / np.add.reduceat(unit, starts)",
    ),
    _both_ways("np.var(x, L)", _VARIANCE),
    _both_ways("np.std(x, L)", f"np.sqrt({_VARIANCE})"),
    *on_each(
        "np.argmax(x, L)", "np.argmin(x, L)", "np.median(x, L)",
        "np.quantile(x, 0.9, L)", "np.percentile(x, 25, L)", "np.nanargmax(nans, L)",
        "np.nanargmin(nans, L)", "np.nanmean(nans, L)", "np.nanprod(nans, L)", "np.nanstd(nans, L)",
        "np.nanvar(nans, L)", "np.nanmedian(nans, L)", "np.nanquantile(nans, 0.9, L)",
        "np.nanpercentile(nans, 25, L)", "np.trapezoid(x, axis=L)",
    ),
    *on_each("np.cov(x, y)", "np.corrcoef(x, y)", "np.dot(x, y)", only="narrow"),
    *on_each("np.cov(x, rowvar=False)", only="wide"),
]  # fmt: skip
_SCANS = [
    *on_each(
        "np.cumsum(x, L)", "np.cumprod(near_one, L)", "np.nancumsum(gaps, L)",
        "np.nancumprod(nans, L)", "np.cumulative_sum(x, axis=L, include_initial=True)",
        "np.cumulative_prod(near_one, axis=L)", "np.diff(x, axis=L)", "np.gradient(x, axis=L)",
        "np.unwrap(x, axis=L)",
    ),
    *on_each("np.convolve(x, taps)", "np.correlate(x, taps, 'full')", only="narrow"),
    Case("rg.cummax(x, 1)", each="np.maximum.accumulate(x)"),
    Case("rg.cummin(x, 1)", each="np.minimum.accumulate(x)"),
    Case("rg.linear_scan(unit, x)", flat="recurrence(unit, x, offsets)"),
    Case("rg.sliding_window_view(x, 2, 1)", each="sliding_window_view(x, 2, 0).copy()"),
]  # fmt: skip
_SORTS = [
    *on_each("np.sort(x, L)", "np.take_along_axis(x, order, L)", "np.lexsort((x, repeats), L)"),
    *on_each(
        "np.unique(repeats, axis=L)", "np.unique(repeats, return_counts=True, axis=L)",
        "np.searchsorted(ascending, x)", "np.interp(x, ascending, ascending)",
        "np.isin(repeats, repeats2)", "np.intersect1d(repeats, repeats2)",
        "np.union1d(repeats, repeats2)", "np.setdiff1d(repeats, repeats2)",
        "np.setxor1d(repeats, repeats2)", "np.bincount(counts, x, 3)",
        only="narrow",
    ),
    Case("rg.histogram(x, 8, (-4, 4), axis=1)[0]", each="np.histogram(x, 8, (-4, 4))[0]",
         only="narrow"),
    Case("rg.histogram_bin_edges(x, 8, axis=1)", each="np.histogram_bin_edges(x, 8)",
         only="narrow"),
    Case("rg.argsort(x, 1)", each="np.argsort(x, 0)", checked="np.take_along_axis(x, result, L)"),
    Case("rg.partition(x, kth, 1)", each="np.partition(x, kth, 0)", checked="result[*ITEMS, kth]"),
    Case("rg.argpartition(x, kth, 1)", each="np.argpartition(x, kth, 0)",
         checked="np.take_along_axis(x, result, L)[*ITEMS, kth]"),
    Case("rg.topk(x, 2, 1)[0]", torch_each="torch.topk(x, 2, 0)[0]"),
]  # fmt: skip
_KEPT = "(np.add.reduceat(keep, starts, dtype=int), np.compress(keep, x, 0))[1]"
_EDITS = [
    *on_each(
        "np.concatenate([x, y], L)", "np.roll(x, 1, L)", "np.append(x, y, L)",
        "np.put_along_axis(out, order, y, L) or out",
    ),
    # A flat peer makes the new lengths too.
    _both_ways("np.repeat(x, 2, L)", "(2 * n, np.repeat(x, 2, 0))[1]"),
    _both_ways("np.repeat(x, counts, L)",
               "(np.add.reduceat(counts, starts), np.repeat(x, counts, 0))[1]"),
    _both_ways("np.insert(x, 1, 0, L)", "(n + 1, np.insert(x, starts + 1, 0, 0))[1]"),
    _both_ways("np.delete(x, 1, L)", "(n - 1, np.delete(x, starts + 1, 0))[1]"),
    _both_ways("np.compress(keep, x, L)", _KEPT),
    _both_ways("x[keep]", _KEPT),
    _both_ways("x[places]", "x.take(places + np.repeat(starts, n), 0)"),
    *on_each("np.tile(x, 2)", "np.hstack([x, y])", "np.trim_zeros(x)", only="narrow"),
    *on_each("np.outer(x, y)", "np.linalg.outer(x, y)", "np.kron(x, y)", "np.diag(x)",
             "np.meshgrid(x, y)", only="narrow", quadratic=True),
    Case("rg.column_stack([x, y])", each="np.concatenate([x, y])"),
    Case("rg.dstack([x, y])", flat="np.column_stack([x, y])"),
    Case("rg.flip(x, 1)", each="x[::-1].copy()",
         flat="x.take(np.repeat(2 * starts + n - 1, n) - np.arange(len(x)), 0)"),
    Case("rg.fliplr(x)", each="x[::-1].copy()"),
    Case("rg.flipud(x)", flat="np.concatenate(items[::-1])"),
    Case("rg.rot90(x, 2)", flat="x[::-1].copy()"),
    Case("rg.pad(x, {1: (1, 2)})", each="np.pad(x, [(1, 2), (0, 0)][: x.ndim])"),
    Case("rg.shift(x)", each="np.concatenate([np.zeros_like(x[:1]), x[:-1]])"),
    Case("rg.split(x, [1], 1)", each="(x[:1].copy(), x[1:].copy())"),
    Case("rg.array_split(x, 2, 1)", each="tuple(map(np.copy, np.array_split(x, 2)))"),
    Case("rg.hsplit(x, [1])", each="(x[:1].copy(), x[1:].copy())"),
    Case("x[:, 1:]", each="x[1:].copy()", flat="(n - 1, np.delete(x, starts, 0))[1]"),
    Case("x[:, 0]", flat="x[starts]"),
    *(Case("x[shuffle]", flat="np.concatenate([items[item] for item in shuffle])", only=size)
      for size in ("usual", "huge")),
    Case("x[shuffle]", flat="gathered(x, starts[shuffle], n[shuffle])", only="tiny"),
    Case("out.__setitem__((slice(None), slice(1, None)), 0) or out",
         each="out.__setitem__(slice(1, None), 0) or out"),
    Case("rg.combinations(x)", each="tuple(x[side] for side in np.triu_indices(len(x), 1))",
         only="narrow", quadratic=True),
    Case("rg.eye(dim, dtype=dtype)", each="np.eye(n, dtype=dtype)", only="narrow", quadratic=True),
    *on_each(
        "np.tril(pairs)", "np.trace(pairs, 0, -2, -1)", "np.diagonal(pairs, 0, -2, -1).copy()",
        "np.linalg.diagonal(pairs).copy()", "np.matrix_transpose(pairs).copy()",
        "np.fill_diagonal(out_pairs, 0) or out_pairs",
        only="narrow", quadratic=True,
    ),
]  # fmt: skip
_CONVERSIONS = [
    Case("rg.array(items)", flat="(np.array([len(a) for a in items]), np.concatenate(items))[1]"),
    Case("rg.interop.collate(items)", flat="(list(map(len, items)), np.concatenate(items))[1]"),
    Case("rg.array(lists, dtype)", flat="np.array(list(chain.from_iterable(lists)), dtype)"),
    Case("x.tolist()", each="x.tolist()"),
    Case("x.unbind()", flat="[x[a:b] for a, b in pairwise(offsets.tolist())]"),
    Case("built(rg.Builder(dtype), items)", flat="np.concatenate([a.copy() for a in items])"),
    Case("x.to_padded()", flat="padded_by_mask(x, n)", torch="pad_sequence(items, True)"),
    Case("rg.from_padded(padded, n)", flat="padded[np.arange(longest) < n[:, None]]",
         each="padded[:n].copy()"),
    Case("x.padding_mask()", flat="np.arange(longest) < n[:, None]", only="narrow"),
    Case("x.segment_ids()", flat="np.repeat(np.arange(B), n)", only="narrow"),
    Case("x.positions()", flat="np.arange(len(x)) - np.repeat(starts, n)", each="np.arange(n)",
         only="narrow"),
    Case("rg.arange(n)", flat="np.arange(len(x)) - np.repeat(starts, n)", each="np.arange(n)",
         only="narrow"),
    Case("rg.linspace(0, 1, dim, dtype=dtype)", each="np.linspace(0, 1, n, dtype=dtype)",
         only="narrow"),
    Case("rg.from_segment_ids(flat, owners, B)", flat="flat[np.argsort(owners, stable=True)]"),
    Case("rg.broadcast_to(c, x.shape).contiguous()", flat="np.repeat(c[:, 0], n, 0)"),
    Case("rg.broadcast_arrays(c, x)[0]", flat="np.repeat(c[:, 0], n, 0)"),
    Case("rg.interop.pad_to_bucket(x, [len(flat) + 9])",
         flat="np.concatenate([x, np.zeros_like(x[:9])])"),
]  # fmt: skip
CASES = [*_REDUCTIONS, *_SCANS, *_SORTS, *_EDITS, *_CONVERSIONS]
