"""`einsum`: read the subscripts, fit the operands to them, and contract them pair by pair."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._buffers.dtypes import check_dtype, wide_dtype
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import as_scalar, in_dtype, into, on_one_device
from ragged._core.public import public
from ragged._numpy.algebra.contraction import Factor, Labels, contract_pair
from ragged._numpy.algebra.diagonals import diagonal
from ragged._numpy.manipulation.broadcasting import broadcast_to


@public(np.einsum, autocast="half")
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    casting: Any = "unsafe",
    optimize: Any = False,
) -> Any:
    """Sums of products, in Einstein's notation.

    Parameters
    ----------
    *operands
        The subscripts and then the arrays, or arrays and lists of labels in turn, as in NumPy.
        The subscripts name the batch too, and all ragged operands must give it the same label.
    out
        An array of the result's shape to write it to.
    dtype
        The operands are cast to it first, and the result has it.
    casting
        As in NumPy, the casts to `dtype` that are allowed. By default all are.
    optimize
        Ignored: the pair with the smallest result always goes first.

    Returns
    -------
    array or scalar
        Dense once no ragged axis is left. Otherwise the batch must be its first axis.

    Examples
    --------
    >>> x = ragged.from_lengths(np.ones((5, 4)), [2, 3])
    >>> ragged.einsum("bld,bmd->blm", x, x).shape, ragged.einsum("bld,ble->bde", x, x).shape
    ((2, Dim([2, 3]), Dim([2, 3])), (2, 4, 4))
    """
    if operands and isinstance(operands[0], str):
        inputs, arrow, output = operands[0].replace(" ", "").partition("->")
        given, terms = operands[1:], list(map(_letters, inputs.split(",")))
        wanted = _letters(output) if arrow else None
    else:
        pairs = len(operands) // 2 * 2
        given, terms = operands[:pairs:2], list(map(_numbers, operands[1:pairs:2]))
        wanted = _numbers(operands[-1]) if pairs < len(operands) else None
    if not given or len(given) != len(terms):
        raise ValueError(f"the subscripts are for {len(terms)} operands, not {len(given)}")
    arrays = on_one_device(given, (f"operand {n}" for n in itertools.count()))
    if dtype is not None:
        for a in arrays:
            if not np.can_cast(a.dtype, check_dtype(dtype), casting):
                raise TypeError(
                    f"cannot cast {a.dtype} to {check_dtype(dtype)} by the rule {casting!r}"
                )
        arrays = [in_dtype(a, check_dtype(dtype)) for a in arrays]
    terms = [_spelled_out(term, a.ndim) for term, a in zip(terms, arrays, strict=True)]
    return into(out, contract(arrays, terms, _result_labels(terms, wanted)))


def _letters(term: str) -> Labels:
    labels = [... if letter == "*" else letter for letter in term.replace("...", "*")]
    if "*" in term or not all(label is ... or label.isalpha() for label in labels):
        raise ValueError(f"subscripts must be letters or '...', unlike {term!r}")
    return labels


def _numbers(term: Sequence[Any]) -> Labels:
    return [label if label is ... else f"{label:02d}" for label in term]


def _spelled_out(term: Labels, ndim: int) -> Labels:
    """`term` with a count from its end for each axis of an ellipsis."""
    if term.count(...) == 1 and len(term) <= ndim + 1:
        at = term.index(...)
        return [*term[:at], *range(len(term) - 1 - ndim, 0), *term[at + 1 :]]
    if len(term) != ndim or ... in term:
        text = "".join("..." if label is ... else label for label in term)
        raise ValueError(f"the subscripts {text!r} do not fit an operand of {ndim} axes")
    return term


def _result_labels(terms: list[Labels], wanted: Labels | None) -> Labels:
    labels = [label for term in terms for label in term]
    dotted = len({label for label in labels if isinstance(label, int)})
    if wanted is None:
        wanted = [..., *sorted(x for x in labels if isinstance(x, str) and labels.count(x) == 1)]
    if dotted and ... not in wanted:
        raise ValueError("the result needs a '...' too, for the axes that it stands for")
    wanted = _spelled_out(wanted, len(wanted) - wanted.count(...) + dotted)
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(labels):
        raise ValueError("the result's subscripts must name axes of the operands, once each")
    return wanted


def contract(arrays: Sequence[Any], terms: Sequence[Labels], wanted: Labels) -> Any:
    """`einsum` of checked arrays, with a label for each axis."""
    dtype = np.result_type(*(a.dtype for a in arrays))
    working = wide_dtype(dtype) if len(arrays) > 2 else dtype  # Halves are rounded once.
    pairs = zip(arrays, terms, strict=True)
    factors = _fitted([Factor(in_dtype(a, working), term) for a, term in pairs])
    while len(factors) > 1:
        first, second = _smallest_pair(factors, wanted)
        rest = [factor for n, factor in enumerate(factors) if n not in (first, second)]
        later = {*wanted, *(label for factor in rest for label in factor.labels)}
        factors = [contract_pair(factors[first], factors[second], later, not rest), *rest]
    (last,) = factors
    if last.pinned({*wanted}) - {*wanted}:  # After a sum by position the axes may not move.
        kept = iter(wanted)
        order = [next(kept) if label in wanted else label for label in last.labels]
        last = Factor(last.in_order(order), order)
    result = last.summed({*wanted}).in_order(wanted)
    return as_scalar(in_dtype(result, dtype))


def _fitted(factors: list[Factor]) -> list[Factor]:
    """The factors with one size for each label, and no label twice."""
    ragged = [factor for factor in factors if isinstance(factor.array, RaggedArray)]
    if len({factor.labels[0] for factor in ragged}) > 1:
        raise ValueError(
            "ragged operands go item by item, so their batches must have one label. For all pairs "
            "of items, repeat them first, as in x[i] and y[j] for arrays of indices"
        )
    owners: dict[Any, tuple[Any, Factor]] = {}  # For each label, the size that the others fit.
    for factor in (*ragged, *factors):
        for label, size in zip(factor.labels, factor.array.shape, strict=True):
            is_batch = ragged and label == ragged[0].labels[0]
            if label not in owners or (not is_batch and _rank(size) > _rank(owners[label][0])):
                owners[label] = size, factor
    return [_without_repeats(_fitted_to(owners, factor)) for factor in factors]


def _rank(size: Any) -> int:
    """A size may be repeated to fit one of a higher rank."""
    if isinstance(size, Dim):
        return 1 if size._is_ones() else 2 if size._is_short() else 3
    return 0 if size == 1 else 3


def _fitted_to(owners: dict[Any, tuple[Any, Factor]], factor: Factor) -> Factor:
    """An axis of size 1 is dropped if its label is longer elsewhere: it is then a constant."""
    a, key, shape = factor.array, [], []
    for axis, (label, size) in enumerate(zip(factor.labels, a.shape, strict=True)):
        full, owner = owners[label]
        is_batch = axis == 0 and isinstance(a, RaggedArray)
        is_repeated = _rank(size) < _rank(full) and not is_batch
        key.append(0 if is_repeated and _rank(size) < 2 else slice(None))
        if key[-1] != 0:
            shape.append(full if is_repeated else size)
        if not is_repeated and (cause := _difference(size, factor, full, owner)):
            name = f"axis {axis} of {a.shape}"
            raise ValueError(f"{name} does not match its twin in {owner.array.shape}: {cause}")
    a = a[tuple(key)] if 0 in key else a
    if any(
        isinstance(old, Dim) and old is not new for old, new in zip(a.shape, shape, strict=True)
    ):
        a = broadcast_to(a, shape)
    return Factor(a, [label for label, entry in zip(factor.labels, key, strict=True) if entry != 0])


def _difference(size: Any, factor: Factor, full: Any, owner: Factor) -> str | None:
    if isinstance(size, Dim) != isinstance(full, Dim):
        return "one is ragged and the other is not"
    if not isinstance(size, Dim):
        return None if size == full else f"{size} is not {full}"
    depth = max(size.depth, full.depth)
    if factor.labels[: depth + 1] != owner.labels[: depth + 1]:
        return "their lengths depend on different axes"
    deeper = factor if size.depth == depth else owner
    return deeper.array._layout.levels.difference(size, full)  # type: ignore[no-any-return]


def _without_repeats(factor: Factor) -> Factor:
    a, labels = factor
    for first, label in enumerate(labels):
        if labels.count(label) > 1:
            second = labels.index(label, first + 1)
            rest = [other for axis, other in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(Factor(diagonal(a, 0, first, second), [*rest, label]))
    return factor


def _smallest_pair(factors: list[Factor], wanted: Labels) -> tuple[int, int]:
    """The two factors whose contraction has the fewest elements, with ragged axes at their mean."""

    def elements(pair: tuple[int, int]) -> Any:
        sizes = factors[pair[0]].sizes | factors[pair[1]].sizes
        others = [factor.labels for n, factor in enumerate(factors) if n not in pair]
        kept = [size for x, size in sizes.items() if any(x in term for term in (wanted, *others))]
        return math.prod(s._total // (s._count or 1) + 1 if type(s) is Dim else s for s in kept)

    pairs = list(itertools.combinations(range(len(factors)), 2))
    return min(pairs, key=elements) if len(pairs) > 1 else pairs[0]
