import contextlib
import errno
import json
import os
import pickle
import resource
import signal
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ragged
from ragged import Dim, RaggedArray
from tests.kernels.cpu import child
from tests.support import ALL_DTYPES, assert_same_bits, device_name, peak_bytes, put, random_values
from tests.support.shapes import sample

STORED = Path(__file__).parents[1] / "stored"
pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "données 1.safetensors"


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for name in expected:
            assert_same(found[name], expected[name])
        return
    assert type(found) is type(expected) and found.shape == expected.shape
    assert_same_bits(*(a.values if isinstance(a, RaggedArray) else a for a in (found, expected)))


def released():
    """What the files in tests/stored hold. Neither they nor this may ever change."""
    words = Dim([2, 0, 3])
    return {
        "ids": RaggedArray(np.arange(5, dtype=np.int32), (3, words)),
        "heads first": RaggedArray(
            np.arange(10).reshape(5, 2).astype(ml_dtypes.bfloat16), (3, 2, words)
        ),
        "images": RaggedArray(np.arange(6, dtype=np.uint8), (2, Dim([2, 0]), Dim([3, 4]))),
        "nested": RaggedArray(np.arange(4) / 4, (2, Dim([1, 2]), Dim([3, 0, 1], 1))),
        "étiquettes": np.array([True, False, True]),
        "step": np.array(7),
    }


@pytest.mark.parametrize("version", [1, 2])
def test_the_files_of_every_version_open(version):
    for mmap in (False, True):
        found = ragged.load(STORED / f"version-{version}.safetensors", mmap=mmap)
        assert_same(found, released())
        assert found["ids"].shape[1] is found["heads first"].shape[2]
    assert_same(ragged.load(STORED / f"version-{version}-single.safetensors"), released()["nested"])


def test_the_pickles_of_version_1_open():
    for found in map(pickle.loads, pickle.loads((STORED / "version-1.pickle").read_bytes())):
        assert_same(found, released())
        assert found["ids"].shape[1] is found["heads first"].shape[2]


def test_the_format_is_still_that_of_the_latest_stored_files(path):
    """If this fails, raise the version and store new files beside the old ones."""
    ragged.save(path, released())
    assert path.read_bytes() == (STORED / "version-2.safetensors").read_bytes()


@pytest.mark.parametrize("dtype", ALL_DTYPES[:-1], ids=str)
def test_any_shape_survives(device, dtype, path):
    for seed in range(6 if device == "cpu" else 1):
        x = sample(np.random.default_rng([seed, dtype.num]), device, dtype).x
        ragged.save(path, x)
        assert_same(found := ragged.load(path, device=device), x)
        assert device_name(found) == device
        assert_same(ragged.load(str(path), mmap=True), x)


def test_dense_arrays_of_any_form_survive(path):
    base = np.arange(24.0).reshape(2, 3, 4)
    arrays = {
        "turned": base.T[::-1], "empty": base[:, :0], "scalar": np.array(1.5), "": base > 3,
        "repeated": np.broadcast_to(base[0, 0], (3, 4)), "__metadata__": base, "lengths.0": base,
        "ids": ragged.arange([2, 1]), "none": ragged.arange([]),
        "eight": base.astype(ml_dtypes.float8_e4m3fn),
    }  # fmt: skip
    ragged.save(path, arrays | {"swapped": base.astype(">f4"), "number": 3})
    for mmap in (False, True):
        expected = arrays | {"swapped": base.astype("f4"), "number": np.array(3)}
        assert_same(ragged.load(path, mmap=mmap), expected)
    ragged.save(path, {})
    assert ragged.load(path) == {}


def test_large_arrays_are_written_in_pieces(path, monkeypatch):
    monkeypatch.setattr(ragged._io.safetensors, "_CHUNK", 4096)
    a = random_values(np.random.default_rng(0), (3, 1, 700, 500), np.float32)[..., ::-2]
    assert peak_bytes("cpu", lambda: ragged.save(path, a)) < a.nbytes / 20
    assert_same(ragged.load(path), a)


@pytest.mark.not_quick
def test_a_frameworks_values_come_back_as_numpys(path):
    pytest.importorskip("torch"), pytest.importorskip("jax")
    x = released()["heads first"]
    followed = ragged.interop.to_torch(x, copy=True)
    followed.values.requires_grad_()
    ragged.save(path, {"torch": followed, "jax": ragged.interop.to_jax(x)})
    assert_same(ragged.load(path), {"torch": x, "jax": x})


