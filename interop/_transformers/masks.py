"""What a model hands from its mask function to its layers."""

import copy
import operator
from collections.abc import Callable
from typing import Any

import torch
from transformers import masking_utils

from ragged.interop._transformers import documents, internals
from ragged.interop._transformers.patterns import Pattern, pattern_of


class Mask:
    """Describes a `(B, 1, Lq, Lk)` mask without holding it. One serves all layers of a pass.

    Some models compute with their mask, or attend by themselves. To them this is the tensor that
    eager attention would get, which is made when it is first used.
    """

    ndim = 4

    def __init__(
        self, shape: tuple[int, ...], dtype: Any, device: Any, pattern: Pattern, real: Any,
        start: Any, offset: int, pairs: Any,
    ) -> None:  # fmt: skip
        self.shape, self.dtype, self.device = torch.Size(shape), dtype, torch.device(device)
        self.pattern = pattern
        self.real = real  # (B, Lk): the keys that are not padding. None if the model was not told.
        self.start = start  # Query i is key `start + i`. A static cache makes it a tensor.
        self.offset = offset  # How many keys a sliding cache has dropped.
        self.pairs = pairs  # (B, 1, Lq, Lk) bools, for a single query or an unknown pattern.
        self.told = documents.Told()
        self.asks_layers = True  # For their positions, since the model's are not known.
        self.layouts: list[tuple[Any, ...]] = []  # What `once` has kept.
        self.function: Callable[[], Any] | None = None  # Makes `pairs` where they are not held.
        self.tensor: Any = None

    @property
    def is_plain(self) -> bool:
        """Whether a window says it all, so that there are no lengths to find."""
        pattern, (_, _, length, width) = self.pattern, self.shape
        if self.real is not None or pattern.documents is not None or pattern.chunks is not None:
            return False
        is_last = not isinstance(self.start, torch.Tensor) and self.start + length == width
        return pattern.is_known and (pattern.right is None or is_last)

    def once(self, make: Callable[[], Any], settings: tuple[Any, ...], *tensors: Any) -> Any:
        """`make()`, or what it gave for an earlier layer with the same settings and tensors."""
        is_compiling = torch.compiler.is_compiling()
        if is_compiling and torch.is_grad_enabled():
            # A compiled checkpoint allows no side effects. AOTAutograd merges the repeated work.
            return make()
        settings = (is_compiling, *settings)
        for layout, known_settings, known in self.layouts:
            if known_settings == settings and all(map(operator.is_, known, tensors)):
                return layout
        self.layouts.append((make(), settings, tensors))
        return self.layouts[-1][0]

    def unless_cached(self, positions: Any) -> Any:
        """Tokens that follow cached ones go on with them, whatever their positions."""
        cached = self.start + self.offset
        if positions is None or not isinstance(cached, torch.Tensor):
            return None if positions is None or cached > 0 else positions
        rising = torch.arange(positions.shape[1], device=positions.device)
        return torch.where(cached.to(positions.device) > 0, rising, positions)

    def as_tensor(self) -> Any:
        """The model may write to it, so from now on it is the mask."""
        if self.tensor is None:
            pairs = self.pairs if self.function is None else self.function()
            positions = self.unless_cached(self.told.positions)
            documents.refuse_offsets(self.told, False, positions is not None)
            if positions is not None and self.told.refusal is not None:
                documents.refuse_packed(positions, self.told.refusal)
            elif positions is not None and self.pattern.documents is None:
                numbers = documents.starts_of(positions).cumsum(1).to(pairs.device)
                keys = torch.arange(self.shape[3], device=pairs.device).clamp(max=self.shape[2] - 1)
                pairs = pairs & (numbers[:, None, :, None] == numbers[:, None, None, keys])
            zero = torch.zeros((), dtype=self.dtype, device=self.device)
            self.tensor = torch.where(pairs.to(self.device), zero, torch.finfo(self.dtype).min)
        return self.tensor

    def to(self, *args: Any, **options: Any) -> Any:
        """A model that is spread over devices moves its mask to each layer."""
        probe = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **options)
        if self.tensor is not None or probe.dtype != self.dtype:
            return self.as_tensor().to(*args, **options)
        moved = copy.copy(self)
        moved.device = probe.device
        return moved

    def dim(self) -> int:
        return self.ndim

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(name)
        return getattr(self.as_tensor(), name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        options = {name: _as_tensors(a) for name, a in (kwargs or {}).items()}
        return function(*_as_tensors(args), **options)


def _as_tensors(a: Any) -> Any:
    if isinstance(a, (tuple, list)):
        return type(a)([_as_tensors(each) for each in a])
    return a.as_tensor() if isinstance(a, Mask) else a


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.as_tensor(), name)(*_as_tensors(args))


# Python looks for operators on the class, and never asks `__getattr__`.
_OPERATORS = "getitem setitem neg add radd sub rsub mul rmul truediv eq ne lt le gt ge"
for _name in _OPERATORS.split():
    setattr(Mask, f"__{_name}__", _forwarded(f"__{_name}__"))


def make_mask(
    batch_size: int, q_length: int, kv_length: int, q_offset: Any = 0, kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Any = None, dtype: Any = torch.float32, use_vmap: bool = False,
    device: Any = "cpu", config: Any = None, **hints: Any,
) -> Mask:  # fmt: skip
    """The entry of `AttentionMaskInterface`. The hints only repeat what the function says."""
    if isinstance(attention_mask, Mask):  # For a static cache, `generate` makes it beforehand.
        return attention_mask
    start = q_offset - kv_offset  # A new tensor, since a static cache adds to its own in place.

    def all_pairs() -> Any:
        return masking_utils.sdpa_mask(
            batch_size, q_length, kv_length, start + kv_offset, kv_offset, mask_function,
            attention_mask, allow_is_causal_skip=False, use_vmap=use_vmap, device=device,
        )  # fmt: skip

    real = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if real is not None:
        real = real[:batch_size, kv_offset : kv_offset + kv_length].bool()
    pattern = pattern_of(mask_function, use_vmap)
    if not _lines_up(pattern, start + q_length, kv_length):
        pattern = Pattern(is_known=False)
    pairs = all_pairs() if q_length == 1 or not pattern.is_known else None
    shape = batch_size, 1, q_length, kv_length
    mask = Mask(shape, dtype, device, pattern, real, start, kv_offset, pairs)
    if pairs is None:
        mask.function = all_pairs
    if q_length > 1:
        _note_packing(mask, config)
    return mask


def _note_packing(mask: Mask, config: Any) -> None:
    """As in `transformers`, the caller's padding mask rules packing out."""
    call = internals.model_call(config, may_break=True)
    told = documents.of_model(config, call, mask.shape[2])
    if mask.real is None:
        mask.told = told
        mask.asks_layers = told.positions is None and not (call and "position_ids" in call.names)
        return
    mask.told = told._replace(positions=None)
    positions = mask.unless_cached(told.positions)
    if call is None or positions is None:
        return
    # Older models make up a mask if they get none.
    if not call.is_exact:
        documents.refuse_packed(positions * mask.real.all(), told.refusal or documents.OWN_MASK)
    elif call.arguments.get("attention_mask") is None:
        documents.refuse_packed(positions, told.refusal or documents.OWN_MASK)


def _lines_up(pattern: Pattern, stop: Any, keys: int) -> bool:
    """Whether the last query is the last key that it could see, as `ragged.attention` has it."""
    if pattern.right == 0:
        return isinstance(stop, torch.Tensor) or stop <= keys
    if pattern.right is None and pattern.documents is None:
        return True
    return not isinstance(stop, torch.Tensor) and stop == keys
