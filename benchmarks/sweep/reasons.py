"""Why some cells are under the goal. A loss that no line here covers is printed with no reason."""

import re
from typing import NamedTuple

from benchmarks.sweep.cases import Case
from benchmarks.sweep.elementwise import UFUNCS


class _Reason(NamedTuple):
    why: str
    calls: str
    """Functions that the case calls, or its whole expression, with no spaces."""
    cells: str = ""
    """A pattern that "shape dtype" must hold."""
    least: float = 0
    """A lower ratio has some other cause."""


_REASONS = [
    _Reason(
        "we also make or check an int64 for each item, which outweighs three values",
        "concatenate append vstack rot90 flipud interop.pad_to_bucket x[:,0]", "tiny-narrow",
    ),
    _Reason(
        "a few views or rows: the time is our Python's, under 1 ms",
        "unbind x[:,0] diagonal linalg.diagonal trace fill_diagonal", "usual|huge",
    ),
    _Reason(
        "each item's type and dtype are checked in Python, and the peer checks nothing",
        "array interop.collate Builder", "tiny|usual",
    ),
    _Reason(
        "NumPy's zeros are new pages that nobody touches; we clear recycled ones",
        "zeros imag iscomplex isreal",
    ),
    _Reason("the result is copied once more, to be aligned as JAX needs", "flatnonzero nan_to_num"),
    _Reason(
        "NumPy's scalar loop, which gives NumPy's bits and is behind torch in float32 too",
        "arctan2 fmod hypot logaddexp remainder", "16",
    ),
    _Reason("NumPy's own loop for halves; torch's is vectorized", "signbit", "16"),
    _Reason(
        "a table of NumPy's results, read one value at a time; torch computes in vectors",
        "ceil deg2rad rad2deg", "16", least=0.5,
    ),
    _Reason("NaNs are found, filled and counted in passes of their own", "nanmax nanmin", "16"),
    _Reason("one pass finds the extreme, and another its place", "rg.argmax(x,-1)"),
    _Reason(
        "a long item is cut into chunks for threads, which adds Python and launches to one pass",
        """rg.max(x) rg.argmax(x) rg.count_nonzero(m) rg.max(x,1) rg.min(x,1) rg.argmax(x,1)
        rg.argmin(x,1) ptp any all""",
        "huge-narrow|tiny", least=0.5,
    ),
    _Reason(
        "a stable sort that takes as long as NumPy's whole call, and then passes that drop repeats",
        "unique unique_counts unique_values", least=0.5,
    ),
    _Reason("each value is a run of its own, with an int64 offset", "repeat", "huge-narrow"),
    _Reason("the indices are checked in a pass of their own", "take", "narrow", least=0.5),
    _Reason(
        "NumPy's ufuncs, one pass for each step of the rule; torch has one vectorized kernel",
        """grad value_and_grad vjp jvp backward.abs backward.exp backward.log backward.power
        backward.remainder backward.sqrt backward.tanh backward.divide backward.multiply
        backward.square backward.maximum backward.minimum""",
    ),
    _Reason(
        "four passes, and casts for halves; torch's kernel keeps a row in the cache for all steps",
        "backward.softmax backward.log_softmax",
    ),
    _Reason(
        "the mean is taken away twice, so that a large one leaves no error: nine passes or more",
        "backward.var backward.std", "huge",
    ),
    _Reason("two more passes keep masked values from making NaN", "backward.logsumexp"),
    _Reason(
        "each part is masked, scaled and added, a pass for each; `lerp` makes one, and masks none",
        "merge_attention",
    ),
    _Reason("a new cache clears its pages before it fills them", "KVCache", "huge"),
    _Reason(
        "a long item is cut into chunks for threads, so each exponential is taken twice",
        "rg.softmax(x,1)", "huge-narrow float64",
    ),
    _Reason(
        "our exponential of float64, a long polynomial, takes over half of the time",
        "rg.softmax(x,-1) rg.log_softmax(x,-1)", "float64", least=0.5,
    ),
    _Reason(
        "BLAS's own product, after 0.3 to 0.5 ms of our Python that labels the axes",
        "rg.dot(x,weight) inner tensordot linalg.tensordot linalg.multi_dot", least=0.5,
    ),
    _Reason(
        "on a few large items our kernel takes up to 1.4 times as long as BLAS, after our Python",
        "x.mT@y x@y.mT rg.einsum('bld,ble->bde',x,y)", "huge", least=0.5,
    ),
    _Reason("NumPy's BLAS against torch's", "rg.matmul(x,weight)", least=0.8),
    _Reason(
        "the ids are checked in a pass of their own, and long bags are cut into chunks for threads",
        "rg.embedding_bag(table,words)", "huge", least=0.4,
    ),
    _Reason(
        "each gradient is a copy, where torch returns its argument",
        "backward.add backward.subtract",
    ),
    _Reason("products are carried with exponents of their own, so none overflows", "backward.prod"),
    _Reason(
        "the products go to a temporary and are summed in blocks; BLAS makes one pass",
        "dot vdot vecdot einsum linalg.vecdot linalg.norm linalg.vector_norm linalg.matrix_norm",
    ),
    _Reason(
        "the ids are sorted, so that sums are repeatable with no atomics; a row here is one value",
        "backward.take", "narrow",
    ),
    _Reason(
        "it sorts or searches, as a GPU must to be repeatable; NumPy counts or compares in place",
        "bincount histogram isin intersect1d setdiff1d setxor1d union1d",
    ),
    _Reason(
        "it finds the indices of a stable partition, and then gathers by them", "partition topk",
    ),
    _Reason("one more pass quiets signalling NaNs, which NumPy's mishandles", "nanmax nanmin"),
    _Reason("the features are transposed to columns and back", "sort argsort", "huge-wide"),
    _Reason(
        "each index is checked against its item and made a row number, in passes of their own",
        "take_along_axis put_along_axis put place putmask x[places] nonzero argwhere",
    ),
    _Reason(
        "an operand is first repeated to every pair of rows, where NumPy broadcasts by strides",
        "outer linalg.outer kron meshgrid",
    ),
    _Reason("we choose or copy every entry; NumPy writes a diagonal into zeros", "diag eye"),
    _Reason("`where` takes three passes over the bits, so as not to branch", "tril triu"),
    _Reason(
        "the parts are joined first, and then copied into their order", "insert cumulative_sum pad",
    ),
    _Reason(
        "composed of several whole-array passes, which give it gradients and both devices",
        """cov corrcoef cross linalg.cross gradient trapezoid unwrap interp sinc linspace resize
        trim_zeros nanargmax nanargmin nanstd nanvar nanprod average histogram_bin_edges
        rg.clip(x,y,z)""",
    ),
    _Reason(
        "the peer's own loop, after 0.1 to 0.3 ms of our Python and of our pool of memory",
        """array array_equal array_equiv astype copy diff fill fix flatten full full_like
        ones ones_like polyval zeros_like """
        + " ".join(ufunc.__name__ for ufunc in UFUNCS),
        least=0.7,
    ),
    _Reason(
        "a pass of 1 to 3 ms, like the peer's, after 0.3 to 1 ms of our Python on cold caches",
        """x[:,1:] x[shuffle] x-c __setitem__ array array_split broadcast_arrays Builder contiguous
        delete embedding_bag fill flip flipud from_padded hsplit interop.collate
        interop.pad_to_bucket repeat rot90 split""",
        "16|32", least=0.5,
    ),
]  # fmt: skip


def reason(case: Case, shape: str, dtype: str, ratio: float) -> str:
    names = {case.ours.replace(" ", ""), *case.functions}
    for why, calls, cells, least in _REASONS:
        if names & {*calls.split()} and re.search(cells, f"{shape} {dtype}") and ratio >= least:
            return why
    return ""
