"""Hand-off between ragged arrays and other libraries, none of which is imported until used."""

from ragged.interop._arrow import from_arrow, to_arrow
from ragged.interop._awkward import from_awkward, to_awkward

__all__ = ["from_arrow", "from_awkward", "to_arrow", "to_awkward"]