def test_the_safetensors_package_reads_ours_and_we_read_its(path):
    theirs = pytest.importorskip("safetensors.numpy")
    dense = {"a": np.arange(3, dtype=np.int8), "z": np.ones((2, 2), np.complex64)}
    ragged.save(path, dense | {"ids": ragged.arange([2, 1])})
    found = theirs.load_file(path)
    assert {name: a.tolist() for name, a in found.items()} == {
        "a": [0, 1, 2], "z": [[1, 1], [1, 1]], "ids": [0, 1, 0], "lengths.0": [2, 1]
    }  # fmt: skip
    theirs.save_file(dense, path, {"format": "np"})
    assert_same(dict(sorted(ragged.load(path).items())), dense)


def test_what_cannot_be_stored_is_refused_before_writing(path):
    ragged.save(path, np.arange(3))
    for given, error, message in [
        ({"a": np.ones(1), "b": np.ones(1, complex)}, TypeError, "'b' is of complex128"),
        (np.array(["text"]), TypeError, "cannot hold"),
        ({1: np.ones(1)}, TypeError, "keys must be strings"),
        ({"\ud800": np.ones(1)}, ValueError, "not valid Unicode"),
        ({"a": {"b": np.ones(1)}}, TypeError, "not dict"),
        (np.ma.array([1], mask=[True]), TypeError, "masked"),
    ]:
        with pytest.raises(error, match=message):
            ragged.save(path, given)
    assert ragged.load(path).tolist() == [0, 1, 2] and os.listdir(path.parent) == [path.name]


@pytest.mark.not_quick
@pytest.mark.parametrize("ending", ["killed", "full"])
def test_a_save_that_does_not_finish_leaves_the_old_file(path, ending):
    """Past its limit on file sizes, a process is killed, or gets an error as from a full disk."""
    ragged.save(path, np.arange(3))
    code = f"""
import resource, signal, numpy as np, ragged
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if ending == "killed" else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
try:
    ragged.save({str(path)!r}, np.ones(2**20))
except OSError as error:
    print(error.errno, error.filename == {str(path)!r})
"""
    process = child.start("-c", code)
    printed, _ = process.communicate()
    if ending == "killed":
        assert process.returncode == -signal.SIGXFSZ
    else:
        assert printed.split() == [str(errno.EFBIG), "True"]
        assert os.listdir(path.parent) == [path.name]
    assert ragged.load(path).tolist() == [0, 1, 2]


def test_saving_keeps_links_permissions_and_mapped_arrays(path):
    ragged.save(path, ragged.arange([3, 1]))
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    mapped = ragged.load(link, mmap=True)
    ragged.save(link, mapped[1:])
    assert mapped.tolist() == [[0, 1, 2], [0]] and ragged.load(path).tolist() == [[0]]
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(IsADirectoryError):
        ragged.save(path.parent, mapped)
    with pytest.raises(FileNotFoundError, match="absent/a'"):
        ragged.save(path.parent / "absent" / "a", mapped)
    with pytest.raises(ValueError, match="read-only"):
        mapped[0] = 1


def parts_of(path):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    return header, json.loads(header["__metadata__"]["ragged.contents"]), data[end:]


def write(path, header, contents, data):
    """With the checksums that the manual describes, so that the checks behind them are reached."""
    if isinstance(metadata := header.get("__metadata__"), dict) and contents is not ...:
        spans = {name: entry.get("data_offsets") for name, entry in header.items()}
        sums = {name: f"{zlib.crc32(data[slice(*s)]):08x}" for name, s in spans.items() if s}
        metadata |= {"ragged.contents": json.dumps(contents), "ragged.checksums": json.dumps(sums)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    text = text[:33] + b"%08x" % zlib.crc32(text[41:]) + text[41:]
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def test_a_mapped_file_may_be_larger_than_memory(path):
    """Its terabyte is a hole, which takes no disk."""
    rows = 2**36
    ragged.save(path, ragged.from_lengths(np.arange(12, dtype="f4").reshape(3, 4), [2, 1, 0]))
    header, contents, data = parts_of(path)
    header["values"] |= {"shape": [rows, 4], "data_offsets": [24, 24 + 16 * rows]}
    write(path, header, contents, np.array([2, 1, rows - 3]).tobytes() + data[24:])
    os.truncate(path, path.stat().st_size + 16 * (rows - 3))
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    x = ragged.load(path, mmap=True)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 1000
    assert x.nbytes == 2**40 and x[2][-1].tolist() == [0] * 4
    assert x[:2].sum((1, 2)).tolist() == [28, 38] and x[:, -1:].values.shape == (3, 4)
    assert ragged.maxsim(np.ones((1, 4)), x[:2], candidates=[1, 0]).tolist() == [38, 22]
    with pytest.raises(MemoryError, match="mmap=True"):
        ragged.load(path)


def test_mapped_values_reach_the_kernels_with_no_copy(path):
    ragged.save(path, {"odd": np.ones(3, bool), "x": ragged.ones((2, Dim([9999, 5]), 32), "f2")})
    x, query = ragged.load(path, mmap=True)["x"], np.ones((2, 32))
    for call in (lambda: x.sum(1), lambda: ragged.maxsim(query, x)):
        assert peak_bytes("cpu", call) < x.nbytes / 4


@pytest.mark.parametrize("mmap", [False, True])
def test_every_truncation_is_named(path, mmap):
    ragged.save(path, released()["nested"])
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match=r"cannot load .*données.*truncated"):
            ragged.load(path, mmap=mmap)


