"""The fused layers of `ragged.nn`."""

from typing import Any, Literal

from ragged import _primitives
from ragged._autodiff.checks import accept, shaped_like
from ragged._buffers.devices import device_guard, namespace
from ragged._buffers.dtypes import wide_dtype
from ragged._core.operands import values_of
from ragged._nn import layers, losses
from ragged._primitives.operation import Call
from ragged.backward._common import floats, gradients, has_gradient, pull


def layer_norm(
    grad: Any, x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> tuple[Any, ...]:
    """The gradients of `x`, `weight` and `bias`."""
    return _through(layers.norm_step("layer_norm", x, weight, bias, eps), grad)


def rms_norm(grad: Any, x: Any, weight: Any = None, eps: float = 1e-6) -> tuple[Any, ...]:
    """The gradients of `x` and `weight`."""
    return _through(layers.norm_step("rms_norm", x, weight, None, eps), grad)[:2]


def normalize(grad: Any, x: Any, *, eps: float = 1e-12) -> Any:
    """The gradient of `x`."""
    return _through(layers.norm_step("normalize", floats(x)[0], None, None, eps), grad)[0]


def relu(grad: Any, x: Any) -> Any:
    """The gradient of `x`."""
    return _through(layers.activation_step("relu", floats(x)[0]), grad)[0]


def silu(grad: Any, x: Any) -> Any:
    """The gradient of `x`."""
    return _through(layers.activation_step("silu", floats(x)[0]), grad)[0]


def gelu(grad: Any, x: Any, approximate: bool | str = False) -> Any:
    """The gradient of `x`."""
    return _through(layers.activation_step(layers.gelu_kind(approximate), floats(x)[0]), grad)[0]


def dropout(grad: Any, x: Any, p: float, seed: Any) -> Any:
    """The gradient of `x`, under the mask that `seed` makes again."""
    return _through(layers.dropout_step(floats(x)[0], p, seed), grad)[0]


def rotary(
    grad: Any, x: Any, positions: Any = None, *, base: float = 10000.0, interleaved: bool = False
) -> Any:
    """The gradient of `x`."""
    return _through(layers.rotary_step(floats(x)[0], positions, base, interleaved), grad)[0]


def _through(step: layers.Step, grad: Any) -> tuple[Any, ...]:
    wanted, rows = list(map(has_gradient, step.parameters)), step.inputs[0]
    grad = values_of(accept(grad, "grad", step.parameters[0].shape, rows))
    with device_guard(grad):
        grad = grad.reshape(rows.shape)
    found = pull(step.primitive, Call(step.inputs, [], step.options, wanted), grad)
    return gradients(step.parameters, found, grad)


def cross_entropy(
    grad: Any,
    logits: Any,
    targets: Any,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    check: bool = True,
) -> Any:
    """The gradient of `logits`. To start a backward pass at the loss, `grad` is 1."""
    logits, values = floats(logits, "logits")
    problem = losses.classification(logits, targets, ignore_index, reduction, check)
    shape, dtype = logits.shape[:-1] if reduction == "none" else (), wide_dtype(values.dtype)
    grad = values_of(accept(grad, "grad", shape, values, dtype))
    outputs = _primitives.cross_entropy(*problem.inputs, **problem.options)
    with device_guard(values):
        grad = grad.reshape(-1) * problem.share(dtype) if reduction == "mean" else grad.reshape(-1)
        grad = namespace(values).broadcast_to(grad, outputs[0].shape)
    call = Call(problem.inputs, outputs, problem.options, (True, False))
    return shaped_like(logits, pull(_primitives.cross_entropy, call, grad)[0])
