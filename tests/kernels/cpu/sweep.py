"""Hold the CPU kernels to a float64 loop over items, on seeded random shapes.

The vector width is fixed when the kernels are imported, so tests run this in a subprocess:
`python -m tests.kernels.cpu.sweep CHECK:DTYPE ...`. Every array touches an unreadable page
at its start or its end, and inputs are read-only, so a kernel that leaves its buffers kills the
process.
"""

import math
import sys
import warnings
from unittest import mock

import numpy as np

from ragged.kernels import host_memory
from ragged.kernels.cpu import api as cpu
from ragged.kernels.interface import AttentionParams
from tests.kernels.cpu import (
    sweep_attention,
    sweep_decoding,
    sweep_layers,
    sweep_maxsim,
    sweep_neighborhood,
    sweep_rows,
)
from tests.kernels.cpu.guarded import (
    FEATURES,
    assert_close,
    batches,
    column_sums,
    guarded,
    is_float,
    output,
    random_offsets,
    random_values,
)


def logsumexp(x):
    peak = x.max(axis=0)
    return np.where(np.isfinite(peak), peak + np.log(column_sums(np.exp(x - peak))), peak)


def variance(x):
    return column_sums((x - column_sums(x) / len(x)) ** 2) / max(len(x) - 1, 0)


def check_exact_reductions(rng, dtype):
    ops = ["min", "max", "any", "all", "count_nonzero", "argmin", "argmax"]
    for offsets, features in batches(rng):
        values = random_values(rng, (offsets[-1], features), dtype, special=True)
        exact = values.astype(np.float64) if is_float(dtype) else values
        for op in ops if is_float(dtype) else [*ops, "sum", "prod"]:
            reduce = getattr(np, op)
            result_type = reduce(np.ones((1, 1), dtype), axis=0).dtype
            out = output(rng, (len(offsets) - 1, features), result_type)
            empty = np.array(5).astype(result_type)
            cpu.segment_reduce(values, offsets, out, op=op, empty=empty, ddof=0)
            for result, item in zip(out, np.split(exact, offsets[1:-1]), strict=True):
                expected = reduce(item, axis=0) if len(item) else empty
                if result_type == dtype:
                    result, expected = result.astype(exact.dtype), expected.astype(exact.dtype)
                np.testing.assert_array_equal(result, expected, err_msg=op)


def check_float_reductions(rng, dtype):
    references = {
        "sum": (column_sums, lambda x: np.abs(x).sum(axis=0)),
        "prod": (lambda x: x.prod(axis=0), lambda x: len(x) * np.abs(x.prod(axis=0))),
        "mean": (lambda x: column_sums(x) / len(x), lambda x: np.abs(x).mean(axis=0)),
        "var": (variance, lambda x: 0),
        "std": (lambda x: np.sqrt(variance(x)), lambda x: 0),
        "logsumexp": (logsumexp, lambda x: 1),
    }
    result_type = dtype if is_float(dtype) else np.dtype(np.float64)
    for offsets, features in batches(rng):
        for op in list(references)[0 if is_float(dtype) else 2 :]:
            values = random_values(rng, (offsets[-1], features), dtype, special=True)
            if op == "prod":
                values = guarded(rng, np.exp(values.astype(np.float64) / 100).astype(dtype))
            out = output(rng, (len(offsets) - 1, features), result_type)
            cpu.segment_reduce(values, offsets, out, op=op, empty=np.array(5, result_type), ddof=1)
            reference, scale = references[op]
            items = np.split(values.astype(np.float64), offsets[1:-1])
            for result, item in zip(out, items, strict=True):
                if len(item):
                    assert_close(result, reference(item), ulps=8, scale=scale(item))
                else:
                    assert (result == 5).all()


