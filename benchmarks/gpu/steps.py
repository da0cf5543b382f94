"""The steps of the GPU check, in order. What hardware has tested least comes first."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

HOPPER = "hopper"  # The part that other GPUs skip.


class Step(NamedTuple):
    title: str
    kind: Literal["tests", "compiling", "timings"]
    share: int
    """Of the time, in percent. What a step leaves goes to those after it."""
    part: str = ""

    @property
    def names(self) -> set[str]:
        """Those that choose it on the command line."""
        return {self.kind, self.part} - {""}


HOPPER_TESTS = Step("tests of the Hopper path", "tests", 8, HOPPER)
BRIDGE_TESTS = Step("tests of the bridges", "tests", 15, "bridges")
FIRST_TESTS = Step("tests of attention, layers, MaxSim and gradients", "tests", 16)
# Rows are timed one at a time, so their kernels are compiled beforehand, on all cores.
COMPILING = Step("compiling", "compiling", 27)
HOPPER_RACES = Step("our choices on a Hopper", "timings", 3, HOPPER)
DECODING = Step("decoding", "timings", 2, "decoding")
BACKWARD = Step("attention's backward pass", "timings", 2, "attention")
ATTENTION = Step("attention", "timings", 3, "attention")
TRAINING = Step("a training step", "timings", 1, "training")
MATMUL = Step("matmul", "timings", 2, "matmul")
REDUCTIONS = Step("sums and softmax", "timings", 2, "reductions")
PADDING = Step("padding", "timings", 1, "padding")
BRIDGES = Step("calls through the bridges", "timings", 2, "bridges")
OPTIONS = Step("attention's options", "timings", 2, "attention")
NEIGHBORHOODS = Step("neighborhood attention", "timings", 1, "neighborhoods")
LAYERS = Step("layers", "timings", 1, "layers")
MAXSIM = Step("MaxSim", "timings", 1, "maxsim")
IDIOMS = Step("sorts, scans and bags", "timings", 1, "idioms")
OTHER_TESTS = Step("other tests", "tests", 9)

STEPS = (
    HOPPER_TESTS, BRIDGE_TESTS, FIRST_TESTS, COMPILING, HOPPER_RACES, DECODING, BACKWARD, ATTENTION,
    TRAINING, MATMUL, REDUCTIONS, PADDING, BRIDGES, OPTIONS, NEIGHBORHOODS, LAYERS, MAXSIM,
    IDIOMS, OTHER_TESTS,
)  # fmt: skip
PARTS = ("tests", "timings", *dict.fromkeys(step.part for step in STEPS if step.part))

BRIDGE_FOLDER = "tests/interop"
_ON_HOPPER = re.compile("hopper|sm90")
_FIRST = re.compile("attention|neighborhood|maxsim|layer|autodiff/|test_hardware|test_hopper")


def step_of_test(name: str, fixtures: Collection[str] = ()) -> str:
    if "on_hopper" in fixtures or _ON_HOPPER.search(name):
        return HOPPER_TESTS.title
    if name.startswith(BRIDGE_FOLDER):
        return BRIDGE_TESTS.title
    return (FIRST_TESTS if _FIRST.search(name) else OTHER_TESTS).title