def test_other_faults_are_named(path):
    ragged.save(path, ragged.arange([2, 1]))
    good, (header, contents, data) = path.read_bytes(), parts_of(path)
    for lengths, message in [
        ([2, 2**60], "add up to"),
        ([4, -1], "negative"),
        ([2**62] * 2, "overflow"),
    ]:
        write(path, header, contents, data[:24] + np.array(lengths).tobytes())
        with pytest.raises(ValueError, match=message):
            ragged.load(path)
    header["__metadata__"]["ragged.version"] = "3"
    write(path, header, contents, data)
    as_version_1 = good.replace(b'version":"2', b'version":"1')
    for content, message in [
        (path.read_bytes(), "format version 3.*upgrade"),
        (as_version_1, "header is damaged"),
        (as_version_1.replace(b"crc32", b"crc33"), "does not start with its checksum"),
        (good[:-1] + b"\1", "'lengths.0' is damaged"),
        (good + b"\n", "bytes after its arrays"),
        (pickle.dumps(released()), "not a safetensors file"),
        (b"\xff" * 8 + good[8:], "not a safetensors file"),
        ((10**5).to_bytes(8, "little") + b'{"a":' + b"[" * 10**5, "not valid JSON"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            ragged.load(path)


def with_each_bit_flipped(path, mmap):
    """The place of each byte, and what is loaded, wherever one flipped bit raises no ValueError."""
    with open(path, "r+b", buffering=0) as file:
        for place, byte in enumerate(file.read()):
            for bit in range(8):
                os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), place)
                with contextlib.suppress(ValueError):
                    yield place, ragged.load(path, mmap=mmap)
            os.pwrite(file.fileno(), bytes([byte]), place)


@pytest.mark.parametrize("mmap", [False, True])
def test_every_flipped_bit_is_noticed_but_in_mapped_values(path, mmap):
    ragged.save(path, {"x": ragged.array([[7, 1], [2]], "f4"), "y": np.ones(2, "u1")})
    unnoticed = {place - path.stat().st_size for place, _ in with_each_bit_flipped(path, mmap)}
    assert unnoticed == set(range(-14, 0) if mmap else ())


def test_a_flipped_bit_in_a_header_of_version_1_is_noticed_or_harmless(path):
    path.write_bytes((STORED / "version-1-single.safetensors").read_bytes())
    header_size = path.stat().st_size - len(parts_of(path)[2])
    for place, found in with_each_bit_flipped(path, mmap=False):
        if place < header_size:
            assert_same(found, released()["nested"])
    for right, wrong in [(b'\\"shape', b'\\"shapd'), (b'name\\": \\"ids', b'name\\": \\"hds')]:
        path.write_bytes((STORED / "version-1.safetensors").read_bytes().replace(right, wrong, 1))
        with pytest.raises(ValueError, match=r"malformed|under the name"):
            ragged.load(path)


def test_an_array_that_changes_as_it_is_saved_still_gives_a_file_that_opens(path, monkeypatch):
    a, crc32 = np.zeros(4), zlib.crc32

    def then_change(*arguments):
        checksum = crc32(*arguments)
        a[...] += 1
        return checksum

    with monkeypatch.context() as patch:
        patch.setattr(zlib, "crc32", then_change)
        ragged.save(path, a)
    assert 0 < ragged.load(path)[0] < a[0]


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def test_any_wrong_field_gives_a_value_error_or_is_harmless(path):
    ragged.save(path, released())
    header, contents, data = parts_of(path)
    refusals = 0
    for is_inside, tree in enumerate((header, contents)):
        for node, key in places(tree):
            before = node[key]
            for node[key] in (None, -1, 2**62, 2**70, 1.5, "I8", [2**40] * 2, {"dim": 1}):
                write(path, header, contents if is_inside else ..., data)
                try:
                    found = ragged.load(path)
                except ValueError:
                    refusals += 1
                else:
                    assert sum(a.nbytes for a in found.values()) <= len(data)
            node[key] = before
    assert refusals > 800


@pytest.mark.cuda
def test_a_mapped_file_cannot_be_on_a_gpu(path):
    ragged.save(path, put(np.ones(2), "cuda"))
    with pytest.raises(ValueError, match="mapped file is on the CPU"):
        ragged.load(path, mmap=True, device="cuda")
