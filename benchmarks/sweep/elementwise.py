"""Cases that treat each element or row alone, or all the values as one vector."""

import numpy as np

import ragged
from benchmarks.sweep.cases import Case, as_ours, on_flat

_OPERANDS = {
    "arccosh": "above_one", "ldexp": "x, i % 4", "gcd": "i, j", "lcm": "i, j", "invert": "i",
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], "i, j"),
    **dict.fromkeys(["left_shift", "right_shift"], "i, j"),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], "m, m2"),
}  # fmt: skip
# Torch has the others under no name, another meaning, or for no halves.
_IN_TORCH = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh ceil copysign cos cosh deg2rad
    divide exp exp2 expm1 floor fmax fmin fmod greater greater_equal hypot isfinite isinf isnan less
    less_equal log log10 log1p log2 logaddexp maximum minimum multiply negative not_equal rad2deg
    reciprocal remainder sign signbit sin sinh sqrt square subtract tan tanh trunc
"""


def _ufunc(ufunc: np.ufunc) -> Case:
    name = ufunc.__name__
    call = f"{name}({_OPERANDS.get(name, 'unit' if ufunc.nin == 1 else 'unit, unit2')})"
    in_torch = f"torch.{call}" if name in _IN_TORCH.split() else ""
    return Case(f"rg.{call}", flat=f"np.{call}", torch_halves=in_torch, only="tiny-narrow")


UFUNCS = {f for name in ragged.__all__ if isinstance(f := vars(np).get(name), np.ufunc)}
CASES = [
    *(_ufunc(f) for f in sorted(UFUNCS, key=lambda f: f.__name__) if not f.signature),
    *on_flat(
        "x * 2 + y", "x ** 2", "x > 0", "np.angle(x)", "np.fix(x)", "np.round(x, 2)", "np.sinc(x)",
        "np.isclose(x, y)", "np.allclose(x, x)", "np.array_equal(x, x)", "np.array_equiv(x, x)",
        "np.iscomplex(x)", "np.isreal(x)", "np.isneginf(x)", "np.isposinf(x)", "np.imag(x)",
        "np.nan_to_num(nans)", "np.clip(x, -1, 1)", "np.clip(x, y, z)", "np.where(m, x, y)",
        "np.where(m, x, 0)", "np.select([m, m2], [x, y], 0)", "np.choose(i % 2, [x, y])",
        "np.polyval(taps, x)", "np.digitize(x, edges)", "np.searchsorted(edges, x)",
        "np.interp(x, edges, edges * edges)", "np.isin(repeats, edges)",
        "np.astype(x, np.float32)", "np.asarray(x, np.float64, copy=True)", "np.copy(x)",
        "np.zeros_like(x)", "np.ones_like(x)", "np.full_like(x, 2)", "np.zeros(x.shape, dtype)",
        "np.ones(x.shape, dtype)", "np.full(x.shape, 2, dtype)",
        "np.stack([x, y], -1)", "np.concatenate([x, y])", "np.append(x, y, 0)",
        "np.extract(m, x)", "np.flatnonzero(m)", "np.ediff1d(x)", "np.resize(x, 3 * x.size // 2)",
        "np.vdot(x, y)", "np.sum(unit)", "np.max(x)", "np.argmax(x)", "np.var(x)", "np.median(x)",
        "np.count_nonzero(m)", "np.linalg.norm(x)", "np.histogram(x, edges)[0]",
        "np.unique(repeats)", "np.sort(np.unique_values(repeats))", "np.unique_counts(repeats)",
        "np.unique_inverse(repeats)", "np.unique_all(repeats)",
        "np.take(table, words, axis=0)",
        "np.copyto(out, y, where=m) or out", "np.putmask(out, m, y) or out",
        "np.place(out, m, taps) or out", "np.put(out, anywhere, 1) or out", "out.fill(1) or out",
        "x.flatten()", "out.__setitem__(m, 0) or out",
    ),
    *on_flat(
        "x + bias", "np.sum(x, -1)", "np.max(x, -1)", "np.argmax(x, -1)", "np.var(x, -1)",
        "np.cumsum(x, -1)", "np.sort(x, -1)", "np.diff(x, axis=-1)", "np.roll(x, 1, -1)",
        "np.concatenate([x, y], -1)", "np.repeat(x, 2, -1)", "np.vstack([x, y])",
        "np.vecdot(x, y)", "np.linalg.norm(x, axis=-1)", "np.cross(xyz, xyz2)",
        "np.linalg.cross(xyz, xyz2)", "np.tril(squares)", "np.triu(squares)",
        "np.trace(squares, 0, -2, -1)", "np.linalg.trace(squares)",
        "np.linalg.matrix_power(squares, 3)", "np.linalg.matrix_norm(squares)",
        "np.dot(x, weight)", "np.inner(x, weight)", "np.tensordot(x, weight, 1)",
        "np.linalg.tensordot(x, weight, axes=1)", "np.matvec(weight, x)", "np.vecmat(x, weight)",
        "np.linalg.multi_dot([x, weight, weight])", "np.einsum('...d,...d->...', x, y)",
        only="tiny-wide",
    ),
    *on_flat("np.vander(x, 4)", only="tiny-narrow"),
    Case("x[..., ::2].contiguous()", flat="x[..., ::2].copy()", only="wide"),
    *(
        Case(as_ours(e.format("c")), flat=e.format("np.repeat(c[:, 0], n, 0)"), each=e.format("c"))
        for e in ("x - {}", "np.maximum(x, {})", "np.where(m, x, {})")
    ),
    Case("rg.nonzero(m)", each="np.nonzero(m)", checked="result[L:]"),
    Case("rg.argwhere(m)", each="np.argwhere(m)", checked="result[:, L:]"),
]  # fmt: skip
