"""One cell of the sweep: a case on one shape and dtype, checked and then timed."""

import math
import re
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import ragged
from benchmarks.harness import OURS, Call, Contender, Entries, checked_calls, interleave
from benchmarks.sweep.cases import Case
from benchmarks.sweep.helpers import NAMES
from benchmarks.sweep.operands import PER_ITEM, RECIPES, Operands

GOAL = 0.9
_SAMPLE = 128
_FEWEST, _MOST = 1 << 18, 1 << 22
_ENOUGH_SECONDS = 3e-3  # Our Python takes 0.1 ms or more once the operands have evicted it.
_TOLERANCES = {8: 1e-6, 4: 1e-3, 2: 5e-2}
_KINDS = ("flat", "each", "torch", "torch_each", "torch_halves")


class Cell(NamedTuple):
    ratio: float
    seconds: float
    peer: str


def race(
    case: Case, operands_of: Callable[[bool, int], Operands], reason_for: Callable[[float], str]
) -> Cell:
    """A cell that is not ahead on few elements gets more, until the work outweighs our Python.

    A loop first runs over a sample of the items, and over all of them if it is then ahead. A loss
    with no reason may be noise. It gets more turns, once, and all its turns count.
    """
    elements = _FEWEST
    while True:
        operands = operands_of(case.quadratic, elements)
        is_last = elements == _MOST
        turns = _Turns(case, operands, min(_SAMPLE, operands.items))
        cell = turns.settle(is_last)
        if cell.ratio >= 1 or cell.seconds >= _ENOUGH_SECONDS or is_last:
            break
        elements = min(elements * (16 if 4 * cell.seconds < _ENOUGH_SECONDS else 4), _MOST)
    if cell.ratio < GOAL and "each" in cell.peer and operands.items > _SAMPLE:
        turns = _Turns(case, operands, operands.items)
        cell = turns.settle(is_last=True)
    if cell.ratio < GOAL and not reason_for(cell.ratio):
        cell = turns.take(rounds=41, seconds=0.5)
    return cell


class _Turns:
    """Every time that the contenders have taken on one set of operands."""

    def __init__(self, case: Case, operands: Operands, items: int) -> None:
        self._calls = checked(case, operands, items)
        self._scale = operands.rows / operands.lengths[:items].sum()
        self._times: dict[Call, list[float]] = {call: [] for call in self._calls.values()}

    def settle(self, is_last: bool) -> Cell:
        # A ratio outside these bounds needs no more turns.
        for rounds, low, high in ((1, 0, 2), (3, 0.7, 1), (11, 0, 0)):
            cell = self.take(rounds, seconds=0.05)
            if not low < cell.ratio < high:
                break
            if rounds > 1 and cell.seconds < _ENOUGH_SECONDS and not is_last:
                break
        return cell

    def take(self, rounds: int, seconds: float) -> Cell:
        """More turns, and then the cell by the medians of all so far."""
        interleave(self._calls, self._clock, rounds, seconds)
        times = {
            name: statistics.median(self._times[call]) * (self._scale if "each" in name else 1)
            for name, call in self._calls.items()
        }
        ours = times.pop(OURS)
        peer = min(times, key=times.__getitem__)
        return Cell(times[peer] / ours, ours, peer)

    def _clock(self, call: Call) -> float:
        self._times[call].append(taken := _cpu_time(call))
        return taken


def _cpu_time(call: Call) -> float:
    """With no collection of garbage, as in `timeit`."""
    return timeit.timeit(call, timer=time.process_time, number=1)


def checked(case: Case, operands: Operands, items: int) -> dict[str, Call]:
    """Our call, and those of the peers. Loops run over the first `items` only.

    A peer may refuse halves, or add them up too coarsely to agree. It then converts them first.
    """
    is_half = operands.dtype.itemsize == 2
    kinds = [k for k in _KINDS if getattr(case, k) and (is_half or k != "torch_halves")]
    distance = partial(_distance, is_sample=items < operands.items)
    tolerance = 1e-2 if "dropout" in case.ours else 0.0
    tolerance = max(tolerance, _TOLERANCES[operands.dtype.itemsize])

    def attempt(kinds: list[str], widens: bool) -> tuple[dict[str, Call], dict[str, Exception]]:
        entries: Entries = {k: partial(_contender, case, k, operands, items, widens) for k in kinds}
        entries[OURS] = partial(_contender, case, OURS, operands, items, False)
        return checked_calls(entries, distance, tolerance)

    calls, errors = attempt(kinds, widens=False)
    if errors and is_half:
        widened, errors = attempt(list(errors), widens=True)
        calls |= {f"{k} in float32": call for k, call in widened.items() if k != OURS}
    for error in errors.values():
        raise error
    return calls


