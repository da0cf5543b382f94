"""The steps of the GPU check, in order. What has never run on hardware comes first."""

import re
from typing import Literal, NamedTuple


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


BRIDGE_TESTS = Step("tests of the bridges", "tests", 21, "bridges")
FIRST_TESTS = Step("tests of attention, layers, MaxSim and gradients", "tests", 22)
# Rows are timed one at a time, so their kernels are compiled beforehand, on all cores.
COMPILING = Step("compiling", "compiling", 10)
BRIDGES = Step("calls through the bridges", "timings", 5, "bridges")
BACKWARD = Step("attention, forward and backward", "timings", 2, "attention")
OPTIONS = Step("attention's options", "timings", 4, "attention")
LAYERS = Step("layers", "timings", 3, "layers")
NEIGHBORHOODS = Step("neighborhood attention", "timings", 2, "neighborhoods")
MAXSIM = Step("MaxSim", "timings", 2, "maxsim")
ATTENTION = Step("attention", "timings", 3, "attention")
REDUCTIONS = Step("sums and softmax", "timings", 3, "reductions")
PADDING = Step("padding", "timings", 1, "padding")
IDIOMS = Step("sorts, scans and bags", "timings", 2, "idioms")
MATMUL = Step("matmul", "timings", 3, "matmul")
OTHER_TESTS = Step("other tests", "tests", 17)

STEPS = (
    BRIDGE_TESTS, FIRST_TESTS, COMPILING, BRIDGES, BACKWARD, OPTIONS, LAYERS, NEIGHBORHOODS, MAXSIM,
    ATTENTION, REDUCTIONS, PADDING, IDIOMS, MATMUL, OTHER_TESTS,
)  # fmt: skip
PARTS = ("tests", "timings", *dict.fromkeys(step.part for step in STEPS if step.part))

BRIDGE_FOLDER = "tests/interop"
_FIRST = re.compile("attention|neighborhood|maxsim|layer|autodiff/|test_hardware|test_hopper")


def step_of_test(name: str) -> str:
    if name.startswith(BRIDGE_FOLDER):
        return BRIDGE_TESTS.title
    return (FIRST_TESTS if _FIRST.search(name) else OTHER_TESTS).title
