"""The sweep has every public function, and it checks its peers. Nothing is timed."""

import dataclasses
import inspect
import itertools
import types

import pytest

from benchmarks import harness
from benchmarks.harness import OURS
from benchmarks.sweep import racing
from benchmarks.sweep.cases import Case
from benchmarks.sweep.operands import SHAPES, Operands
from benchmarks.sweep.racing import checked
from benchmarks.sweep.tables import CASES, NO_WORK
from tests.project.test_public_names import is_numpys_own, public_names

TIMED = [case for case in CASES if any(case.only in shape for shape in SHAPES)]
SWEPT = {name for case in TIMED for name in case.functions}
EXEMPT = {name for names in NO_WORK.values() for name in names.split()}
# A function takes the place of the method of its name.
PUBLIC = {
    name.removeprefix("ragged.").removeprefix("RaggedArray."): value
    for name, value in sorted(public_names(), key=lambda pair: "RaggedArray." not in pair[0])
    if callable(value) and not (inspect.isclass(value) and is_numpys_own(name, value))
}


def test_every_public_callable_is_swept_or_has_no_work():
    listed = SWEPT | EXEMPT
    aliases = [PUBLIC[name] for name in listed if name in PUBLIC]
    missing = [
        name
        for name, value in PUBLIC.items()
        if not ({name, name.rpartition(".")[0]} & listed or value in aliases)
    ]
    assert missing == []
    assert PUBLIC.keys() >= EXEMPT


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("function", ["tanh", "where", "concatenate", "putmask", "mean"])
def test_peers_agree_with_ours(function, dtype):
    operands = Operands("tiny-wide", dtype, quadratic=False, elements=4096)
    for case in (case for case in CASES if function in case.functions):
        assert len(checked(case, operands, items=5).keys() - {OURS}) > 0


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "peer", [{"flat": "x - y"}, {"flat": "(x + y)[1:]"}, {"each": "x"}, {"torch": "x * y"}]
)
def test_a_peer_with_another_result_is_refused(peer, dtype):
    case = dataclasses.replace(Case("x + y"), **peer)
    with pytest.raises(AssertionError, match="differs from ours"):
        checked(case, Operands("tiny-narrow", dtype, quadratic=False, elements=64), items=5)


@pytest.mark.parametrize(
    ("reason", "later", "ratio"), [("known", 1, 0.5), ("", 1, 1), ("", 4, 0.25)]
)
def test_a_loss_with_no_reason_gets_more_turns_and_all_count(monkeypatch, reason, later, ratio):
    ours = itertools.chain([2] * 4, itertools.repeat(later))
    calls = {"flat": lambda: 1, OURS: lambda: next(ours)}  # Each returns its own time.
    monkeypatch.setattr(racing, "checked", lambda *_: calls)
    monkeypatch.setattr(racing, "_cpu_time", lambda call: call())
    monkeypatch.setattr(harness, "time", types.SimpleNamespace(monotonic=lambda: 0))
    operands = Operands("huge-narrow", "float32", quadratic=False, elements=64)
    assert racing.race(Case("x"), lambda *_: operands, lambda _: reason).ratio == ratio
