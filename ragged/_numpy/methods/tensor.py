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
    abs acos add addcdiv addcmul allclose amax amin aminmax asin atan atan2 bmm ceil chunk clamp
    clamp_max clamp_min cos cosh count_nonzero cummax cummin diff div eq equal erf exp expm1 flip
    floor gather ge gt index_put index_select is_complex is_floating_point isfinite isinf isnan
    kthvalue le lerp log log10 log1p log2 log_softmax logical_and logical_not logical_or logsumexp
    lt masked_fill masked_select matmul maximum median minimum movedim mul nan_to_num nanmean nansum
    narrow ne neg norm pow quantile reciprocal relu repeat_interleave roll rsqrt select sigmoid sign
    sin sinh softmax split sqrt square sub tan tanh topk tril triu unflatten unsqueeze
"""
_CASTS = {
    "bfloat16": "bfloat16", "bool": "bool", "byte": "uint8", "cdouble": "complex128",
    "cfloat": "complex64", "char": "int8", "double": "float64", "float": "float32",
    "half": "float16", "int": "int32", "long": "int64", "short": "int16",
}  # fmt: skip
_OF_THE_VALUES = """
    data_ptr element_size grad grad_fn is_cpu is_cuda is_leaf is_pinned new_empty new_full new_ones
    new_tensor new_zeros record_stream register_hook requires_grad requires_grad_ retain_grad
"""
SPELLINGS = {
    **{name: f"Write `torch.{name}(x, ...)`" for name in _FUNCTIONS.split()},
    **{name: f"Write `x.to(torch.{dtype})`" for name, dtype in _CASTS.items()},
    **{name: f"Write `x.values.{name}`" for name in _OF_THE_VALUES.split()},
    "add_": "Write `x += y`",
    "backward": "Write `x.sum().backward()`, or `x.values.backward(grad.values)`",
    "clamp_": "Write `torch.clamp_(x, ...)`",
    "clone": "Write `x.copy()`",
    "copy_": "Write `x[...] = y`",
    "cpu": 'Write `x.to("cpu")`',
    "cuda": 'Write `x.to("cuda")`',
    "dim": (
        "Write `x.ndim`. A layer of torch that asks for it takes no ragged array. In place of "
        "nn.MultiheadAttention, project with nn.Linear to q, k and v of shape (B, L*, H, D) and "
        "call `ragged.attention(q, k, v)`. In place of nn.BatchNorm1d, write "
        "`x.with_values(layer(x.values))`. Give any other each item as a batch of one: "
        "`[layer(item[None]) for item in x]`"
    ),
    "div_": "Write `x /= y`",
    "expand": "Write `ragged.broadcast_to(x, shape)`",
    "expand_as": "Write `ragged.broadcast_to(x, y.shape)`",
    "fill_": "Write `x.fill(value)`",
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
