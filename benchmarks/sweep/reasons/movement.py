"""Why some cells of creation, indexing, editing and sorting are under the goal.

The first that covers a cell is printed, so the causes that most calls share come last.
"""

from benchmarks.sweep.cases import Reason

_PER_ITEM = "we also make a length and an offset for each item, and the peer moves only values"
_LENGTHS = [
    Reason(_PER_ITEM, "rot90", "tiny-narrow", least=0.075),
    Reason(_PER_ITEM, "interop.pad_to_bucket", "tiny-narrow", least=0.17),
    Reason(_PER_ITEM, "rg.concatenate([x,y]) rg.append(x,y,0)", "tiny-narrow .*16", least=0.19),
    Reason(_PER_ITEM, "rg.concatenate([x,y]) rg.append(x,y,0)", "tiny-narrow", least=0.34),
    Reason(
        "the runs on both sides of the place cost several int64 for each item",
        "insert delete", "tiny-narrow", least=0.55,
    ),
    Reason(
        "each item's type is checked and its length kept, and the peer checks nothing",
        "rg.array(items) interop.collate", "tiny|usual", least=0.5,
    ),
    Reason(
        "each append checks its item and keeps `array` ready, in 1 µs of Python",
        "Builder", "tiny|usual-narrow", least=0.22,
    ),
    Reason("the values are copied again each time that the buffer doubles", "Builder",
           "huge|usual-wide", least=0.43),
    Reason(
        "every number's type is checked, in a pass of its own", "rg.array(lists,dtype)", least=0.5
    ),
    Reason("NumPy's own `tolist`, and a slice for each item", "tolist", least=0.6),
    Reason(
        "long items are written one by one, after a view of each is made and measured",
        "out.__setitem__((slice(None),slice(1,None)),0)orout", "usual-wide", least=0.43,
    ),
    Reason("a new cache hands out its pages one by one, in Python", "KVCache", "huge", least=0.4),
]  # fmt: skip
_INDICES = [
    Reason("the indices are checked in a pass of their own", "rg.take(table,words,axis=0)",
           "narrow", least=0.41),
    Reason(
        "one more pass checks each index against its item and makes it a row number",
        "take_along_axis put_along_axis x[places]", "narrow", least=0.5,
    ),
    Reason("the indices are checked, and wrapped, in passes of their own", "put", least=0.5),
    Reason("it is `np.copyto` under a mask, which is slower than NumPy's `putmask`", "putmask",
           least=0.48),
    Reason("we also write each element's item", "nonzero", "huge-narrow", least=0.55),
    Reason(
        "we also write each element's item, and interleave columns where NumPy gives a transpose",
        "argwhere", "huge-narrow", least=0.36,
    ),
    Reason(
        "the counts are checked, totalled and made offsets in passes of their own, after 0.8 ms of "
        "our Python on cold caches",
        "rg.repeat(x,counts,1)", least=0.32,
    ),
    Reason("each copy of a scalar is a strided pass, and the new lengths are checked",
           "rg.repeat(x,2,1)", "narrow", least=0.5),
]  # fmt: skip
_SORTS = [
    Reason(
        "a stable sort that takes as long as NumPy's whole call, and then passes that drop repeats",
        """unique unique_counts unique_values unique_inverse intersect1d setdiff1d setxor1d
        union1d""",
        "tiny|huge", least=0.45,
    ),
    Reason("the features are transposed to columns", "sort argsort topk", "huge-wide float64",
           least=0.52),
    Reason("our sort is stable, and NumPy's is not", "sort argsort", "huge-narrow float64",
           least=0.63),
    Reason(
        "it finds the indices of a stable partition, and then gathers by them", "partition",
        "huge|usual-wide", least=0.26,
    ),
    Reason("it sorts all at once, where NumPy sorts or counts in blocks", "histogram", "float64",
           least=0.5),
    Reason(
        "one pass like NumPy's, after passes that find each item's extremes and number its bins",
        "bincount", "huge", least=0.3,
    ),
    Reason(
        "17 members of 8 bytes get a binary search, where NumPy compares all with each",
        "rg.isin(repeats,edges)", "float64", least=0.28,
    ),
]  # fmt: skip
_PASSES = [
    Reason("a search, and then gathers and choices, a pass for each", "interp", "tiny", least=0.38),
    Reason("the places are made, scaled, shifted and given their ends, a pass for each",
           "linspace", "huge", least=0.1),
    Reason("each end is a reduction of chosen places, a pass for each step", "trim_zeros", "huge",
           least=0.39),
    Reason("we choose every entry; NumPy writes a diagonal into zeros", "diag", "usual|huge",
           least=0.13),
    Reason("every entry is chosen by a mask, chunk by chunk", "tril triu", "float64",
           least=0.38),
    Reason("each grid is broadcast, which copies it, and then copied to be writable", "meshgrid",
           "usual|huge", least=0.22),
    Reason(
        "an operand is first repeated to every pair of rows, where NumPy broadcasts by strides",
        "outer linalg.outer kron", "huge", least=0.66,
    ),
    Reason("our transpose is a copy already, so `.copy()` makes a second", "matrix_transpose",
           "float64", least=0.25),
    Reason("NumPy's 32 MB of zeros are new pages that nobody touches; we clear recycled ones",
           "zeros imag", "float64", least=0.015),
]  # fmt: skip

