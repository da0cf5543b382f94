"""`collate`, alone and in a DataLoader. Spawned workers import this file."""

import collections
import multiprocessing

import numpy as np
import pytest

import ragged
from ragged import Dim, interop
from ragged.interop import collate
from tests import gpusim

torch = pytest.importorskip("torch")

Pair = collections.namedtuple("Pair", "image label")
LENGTHS = [3, 0, 5, 2, 2, 2, 70_000]
FORMS = {"list": list, "array": np.array, "tensor": torch.tensor}


class Samples:
    """Each runs a kernel, and the last is large enough for that to use threads."""

    def __len__(self):
        return len(LENGTHS)

    def __getitem__(self, n):
        rows = ragged.from_lengths(np.ones((LENGTHS[n], 8), np.float32), [LENGTHS[n]])
        sums = torch.from_numpy(ragged.cumsum(rows, 1)[0])
        return {"ids": list(range(n + 1)), "pair": Pair(sums, n), "name": f"sample {n}"}


def assert_loads_every_sample(loader):
    batches = list(loader)
    assert [len(batch["ids"]) for batch in batches] == [3, 3, 1]
    for n, length in enumerate(LENGTHS):
        batch, place = batches[n // 3], n % 3
        assert batch["ids"][place].tolist() == list(range(n + 1))
        assert (batch["name"][place], batch["pair"].label[place]) == (f"sample {n}", n)
        assert isinstance(batch["pair"].image, ragged.RaggedArray)
        expected = torch.arange(1.0, length + 1)[:, None].expand(-1, 8)
        assert torch.equal(batch["pair"].image[place], expected)
    return batches


@pytest.mark.filterwarnings("ignore:.*fork")  # JAX warns of it, if an earlier test has used JAX.
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_of_a_parent_that_has_run_kernels(start):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {start}")
    assert_loads_every_sample(torch.utils.data.DataLoader(Samples(), 3, collate_fn=collate))
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start}
    assert_loads_every_sample(
        torch.utils.data.DataLoader(Samples(), 3, collate_fn=collate, timeout=300, **workers)
    )


@pytest.mark.cuda
@pytest.mark.skipif(gpusim.installed(), reason="needs a real GPU")
def test_batches_are_pinned():
    if not torch.cuda.is_available():
        pytest.skip("needs a torch built for CUDA")
    loader = torch.utils.data.DataLoader(
        Samples(), 3, collate_fn=collate, num_workers=1, pin_memory=True, timeout=300
    )
    for batch in assert_loads_every_sample(loader):
        assert batch["ids"].values.is_pinned() and batch["pair"].image.values.is_pinned()
        assert batch["ids"].to_device("cuda").tolist() == batch["ids"].tolist()


@pytest.mark.parametrize("items", [[[1, 2], [3], [4, 5, 6]], [[1, 2], [3, 4]], [[7]]])
@pytest.mark.parametrize("form", FORMS)
def test_sequences_are_ragged_and_on_the_host_whatever_their_lengths(device, form, items):
    x = collate([FORMS[form](item) for item in items])
    assert x.shape == (len(items), Dim([len(item) for item in items]))
    assert (x.tolist(), x.dtype, x.device) == (items, torch.int64, "cpu")


def test_forms_may_be_mixed_and_empty():
    boxes = [[], np.ones((1, 4), np.float32), torch.zeros(2, 4)]
    x = collate(boxes)
    assert (x.shape, x.dtype) == ((3, Dim([0, 1, 2]), 4), torch.float32)
    assert collate([[[1, 2]], [], [[3, 4], [5, 6]]]).shape == (3, Dim([1, 0, 2]), 2)
    assert collate([torch.ones(2, dtype=torch.bfloat16)]).dtype == torch.bfloat16


def test_scalars_are_dense_and_text_stays():
    samples = [
        (1, 0.5, True, np.float32(2), torch.tensor(3), "a", []),
        (2, 1, False, np.float32(4), torch.tensor(5), "bc", ["d", "e"]),
    ]
    *tensors, text, words = collate(samples)
    assert [t.tolist() for t in tensors] == [[1, 2], [0.5, 1], [True, False], [2, 4], [3, 5]]
    dtypes = [torch.int64, torch.float64, torch.bool, torch.float32, torch.int64]
    assert [t.dtype for t in tensors] == dtypes
    assert (text, words) == (["a", "bc"], [[], ["d", "e"]])


@pytest.mark.parametrize("widths", [[4, 4], [4, 5]])
@pytest.mark.parametrize("axes", [{"image": (2, 3), "label": ()}, {0: (2, 3), 1: ()}])
def test_ragged_axes_by_field(axes, widths):
    images = [torch.arange(6.0 * width).reshape(3, 2, width) for width in widths]
    samples = [{"pair": Pair(image, [0, 1]), "ids": [7]} for image in images]
    batch = collate(samples, ragged_axes={"pair": axes})
    assert batch["pair"].image.shape == (2, 3, Dim([2, 2]), Dim(widths))
    assert batch["pair"].image.tolist() == [image.tolist() for image in images]
    assert torch.equal(batch["pair"].label, torch.tensor([[0, 1], [0, 1]]))
    assert batch["ids"].shape == (2, Dim([1, 1]))


def test_gradients_are_kept():
    leaf = torch.tensor([1.0, 2.0], requires_grad=True)
    x, scales = collate([(torch.ones(3), torch.tensor(1.0))] * 9 + [(leaf, leaf[0])])
    (x.sum(axis=1) * scales).sum().backward()
    assert leaf.grad.tolist() == [4, 1]


@pytest.mark.parametrize(
    ("samples", "axes", "error", "message"),
    [
        ([], 1, ValueError, "at least one sample"),
        ([{"a": 1}, {"b": 1}], 1, ValueError, r"samples\[1\] has the fields \['b'\]"),
        ([(1, 2), (1,)], 1, ValueError, r"samples\[1\] has the fields \[0\]"),
        ([{"a": 1}, {"a": None}], 1, TypeError, r"samples\[1\]\['a'\] is NoneType"),
        ([([1],), (1,)], 1, TypeError, r"samples\[1\]\[0\] is a scalar, but .* a sequence"),
        ([{"a": [1, None]}], 1, TypeError, r"sample\['a'\]: item 0 holds None"),
        ([np.ones((2, 3)), np.ones((2, 4))], 1, ValueError, "axis 2 item 1 .* ragged_axes"),
        ([[1], [2, 3]], (), ValueError, r"item 1 has shape \(2,\)"),
        ([{"a": [1]}], {"b": 1}, ValueError, "ragged_axes names 'b'"),
        ([[1]], {"b": 1}, ValueError, "names fields, but sample is a sequence"),
    ],
)
def test_refusals(samples, axes, error, message):
    with pytest.raises(error, match=message):
        interop.collate(samples, ragged_axes=axes)
