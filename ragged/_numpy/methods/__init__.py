"""Binds the methods that call operations to RaggedArray and Tracer.

Every operation imports those classes, so they cannot import the operations. Type checkers see the
classes of this folder as their bases.
"""

import inspect

from ragged._buffers.tracer import Tracer
from ragged._core.array import RaggedArray
from ragged._numpy.methods.ndarray import NdarrayMethods
from ragged._numpy.methods.operators import Operators
from ragged._numpy.methods.ragged_array import RaggedMethods
from ragged._numpy.methods.tensor import SPELLINGS, OnlyOfTensors, TensorMethods
from ragged._numpy.methods.tracer import TracerMethods
from ragged._numpy.unsupported import ABSENT_ATTRIBUTES, Absent


def _bind(target: type, *sources: type) -> None:
    for source in sources:
        for name, member in vars(source).items():
            # With `==` elementwise, Python has set `__hash__` to None.
            if callable(member) or isinstance(member, property) or name == "__hash__":
                setattr(target, name, member)
            if target is RaggedArray and inspect.isfunction(member):  # For Python's own errors.
                inspect.unwrap(member).__qualname__ = f"RaggedArray.{name}"


for _name in ABSENT_ATTRIBUTES:
    setattr(RaggedArray, _name, Absent(_name))
for _name in SPELLINGS:
    setattr(RaggedArray, _name, OnlyOfTensors(_name))
_bind(RaggedArray, Operators, NdarrayMethods, TensorMethods, RaggedMethods)
_bind(Tracer, Operators, NdarrayMethods, TracerMethods)
