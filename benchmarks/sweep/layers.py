"""Cases of layers, attention, products and gradients, whose peer is torch."""

import dataclasses
import inspect

import ragged
from benchmarks.sweep.cases import Case


def _with_backward(forward: Case, grad: str, inputs: str) -> list[Case]:
    """The case, and another that goes forward and then backward to `inputs`, on both sides."""
    name, arguments = forward.ours.removeprefix("rg.").removeprefix("nn.").split("(", 1)
    peers = {
        kind: f"backward(lambda {inputs}: {peer}, {grad}, {inputs})"
        for kind in ("torch", "torch_each")
        if (peer := getattr(forward, kind))
    }
    ours = f"({forward.ours}, rg.backward.{name}({grad}, {arguments})[1]"
    takes = inspect.signature(getattr(ragged.backward, name)).parameters
    if "result" in takes and "lse" not in takes:
        ours = f"rg.backward.{name}({grad}, {arguments[:-1]}, result={forward.ours})"
    both = Case(ours, only=forward.only, quadratic=forward.quadratic)
    return [forward, dataclasses.replace(both, **peers)]  # type: ignore[arg-type]


def _layer(ours: str, torch: str, inputs: str = "x", grad: str = "z") -> list[Case]:
    return _with_backward(Case(f"rg.nn.{ours}", torch=torch, only="tiny-wide"), grad, inputs)


def _backward(call: str, torch: str = "", each: str = "", grad: str = "z") -> Case:
    """Only the gradient, where another table has the function itself."""
    inputs = call.partition("(")[2].removesuffix(")").removesuffix(", 1")
    forward = Case(f"rg.{call}", torch=torch, torch_each=each, only="" if each else "tiny-narrow")
    return _with_backward(forward, grad, inputs)[1]


_UFUNCS = [
    *(f"{f}(unit)" for f in ("abs", "exp", "log", "negative", "sqrt", "square", "tanh")),
    *(f"{f}(unit, unit2)" for f in ("add", "subtract", "multiply", "divide", "remainder")),
    *(f"{f}(unit, unit2)" for f in ("maximum", "minimum")),
]
_REDUCTIONS = {
    "sum(x, 1)": "x.sum(0)", "mean(x, 1)": "x.mean(0)", "prod(near_one, 1)": "near_one.prod(0)",
    "max(x, 1)": "x.amax(0)", "min(x, 1)": "x.amin(0)", "var(x, 1)": "x.var(0, correction=0)",
    "std(x, 1)": "x.std(0, correction=0)",
}  # fmt: skip
_LOSS = "lambda x: rg.sum(rg.tanh(x) * y)"
_TORCH_LOSS = "lambda x: (torch.tanh(x) * y).sum()"
CASES = [
    *_layer("relu(x)", "F.relu(x)"),
    *_layer("gelu(x)", "F.gelu(x)"),
    *_layer("silu(x)", "F.silu(x)"),
    *_layer("normalize(x)", "F.normalize(x)"),
    *_layer("layer_norm(x, bias, gain)", "F.layer_norm(x, (64,), bias, gain)", "x, bias, gain"),
    *_layer("rms_norm(x, bias)", "F.rms_norm(x, (64,), bias, 1e-6)", "x, bias"),
    *_layer("linear(x, weight, bias)", "F.linear(x, weight, bias)", "x, weight, bias"),
    *_layer("rotary(x)", "rotated(x, cos, sin)"),
    *_layer("cross_entropy(x, ids)", "F.cross_entropy(x, ids)", grad="1.0"),
    *_layer("linear_cross_entropy(x, weight, ids)", "F.cross_entropy(F.linear(x, weight), ids)",
            "x, weight", "1.0"),
    # The random masks differ, so only the share of what is kept can agree.
    *(
        dataclasses.replace(case, checked="(result != 0).sum()")
        for case in _layer("dropout(x, 0.1, 0)", "F.dropout(x, 0.1)")
    ),
    *(
        case
        for f in ("softmax", "log_softmax")
        for forward in (
            Case(f"rg.{f}(x, 1)", torch_each=f"torch.{f}(x, 0)"),
            Case(f"rg.{f}(x, -1)", torch=f"torch.{f}(x, -1)", only="wide"),
        )
        for case in _with_backward(forward, "z", "x")
    ),
    *_with_backward(Case("rg.logsumexp(x, 1)", torch_each="x.logsumexp(0)"), "reduced", "x"),
    *(_backward(call, f"torch.{call}") for call in _UFUNCS),
    _backward("power(unit, unit2)", "unit ** unit2"),
    *(_backward(call, each=peer, grad="reduced") for call, peer in _REDUCTIONS.items()),
    _with_backward(Case("rg.take(table, words)", torch="table.index_select(0, words)"),
                   "z", "table")[1],
    Case("rg.backward.to_padded(padded, x)", each="padded[:n].copy()"),
    Case("rg.backward.from_padded(x, padded, n)", flat="padded_by_mask(x, n)",
         torch="pad_sequence(items, True)"),
    *_with_backward(Case("rg.embedding_bag(table, words)", only="wide",
                         torch="F.embedding_bag(words, table, starts, mode='sum')"),
                    "reduced", "table"),
    *_with_backward(Case("rg.matmul(x, weight)", torch="x @ weight", only="wide"),
                    "z", "x, weight"),
    *_with_backward(Case("rg.matmul(x, matrices)", torch_each="x @ matrices", only="wide"),
                    "z", "x, matrices"),
    Case("x.mT @ y", each="x.T @ y", torch_each="x.T @ y", only="wide"),
    Case("x @ y.mT", each="x @ y.T", torch_each="x @ y.T", only="wide", quadratic=True),
    Case("rg.einsum('bld,ble->bde', x, y)", each="x.T @ y", torch_each="x.T @ y", only="wide"),
    *(
        case
        for causal in (False, True)
        for case in _with_backward(
            Case(f"rg.attention(q, k, v, causal={causal})", only="wide", quadratic=True,
                 torch_each=f"attention(q, k, v, is_causal={causal})"),
            "d_out", "q, k, v",
        )
    ),
    *_with_backward(Case("rg.neighborhood_attention(q, k, v, 7)", only="wide", quadratic=True,
                         torch_each="attention(q, k, v, attn_mask=neighbors(len(q), 7))"),
                    "d_out", "q, k, v"),
    Case("rg.attention(first, *rg.KVCache().append(range(B), k, v))", only="wide",
         torch_each="attention(first, k.clone(), v.clone())"),
    Case("rg.merge_attention([q, k], [lse, lse2])", torch="merged(q, k, lse, lse2)", only="wide"),
    Case("rg.maxsim(query, x)", torch_each="(query @ x.T).amax(1).sum()", only="wide",
         flat="np.maximum.reduceat(x @ query.T, starts).sum(1)"),
    Case("(rg.maxsim(query, x), rg.backward.maxsim(scores, query, x))[1][1]", only="wide",
         torch_each="backward(lambda query, x: (query @ x.T).amax(1).sum(), scores, query, x)[1]"),
    Case(f"rg.grad({_LOSS})(x)", torch=f"backward({_TORCH_LOSS}, 1.0, x)", only="tiny"),
    Case(f"rg.value_and_grad({_LOSS})(x)[1]",
         torch=f"backward({_TORCH_LOSS}, 1.0, x)", only="tiny"),
    Case("rg.vjp(rg.tanh, x)[1](z)", torch="backward(torch.tanh, z, x)", only="tiny"),
    Case("rg.jvp(rg.tanh, (x,), (z,))",
         torch="torch.func.jvp(torch.tanh, (x,), (z,))", only="tiny"),
]  # fmt: skip
