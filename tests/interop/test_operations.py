"""Every operation, and every call with a gradient, on the values of each library."""

import numpy as np
import pytest

import ragged
from ragged import interop
from tests.operations import OPERATIONS, assert_same_result
from tests.support import FLOAT32, random_array

LIBRARIES = ["numpy", pytest.param("cupy", marks=pytest.mark.cuda), "torch", "jax"]
# These give NumPy or CuPy values by their nature.
PLAIN = {"from_dlpack", "arange"}
REFUSED = {
    "torch": {"builder"},
    "jax": {"builder", "assign to a slice", "assign under a mask", "assign by index"},
}


pytestmark = pytest.mark.usefixtures("on_the_cpu")


def library_of(a):
    return (
        type(a.values if isinstance(a, ragged.RaggedArray) else a)
        .__module__.partition(".")[0]
        .removesuffix("lib")
    )


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_operations(library, name):
    pytest.importorskip(library)
    x, _ = random_array(np.random.default_rng(0), [3, 0, 5, 2], (2, 4), FLOAT32, "cpu")
    theirs = getattr(interop, f"to_{library}")(x)
    if name in REFUSED.get(library, ()):
        with pytest.raises(TypeError):
            OPERATIONS[name](theirs)
        return
    expected, found = OPERATIONS[name](x), OPERATIONS[name](theirs)
    assert library_of(found) == library or name in PLAIN
    if library == "jax" and name not in PLAIN and expected.dtype.itemsize == 8:
        expected = expected.astype(f"{expected.dtype.kind}4")
    assert_same_result(interop.to_numpy(found), interop.to_numpy(expected), "cpu")
