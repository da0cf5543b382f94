"""A framework's array is the first on a GPU, in a process that has imported nothing else."""

import pytest

from tests.kernels.cpu import child

# Only the device's name is faked. CuPy is loaded, over the simulator, when it is first imported.
PRELUDE = """
import sys

class Finder:
    def find_spec(self, name, *_):
        if name == "cupy":
            if {is_missing}:
                raise ModuleNotFoundError("No module named 'cupy'")
            sys.meta_path.remove(self)
            from tests import gpusim
            gpusim.install()
            return sys.modules["cupy"].__spec__

sys.meta_path.insert(0, Finder())
import ragged
"""
FIRST_CALLS = {
    "jax": """
import jax
from ragged.interop._jax import memory
memory.device_of = lambda a: "cuda:0"
call = lambda: jax.eval_shape(ragged.nn.layer_norm, jax.numpy.ones((4, 8)))
""",
    "torch": """
import torch
from ragged.interop._torch import memory
memory.device_of = lambda a: "cuda:0"

def call():
    with torch._subclasses.FakeTensorMode():
        return ragged.nn.layer_norm(torch.empty(4, 8))
""",
}
REPORT = """
assert "cupy" not in sys.modules
try:
    print(tuple(call().shape))
except RuntimeError as error:
    print(error)
"""


@pytest.mark.cuda
@pytest.mark.simulator
@pytest.mark.parametrize("name", FIRST_CALLS)
@pytest.mark.parametrize(
    ("is_missing", "printed"), [(False, "(4, 8)"), (True, "install the cuda12 or cuda13 extra")]
)
def test_cupy_is_loaded_or_asked_for(name, is_missing, printed):
    pytest.importorskip(name)
    code = PRELUDE.format(is_missing=is_missing) + FIRST_CALLS[name] + REPORT
    assert printed in child.run(code)
