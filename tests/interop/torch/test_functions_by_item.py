"""Torch's functions of a ragged array, against the same call on each item as a batch of one."""

import pytest

import ragged

torch = pytest.importorskip("torch")
F = torch.nn.functional


def heads(x, count=2):
    return torch.transpose(torch.unflatten(x, 2, (count, -1)), 1, 2)


def channels(x):
    return torch.transpose(x, 1, 2)


def ids(x):
    return (x[:, :, 0] > 0) * 2 + (x[:, :, 1] > 0)


def attend(x, y, key_heads=2, **options):
    k = heads(y[:, :, : 4 * key_heads], key_heads)
    return F.scaled_dot_product_attention(heads(x), k, k * 2, **options)


def written(x, y, w):
    a, b, c = x * 1, x * 1, x * 1
    F.relu(a, inplace=True), torch.clamp_(b, max=torch.mean(y, 1, True)), torch.sigmoid_(c)
    return a, b, c


# x and y are (B, L*, 8), and w is (8, 8). These need no lengths, and so compile.
COMPILED = {
    "pointwise": lambda x, y, w: (
        torch.addcmul(x, y, w[0], value=2), torch.lerp(w[1], x, torch.sigmoid(y)),
        torch.special.expit(x), F.logsigmoid(x), torch.add(x, other=y, alpha=3), torch.max(x, y),
        torch.clamp(x, min=torch.mean(y, 1, True)), torch.div(x, y, rounding_mode="floor"),
        torch.masked_fill(x, y[:, :, :1] > 0, 2.0), torch.where(x > 0, w[0], 0.5),
        torch.zeros_like(x, dtype=torch.int32), F.threshold(x, 0.1, 3.0), torch.frexp(x.detach()),
    ),
    "sums": lambda x, y, w: (
        torch.sum(x, 1), torch.sum(x > 0, dim=(1, 2)), torch.mean(heads(x), 1), torch.prod(x, 1),
        torch.sum(x, axis=-1, keepdims=True), torch.var(x, 1), torch.std(x, 1, False, True),
        torch.var_mean(x, 1, correction=0.5), torch.logsumexp(x, 1), torch.any(x > 1, 1),
        torch.norm(x, dim=1), torch.linalg.norm(x, 1, 2), torch.count_nonzero(x > 0, 1),
    ),
    "extremes": lambda x, y, w: (
        torch.max(x, 1), torch.min(x, dim=2, keepdim=True), torch.amax(torch.round(x) + x * 0, 1),
        torch.max(x - x.detach(), 1), torch.aminmax(x.detach(), dim=1), torch.argmin(x, 1),
    ),
    "softmax and scans": lambda x, y, w: (
        torch.softmax(x, 1), F.log_softmax(x, dim=1), F.softmin(x, -1), torch.cumsum(x, 1),
        torch.cumprod(x, 2), torch.cummax(x, 1), torch.cummin(heads(x), 1),
    ),
    "sorts": lambda x, y, w: (
        torch.sort(x, 1, True), torch.sort(x, stable=True), torch.argsort(x, 1), torch.topk(x, 3),
        torch.median(x, 1), torch.median(x, 2), torch.kthvalue(x, 2),
        torch.gather(x, 1, torch.argsort(y, 1)),
    ),
    "regular axes": lambda x, y, w: (
        torch.cat([x, y > 0], -1), torch.stack([x, y], 2), torch.chunk(x, 3, 2), F.glu(x),
        torch.split(x, [3, 5], 2), torch.unbind(heads(x), 1), torch.flatten(channels(heads(x)), 2),
        torch.squeeze(torch.unsqueeze(x, 1), 1), torch.narrow(x, 2, -3, 3), torch.select(x, 2, 1),
        torch.permute(x, (0, 2, 1)), torch.roll(x, 1, 1),
    ),
    "products": lambda x, y, w: (
        torch.matmul(x, w), torch.matmul(w, channels(x)), torch.bmm(channels(x), y),
        torch.einsum("bld,de->ble", x, w), F.cosine_similarity(x, y, dim=-1), F.normalize(x),
        F.pairwise_distance(x, y), torch.linalg.vecdot(x, y, dim=1),
    ),
    "layers": lambda x, y, w: (
        F.linear(x, w, w[0]), F.layer_norm(x, (8,), w[0]), F.embedding(ids(x), w, padding_idx=1),
        F.prelu(channels(x), w[0]), F.group_norm(channels(x), 2, w[0], w[1]), F.one_hot(ids(x), 4),
        F.embedding_bag(ids(x), w, mode="sum", per_sample_weights=y[:, :, 0]),
        F.bilinear(x, y, w[None]), F.dropout(x, 0.5, training=False),
    ),
    "losses": lambda x, y, w: (
        F.huber_loss(x, y, reduction="none", delta=0.5),
        F.binary_cross_entropy_with_logits(x, y * 0 + 0.3, w[0].detach(), reduction="none"),
        F.cross_entropy(channels(x), ids(y), reduction="none", ignore_index=1, label_smoothing=0.1),
    ),
    "attention": lambda x, y, w: (
        attend(x, y, is_causal=True), attend(x, y, 1, enable_gqa=True, scale=0.3),
        attend(x, y, attn_mask=y[:, None, None, :, 0]),
        attend(x, y, attn_mask=y[:, None, None, :, 0] > 0),
    ),
}  # fmt: skip
EAGER = {
    "in place": written,
    "ragged axes": lambda x, y, w: (
        torch.cat([x, y[:, :1]], 1), torch.tensor_split(x, 2, 1), torch.narrow(x, 1, -2, 2),
        torch.flip(x, [1]), torch.diff(x, dim=1, prepend=y), torch.flatten(x, 1), F.glu(x, 1),
        F.pad(x, (0, 0, 1, 2), value=3.0), F.pad(channels(x), (1, 0), "replicate"), torch.tril(x),
        torch.repeat_interleave(x, 2, 1), torch.index_select(x, 1, ids(w[None])[0] % 2),
        torch.diff(x, 0, 1, prepend=y),
    ),
    "ranks": lambda x, y, w: (
        torch.topk(x, 2, 1), torch.topk(x, 2, 1, largest=False), torch.kthvalue(x, 2, 1, True),
        torch.quantile(x, 0.3, 1),
        torch.nanmedian(torch.where(x == torch.amax(x, 1, True), torch.nan, x), 1),
        torch.searchsorted(torch.sort(x[:, :, 0]).values, y[:, :, 0].contiguous(), out_int32=True),
    ),
    "others": lambda x, y, w: (
        torch.logcumsumexp(x, 1), torch.baddbmm(w, x.mT, y, beta=2, alpha=3), torch.nansum(x, 1),
        torch.tensordot(x, w, 1), torch.linalg.cross(x[..., :3], y[..., :3]),
        torch.movedim(x, 1, 2), torch.reshape(x, (len(x), x.shape[1], 2, 4)),
        torch.broadcast_to(x[..., :1], (-1, -1, 3)), torch.broadcast_tensors(x, w[0]),
        torch.take_along_dim(x, torch.argmax(y, 1, True), 1), torch.bucketize(x, w[0].sort()[0]),
        torch.gather(x, 1, ids(y)[:, :, None] % 2), torch.unflatten(x, 1, (-1, 2)),
        F.gaussian_nll_loss(x, y, torch.exp(y[..., :1]), reduction="none"),
    ),
    "pairs": lambda x, y, w: (
        attend(x[:, 1:], y, is_causal=True), attend(x, y, attn_mask=(x @ y.mT)[:, None] > -1),
    ),
}  # fmt: skip


