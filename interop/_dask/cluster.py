"""What Dask must know of a RaggedArray, and the cluster that is used when none is given."""

import contextlib
import threading
from typing import Any

import numpy as np

from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import move
from ragged._buffers.dtypes import check_dtype
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged.interop._bridge.arguments import optional_library

distributed = optional_library("distributed", "dask")
_protocol, _sizeof = distributed.protocol, optional_library("dask.sizeof", "dask").sizeof
_starting = threading.Lock()
_own_clients: list[Any] = []  # Dask itself holds a client only weakly.


def _size(x: RaggedArray) -> int:
    """A Dim holds its lengths and its offsets."""
    return x.nbytes + sum(2 * size.lengths.nbytes for size in x.shape if isinstance(size, Dim))


def _serialize(x: RaggedArray) -> tuple[dict[str, Any], list[Any]]:
    """The frames are views of the values and the lengths. A GPU's values pass through the host."""
    if bridge_of(x.values) is not None:
        raise NotImplementedError  # Dask then pickles it, which keeps the library.
    values = np.ascontiguousarray(move(x.values, "cpu"))
    header = {
        "dtype": x.dtype.name,
        "values-shape": values.shape,
        "on-gpu": x.device != "cpu",
        "shape": [-1 - size.depth if isinstance(size, Dim) else size for size in x.shape],
    }
    lengths = [size.lengths for size in x.shape if isinstance(size, Dim)]
    return header, [a.reshape(-1).view(np.uint8).data for a in (values, *lengths)]


def _deserialize(header: dict[str, Any], frames: list[Any]) -> RaggedArray:
    values = np.frombuffer(frames[0], check_dtype(header["dtype"])).reshape(header["values-shape"])
    lengths = (np.frombuffer(frame, np.int64) for frame in frames[1:])
    shape = [size if size >= 0 else Dim(next(lengths), -1 - size) for size in header["shape"]]
    x = RaggedArray(values, shape)
    return x.to_device("cuda") if header["on-gpu"] else x


_sizeof.register(RaggedArray)(_size)
_protocol.dask_serialize.register(RaggedArray)(_serialize)
_protocol.dask_deserialize.register(RaggedArray)(_deserialize)


class _Registration(distributed.WorkerPlugin):  # type: ignore[misc, name-defined]
    """Unpickling it makes a worker import this module, even a worker that joins later."""

    name, idempotent = "ragged", True


def connect(client: Any) -> Any:
    """The given client, or else the current one, or else that of a new LocalCluster."""
    if client is None:
        with _starting:
            client = _default_client()
    elif not isinstance(client, distributed.Client):
        raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
    client.register_plugin(_Registration())
    return client


def _default_client() -> Any:
    with contextlib.suppress(ValueError):
        return distributed.get_client()
    # A process for each core, so kernels must not start threads of their own.
    client = distributed.Client(
        threads_per_worker=1, dashboard_address="127.0.0.1:0", env={"RAGGED_NUM_THREADS": "1"}
    )
    _own_clients[:] = [client]
    return client
