"""On a real cluster of two worker processes, over loopback."""

import importlib
import os
import shutil
import signal
from inspect import signature

import numpy as np
import pytest

import ragged
from tests import gpusim
from tests.interop.lists.support import datasets_imported, write_array_2d
from tests.kernels.cpu import child
from tests.support import ALL_DTYPES, REDUCTIONS, assert_close, assert_same_bits, random_array
from tests.support.shapes import sample

distributed = pytest.importorskip("distributed")
rd = importlib.import_module("ragged.interop.dask")
pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "env": {"RAGGED_NUM_THREADS": "1"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def corpus(dtype=np.float32):
    lengths = [*np.random.default_rng(0).integers(0, 9, 40), 200, 0, 3]
    return random_array(np.random.default_rng(1), lengths, (4,), dtype, "cpu")[0]


def assert_same(found, expected):
    assert found.shape == expected.shape
    assert_same_bits(found.values, expected.values)


def test_partitions_are_mapped_on_the_workers(client):
    x = corpus()
    parts = rd.from_array(x, 6, client=client)
    assert parts.npartitions == 6 and rd.from_array(x, client=client).npartitions == 2
    assert_same(parts.map_partitions(ragged.clip, 0, max=1).persist().compute(), x.clip(0, 1))
    places = parts.map_partitions(lambda part: np.full(len(part), os.getpid())).compute()
    assert set(places) == set(client.run(os.getpid).values())
    assert_same(rd.from_array(x[:0], 3, client=client).compute(), x[:0])
    for lengths in ([10, 11], [1, 1, 1, 100], [0, 0, 0]):
        alone = rd.from_array(ragged.arange(lengths), len(lengths), client=client)
        assert alone.map_partitions(lambda a: np.array([len(a)])).min() == 1
    with pytest.raises(TypeError, match="pass their values"):
        parts.map_partitions(ragged.add, parts)
    with pytest.raises(TypeError, match="array with a batch axis"):
        parts.map_partitions(len).compute()


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions_match_those_of_one_array(client, op):
    x = corpus()
    parts = rd.from_array(x, 6, client=client)
    assert_same_bits(getattr(parts, op)(1).compute(), getattr(ragged, op)(x, 1))
    if op.startswith("arg"):
        with pytest.raises(ValueError, match="within items"):
            getattr(parts, op)()
        return
    options = {"ddof": 1} if op == "std" else {}
    for axis in (None, (0, 1)):
        found = getattr(parts, op)(axis, **options)
        assert found.dtype == getattr(ragged, op)(x, axis).dtype
        whole = x.values.astype(np.float64)
        assert_close(found, getattr(ragged, op)(whole, axis and 0, **options))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_a_reduction_has_the_options_of_its_function(client, op):
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in signature(function).parameters.values()][1:]

    function, x = getattr(ragged, op), corpus()
    assert parameters(getattr(rd.Collection, op)) == parameters(function)
    method = getattr(rd.from_array(x, 2, client=client), op)
    options = {"dtype": np.float64, "ddof": 1, "keepdims": True, "empty": 0}
    options = {name: a for name, a in options.items() if name in signature(function).parameters}
    assert_same_bits(method(1, **options).compute(), function(x, 1, **options))
    for name in () if op.startswith("arg") else options.keys() - {"ddof"}:
        with pytest.raises(TypeError, match=f"over all partitions takes no .*{name}"):
            method(**{name: options[name]})


def test_numpys_further_keywords(client):
    x = corpus(np.float64)
    parts = rd.from_array(x, 2, client=client)
    assert_same_bits(parts.max(1, initial=0.5).compute(), x.max(1, initial=0.5))
    assert parts.var(correction=1) == pytest.approx(x.values.var(ddof=1))
    with pytest.raises(TypeError, match="over all partitions takes no where, initial or mean"):
        parts.sum(initial=1)
    with pytest.raises(TypeError, match="make it in map_partitions"):
        parts.sum(1, where=x > 0)


def test_whole_reductions_of_large_means_integers_and_nothing(client):
    x = corpus(np.float64) + 1e8
    parts = rd.from_array(x, 6, client=client)
    assert parts.var() == pytest.approx(x.values.var(), rel=1e-7)
    assert parts.map_partitions(lambda a: a.astype(np.int32)).sum() == x.astype(np.int32).sum()
    long = ragged.from_lengths(np.arange(6e6).reshape(-1, 2, 3), [10**6]).swapaxes(1, 2)
    found = rd.from_array(long, client=client).var((0, 2, 3))
    np.testing.assert_allclose(found, long.values.var((0, 2)), rtol=1e-9)
    nothing = parts.map_partitions(lambda a: a[:, :0])
    assert np.isnan(nothing.mean()) and nothing.max() == -np.inf
    with pytest.raises(ValueError, match="needs every ragged axis"):
        parts.sum(0)


