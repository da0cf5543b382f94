"""`array_equal` and `allclose`."""

import numpy as np
import pytest

import ragged
from tests.support import BFLOAT16


def test_whole_comparisons(device):
    x = ragged.array([[1.0, np.nan], [2.0]])
    assert not ragged.array_equal(x, x)
    assert np.array_equal(x, [[1, np.nan], [2]], equal_nan=True) is True
    assert not ragged.array_equal(x, x[::-1], True)
    assert not ragged.array_equal(x, x.values, True)
    assert not ragged.array_equal(x, [1, 2])
    with pytest.raises(ValueError, match=r"pass it through ragged\.array"):
        ragged.allclose(x, [[1, 2], [3]])
    assert np.allclose(x, x + 1e-9, equal_nan=True) is True
    assert not ragged.allclose(x, x + 1e-3, equal_nan=True)
    assert ragged.allclose(x[1:].astype(BFLOAT16), 2)
