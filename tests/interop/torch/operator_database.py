"""The samples with which torch tests its nested tensors, as ragged arrays, against torch by item.

A sample has a meaning if dense torch has an answer for it. An operation counts only if it has such
samples and all of them are right. A refusal is a miss, and a wrong result is an AssertionError.

Importing the samples changes torch's global settings, so this is a program of its own:
`python -m tests.interop.torch.operator_database`.
"""

import functools
import warnings

import torch
from torch.testing._internal.opinfo.definitions.nested import njt_op_db

import ragged

CASTS = "bfloat16 bool byte cdouble cfloat chalf char double float half int long short"
# Methods that only tensors have; functions that offer no hook; CUDA's alone; and one left out.
KNOWN_MISSES = (*CASTS.split(), "masked.", "jiterator", "hash_tensor")
# Only these have samples with no meaning: on a GPU, past an item's end, or with dim=0.
PARTLY_MEANINGLESS = ("jiterator", "narrow", "unflatten", "unsqueeze")
SPLITS = ("chunk", "narrow", "select", "split", "split_with_sizes")
REFUSALS = (AttributeError, IndexError, RuntimeError, TypeError, ValueError)


def converted(a, dtype):
    """A nested tensor as a ragged array. Floats go to `dtype`."""
    if not isinstance(a, torch.Tensor):
        return a
    if not a.is_nested:
        if not a.is_floating_point() or dtype == torch.float32:
            return a.detach()
        return torch.complex(a, a.cos()) if dtype.is_complex else (4 * a).abs().to(dtype)
    axis = next(n for n, size in enumerate(a.shape) if not isinstance(size, int))
    items = [item.movedim(axis - 1, 0) for item in a.unbind()]
    shape = [*a.shape[:axis], ragged.Dim([len(item) for item in items]), *a.shape[axis + 1 :]]
    return ragged.RaggedArray(converted(torch.cat(items), dtype), shape)


class Sample:
    def __init__(self, theirs, dtype):
        self.name = theirs.name
        self.args = [converted(a, dtype) for a in (theirs.input, *theirs.args)]
        self.options = {key: converted(a, dtype) for key, a in theirs.kwargs.items()}
        given = [*self.args, *self.options.values()]
        self.x = next(a for a in given if isinstance(a, ragged.RaggedArray))
        self.axis = [type(size) for size in self.x.shape].index(ragged.Dim)

    @functools.cached_property
    def by_item(self):
        """The arguments for each item, as a dense batch of one."""

        def part(a, item):
            if isinstance(a, ragged.RaggedArray):
                return a[item][None]
            is_batch = torch.is_tensor(a) and a.ndim == self.x.ndim and len(a) == len(self.x)
            return a[item][None] if is_batch else a

        return [
            ([part(a, n) for a in self.args], {key: part(a, n) for key, a in self.options.items()})
            for n in range(len(self.x))
        ]


def samples_of(op, cache):
    """Elementwise operations all have the same samples, which are slow to make."""
    dtype = next(d for d in (torch.float32, torch.int64, torch.complex64) if d in op.dtypes)
    maker = op.sample_inputs_func
    is_shared = "elementwise" in getattr(maker, "func", maker).__name__
    key = (maker.func, str(maker.keywords), dtype) if is_shared else op.full_name
    if key not in cache:
        torch.manual_seed(0)
        cache[key] = [Sample(each, dtype) for each in maker(op, "cpu", torch.float32, False)]
    return cache[key]


def expected_of(op, call, sample):
    """The results, each a tensor or a list of items."""
    x, dim = sample.x, sample.options.get("dim")
    if op.name in SPLITS and dim == 0:
        parts = as_tuple(call(torch.arange(len(x)), **sample.options))
        return [[x[n] for n in part.tolist()] if part.ndim else x[int(part)] for part in parts]
    if op.name == "index_put":
        padded = call(x.to_padded(), **sample.options)
        return [[a.narrow(sample.axis - 1, 0, n) for a, n in zip(padded, x.lengths, strict=True)]]
    if dim == 0:
        raise ValueError("an axis before the batch, or two batch axes, have no meaning")
    if "full reduction" in sample.name:
        return as_tuple(call(torch.cat([item.flatten() for item in x]), **sample.options))
    if isinstance(dim, list) and 0 in dim:
        return as_tuple(call(torch.cat([item[None] for item in x], sample.axis), **sample.options))
    results = [as_tuple(call(*args, **options)) for args, options in sample.by_item]
    if op.name == "masked_select":
        return [[result[0] for result in results]]
    # Where the items split into unequal numbers of parts, the last parts are empty.
    count = sample.options["chunks"] if op.name == "chunk" and dim == sample.axis else 0
    return [
        [each[n][0] if n < len(each) else each[0].narrow(dim, 0, 0)[0] for each in results]
        for n in range(max(count, *map(len, results)))
    ]


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def items_of(x):
    """As `list(x)`, which would take most of this program's time."""
    if torch.is_tensor(x):
        return list(x)
    axis = [type(size) for size in x.shape].index(ragged.Dim)
    return (
        x.values.movedim(0, axis - 1).split(x.shape[axis].lengths.tolist(), axis - 1)
        if len(x)
        else []
    )


def is_right(found, expected):
    if isinstance(expected, list):
        found = items_of(found)
        if [a.shape for a in found] != [a.shape for a in expected]:
            return False
        if not expected:
            return True
        found, expected = (torch.cat([a.flatten() for a in items]) for items in (found, expected))
    if not torch.is_tensor(found) or (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    return torch.allclose(found, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


def counts(op, cache):
    call, is_tested = op.op, False
    if op.name.startswith("__"):
        name = op.name.replace("rdiv", "rtruediv")  # As Python spells it.
        call = lambda a, b: getattr(a, name)(b)  # noqa: E731
    for sample in samples_of(op, cache):
        try:
            expected = expected_of(op, call, sample)
        except (AssertionError, RuntimeError, ValueError):
            if not op.name.startswith(PARTLY_MEANINGLESS):
                raise
            continue
        try:
            found = as_tuple(call(*sample.args, **sample.options))
        except REFUSALS:
            if op.name.startswith(KNOWN_MISSES):
                return False
            raise
        assert len(found) == len(expected), (op.full_name, sample.name)
        assert all(map(is_right, found, expected)), (op.full_name, sample.name)
        is_tested = True
    return is_tested


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ragged.set_default_device("cpu")
    ops, cache = [op for op in njt_op_db if op.supports_njt], {}
    missed = [op.full_name for op in ops if not counts(op, cache)]
    print(f"{len(ops) - len(missed)} of {len(ops)} operations are right. Missed:", *missed)