def expected_search(queries, x, k):
    scores = ragged.maxsim(queries, x)
    order = np.argsort(-scores, axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(scores, order, -1), order


def test_search_matches_one_machine_with_ties_in_order(client):
    x = ragged.concatenate([corpus()] * 2)
    parts = rd.from_array(x, 7, client=client)
    for queries, k in [(x[0], 5), (x[:3], 5), (x[:3], 1000), (x[0], 0)]:
        for pair in zip(parts.search(queries, k), expected_search(queries, x, k), strict=True):
            assert_same_bits(*pair)


@pytest.mark.parametrize("source", ["array", "shards"])
def test_a_worker_killed_during_a_search_changes_nothing(client, tmp_path, source):
    x, mark = corpus(), tmp_path / "killed"
    parts = rd.from_array(x, 8, client=client)
    if source == "shards":
        parts = rd.from_shards(parts.save(tmp_path), client=client)

    def die_once(part):
        if part.max_length == 200 and not mark.exists():
            mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    found = parts.map_partitions(die_once).search(x[:3], 5)
    for pair in zip(found, expected_search(x[:3], x, 5), strict=True):
        assert_same_bits(*pair)
    client.wait_for_workers(2)
    assert int(mark.read_text()) not in client.run(os.getpid).values()


def test_shards(client, tmp_path):
    x, folder = corpus(), tmp_path / "my [corpus]"
    paths = rd.from_array(x, 12, client=client).save(folder)
    assert_same(rd.from_shards(folder, client=client).compute(), x)
    with pytest.raises(FileExistsError, match="no shards"):
        rd.from_array(x, 2, client=client).save(folder)
    os.remove(paths[4])
    for source in (folder, tmp_path / "**" / "part-*"):
        with pytest.raises(FileNotFoundError, match="lacks shard 4 of its 12"):
            rd.from_shards(source, client=client)
    shutil.rmtree(folder)
    failing = rd.from_array(x, 6, client=client).map_partitions(lambda a: a[:, 0])
    with pytest.raises(IndexError):
        failing.save(folder)
    assert os.listdir(folder) == []
    for number, part in ((9, x[:5]), (10, x[5:])):
        ragged.save(tmp_path / f"day{number}.safetensors", {"rows": part})
    assert_same(rd.from_shards(tmp_path / "day*", key="rows", client=client).compute(), x)
    with pytest.raises(KeyError, match=r"holds \['rows'\]"):
        rd.from_shards(tmp_path, client=client)
    with pytest.raises(FileNotFoundError, match=r"no \.safetensors file"):
        rd.from_shards(tmp_path / "absent*", client=client)


def test_a_parquet_column(client, tmp_path):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    x = corpus()
    for name, part in (("a", x[:30]), ("b", x[:0]), ("c/year=1/a", x[30:]), ("_c", x)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        table = pa.table({"id": np.arange(len(part)), "rows": ragged.interop.to_arrow(part)})
        parquet.write_table(table, tmp_path / f"{name}.parquet", row_group_size=10)
    parts = rd.from_parquet(tmp_path, "rows", client=client)
    assert parts.npartitions == 6
    assert_same(parts.compute(), x)
    with pytest.raises(KeyError, match="no column 'row'"):
        rd.from_parquet(tmp_path, "row", client=client)
    parquet.write_table(pa.table({"ids": [[1], None, [None]]}), path := tmp_path / "nulls")
    assert rd.from_parquet(path, "ids", fill=7, client=client).compute().tolist() == [[1], [], [7]]
    with pytest.raises(ValueError, match="null"):
        rd.from_parquet(path, "ids", client=client).compute()


def test_a_list_in_a_struct_with_regular_features(client, tmp_path):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [[], [], [[1, 2], [3, 4]], [], [[5, 6]]]
    records = [None, *({"v": row, "w": {"v": [7]}} for row in rows[1:])]
    table = pa.table({"s": records, "t.v": [[8]] * 5})
    parquet.write_table(table, path := tmp_path / "a.parquet", row_group_size=2)
    parts = rd.from_parquet(path, "s.v", fill=[], ragged_axes=1, client=client)
    x = parts.compute()
    assert (x.shape, x.tolist()) == ((5, ragged.Dim([0, 0, 2, 0, 1]), 2), rows)
    assert parts.sum((0, 1)).tolist() == [9, 12]
    assert rd.from_parquet(path, "s.w.v", fill=[], client=client).sum() == 28
    assert rd.from_parquet(path, "t.v", client=client).sum() == 40
    with pytest.raises(ValueError, match="row 0 is null"):
        rd.from_parquet(path, "s.v", client=client).compute()
    with pytest.raises(KeyError, match=r"only \['s', 's.v', 's.w', 's.w.v', 't.v'\]"):
        rd.from_parquet(path, "v", client=client)
    parquet.write_table(pa.table({"s": [{"v": [[1, 2, 3]]}]}), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"b.parquet, the regular sizes .* are not \(2,\)"):
        rd.from_parquet(tmp_path, "s.v", fill=[], ragged_axes=1, client=client).sum()


@pytest.mark.parametrize("axes", [None, 1])
def test_a_file_has_one_shape_whatever_has_been_imported(client, tmp_path, axes):
    parquet = pytest.importorskip("pyarrow.parquet")
    write_array_2d(path := tmp_path / "a.parquet", rows := [[[1, 2], [3, 4]], [[5, 6]]])

    def read():
        yield ragged.interop.from_arrow(parquet.read_table(path)["v"], ragged_axes=axes)
        yield rd.from_parquet(path, "v", ragged_axes=axes, client=client).compute()

    found = list(read())
    with datasets_imported():
        assert parquet.read_table(path)["v"].type.shape == (None, 2)
        found += read()
    last = 2 if axes else ragged.Dim([2, 2, 2], 1)
    for x in found:
        assert (x.shape, x.tolist()) == ((2, ragged.Dim([2, 1]), last), rows)


def test_a_column_is_partitioned_as_it_is_imported(client):
    pa, pandas = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")
    for make in (pa.array, pandas.Series):
        assert rd.from_array(make([[1, 2], [3]]), client=client).compute().tolist() == [[1, 2], [3]]
    with pytest.raises(ValueError, match="row 1 is null"):
        rd.from_array(pa.chunked_array([[2**53 + 1, None]]), client=client)


def add_one_in_place(part):
    part.values[...] += 1
    return part


def test_a_function_cannot_change_a_kept_partition(client):
    parts = rd.from_array(corpus(), 2, client=client).map_partitions(ragged.negative).persist()
    with pytest.raises(ValueError, match="read-only"):
        parts.map_partitions(add_one_in_place).compute()
    assert_same(parts.compute(), -corpus())


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_dask_knows_sizes_and_serializes_with_no_copy(device, dtype):
    from dask.sizeof import sizeof

    x = sample(np.random.default_rng(dtype.num), device, dtype, shortest=1).x.contiguous()
    header, frames = distributed.protocol.serialize(x)
    back = distributed.protocol.deserialize(header, frames)
    assert header["serializer"] == "dask" and back.device == device
    assert_same(back, x)
    assert device != "cpu" or not x.size or np.shares_memory(back.values, x.values)
    assert sizeof(ragged.arange([1000, 24])) == 8 * 1024 + 32


@pytest.mark.cuda
def test_partitions_may_live_on_a_workers_gpu():
    """The workers are new processes, so a simulated GPU must be installed in each."""
    x = corpus()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with distributed.Client(n_workers=1, threads_per_worker=1, **options) as client:
        if gpusim.installed():
            client.run(gpusim.install)
        parts = rd.from_array(x, 2, client=client).to_device("cuda").persist()
        assert parts.map_partitions(lambda a: np.array([a.device == "cuda:0"])).all()
        scores, items = parts.search(x[:3], 4)
        assert_close(parts.sum((0, 1)), x.values.astype(np.float64).sum(0))
        assert_same(parts.map_partitions(add_one_in_place).compute(), x + 1)
        assert_same(parts.compute(), x)
    expected = expected_search(x[:3], x, 4)
    assert_close(scores, expected[0])
    assert_same_bits(items, expected[1])


def test_a_local_cluster_starts_by_default():
    code = """
import ragged, ragged.interop.dask as rd
parts = rd.from_array(ragged.arange([3, 0, 2]))
again = rd.from_array(parts.compute())
print(parts.sum(), type(parts.client.cluster).__name__, again.client is parts.client)
"""
    assert child.run(code, RAGGED_DEVICE="cpu") == "4 LocalCluster True"
