"""Capture keeps work for later, and faults on what a graph cannot hold."""

import contextlib

import cupy
import numpy as np
import pytest
from cupy.cuda import Stream, runtime

from tests.gpusim import DeviceFault, measure

pytestmark = pytest.mark.simulator


@contextlib.contextmanager
def capturing(graphs, non_blocking=True):
    runtime.deviceSynchronize()
    with Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture()
        try:
            yield
        finally:
            graphs.append(stream.end_capture())


def test_kernels_copies_and_memsets_run_at_each_replay_and_not_before():
    x, copy, graphs = cupy.ones(8, "float32"), cupy.ones(8, "float32"), []
    with measure() as counts, capturing(graphs):
        x += 2
        copy.data.copy_from_async(x.data, x.nbytes)
        copy.data.memset_async(0, 4)
    assert counts.launches == 0 and x.tolist() == copy.tolist() == [1] * 8
    for expected in (3, 5):
        graphs[0].launch()
        assert copy.tolist() == [0] + [expected] * 7


def test_a_replay_faults_on_memory_that_was_freed():
    x, graphs = cupy.ones(8, "float32"), []
    with capturing(graphs):
        x + 1
    with pytest.raises(DeviceFault, match="use after free"):
        graphs[0].launch()


def in_the_legacy_stream(x):
    with Stream.null:
        x += 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.get(),
        lambda x: cupy.asarray(np.ones(3)),
        lambda x: x @ x,
        lambda x: cupy.cuda.get_current_stream().synchronize(),
        lambda x: runtime.deviceSynchronize(),
        in_the_legacy_stream,
    ],
    ids=["download", "upload", "cuBLAS", "stream wait", "device wait", "legacy stream"],
)
def test_what_a_graph_cannot_hold_is_refused(call):
    x = cupy.ones((8, 8), "float32")
    with capturing([], non_blocking=False), pytest.raises(RuntimeError, match="captur"):
        call(x)