def check_softmax(rng, dtype):
    # Rows too wide for scratch to keep their exponentials, with an item that is cut into pieces.
    wide = [(np.array([0, 2, 2, 35, 36, 68]), 8193), (np.array([0, 2, 5]), 131_073)]
    for offsets, features in [*batches(rng), *wide]:
        values = random_values(rng, (offsets[-1], features), dtype, special=rng.random() < 0.5)
        items = [x for x in np.split(values.astype(np.float64), offsets[1:-1]) if len(x)]
        shifted = [x - x.max(axis=0) for x in items]
        logs = np.concatenate([values[:0], *(x - np.log(column_sums(np.exp(x))) for x in shifted)])
        for take_log in (False, True):
            out = output(rng, values.shape, dtype)
            cpu.segment_softmax(values, offsets, out, log=take_log)
            if take_log:
                assert_close(out, logs, ulps=4, scale=1)
            else:  # Rounding a logarithm moves its exponential by as many ulps as it is large.
                assert_close(
                    out, np.exp(logs), ulps=6, scale=np.nan_to_num(-logs * np.exp(logs)) / 4
                )


def check_streamed_softmax(rng, dtype):
    """Large results bypass the caches if their rows are whole cache lines, as all but 70 are."""
    for features in (32, 70, 96, 256):
        offsets = random_offsets(rng)
        values = random_values(rng, (offsets[-1], features), dtype, special=True)
        stored, streamed = (output(rng, values.shape, dtype) for _ in range(2))
        cpu.segment_softmax(values, offsets, stored, log=False)
        with mock.patch.object(host_memory, "STREAMED_SIZE", 0):
            assert host_memory.suits_streaming(streamed) == (features != 70)
            cpu.segment_softmax(values, offsets, streamed, log=False)
        np.testing.assert_array_equal(streamed.astype(np.float64), stored.astype(np.float64))


def attend_one_item(q, k, v, *, scale, left, right, top_left):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    distance = np.arange(len(k)) - np.arange(len(q))[:, None] - (0 if top_left else len(k) - len(q))
    seen = ((left < 0) | (distance >= -left)) & ((right < 0) | (distance <= right))
    scores = np.where(seen, q.transpose(1, 0, 2) @ k.transpose(1, 2, 0) * scale, -np.inf)
    peak = np.nan_to_num(scores.max(axis=2, keepdims=True, initial=-np.inf), neginf=0)
    weights = np.exp(scores - peak)
    total = weights.sum(axis=2, keepdims=True)
    out = np.where(total == 0, 0, weights @ v.transpose(1, 0, 2) / total)
    return out.transpose(1, 0, 2), (peak + np.log(total))[..., 0].T


def check_attention(rng, dtype):
    for trial in range(40):
        depth, value_depth = rng.choice([1, 3, 8, 16, 24, 32, 47, 64, 80, 129, 256], 2)
        kv_heads, group = rng.integers(1, 3, 2)
        q_lengths, k_lengths = rng.lognormal(2.5, 1, (2, rng.integers(1, 6))).astype(np.int64)
        q_lengths[rng.integers(len(q_lengths))] = rng.choice([0, 1, 70, 300, 600])
        k_lengths[rng.integers(len(k_lengths))] = rng.choice([0, 1, 129, 400])
        if trial % 2:
            k_lengths = q_lengths
        q_offsets = np.concatenate([[0], np.cumsum(q_lengths)])
        k_starts = k_lengths.sum() - np.cumsum(k_lengths)  # The items' keys lie in reverse order.
        q = random_values(rng, (q_offsets[-1], kv_heads * group, depth), dtype)[:, ::-1]
        fused = rng.normal(size=(k_lengths.sum(), kv_heads, value_depth + depth))
        if trial % 3 == 0 and len(fused):
            fused[rng.integers(len(fused)), 0, -1] = np.nan
        v, k = np.split(guarded(rng, fused.astype(dtype))[::-1], [value_depth], axis=2)
        left, right = [(-1, -1), (-1, 0), *rng.choice([-1, 0, 1, 5, 40, 150], (2, 2))][
            trial // 2 % 4
        ]
        options = {"scale": rng.choice([-0.5, 0.5]) / math.sqrt(depth), "top_left": trial % 5 == 0}
        options |= {"left": int(left), "right": int(right)}

        out = output(rng, (*q.shape[:2], value_depth), dtype)
        lse = output(rng, q.shape[:2], np.float64 if dtype.itemsize == 8 else np.float32)
        layout = [guarded(rng, x) for x in (q_offsets, k_starts, k_lengths)]
        cpu.attention(AttentionParams(q, k, v, *layout, **options), out, lse)
        for item, start in enumerate(k_starts):
            rows, keys = slice(*q_offsets[item : item + 2]), slice(start, start + k_lengths[item])
            exact = (x.astype(np.float64) for x in (q[rows], k[keys], v[keys]))
            expected_out, expected_lse = attend_one_item(*exact, **options)
            assert_close(out[rows], expected_out, ulps=8, scale=4)
            assert_close(lse[rows], expected_lse, ulps=8, scale=4)


