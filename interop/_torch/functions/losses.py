"""Losses. A mean is over all elements of all items, as it is of a dense batch."""

from typing import Any

import torch.nn.functional as F

from ragged._core.array import RaggedArray
from ragged.interop._torch.functions.common import (
    around,
    has_shape_of,
    is_regular,
    on_rows,
    rule_for,
)


@rule_for(
    F.binary_cross_entropy, F.binary_cross_entropy_with_logits, F.hinge_embedding_loss,
    F.huber_loss, F.l1_loss, F.margin_ranking_loss, F.mse_loss, F.poisson_nll_loss,
    F.smooth_l1_loss, F.soft_margin_loss,
)  # fmt: skip
def elementwise_loss(function: Any, /, *args: Any, **options: Any) -> Any:
    model, args, options = on_rows(args, options)
    loss = function(*args, **options)
    return around(model, loss) if loss.ndim else loss


@rule_for(F.gaussian_nll_loss)
def gaussian_nll_loss(function: Any, input: Any, target: Any, var: Any, **options: Any) -> Any:
    """Unlike in broadcasting, the axis that a `var` lacks is the last."""
    if getattr(var, "ndim", None) == input.ndim - 1:
        var = var[..., None]
    return elementwise_loss(function, input, target, var, **options)


@rule_for(F.kl_div)
def kl_div(
    function: Any, input: Any, target: Any, size_average: Any = None, reduce: Any = None,
    reduction: str = "mean", log_target: bool = False,
) -> Any:  # fmt: skip
    if reduction == "batchmean" and size_average is None and reduce is None:  # By items, not rows.
        return kl_div(function, input, target, None, None, "sum", log_target) / input.shape[0]
    return elementwise_loss(function, input, target, size_average, reduce, reduction, log_target)


@rule_for(F.cross_entropy, F.nll_loss)
def classification_loss(function: Any, input: Any, target: Any, *args: Any, **options: Any) -> Any:
    """For torch the classes are axis 1, so the input is (B, C, L*)."""
    if not isinstance(input, RaggedArray) or not is_regular(input, 1):
        raise ValueError(
            f"torch's {function.__name__} takes ragged (B, C, L*), with the classes on axis 1, not "
            f"{input.shape}. For (B, L*, C), pass x.swapaxes(1, 2) or use ragged.nn.cross_entropy. "
            "For ragged classes, use take_along_axis on -log_softmax(x, 1)"
        )
    rows = input[:, 0].detach()
    if not has_shape_of(target, input if target.ndim == input.ndim else rows):
        raise ValueError(f"an input of shape {input.shape} cannot have targets of {target.shape}")
    loss = function(input.values, target.values, *args, **options)
    return around(rows, loss) if loss.ndim else loss
