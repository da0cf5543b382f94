import inspect

import numpy as np
import pytest

import ragged
from ragged._core.public import NUMPY_FUNCTIONS
from ragged._primitives.operation import Operation
from tests.autodiff.calls import CALLS, CONSTANT, NO_OPERATION, SECOND_NAMES
from tests.autodiff.calls.arguments import argument
from tests.autodiff.checker import check_derivatives


@pytest.mark.parametrize("name", CALLS)
def test_both_rules_match_finite_differences(device, name):
    rng = np.random.default_rng(0)
    for number, call in enumerate(CALLS[name]):
        try:
            check_derivatives(
                rng, call, *(argument(rng, p, device) for p in inspect.signature(call).parameters)
            )
        except Exception as error:
            error.add_note(f"in call {number}")
            raise


def test_no_public_function_is_left_out():
    members = [name for name in dir(ragged.RaggedArray) if not name.startswith("_")]
    members = [name for name in members if hasattr(ragged.RaggedArray, name)]
    public = {*ragged.__all__, *ragged.nn.__all__, *members, "__getitem__"}
    public |= {f.__name__ for f in NUMPY_FUNCTIONS} - {"reduce", "accumulate"}
    public -= set(SECOND_NAMES.split())
    for name in SECOND_NAMES.split():
        assert getattr(ragged, name) is getattr(ragged, getattr(np, name).__name__)
    assert sorted(public) == sorted([*CALLS, *CONSTANT.split(), *NO_OPERATION.split()])


def operations(kind=Operation):
    for subclass in kind.__subclasses__():
        if not inspect.isabstract(subclass) and subclass.__module__.startswith("ragged."):
            yield subclass
        yield from operations(subclass)


def test_every_operation_with_a_differentiable_input_has_both_rules():
    found = [kind for kind in operations() if kind.differentiable]
    assert len(found) > 20
    assert [k for k in found if k.vjp is Operation.vjp or k.jvp is Operation.jvp] == []


@pytest.mark.parametrize(
    ("rule", "wrong"),
    [
        ("vjp", lambda self, call, grad: [grad * 1.0001]),
        ("vjp", lambda self, call, grad: [None]),
        ("jvp", lambda self, call, tangent: [tangent * 1.0001]),
    ],
)
def test_the_checker_catches_a_wrong_rule(monkeypatch, rule, wrong):
    rng = np.random.default_rng(0)
    x = argument(rng, "x", "cpu")
    check_derivatives(rng, ragged.RaggedArray.copy, x)
    monkeypatch.setattr(type(ragged._primitives.dense.convert), rule, wrong)
    with pytest.raises(AssertionError):
        check_derivatives(rng, ragged.RaggedArray.copy, x)
