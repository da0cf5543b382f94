"""Ufuncs and casts of NumPy values in float16 and bfloat16, against torch's on the same values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row
from benchmarks.harness import OURS, Contender, Entries, Race, Work, lognormal_lengths

_ITEMS, _MEAN, _FEATURES = 512, 128, 128
_DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
# Each has a title, a function of the library, the values and a bias, and its bytes for each value.
_JOBS: dict[str, tuple[str, Callable[[Any, Any, Any], Any], tuple[int, int]]] = {
    "arithmetic": ("`x * x + x`", lambda _, x, bias: x * x + x, (2, 2)),
    "tanh": ("`tanh`", lambda library, x, bias: library.tanh(x), (2, 2)),
    "exp": ("`exp`", lambda library, x, bias: library.exp(x), (2, 2)),
    "bias": ("`x * 2 + bias`", lambda _, x, bias: x * 2 + bias, (2, 2)),
    "compare": ("`x > bias`", lambda _, x, bias: x > bias, (2, 1)),
    "casts": (
        "to float32 and back",
        lambda library, x, bias: library.asarray(
            library.asarray(x, dtype=library.float32), dtype=x.dtype
        ),
        (6, 6),
    ),
}


def _race(job: str, dtype: str) -> Race:
    title, function, (read, written) = _JOBS[job]
    lengths, rng = lognormal_lengths(_ITEMS, _MEAN), np.random.default_rng(0)
    values = rng.standard_normal((lengths.sum(), _FEATURES), np.float32)
    bias = rng.standard_normal(_FEATURES, np.float32)

    def ours() -> Contender:
        x = ragged.from_lengths(values.astype(_DTYPES[dtype]), lengths)
        call = partial(function, ragged, x, bias.astype(x.dtype))
        return Contender(call, lambda result: result.values.astype(np.float32))

    def theirs() -> Contender:
        import torch

        tensors = [torch.from_numpy(a).to(getattr(torch, dtype)) for a in (values, bias)]
        return Contender(partial(function, torch, *tensors), lambda result: result.float().numpy())

    def into_old_memory() -> Contender:
        """Otherwise torch's results may need new pages, which take longer than the arithmetic."""
        import torch

        x = torch.from_numpy(values).to(getattr(torch, dtype))
        square, out = torch.empty_like(x), torch.empty_like(x)
        return Contender(
            lambda: torch.add(torch.mul(x, x, out=square), x, out=out), lambda _: out.float()
        )

    entries: Entries = {OURS: ours, "torch": theirs}
    if job == "arithmetic":
        entries["torch with out="] = into_old_memory
    return Race(
        f"{title} in {dtype}, {_ITEMS} items of mean {_MEAN} x {_FEATURES}",
        entries,
        tolerance=1e-3,
        work=Work(read * values.size, written * values.size),
    )


ROWS = {
    f"{dtype}-{job}": Row(partial(_race, job, dtype), 0.9) for dtype in _DTYPES for job in _JOBS
}