# These times are those of such calls on 32 rows, just after a copy of 16 MB.
_BRIEF = "NumPy's own loop, after 0.1 to 0.3 ms of our Python on cold caches"
_LONGER = "one pass like the peer's, after 0.4 to 0.9 ms of our Python on cold caches"
_FILLS = """rg.copy(x) copyto fill flatten full full_like imag ones ones_like zeros zeros_like
    out.__setitem__(m,0)orout x[...,::2].contiguous()"""
_COPIES = """x[:,1:] x[keep] x[places] x[shuffle] array_split broadcast_arrays broadcast_to compress
    delete eye flip flipud from_padded histogram_bin_edges hsplit insert interop.collate
    interop.pad_to_bucket pad rg.array(items) rg.repeat(x,2,1) rot90 split
    out.__setitem__((slice(None),slice(1,None)),0)orout"""
_PYTHON = [
    Reason("a few rows: the time is our Python's, under 0.5 ms", "x[:,0]", "huge", least=0.03),
    Reason("a few rows: the time is our Python's, under 0.5 ms", "x[:,0]", "usual", least=0.17),
    Reason(
        "a few diagonals: the time is our Python's, under 0.5 ms",
        "diagonal linalg.diagonal trace fill_diagonal", "huge", least=0.09,
    ),
    Reason("a few views: the time is our Python's", "unbind", "huge|usual-wide", least=0.28),
    Reason(_BRIEF, "iscomplex", least=0.37),
    Reason(_BRIEF, "diff", "huge.* float(32|64)", least=0.65),
    Reason(_BRIEF, _FILLS, "16", least=0.46),
    Reason(_BRIEF, _FILLS, least=0.56),
    Reason("one pass like the peer's, after our Python", "segment_ids arange", "huge", least=0.63),
    Reason(_LONGER, _COPIES, "(huge-narrow|wide) .*16", least=0.38),
    Reason(_LONGER, _COPIES, "huge|wide", least=0.46),
    Reason(
        _LONGER, "broadcast_arrays dstack interop.pad_to_bucket rot90", "usual-narrow", least=0.42
    ),
    Reason(
        _LONGER,
        """rg.append(x,y,0) rg.append(x,y,1) column_stack concatenate dstack fliplr hstack roll
        shift rg.take(table,words,axis=0) tile vstack""",
        "huge|wide", least=0.54,
    ),
    Reason(_LONGER, "x[:,0]", "tiny", least=0.67),
    Reason(_LONGER, "resize", "16", least=0.58),
]  # fmt: skip
REASONS = [*_LENGTHS, *_INDICES, *_SORTS, *_PASSES, *_PYTHON]
