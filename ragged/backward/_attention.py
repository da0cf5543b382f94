"""Attention, over a band or a neighborhood."""

from collections.abc import Sequence
from typing import Any, Literal

from ragged import _primitives
from ragged._autodiff.checks import accept, refuse_traced
from ragged._autodiff.transforms import vjp
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import wide_dtype
from ragged._core.operands import unwrap, values_of
from ragged._core.typing import Kind, Operand
from ragged._nn.attention import forward, problem, scoring
from ragged._nn.attention.neighborhood import neighborhoods
from ragged._numpy.manipulation.axes import make_ragged
from ragged._primitives.attention import BIAS, require_narrow_heads
from ragged._primitives.operation import Call, or_zeros
from ragged.backward._common import gradients, has_gradient, pull
from ragged.kernels.interface import Array


def attention(
    grad: Any,
    q: Operand[Kind],
    k: Any,
    v: Any,
    *,
    causal: bool | Literal["top_left"] = False,
    window: Sequence[int | None] | None = None,
    scale: float | None = None,
    mask: Any = None,
    bias: Any = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    dropout: float = 0.0,
    seed: Any = None,
    return_lse: bool = False,
    return_weights: bool = False,
    result: Any = None,
    lse: Any = None,
) -> tuple[Kind, *tuple[Any, ...]]:
    """The backward pass of `ragged.attention`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape. If the forward call returns a tuple, this may be
        one too, with None for 0.
    q, k, v, causal, window, scale, mask, bias, softcap, alibi_slopes, sinks, dropout, seed
        As in the forward call.
    return_lse, return_weights
        As in the forward call. They say what a tuple in `grad` or `result` holds.
    result, lse
        The forward call's results. Unless both are given, here or as a tuple in `result`, they are
        computed again.

    Returns
    -------
    d_q, d_k, d_v
        In the shapes and dtype of q, k and v.
    d_bias
        Only if there is a `bias`, in its shape. It is None for a bias of integers.
    d_sinks
        Likewise, only if there are `sinks`.

    Examples
    --------
    >>> q = ragged.from_lengths(np.zeros((3, 1, 1)), [2, 1])
    >>> d_q, d_k, d_v = ragged.backward.attention(ragged.ones_like(q), q, q, q, causal=True)
    >>> d_v.values.ravel().round(6)  # Each key's total weight.
    array([1.5, 0.5, 1. ])
    """
    refuse_traced(q, k, v, mask, bias, alibi_slopes, sinks)
    k, v = unwrap(k, "k")[0], unwrap(v, "v")[0]
    parameters, inputs, options, _ = problem.checked(
        q, k, v, causal, window, scale, mask, bias, softcap, alibi_slopes, dropout, seed, False
    )
    require_narrow_heads(inputs[0], inputs[2])
    grad, d_lse, d_weights = _spread(grad, "grad", return_lse, return_weights)
    result, given_lse, _ = _spread(result, "result", return_lse, return_weights)
    if grad is None and d_lse is None and d_weights is None:
        raise TypeError("grad must hold the gradient of the result, of the lse, or of the weights")
    lse, (queries, _, values) = lse if given_lse is None else given_lse, inputs[:3]
    q, bias = parameters[0], parameters[3]
    # Weights, sinks and repeated keys are composed around the kernel, and so are their derivatives.
    if (
        d_weights is not None
        or sinks is not None
        or k is not parameters[1]
        or v is not parameters[2]
    ):
        given = {"q": q, "k": k, "v": v, "bias": bias}
        given["sinks"] = None if sinks is None else unwrap(sinks, "sinks", "cpu")[0]
        floats = {name: a for name, a in given.items() if has_gradient(a)}

        def attend(floats: dict[str, Any]) -> Any:
            return forward.attention(
                **given | floats, causal=causal, window=window, scale=scale, mask=mask,
                softcap=softcap, alibi_slopes=alibi_slopes, dropout=dropout, seed=seed,
                return_lse=True, return_weights=d_weights is not None,
            )  # fmt: skip

        _, pullback = vjp(attend, floats)
        (by_name,) = pullback((grad, d_lse) if d_weights is None else (grad, d_lse, d_weights))
        return tuple(by_name.get(name) for name, a in given.items() if a is not None)

    def rows(a: Any, name: str, *features: int) -> Array | None:
        if a is None:
            return None
        dtype = queries.dtype if features else wide_dtype(queries.dtype)
        a = values_of(accept(a, name, (*parameters[0].shape[:3], *features), queries, dtype))
        with device_guard(a):
            return a.reshape(*queries.shape[:2], *features)

    grads = rows(grad, "grad", values.shape[2]), rows(d_lse, "the gradient of lse")
    outputs = [rows(result, "result", values.shape[2]), rows(lse, "lse")]
    if outputs[0] is None or outputs[1] is None:
        outputs = _primitives.flash_attention(*inputs, **options)
    call = Call(inputs, outputs, options, wanted=[True] * BIAS + [has_gradient(bias)])
    found = pull(_primitives.flash_attention, call, *grads)
    d_bias = None
    if has_gradient(bias):  # Back through the broadcasts and casts that laid it out.
        laid_out, back = vjp(lambda bias: scoring.as_pairs(bias, "bias", q, k)[0], bias)
        d_bias = values_of(back(or_zeros(found[BIAS], laid_out, queries))[0])
    return gradients(parameters, [*found[:3], d_bias], queries)[: 3 + (bias is not None)]


def _spread(given: Any, name: str, has_lse: bool, has_weights: bool) -> tuple[Any, Any, Any]:
    """What stands for the result, the lse and the weights."""
    if not (isinstance(given, tuple) and (has_lse or has_weights)):
        return given, None, None
    if len(given) != (count := 1 + bool(has_lse) + bool(has_weights)):
        raise ValueError(f"{name} has {len(given)} entries for {count} results")
    return given[0], given[1] if has_lse else None, given[-1] if has_weights else None


def neighborhood_attention(
    grad: Any,
    q: Operand[Kind],
    k: Any,
    v: Any,
    kernel_size: int | Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    causal: bool | Sequence[bool] = False,
    scale: float | None = None,
) -> tuple[Kind, Any, Any]:
    """The backward pass of `ragged.neighborhood_attention`, which computes the forward again.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    q, k, v, kernel_size, stride, dilation, causal, scale
        As in the forward call.

    Returns
    -------
    d_q, d_k, d_v
        In the shapes and dtype of q, k and v.

    Examples
    --------
    >>> q = ragged.from_lengths(np.zeros((4, 1, 1)), [4])
    >>> d_q, d_k, d_v = ragged.backward.neighborhood_attention(ragged.ones_like(q), q, q, q, 2)
    >>> d_v.values.ravel().round(6)  # Half for each window that holds the key.
    array([1. , 1.5, 1. , 0.5])
    """
    refuse_traced(q, k, v)
    problem = neighborhoods(q, k, v, kernel_size, stride, dilation, causal, scale)
    (queries, _, values), inputs, options = problem.parameters, problem.inputs, problem.options
    grad = accept(grad, "grad", (*queries.shape[:-1], values.shape[-1]), inputs[0])
    rows = make_ragged(grad, range(1, grad.ndim - 2))._values
    call = Call(inputs, _primitives.neighborhood(*inputs, **options), options, [True] * 3)
    found = enumerate(pull(_primitives.neighborhood, call, rows, None))
    return gradients(
        problem.parameters, [values_of(problem.laid_out(*each)) for each in found], grad
    )
