"""Torch's own layers and operators, given a ragged array."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ragged
from ragged.interop import to_torch

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("on_the_cpu")
F = torch.nn.functional
SDPA = F.scaled_dot_product_attention


def test_torchs_layers_take_a_ragged_array():
    layers = torch.nn.Sequential(
        torch.nn.Embedding(9, 4), torch.nn.Linear(4, 6), torch.nn.GELU(), torch.nn.LayerNorm(6),
        torch.nn.ReLU(), torch.nn.Dropout(0), torch.nn.RMSNorm(6), torch.nn.Tanh(),
    )  # fmt: skip
    ids = to_torch(ragged.array([[1, 2, 8], [], [5]]))
    assert torch.equal(layers(ids).values, layers(ids.values))
    assert layers(ids).shape == (3, ids.shape[1], 6)
    with pytest.raises(ValueError, match="regular last axes"):
        torch.nn.Linear(4, 2)(ids * 1.0)
    with pytest.raises(TypeError, match=r"pdist does not take a ragged array"):
        F.pdist(ids)


@pytest.mark.parametrize("compiles", [False, True])
def test_operators_beside_a_tensor_keep_their_order(compiles):
    def operators(x, t):
        y = x * 1
        y -= t
        return x - t, t - x, x / t, t / x, x**t, t**x, x < t, t < x, x % t, t // x, x != t, y

    x, column = ragged.array([[1.0, 2.0], [3.0]]), np.array([[2.0], [4.0]])
    torch._dynamo.reset()
    function = torch.compile(operators, fullgraph=True, backend="eager") if compiles else operators
    for found, expected in zip(
        function(to_torch(x), to_torch(column)), operators(x, column), strict=True
    ):
        assert found.tolist() == expected.tolist()


def batch(dtype=None, lengths=(3, 0, 2)):
    values = torch.randn(sum(lengths), 4, generator=torch.Generator().manual_seed(0))
    return ragged.from_lengths(values.to(dtype), lengths)


def test_every_activation_layer_takes_a_ragged_array():
    x, arguments = batch(), {"Threshold": (0.1, 2.0), "Softmax": (2,), "Softmin": (2,)}
    arguments["LogSoftmax"] = (2,)
    for name in set(torch.nn.modules.activation.__all__) - {"MultiheadAttention", "Softmax2d"}:
        layer = getattr(torch.nn, name)(*arguments.get(name, ())).eval()
        assert torch.equal(layer(x).values, layer(x.values[None])[0]), name


def test_a_write_lands_in_the_array_that_was_given():
    x, out, sums = batch(), batch(torch.float64), torch.empty(0)
    assert torch.exp(x, out=out) is out
    assert torch.equal(out.values, x.values.exp().double())
    assert torch.sum(x, 1, out=sums) is sums
    assert torch.equal(sums, x.sum(axis=1))
    both = batch(), batch(torch.int64)
    assert torch.sort(x, 1, out=both).indices is both[1]
    assert both[0].tolist() == ragged.sort(x, 1).tolist()
    assert torch.nn.ReLU(inplace=True)(x) is x
    assert x.min() == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: torch.exp(x, out=batch(lengths=(2, 0, 3))), "but out has"),
        (lambda x: torch.exp(x, out=torch.empty(5, 4)), "but out has"),
        (lambda x: torch.exp(x, out=batch(torch.int64)), "but out is of"),
        (lambda x: torch.exp(x * torch.ones(4, requires_grad=True), out=x), "no gradient"),
        (lambda x: torch.exp(x.values, out=x), "out=x.values"),
        (lambda x: torch.gather(x[::2], 2, torch.argsort(x[::2, :1])), "needs the lengths"),
        (lambda x: torch.zeros(4).add_(x), "cannot be written to a tensor"),
        (lambda x: torch.clamp_(x[:, :, :1], min=x), "cannot broadcast"),
        (lambda x: torch.maximum(x, batch(lengths=(2, 0, 3))), "item 0 has length 3"),
        (lambda x: torch.maximum(x, x.values), "ragged axis 1 matches only"),
        (lambda x: torch.clone(x, memory_format=torch.channels_last), "no memory format"),
        (lambda x: torch.exp(ragged.array([[1.0]])), "to_torch"),
        (lambda x: torch.mean(x > 0, 1), "takes floats"),
        (lambda x: torch.sum(x, (1, -2)), "twice"),
        (lambda x: torch.max(x, 0), "along the batch"),
        (lambda x: torch.topk(x, 1, 1), "ragged.topk"),
        (lambda x: torch.narrow(x, 1, 0, 1), "a slice"),
        (lambda x: torch.split(x, [1, 2], 1), "tensor_split"),
        (lambda x: F.softmax(x), "needs dim="),
        (lambda x: F.prelu(x, torch.ones(4)), "swapaxes"),
        (lambda x: F.glu(x, 1), "does not divide"),
        (lambda x: F.cross_entropy(x, x.argmax(axis=2)), "ragged.nn.cross_entropy"),
        (lambda x: F.nll_loss(x.mT, batch(torch.int64, (2, 0, 3))[:, :, 0]), "cannot have"),
        (lambda x: SDPA(*[x[:, :, None]] * 3), r"swapaxes\(1, 2\)"),
        (lambda x: SDPA(x.mT[..., None], *[x.mT[:, :2, :, None]] * 2), "enable_gqa"),
    ],
)  # fmt: skip
def test_what_cannot_be_honoured_is_refused(call, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        call(batch())


def test_the_advice_for_any_other_function_gives_right_results():
    x, weight = batch(lengths=(3, 2)).mT, torch.ones(2, 4, 2)
    with pytest.raises(TypeError, match="conv1d does not take a ragged array") as caught:
        F.conv1d(x, weight)
    advice = str(caught.value).rpartition(": ")[2]
    found = eval(advice, {"x": x, "f": lambda a: F.conv1d(a, weight)})
    dense = F.conv1d(x.to_padded(), weight)
    torch.testing.assert_close(found, [dense[:1], dense[1:, :, :1]])


def test_functions_of_the_whole_batch():
    x, y = batch(), batch() * 2
    assert torch.equal(x, x.copy())
    assert not torch.equal(x, y)
    assert not torch.equal(x, batch(lengths=(2, 0, 3)))
    assert torch.allclose(x, y / 2 + 1e-4, atol=1e-3)
    assert torch.numel(x) == 20
    assert torch.equal(torch.stack(torch.where(x > 0), 1), torch.nonzero(x > 0))
    assert torch.median(x) == x.values.median()
    assert torch.argmax(x.mT) == x.mT.ravel().argmax()
    assert F.mse_loss(x, y) == F.mse_loss(x.values, y.values)
    p = torch.softmax(y, -1)
    assert (
        F.kl_div(x, p, reduction="batchmean") == F.kl_div(x.values, p.values, reduction="sum") / 3
    )
    targets, weight = y.argmin(axis=2), torch.arange(4.0)
    assert F.cross_entropy(x.mT, targets, weight) == F.cross_entropy(
        x.values, targets.values, weight
    )
    normed = F.batch_norm(x.mT, None, None, training=True)
    assert torch.equal(normed.values, F.batch_norm(x.values, None, None, training=True))
    assert torch.cat([x, y.to(torch.float16)]).lengths.tolist() == [3, 0, 2, 3, 0, 2]


def test_nan_is_the_greatest_and_an_empty_item_has_no_index():
    x = ragged.from_lengths(torch.tensor([1, torch.nan, 3, 4, 2]), [3, 0, 2])
    assert torch.sort(x, descending=True).indices.tolist() == [[1, 2, 0], [], [0, 1]]
    assert torch.median(x, 1).indices.tolist() == [1, -1, 1]
    assert torch.median(x, 1).values.nan_to_num(9).tolist() == [9, 9, 2]
    assert torch.nanmedian(x, 1).values.nan_to_num(9).tolist() == [1, 9, 2]
    assert torch.max(x, 1).indices.tolist() == [1, -1, 0]
    assert torch.max(x, 1).values.nan_to_num(9, neginf=-9).tolist() == [9, -9, 4]
    assert torch.cummax(x, 1).indices.tolist() == [[0, 1, 1], [], [0, 0]]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32"])
def test_integers_get_torchs_dtypes(dtype):
    x = abs(batch(lengths=(3, 2)) * 3).to(getattr(torch, dtype))
    for call in (
        lambda a: torch.sum(a, 1), lambda a: torch.cumsum(a, 1), lambda a: torch.any(a, 1),
        lambda a: torch.sum(a, 1, dtype=torch.int32), lambda a: torch.logsumexp(a, 1),
        lambda a: torch.mean(a, 1, dtype=torch.float32), lambda a: torch.cat([a, a * 0.5], 2),
        lambda a: torch.max(a, 1).values, lambda a: torch.add(a, torch.tensor(2), alpha=2),
        lambda a: torch.einsum("bld->bd", a), lambda a: torch.einsum("bld,bld->bld", a, a),
    ):  # fmt: skip
        torch.testing.assert_close(call(x)[1], call(x[1][None])[0])


def test_autocast_gives_torchs_dtypes():
    x, w = batch(lengths=(3, 2)), torch.ones(4, 4)
    for call in (
        lambda a: F.linear(a, w), lambda a: torch.matmul(a, w), lambda a: torch.bmm(a.mT, a),
        lambda a: torch.einsum("bld,de->ble", a, w), lambda a: SDPA(a, a, a),
        lambda a: torch.prod(F.linear(a, w), 1), lambda a: torch.softmax(F.linear(a, w), 1),
        lambda a: F.mse_loss(F.linear(a, w), a, reduction="none"),
        lambda a: torch.einsum("bld->bd", a), lambda a: torch.einsum("bld,bld->bld", a, a),
        lambda a: torch.quantile(F.linear(a, w), 0.5, 1),
        lambda a: F.pad(F.linear(a, w).mT, (1, 1), "reflect"),
    ):  # fmt: skip
        with torch.autocast("cpu", torch.bfloat16):
            torch.testing.assert_close(call(x)[1], call(x[1][None])[0], rtol=0.03, atol=0.03)


def test_cudas_autocast_gives_torchs_dtypes():
    """Fake tensors go through CUDA's autocast with no GPU."""
    from ragged.interop._bridge.crossing import wrap_offsets

    calls = (
        lambda a: torch.sum(a, 1), lambda a: torch.nansum(a, 1), lambda a: torch.prod(a, 1),
        lambda a: torch.mean(a, 1), lambda a: torch.var(a, 1), lambda a: torch.logsumexp(a, 1),
        lambda a: torch.softmax(a, 1), lambda a: F.log_softmax(a, 1), lambda a: torch.cumsum(a, 1),
        lambda a: torch.cumprod(a, 1), lambda a: torch.norm(a, dim=1), F.normalize,
        lambda a: torch.linalg.norm(a, "fro", (1, 2)), lambda a: F.cosine_similarity(a, a),
        lambda a: F.group_norm(a.mT, 2), lambda a: torch.einsum("bld,bld->bld", a, a),
        lambda a: torch.tensordot(a, torch.ones(4, 4, device="cuda"), 1),
        lambda a: torch.linalg.vecdot(a, a, dim=1),
    )  # fmt: skip
    with torch._subclasses.FakeTensorMode():
        offsets = torch.empty(3, dtype=torch.int64, device="cuda")
        torch.set_autocast_enabled("cuda", True)  # With no GPU, `torch.autocast` only warns.
        try:
            for dtype in (torch.float16, torch.float32):
                dense = torch.empty(2, 3, 4, dtype=dtype, device="cuda")
                x = wrap_offsets(dense.flatten(0, 1), offsets, 1)
                assert [call(x).dtype for call in calls] == [call(dense).dtype for call in calls]
        finally:
            torch.set_autocast_enabled("cuda", False)


