"""Matrix products, distances and attention."""

from typing import Any

import torch
import torch.nn.functional as F

import ragged
from ragged._core.dim import Dim
from ragged._core.operands import values_of
from ragged.interop._torch.functions.common import in_dtype, is_float, rule_for
from ragged.interop._torch.functions.joining import promoted


def _autocast(arrays: Any) -> list[Any]:
    """The factors of a product, which autocast runs in its own dtype."""
    kind = values_of(arrays[0]).device.type
    if not torch.is_autocast_enabled(kind):
        return promoted(arrays)
    floats, dtype = (torch.float16, torch.bfloat16, torch.float32), torch.get_autocast_dtype(kind)
    return promoted([in_dtype(a, dtype if a.dtype in floats else None) for a in arrays])


@rule_for(torch.matmul, torch.linalg.matmul)
def matmul(function: Any, input: Any, other: Any) -> Any:
    return ragged.matmul(input, other)


@rule_for(torch.bmm, torch.Tensor.bmm)
def bmm(function: Any, input: Any, mat2: Any) -> Any:
    if input.ndim != 3 or mat2.ndim != 3 or input.shape[0] != mat2.shape[0]:
        raise ValueError("bmm takes two batches of as many matrices; torch.matmul broadcasts")
    return ragged.matmul(input, mat2)


@rule_for(torch.baddbmm)
def baddbmm(
    function: Any, input: Any, batch1: Any, batch2: Any, *, beta: Any = 1, alpha: Any = 1
) -> Any:
    product = bmm(function, batch1, batch2) * alpha
    return product + in_dtype(input, product.dtype) * beta if beta else product  # 0 hides NaN too.


@rule_for(torch.einsum)
def einsum(function: Any, equation: str, *operands: Any) -> Any:
    is_listed = len(operands) == 1 and isinstance(operands[0], (list, tuple))
    arrays = operands[0] if is_listed else operands
    terms, arrow, output = equation.replace(" ", "").partition("->")
    kept = output if arrow else "."
    dropped = [label for term in terms.split(",") for label in set(term) if label not in kept]
    # Torch sums by `bmm` over a label that operands share, and by `sum` over any other.
    has_product = len(set(dropped)) < len(dropped)
    if not has_product and values_of(arrays[0]).is_cpu and torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):  # There it casts only for `bmm`.
            return einsum(function, equation, *arrays)
    arrays = _autocast(arrays)
    if arrow and dropped and not has_product and not is_float(arrays[0]):
        arrays = [in_dtype(a, torch.int64) for a in arrays]
    return ragged.einsum(equation, *arrays)


@rule_for(torch.tensordot)
def tensordot(function: Any, a: Any, b: Any, dims: Any = 2) -> Any:
    if values_of(a).is_cuda and torch.is_autocast_enabled("cuda"):  # There it only promotes.
        with torch.autocast("cuda", enabled=False):
            return tensordot(function, a, b, dims)
    a, b = _autocast([a, b])
    return ragged.tensordot(a, b, dims)


@rule_for(torch.linalg.vecdot)
def vecdot(function: Any, x: Any, y: Any, *, dim: int = -1) -> Any:
    x, y = _autocast([x, y])
    return ragged.sum(torch.conj_physical(x) * y, dim)


@rule_for(torch.linalg.cross)
def cross(function: Any, input: Any, other: Any, *, dim: int = -1) -> Any:
    return ragged.linalg.cross(*promoted([input, other]), axis=dim)


@rule_for(F.normalize)
def normalize(function: Any, input: Any, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Any:
    return input / torch.clamp_min(torch.linalg.vector_norm(input, p, dim, True), eps)


@rule_for(F.cosine_similarity)
def cosine_similarity(function: Any, x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Any:
    a, b = ragged.broadcast_arrays(*promoted([x1, x2]))
    a, b = normalize(function, a, 2, dim, eps), normalize(function, b, 2, dim, eps)
    return torch.sum(a * b, dim)


@rule_for(F.pairwise_distance)
def pairwise_distance(
    function: Any, x1: Any, x2: Any, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Any:
    return torch.linalg.vector_norm(torch.sub(x1, x2) + eps, p, -1, keepdim)


@rule_for(F.scaled_dot_product_attention)
def scaled_dot_product_attention(
    function: Any, query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
) -> Any:  # fmt: skip
    """Torch's layout is (B, H, L*, D), or (B, L*, D) for one head."""
    for a in (query, key, value):
        is_ragged = [isinstance(size, Dim) for size in a.shape]
        if a.ndim != query.ndim or a.ndim not in (3, 4) or any([*is_ragged[:-2], is_ragged[-1]]):
            raise ValueError(
                "scaled_dot_product_attention takes (batch, heads, length, features), not "
                f"{a.shape}; write x.swapaxes(1, 2), or give (B, L*, H, D) to ragged.attention"
            )
    has_heads = query.ndim == 4
    q, k, v = [a.swapaxes(1, 2) if has_heads else a[:, :, None] for a in (query, key, value)]
    if not enable_gqa and k.shape[2] != q.shape[2] and k.shape[2] != 1:
        raise ValueError(f"query has {q.shape[2]} heads and key {k.shape[2]}; see enable_gqa=True")
    options: dict[str, Any] = {"causal": "top_left" if is_causal else False, "scale": scale}
    if attn_mask is not None:
        table = attn_mask[:, None] if attn_mask.ndim == 3 and not has_heads else attn_mask
        options["mask" if table.dtype == torch.bool else "bias"] = table
    if dropout_p:  # The seed is drawn on the device, by torch's generator, and stays there.
        options["seed"] = torch.randint(2**62, (), device=values_of(q).device)
        options["dropout"] = dropout_p
    out = ragged.attention(q, k, v, **options)
    return out.swapaxes(1, 2) if has_heads else out[:, :, 0]
