"""What a ragged array has of torch's methods, which is `to`, and our spelling of the others."""

from typing import Any, NoReturn

from ragged._buffers.devices import parse_device
from ragged._core.array import RaggedArray
from ragged._core.operands import values_of


class TensorMethods:
    def to(
        self: Any, *args: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False,
        copy: bool = False, memory_format: Any = None,
    ) -> RaggedArray:  # fmt: skip
        """This array on another device or in another dtype, as from `torch.Tensor.to`.

        Trainers and loaders call this to move a batch. The values stay in their library.

        Parameters
        ----------
        *args
            A device, a dtype, both in that order, or an array to take both from. Then
            `non_blocking` and `copy`.
        device, dtype
            The same, by name. None leaves each as it is.
        non_blocking
            As in `to_device`; for tensors, as in torch.
        copy
            Make a copy even if nothing changes.
        memory_format
            For tensors, `torch.preserve_format` or `torch.contiguous_format`.

        Returns
        -------
        RaggedArray
            Of the same shape. It is this very array if nothing changes and `copy` is False.

        Examples
        --------
        >>> ragged.arange([2, 1]).to("cpu", "float32").tolist()
        [[0.0, 1.0], [0.0]]
        """
        if str(memory_format) not in ("None", "torch.preserve_format", "torch.contiguous_format"):
            raise ValueError(f"a ragged array has no memory format {memory_format}")
        named = {"device": device, "dtype": dtype, "memory_format": memory_format}
        named |= {"non_blocking": non_blocking or None, "copy": copy or None}
        options = {key: a for key, a in named.items() if a is not None}  # `args` may give the rest.
        if not hasattr(self._values, "untyped_storage"):
            return _converted(self, *_with_device_first(args), **options)
        values = self.values.to(*[values_of(a) for a in args], **options)
        return self if values is self._values else self.with_values(values)  # type: ignore[no-any-return]


def _with_device_first(args: tuple[Any, ...]) -> tuple[Any, ...]:
    if not args or args[0] is None or type(args[0]) is int:
        return args
    first = args[0]
    if not isinstance(first, type) and hasattr(first, "dtype") and hasattr(first, "device"):
        return first.device, first.dtype, *args[1:]
    is_device = type(first).__name__.lower() == "device" or str(first).startswith(("cpu", "cuda"))
    return args if is_device else (None, *args)


def _converted(
    x: RaggedArray, device: Any = None, dtype: Any = None, non_blocking: bool = False,
    copy: bool = False,
) -> RaggedArray:  # fmt: skip
    result = x
    if device is not None:
        device = parse_device(f"cuda:{device}" if type(device) is int else device)
        result = x if device == x.device else x.to_device(device, non_blocking=non_blocking)
    if dtype is not None and (cast := result.astype(dtype, copy=False)).dtype != x.dtype:
        result = cast
    return x.copy() if copy and result is x else result


