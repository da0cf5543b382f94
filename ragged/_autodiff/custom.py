"""`custom_op`: a user's functions as a public function. `custom_primitive.py` runs them."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ragged._autodiff.custom_options import Handle, handle_named, stored
from ragged._autodiff.custom_primitive import Custom, Rules, Spec
from ragged._buffers.boundary import bridge_of, bridged
from ragged._buffers.devices import device_guard, device_of, is_dense, move
from ragged._buffers.tracer import Tracer
from ragged._core.dim import Dim
from ragged._core.operands import assemble, is_array, on_one_device, primal, values_of
from ragged._primitives.operation import as_array


def custom_op(
    forward: Callable[..., Any],
    *,
    vjp: Callable[..., Any] | None = None,
    jvp: Callable[..., Any] | None = None,
    like: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Make an operation of your own kernels, which every kind of autodiff and compiler can take.

    `forward`, `vjp` and `jvp` get contiguous NumPy or CuPy values, whatever library the caller's
    are of, and run on the caller's device and stream. They must not write to the arrays that they
    get, nor keep those that they get or return.

    Parameters
    ----------
    forward
        `forward(*arrays, **options)` gives a ragged or dense array, or a tuple of them.
    vjp
        `vjp(grad, *arrays, result, **options)` gives a gradient for each array, bare if there is
        one. None stands for 0. Arrays that are not of floats may be left out, all or none of them.
    jvp
        `jvp(tangents, *arrays, result, **options)` gives the tangent of the result. `tangents` is
        a tuple with an entry for each array: None for one that is not of floats.
    like
        `like(*arrays, **options)` gives an array of the result's shape and dtype, or a tuple of
        them; by default the first argument. It runs at each call, and under a compiler its arrays
        are traced. Its elements are never read.

    Returns
    -------
    callable
        `op(*arrays, **options)`. Arrays go by position, and may be None. All else goes by keyword.

    Examples
    --------
    >>> cube = ragged.custom_op(
    ...     lambda x: x.with_values(x.values**3),
    ...     vjp=lambda grad, x, result: x.with_values(3 * x.values**2 * grad.values),
    ... )
    >>> ragged.grad(lambda x: cube(x).sum())(ragged.array([[1.0, 2.0], [3.0]])).tolist()
    [[3.0, 12.0], [27.0]]
    """
    for name, rule in {"forward": forward, "vjp": vjp, "jvp": jvp, "like": like}.items():
        if not callable(rule) and (rule is not None or name == "forward"):
            raise TypeError(f"{name} must be a function, not {type(rule).__name__}")
    return _CustomOp(forward, vjp, jvp, like)


class _CustomOp:
    """`torch.compile` reads `__call__`, so it stays plain."""

    def __init__(self, forward: Any, vjp: Any, jvp: Any, like: Any) -> None:
        functools.update_wrapper(self, forward, updated=())
        name = getattr(forward, "__name__", type(forward).__name__)
        self._handle = Handle(Rules(name, forward, vjp, jvp, like, set()), name)

    def __call__(self, /, *arrays: Any, **options: Any) -> Any:
        return _call(self._handle.token, options, *arrays)

    def __repr__(self) -> str:
        return f"<custom_op {self._handle.target.name}>"

    def __reduce__(self) -> Any:
        """By name if it has taken its function's name, as a decorator's result does."""
        rules, name = self._handle.target, vars(self).get("__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return _CustomOp, (rules.forward, rules.vjp, rules.jvp, rules.like)


@bridged
def _call(token: str, options: dict[str, Any], *given: Any) -> Any:
    handle = handle_named(token)
    rules: Rules = handle.target
    if "result" in options:
        raise TypeError(f"{rules.name} can have no option named result: its rules get that keyword")
    arrays = _checked_arguments(rules.name, given)
    inputs = [values_of(a) for a in arrays if a is not None]
    handles: list[Handle] = []
    held = {
        key: stored(a, f"the option {key} of {rules.name}", handles) for key, a in options.items()
    }
    if handles and any(type(a) is Tracer and a._trace.has_symbolic_sizes(a) for a in inputs):
        rules.in_graphs.update(handles)
    models, is_tuple = _models(rules, arrays, options)

    # A compiler's lengths are data, so their offsets are inputs. Known Dims go as they are.
    traced_dims: list[Dim] = []
    arguments = [None if a is None else Spec.of(a, traced_dims) for a in arrays]
    results = [Spec.of(model, traced_dims) for model in models]
    inputs += [move(dim._source, device_of(inputs[0])) for dim in traced_dims]
    totals = [dim._total for dim in traced_dims]
    outputs = Custom(handle, held, arguments, results, totals, is_tuple)(*inputs)

    is_recorded = any(type(a) is Tracer for a in outputs)
    is_scalar = all(a.ndim == 0 for a in outputs)
    made = []
    for model, values in zip(models, outputs, strict=True):
        if is_recorded and type(values) is not Tracer:
            with device_guard(values):
                values = values.copy()  # The tape keeps these integers, and the caller may write.
        elif is_scalar and type(values) is np.ndarray:
            values = values[()]
        made.append(values if is_dense(model) else assemble(values, *model._layout))
    return tuple(made) if is_tuple else made[0]


def _checked_arguments(name: str, given: tuple[Any, ...]) -> list[Any]:
    present = {f"argument {n} of {name}": a for n, a in enumerate(given) if a is not None}
    if not present:
        raise TypeError(f"{name} needs at least one array, by position")
    checked = iter(on_one_device(present.values(), present))
    return [None if a is None else next(checked) for a in given]


def _models(rules: Rules, arrays: list[Any], options: dict[str, Any]) -> tuple[list[Any], bool]:
    """An array like each result, and whether they come as a tuple."""
    found = arrays[0] if rules.like is None else rules.like(*map(primal, arrays), **options)
    is_tuple = isinstance(found, tuple | list)
    models = list(map(as_array, found if is_tuple and found else [found]))
    for model in models:
        if not is_array(model) or bridge_of(values_of(model)) is not None:
            raise TypeError(
                f"{rules.name}'s like, by default its first argument, must give an array or a "
                f"tuple of them, made from its arguments or by NumPy; not {type(model).__name__}"
            )
    return models, is_tuple
