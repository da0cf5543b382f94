"""Why some cells of creation, indexing, editing and sorting are under the goal."""

from benchmarks.sweep.cases import Reason

REASONS = [
    Reason(
        "we also make or check an int64 for each item, which outweighs three values",
        "concatenate append vstack rot90 flipud interop.pad_to_bucket x[:,0]", "tiny-narrow",
    ),
    Reason(
        "a few views or rows: the time is our Python's, under 1 ms",
        "unbind x[:,0] diagonal linalg.diagonal trace fill_diagonal", "usual|huge",
    ),
    Reason(
        "each item's type and dtype are checked in Python, and the peer checks nothing",
        "array interop.collate Builder", "tiny|usual",
    ),
    Reason(
        "NumPy's zeros are new pages that nobody touches; we clear recycled ones",
        "zeros imag iscomplex isreal",
    ),
    Reason("the result is copied once more, to be aligned as JAX needs", "flatnonzero nan_to_num"),
    Reason(
        "a stable sort that takes as long as NumPy's whole call, and then passes that drop repeats",
        "unique unique_counts unique_values", least=0.5,
    ),
    Reason("each value is a run of its own, with an int64 offset", "repeat", "huge-narrow"),
    Reason("the indices are checked in a pass of their own", "take", "narrow", least=0.5),
    Reason("a new cache clears its pages before it fills them", "KVCache", "huge"),
    Reason(
        "it sorts or searches, as a GPU must to be repeatable; NumPy counts or compares in place",
        "bincount histogram isin intersect1d setdiff1d setxor1d union1d",
    ),
    Reason(
        "it finds the indices of a stable partition, and then gathers by them", "partition topk",
    ),
    Reason("the features are transposed to columns and back", "sort argsort", "huge-wide"),
    Reason(
        "each index is checked against its item and made a row number, in passes of their own",
        "take_along_axis put_along_axis put place putmask x[places] nonzero argwhere",
    ),
    Reason(
        "an operand is first repeated to every pair of rows, where NumPy broadcasts by strides",
        "outer linalg.outer kron meshgrid",
    ),
    Reason("we choose or copy every entry; NumPy writes a diagonal into zeros", "diag eye"),
    Reason("`where` takes three passes over the bits, so as not to branch", "tril triu"),
    Reason(
        "the parts are joined first, and then copied into their order", "insert cumulative_sum pad",
    ),
    Reason(
        "a pass of 1 to 3 ms, like the peer's, after 0.3 to 1 ms of our Python on cold caches",
        """x[:,1:] x[shuffle] x-c __setitem__ array array_split broadcast_arrays Builder contiguous
        delete embedding_bag fill flip flipud from_padded hsplit interop.collate
        interop.pad_to_bucket repeat rot90 split""",
        "16|32", least=0.5,
    ),
    Reason(
        "composed of several whole-array passes, which give it gradients and both devices",
        "interp linspace resize trim_zeros histogram_bin_edges",
    ),
    Reason(
        "the peer's own loop, after 0.1 to 0.3 ms of our Python and of our pool of memory",
        "array copy fill flatten full full_like ones ones_like zeros_like", least=0.7,
    ),
]  # fmt: skip
