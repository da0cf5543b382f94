"""A NumPy-like ragged array with its own CUDA and CPU kernels."""

import os as _os

if not _os.path.isdir(_os.path.join(__path__[0], "kernels")):
    # A checkout without symlinks: `kernels` and `interop` lie beside this package.
    __path__.append(_os.path.dirname(__path__[0]))

# RaggedArray's methods reach these through the package, as they import the class themselves.
from ragged import _axes as _axes
from ragged import _elementwise as _elementwise
from ragged import _gather as _gather
from ragged import _indexing as _indexing
from ragged import _padding as _padding
from ragged import _printing as _printing
from ragged import _reductions as _reductions
from ragged import nn as nn
from ragged._array import RaggedArray as RaggedArray
from ragged._attention import attention as attention
from ragged._creation import from_dense as from_dense
from ragged._creation import from_dlpack as from_dlpack
from ragged._creation import from_lengths as from_lengths
from ragged._creation import from_offsets as from_offsets
from ragged._devices import default_device as default_device
from ragged._devices import set_default_device as set_default_device
from ragged._dim import Dim as Dim
from ragged._from_items import array as array
from ragged._gather import take as take
from ragged._padding import from_padded as from_padded
from ragged._reductions import *  # noqa: F403
from ragged._softmax import log_softmax as log_softmax
from ragged._softmax import softmax as softmax
from ragged._ufuncs import *  # noqa: F403
from ragged.kernels.threads import get_num_threads as get_num_threads
from ragged.kernels.threads import set_num_threads as set_num_threads

__version__ = "0.1.0"