def check_copies(rng, dtype):
    for features in FEATURES:
        offsets = random_offsets(rng)
        lengths, rows = np.diff(offsets), offsets[-1]
        values = guarded(rng, rng.integers(0, 100, (rows, features)).astype(dtype))
        items = np.split(values, offsets[1:-1])
        for left, width in ((False, lengths.max()), (True, lengths.max() + 3), (True, 5)):
            padded = output(rng, (len(items), width, features), dtype)
            cpu.pad(values, offsets, padded, fill=np.array(101, dtype), left=left)
            for slot, item in zip(padded, items, strict=True):
                filler = np.full((max(width - len(item), 0), features), 101, dtype)
                expected = np.concatenate([filler, item[:width]][:: 1 if left else -1])
                np.testing.assert_array_equal(slot, expected)
            if width >= lengths.max():
                out = output(rng, values.shape, dtype)
                cpu.unpad(guarded(rng, padded), offsets, out, left=left)
                np.testing.assert_array_equal(out, values)

        for index_type in (np.int32, np.int64):
            index = guarded(rng, rng.integers(-rows - 3, rows + 3, 50).astype(index_type))
            out = output(rng, (len(index), features), dtype)
            cpu.gather(values, index, out)
            for row, source in zip(out, index, strict=True):
                np.testing.assert_array_equal(row, values[source] if -rows <= source < rows else 0)

        ids = np.repeat(np.arange(len(lengths)), lengths)
        for positions, expected in ((False, ids), (True, np.arange(rows) - offsets[ids])):
            out = output(rng, (rows,), np.int64)
            cpu.segment_ids(offsets, out, positions=positions)
            np.testing.assert_array_equal(out, expected)


def check_half_conversions(rng, dtype):
    """Sum each of the 65,536 halves with several others: every widening, tie and overflow."""
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    for other in (every, np.zeros_like(every), np.roll(every, 1), rng.permutation(every)):
        out = output(rng, (1, len(every)), dtype)
        values = guarded(rng, np.stack([every, other]))
        cpu.segment_reduce(values, np.array([0, 2]), out, op="sum", empty=every[:1], ddof=0)
        expected = (every.astype(np.float32) + other.astype(np.float32)).astype(dtype)
        np.testing.assert_array_equal(out[0].astype(np.float32), expected.astype(np.float32))


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # The references meet NaN and infinity.
    checks = vars(sweep_attention) | vars(sweep_layers) | vars(sweep_neighborhood)
    checks |= vars(sweep_decoding) | vars(sweep_maxsim) | vars(sweep_rows) | globals()
    for argument in sys.argv[1:]:
        check, dtype_name = argument.split(":")
        checks[f"check_{check}"](np.random.default_rng(0), np.dtype(dtype_name))
        print("passed", argument, flush=True)
