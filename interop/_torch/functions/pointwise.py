"""Functions that treat each element alone. Torch's own run on the values, once they line up."""

from typing import Any

import torch
import torch.nn.functional as F

import ragged
from ragged._core.array import RaggedArray
from ragged.interop._torch.functions.common import (
    around,
    has_shape_of,
    on_rows,
    require_ragged,
    rule_for,
)

_NAMESPACES = (torch, F, torch.special, torch.Tensor)
# What torch does not tag: mostly aliases, composites, views and random functions.
_UNTAGGED = """
    absolute alpha_dropout angle arccos arccosh arcsin arcsinh arctan arctan2 arctanh bernoulli
    complex conj detach divide dropout empty_like erf erfc erfinv exp2 expit expm1 fill fix
    floor_divide full_like gammainc gammaincc gammaln gcd greater greater_equal hardswish heaviside
    imag isclose isreal lcm less less_equal logsigmoid multigammaln multiply ndtr negative not_equal
    ones_like poisson polar psi rand_like randint_like randn_like real resolve_conj resolve_neg
    rrelu softsign subtract tanhshrink threshold zero zeros_like
""".split()  # noqa: SIM905
_SPELLINGS = [name + end for name in _UNTAGGED for end in ("", "_")]


def is_tagged(function: Any) -> bool:
    """Whether it is a public function, or its in-place form, that torch tags as pointwise.

    The tag is on `equal`, and on overloads of `max`, `min` and `where`, which have rules of their
    own for that reason.
    """
    name = function.__name__.removeprefix("special_")
    if not any(getattr(namespace, name, None) is function for namespace in _NAMESPACES):
        return False
    for stem in (name.removesuffix("_"), function.__name__):
        packet = getattr(torch.ops.aten, stem, None)
        overloads = [] if packet is None else [getattr(packet, n) for n in packet.overloads()]
        if any(torch.Tag.pointwise in overload.tags for overload in overloads):
            return True
    return False


@rule_for(*(getattr(n, name) for n in _NAMESPACES for name in _SPELLINGS if hasattr(n, name)))
def pointwise(function: Any, /, *args: Any, **options: Any) -> Any:
    name, target = f"{function.__name__}", None
    if options:
        check_memory_format(options.get("memory_format"))
        if options.get("layout") not in (None, torch.strided):
            raise ValueError(f"the values of a ragged array are strided, not {options['layout']}")
    if name.endswith("_") or options.get("inplace"):
        target = args[0] if args else options.get("input")
        if not isinstance(target, RaggedArray):
            raise TypeError(f"the result of {name} is ragged, and cannot be written to a tensor")
    model, args, options = on_rows(args, options, target)
    result = function(*args, **options)
    return around(model, result) if target is None else target


def check_memory_format(memory_format: Any) -> None:
    if memory_format not in (None, torch.preserve_format, torch.contiguous_format):
        raise ValueError(f"a ragged array has no memory format {memory_format}")


@rule_for(torch.where)
def where(function: Any, condition: Any, *args: Any, **options: Any) -> Any:
    if not args and not options:
        return ragged.nonzero(condition)
    return pointwise(function, condition, *args, **options)


@rule_for(torch.equal, torch.Tensor.equal)
def equal(function: Any, input: Any, other: Any) -> bool:
    return has_shape_of(input, other) and bool((input == other).all())


@rule_for(torch.allclose, torch.Tensor.allclose)
def allclose(function: Any, /, *args: Any, **options: Any) -> bool:
    _, args, options = on_rows(args, options)
    return bool(function(*args, **options))


@rule_for(torch.bucketize, F.one_hot, F.embedding)
def lookup(function: Any, input: Any, *args: Any, **options: Any) -> Any:
    """Each element alone is looked up in a dense table, which does not broadcast."""
    require_ragged(function, input, *args, *options.values())
    return around(input, function(input.values, *args, **options))


@rule_for(torch.numel, torch.is_floating_point, torch.is_complex)
def question(function: Any, input: Any) -> Any:
    return function(input._values)
