"""Which functor of `reducers.cuh` serves each reduction."""

from typing import Any, NamedTuple

import numpy as np

from ragged.kernels.interface import Reduction


class Reducer(NamedTuple):
    name: str  # In reducers.cuh.
    state_bytes: int  # At most, whatever the dtype.


_REDUCERS: dict[Reduction, Reducer] = {
    "sum": Reducer("Sum", 8),
    "prod": Reducer("WrappingProduct", 8),
    "mean": Reducer("Mean", 8),
    "var": Reducer("Variance<false>", 32),
    "std": Reducer("Variance<true>", 32),
    "min": Reducer("Extreme<false>", 8),
    "max": Reducer("Extreme<true>", 8),
    "any": Reducer("Any", 8),
    "all": Reducer("All", 8),
    "count_nonzero": Reducer("CountNonzero", 8),
    "count_nan": Reducer("CountNan", 8),
    "nansum": Reducer("NanSum", 8),
    "nanmean": Reducer("NanMean", 16),
    "logsumexp": Reducer("LogSumExp", 16),
    "argmin": Reducer("ArgExtreme<false>", 16),
    "argmax": Reducer("ArgExtreme<true>", 16),
}


def reducer_of(op: Reduction, out_dtype: np.dtype[Any], one_number: bool = False) -> Reducer:
    """With `one_number`, the state is as wide as the result, and at least a float."""
    if op == "prod" and out_dtype.kind not in "iu":
        return Reducer("ScaledProduct", 16)
    return Reducer(_REDUCERS[op].name, max(out_dtype.itemsize, 4)) if one_number else _REDUCERS[op]