def flat(result):
    return [a for each in result for a in flat(each)] if isinstance(result, tuple) else [result]


def kinds(result):
    return (type(result), *map(kinds, result)) if isinstance(result, tuple) else None


def check(call, run, framework, lengths=(4, 2, 6)):
    generator = torch.Generator().manual_seed(0)
    leaves = [torch.randn(n, 8, generator=generator) for n in (sum(lengths), sum(lengths), 8)]
    wide = [a.double().requires_grad_() for a in leaves]
    by_item = [
        call(a[None], b[None], wide[2])
        for a, b in zip(wide[0].split(lengths), wide[1].split(lengths), strict=True)
    ]
    leaves = [framework.put(a.numpy()).requires_grad_() for a in leaves]
    x = ragged.from_lengths(leaves[0], lengths)
    found = run(x, x.with_values(leaves[1]), leaves[2])
    assert kinds(found) == kinds(by_item[0])
    ours = theirs = 0
    for number, (result, *items) in enumerate(zip(flat(found), *map(flat, by_item), strict=True)):
        for got, (wanted,) in zip(result, items, strict=True):
            expected = wanted.float() if wanted.dtype == torch.float64 else wanted
            torch.testing.assert_close(
                got.cpu(),
                expected,
                rtol=1e-4,
                atol=1e-5,
                msg=lambda text: f"{number}: {text}",  # noqa: B023
            )
            if wanted.requires_grad:
                weights = torch.rand(wanted.shape, generator=generator)
                ours, theirs = ours + (got.cpu() * weights).sum(), theirs + (wanted * weights).sum()
    grads = (
        torch.autograd.grad(total, given, materialize_grads=True)
        for total, given in ((ours, leaves), (theirs, wide))
    )
    for got, wanted in zip(*grads, strict=True):
        torch.testing.assert_close(got.cpu(), wanted.float(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", COMPILED | EAGER)
def test_values_types_and_gradients_are_torchs(name, with_torch):
    call = (COMPILED | EAGER)[name]
    check(call, call, with_torch)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_one_graph_serves_all_lengths(with_torch):
    def block(x, _, w):
        h = F.silu(torch.add(x, torch.mean(x, 1, True), alpha=2), inplace=True)
        return torch.max(torch.cat([torch.matmul(h, w), h], -1), 1), attend(h, h, is_causal=True)

    compiled = with_torch.compile(block)
    check(block, compiled, with_torch)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(block, compiled, with_torch, (1, 9, 3))


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_one_graph_holds_every_other_family(with_torch):
    """A quick sample of the test below."""

    def block(x, y, w):
        return (
            F.log_softmax(x, dim=1), torch.cumsum(x, 1), torch.var(x, 1), torch.sort(x, 1, True),
            torch.gather(x, 2, torch.argsort(y)), torch.chunk(x, 2, 2), F.layer_norm(x, (8,)),
            torch.einsum("bld,de->ble", x, w), F.mse_loss(x, y, reduction="none"),
            F.cross_entropy(channels(x), torch.argmax(y, 2), reduction="none"),
        )  # fmt: skip

    torch._dynamo.reset()
    check(block, torch.compile(block, fullgraph=True, backend="eager"), with_torch)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("name", COMPILED)
def test_they_compile_whole(name, with_torch):
    check(COMPILED[name], with_torch.compile(COMPILED[name]), with_torch)