_FUNCTIONS = """
    abs abs_ absolute acos acos_ acosh acosh_ add addcdiv addcmul allclose amax amin aminmax angle
    arccos arccos_ arccosh arccosh_ arcsin arcsin_ arcsinh arcsinh_ arctan arctan2 arctan_ arctanh
    arctanh_ asin asin_ asinh asinh_ atan atan2 atan_ atanh atanh_ baddbmm bernoulli bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor bmm broadcast_to ceil
    ceil_ chunk clamp clamp_ clamp_max clamp_max_ clamp_min clamp_min_ clip_ conj_physical
    conj_physical_ copysign cos cos_ cosh cosh_ count_nonzero cummax cummin deg2rad deg2rad_ detach_
    diff digamma div divide eq equal erf erf_ erfc erfc_ erfinv exp exp2 exp2_ exp_ expm1 expm1_ fix
    fix_ flip float_power floor floor_ floor_divide fmax fmin fmod frac frac_ frexp gather gcd gcd_
    ge greater greater_equal gt hardshrink heaviside hypot i0 i0_ igamma igammac index_put
    index_select is_complex is_floating_point isclose isfinite isinf isnan isneginf isposinf isreal
    kthvalue lcm lcm_ ldexp ldexp_ le lerp less less_equal lgamma log log10 log10_ log1p log1p_ log2
    log2_ log_ log_softmax logaddexp logaddexp2 logcumsumexp logical_and logical_not logical_or
    logical_xor logit logit_ logsumexp lt masked_fill masked_select matmul maximum median minimum
    moveaxis movedim mul multiply mvlgamma nan_to_num nan_to_num_ nanmean nanmedian nanquantile
    nansum narrow ne neg neg_ negative negative_ nextafter norm not_equal polygamma positive pow
    prelu quantile rad2deg rad2deg_ reciprocal reciprocal_ relu relu_ remainder repeat_interleave
    resolve_conj resolve_neg roll round_ rsqrt rsqrt_ select sgn sigmoid sigmoid_ sign signbit sin
    sin_ sinc sinc_ sinh sinh_ softmax split split_with_sizes sqrt sqrt_ square square_ sub subtract
    swapdims take_along_dim tan tan_ tanh tanh_ tensor_split topk tril triu true_divide trunc trunc_
    unflatten unsqueeze xlogy xlogy_
"""
_CASTS = {
    "bfloat16": "bfloat16", "bool": "bool", "byte": "uint8", "cdouble": "complex128",
    "cfloat": "complex64", "char": "int8", "double": "float64", "float": "float32",
    "half": "float16", "int": "int32", "long": "int64", "short": "int16",
}  # fmt: skip
_OF_THE_VALUES = """
    data_ptr element_size grad grad_fn is_cpu is_cuda is_leaf is_pinned new_empty new_full new_ones
    new_tensor new_zeros record_stream register_hook requires_grad requires_grad_ retain_grad
    storage_offset stride
"""
_FOR_LAYERS = (
    "A layer of torch that asks for it takes no ragged array. In place of nn.MultiheadAttention, "
    "project with nn.Linear to q, k and v of shape (B, L*, H, D) and call "
    "`ragged.attention(q, k, v)`. In place of nn.BatchNorm1d, write "
    "`x.with_values(layer(x.values))`. Give any other each item as a batch of one: "
    "`[layer(item[None]) for item in x]`"
)
SPELLINGS = {
    **{name: f"Write `torch.{name}(x, ...)`" for name in _FUNCTIONS.split()},
    **{name: f"Write `x.to(torch.{dtype})`" for name, dtype in _CASTS.items()},
    **{name: f"Write `x.values.{name}`" for name in _OF_THE_VALUES.split()},
    "add_": "Write `x += y`",
    "backward": "Write `x.sum().backward()`, or `x.values.backward(grad.values)`",
    "clone": "Write `x.copy()`",
    "copy_": "Write `x[...] = y`",
    "cpu": 'Write `x.to("cpu")`',
    "cuda": 'Write `x.to("cuda")`',
    "dim": f"Write `x.ndim`. {_FOR_LAYERS}",
    "div_": "Write `x /= y`",
    "expand": "Write `ragged.broadcast_to(x, shape)`",
    "expand_as": "Write `ragged.broadcast_to(x, y.shape)`",
    "fill_": "Write `x.fill(value)`",
    "is_nested": f"Write `isinstance(x, ragged.RaggedArray)`. {_FOR_LAYERS}",
    "masked_fill_": "Write `x = torch.masked_fill(x, mask, value)`",
    "mul_": "Write `x *= y`",
    "ndimension": "Write `x.ndim`",
    "nelement": "Write `x.size`",
    "numel": "Write `x.size`",
    "numpy": "Write `ragged.interop.to_numpy(x)`",
    "permute": "Write `x.transpose(*axes)`",
    "reshape_as": "Write `x.reshape(y.shape)`",
    "sub_": "Write `x -= y`",
    "to_padded_tensor": "Write `x.to_padded(fill)`",
    "type": "Write `x.to(dtype)`",
    "type_as": "Write `x.to(y.dtype)`",
    "view_as": "Write `x.reshape(y.shape)`",
    "where": "Write `torch.where(condition, x, y)`",
    "zero_": "Write `x.fill(0)`",
}


class OnlyOfTensors:
    """Stands in the class for an attribute of a tensor's, as `Absent` does for ndarray's."""

    def __init__(self, name: str) -> None:
        self.__doc__ = f"Not supported: only a tensor has it. {SPELLINGS[name]}."
        self.message = (
            f"RaggedArray has no attribute {name!r}, which is a tensor's. {SPELLINGS[name]}"
        )

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(self.message)