def _contender(case: Case, kind: str, operands: Operands, items: int, widens: bool) -> Contender:
    source = case.ours if kind == OURS else getattr(case, kind)
    is_loop = "each" in kind
    named = [name for name in RECIPES if re.search(_word(name), f"{source} {case.checked}")]
    scope = {name: _operand(name, operands, kind, items) for name in named}
    looped = [n for n in named if n in PER_ITEM or isinstance(operands[n], ragged.RaggedArray)]
    scope |= NAMES | {"L": int(kind == OURS), "ITEMS": (slice(None),) * (kind == OURS)}
    if kind == OURS:
        scope["np"] = ragged
    if widens:
        scope["widened"] = _widened
        halves = [n for n in named if getattr(operands[n], "dtype", None) == operands.dtype]
        names = ", ".join(name for name in halves if re.search(_word(name), source))
        source = f"(lambda {names}: {source})(*map(widened, [{names}]))"

    def compiled(expression: str, parameters: list[str]) -> Any:
        if is_loop:
            names = ", ".join([*parameters, *looped])
            expression = f"[{expression} for {names}, in zip({names})]"
        return eval(f"lambda {', '.join(parameters)}: {expression}", scope)

    check = compiled(case.checked or "result", ["result"])
    return Contender(compiled(source, []), lambda result: _parts(check(result), is_loop))


def _word(name: str) -> str:
    return rf"(?<![\w.']){name}\b(?![=('])"


def _operand(name: str, operands: Operands, kind: str, items: int) -> Any:
    a = operands[name].copy() if name.startswith("out") else operands[name]
    if kind == OURS:
        return a
    is_ragged = isinstance(a, ragged.RaggedArray)
    if "each" in kind and (is_ragged or name in PER_ITEM):
        a = list(a[:items])
    elif is_ragged:
        a = a.values
    return _as_tensor(a) if "torch" in kind else a


def _as_tensor(a: Any) -> Any:
    if isinstance(a, list):
        return [_as_tensor(item) for item in a]
    if not isinstance(a, np.ndarray | np.generic):
        return a
    a = np.asarray(a)
    if a.dtype.name == "bfloat16":
        return torch.from_numpy(a.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(a)


def _widened(a: Any) -> Any:
    return a.float() if isinstance(a, torch.Tensor) else a.astype(np.float32)


class _Parts(NamedTuple):
    """The arrays of a result, each flattened."""

    arrays: list[Any]
    is_loop: bool


def _parts(result: Any, is_loop: bool) -> _Parts:
    if is_loop:
        is_several = isinstance(result[0], tuple)
        parts = map(list, zip(*result, strict=True)) if is_several else [result]
    elif isinstance(result, tuple | list) and len(result) < 4:
        parts = result  # type: ignore[assignment]
    else:
        parts = [result]
    return _Parts([_flattened(part) for part in parts if part is not None], is_loop)


def _flattened(a: Any) -> Any:
    a = a.values if isinstance(a, ragged.RaggedArray) else a
    if isinstance(a, torch.Tensor):
        a = (a.float() if a.dtype == torch.bfloat16 else a).detach().numpy()
    elif isinstance(a, list | tuple):
        if len(a) and isinstance(a[0], np.ndarray | list):
            return np.concatenate(a, axis=None)
        return np.concatenate([_flattened(item) for item in a])
    return np.ravel(a)


def _distance(theirs: _Parts, ours: _Parts, *, is_sample: bool) -> float:
    """The greatest relative error of a part. A sample's results are the first of ours."""
    worst = 0.0
    for a, expected in zip(theirs.arrays, ours.arrays, strict=True):
        if is_sample and theirs.is_loop:
            expected = expected[: a.size]
        if a.size != expected.size:
            return math.inf
        if a.dtype == expected.dtype and a.tobytes() == expected.tobytes():
            continue
        wide = np.result_type(a.dtype, expected.dtype, np.float32)
        a, expected = a.astype(wide, copy=False), expected.astype(wide, copy=False)
        error = float(np.linalg.norm(a - expected)) / max(float(np.linalg.norm(expected)), 1e-30)
        worst = max(worst, error if np.isfinite(error) else math.inf)
    return worst