def test_a_variance_that_lacks_an_axis_lacks_the_last():
    x = batch(lengths=(3, 2)).mT
    for a, var in ((x, x.var(axis=2)), (x[:, :1], x.var(axis=2)[:, :1]), (x.mT, x.var(axis=1))):
        found = F.gaussian_nll_loss(a, a * 2, var, reduction="none")
        wanted = F.gaussian_nll_loss(a[1], a[1] * 2, var[1], reduction="none")
        torch.testing.assert_close(found[1], wanted)


@pytest.mark.parametrize("compiles", [False, True])
def test_attention_drops_weights_by_torchs_generator(with_torch, compiles):
    x = with_torch.put(ragged.from_lengths(np.eye(8, dtype=np.float32), [5, 3]))

    def attend(x):
        return SDPA(x, x, x, dropout_p=0.5).values

    attend, results = with_torch.compile(attend) if compiles else attend, []
    for seed in (0, 0):
        torch.manual_seed(seed)
        with with_torch.making_no_wait():
            results += [attend(x), attend(x)]
    assert torch.equal(results[0], results[2])
    assert not torch.equal(results[0], results[1])
    kept = results[0] != 0
    torch.testing.assert_close(results[0][kept], 2 * SDPA(x, x, x).values[kept])


def test_channels_are_dropped_for_a_whole_item():
    torch.manual_seed(0)
    dropped = F.dropout1d(torch.ones_like(batch(lengths=(3, 2)).mT), 0.5)
    assert torch.equal(dropped.min(axis=2), dropped.max(axis=2))
    assert set(dropped.ravel().tolist()) == {0, 2}


def test_most_operations_of_nested_tensors_are_right_and_none_is_wrong():
    command = [sys.executable, "-m", "tests.interop.torch.operator_database"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[3], text=True)
    right, _, total = printed.splitlines()[-1].split()[:3]
    assert int(right) >= 0.85 * int(total) > 150, printed


@pytest.mark.parametrize("dim", [1, 2])
def test_gumbel_softmax_draws_torchs_noise(dim):
    x = batch(lengths=(5,))
    for hard in (False, True):
        torch.manual_seed(0)
        found = F.gumbel_softmax(x, 0.5, hard, dim=dim)
        torch.manual_seed(0)
        torch.testing.assert_close(found[0], F.gumbel_softmax(x[0][None], 0.5, hard, dim=dim)[0])


def test_a_call_that_needs_lengths_breaks_the_graph():
    def cut(x):
        best = torch.topk(F.hardswish(x), 2, 1).values
        return best, *torch.split(x, 2, 1), *torch.chunk(torch.sigmoid_(x * 2), 2, 1)

    torch._dynamo.reset()
    x = batch(lengths=(3, 2))
    found = torch.compile(cut, backend="eager")(x)
    assert [a.tolist() for a in found] == [a.tolist() for a in cut(x)]
