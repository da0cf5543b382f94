"""The program of the page "Your own kernels", and a float64 reference for it."""

import functools
import types
from pathlib import Path

import numpy as np

import ragged
from tests.project.test_adding_an_operation import BLOCK

PAGE = Path(__file__).parents[2].resolve() / "docs/guide/own-kernels.md"


@functools.cache
def program():
    module = types.ModuleType("conv")
    blocks = [code for _, code in BLOCK.findall(PAGE.read_text(encoding="utf-8"))]
    exec("\n".join(blocks), vars(module))
    return module


def arguments(lengths, taps=3, channels=2, seed=0):
    """x, w, a gradient for the result, and a tangent for each of x and w."""
    rng = np.random.default_rng(seed)
    x, grad, dx = (rng.standard_normal((sum(lengths), channels), np.float32) for _ in range(3))
    w, dw = (rng.standard_normal((taps, channels), np.float32) for _ in range(2))
    x = ragged.from_lengths(x, lengths)
    return x, w, x.with_values(grad), x.with_values(dx), dw


def expected(x, w, grad, dx, dw):
    """The values of the result, of its gradients for x and w, and of its tangent."""
    w, dw = w.astype(np.float64), dw.astype(np.float64)
    out, x_grad, tangent, w_grad = [], [], [], np.zeros(w.shape)
    for item, g, t in zip(x, grad, dx, strict=True):
        shifts = np.stack([np.eye(len(item), k=-k) for k in range(len(w))])
        out.append(np.einsum("kts,kc,sc->tc", shifts, w, item))
        x_grad.append(np.einsum("kts,kc,tc->sc", shifts, w, g))
        w_grad += np.einsum("kts,tc,sc->kc", shifts, g, item)
        tangent.append(sum(np.einsum("kts,kc,sc->tc", shifts, *p) for p in [(w, t), (dw, item)]))
    return np.concatenate(out), np.concatenate(x_grad), w_grad, np.concatenate(tangent)
