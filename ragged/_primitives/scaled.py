"""Floats of unbounded range, for the rules of products.

A derivative may be an ordinary number though the partial products that it is made of are not.
"""

from typing import NamedTuple

import numpy as np

from ragged._buffers.devices import namespace
from ragged._primitives.operation import widened
from ragged.kernels.interface import Array

_BEYOND_RANGE = 4096  # Of exponents, whatever the mantissa.


class Scaled(NamedTuple):
    """`mantissas * 2**exponents`, in float64 and integers. `exponents` may be the int 0."""

    mantissas: Array
    exponents: Array

    @staticmethod
    def of(a: Array, split: bool = True) -> "Scaled":
        wide = widened(a).astype(np.float64, copy=False)
        return Scaled(*namespace(a).frexp(wide)) if split else Scaled(wide, 0)

    def times(self, other: "Scaled") -> "Scaled":
        """0 stays 0, even beside an infinity: it marks a term that has no part in a result."""
        product = Scaled(self.mantissas * other.mantissas, self.exponents + other.exponents)
        return product.only(self.mantissas != 0)

    def inverse(self) -> "Scaled":
        return Scaled(1 / self.mantissas, -self.exponents)

    def only(self, mask: Array) -> "Scaled":
        return Scaled(namespace(mask).where(mask, self.mantissas, 0), self.exponents)

    def rounded(self) -> Array:
        if isinstance(self.exponents, int):
            return self.mantissas
        exponents = self.exponents.clip(-_BEYOND_RANGE, _BEYOND_RANGE).astype(np.int32)
        return namespace(exponents).ldexp(self.mantissas, exponents)
