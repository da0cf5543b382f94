"""MaxSim."""

from typing import Any

from ragged import _primitives
from ragged._autodiff.checks import accept, refuse_traced
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import wide_dtype
from ragged._core.operands import values_of
from ragged._nn import maxsim as _maxsim
from ragged._primitives.operation import Call
from ragged.backward._common import gradients, has_gradient, pull


def maxsim(
    grad: Any, queries: Any, documents: Any, *, candidates: Any = None, check: bool = True
) -> tuple[Any, Any]:
    """The backward pass of `ragged.maxsim`.

    Rows that tie for a maximum share its gradient evenly.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    queries, documents, candidates, check
        As in the forward call.

    Returns
    -------
    d_queries, d_documents
        Each is in the shape and dtype of its argument, or None if that was left out or is not of
        floats.

    Examples
    --------
    >>> queries = ragged.array([[[1.0, 0.0]]])
    >>> documents = ragged.array([[[2.0, 5.0], [3.0, 4.0]]])
    >>> [d.tolist() for d in ragged.backward.maxsim(np.ones((1, 1)), queries, documents)]
    [[[[3.0, 4.0]]], [[[0.0, 0.0], [1.0, 0.0]]]]
    """
    refuse_traced(queries, documents, candidates)
    scoring = _maxsim.checked(queries, documents, candidates, check)
    parameters, rows = (scoring.queries, scoring.documents), values_of(scoring.documents)
    grad = accept(grad, "grad", scoring.shape, rows, wide_dtype(rows.dtype))
    with device_guard(rows):
        flat = values_of(grad).reshape(-1)
    # The rule reads only the shape of the scores, which their gradient shares.
    call = Call(scoring.inputs, [flat], scoring.options, list(map(has_gradient, parameters)))
    return gradients(parameters, pull(_primitives.maxsim_scores, call, flat), grad)
