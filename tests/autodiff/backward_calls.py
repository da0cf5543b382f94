"""Calls of each function of `ragged.backward`."""

import ragged
from ragged import nn
from tests.autodiff.calls.arguments import argument, ids, positive

ITEMWISE = "sum prod mean var std min max logsumexp softmax log_softmax"
BINARY = "add subtract multiply divide true_divide remainder maximum minimum"
# For each function, its arguments by name or as they are, and its keywords.
CALLS = {
    **{name: [(["x", 1], {}), (["cube"], {"axis": -1})] for name in ITEMWISE.split()},
    **{
        name: [(["x"], {}), (["number"], {})]
        for name in ("abs", "exp", "negative", "square", "tanh")
    },
    **{name: [(["positive"], {})] for name in ("log", "sqrt")},
    **{
        name: [(["positive", "item"], {}), (["positive", 2], {}), (["features", "table"], {})]
        for name in BINARY.split()
    },
    "power": [(["positive", "item"], {}), (["x", 2], {})],
    "to_padded": [(["x"], {"side": "left"})],
    "from_padded": [(["cube", [1, 5, 0, 2]], {})],
    "take": [(["table", "ids"], {}), (["table", [7, 1, 1]], {"check": False})],
    "embedding_bag": [(["table", "ids", "mean", "row"], {}), (["table", "ids", "max"], {})],
    "matmul": [(["x", "features"], {}), (["table", "cube transposed"], {})],
    "neighborhood_attention": [(["x", "y", "x", 3], {"stride": 2, "causal": True})],
    "attention": [
        (["x", "k", "v"], {"causal": True, "window": (1, None), "scale": 0.7}),
        (["item", "k", "v"], {"return_lse": True}),
        (["x", "k", "v"], {"softcap": 2, "dropout": 0.5, "seed": 1, "return_weights": True}),
    ],
    "maxsim": [
        (["logits", "cube"], {}),
        (["table", "logits"], {"candidates": [3, 0, 9, 3], "check": False}),
    ],
    "linear": [(["x", "table", "five"], {}), (["cube", "table"], {})],
    "layer_norm": [(["x", "features", "more"], {"eps": 0.1}), (["table", None, "more"], {})],
    "rms_norm": [(["x", "features"], {"eps": 0.1}), (["table"], {})],
    "normalize": [(["x"], {"eps": 1.5})],
    "relu": [(["x"], {})],
    "silu": [(["x"], {})],
    "gelu": [(["x"], {}), (["table", "tanh"], {})],
    "dropout": [(["x"], {"p": 0.5, "seed": 3})],
    "rotary": [(["x", "ids"], {"base": 7, "interleaved": True}), (["cube"], {})],
    "cross_entropy": [
        (["logits", "ids"], {"ignore_index": 4, "reduction": reduction})
        for reduction in ("mean", "sum", "none")
    ],
    "linear_cross_entropy": [
        (["logits", "table", "ids"], {"ignore_index": 4, "reduction": reduction})
        for reduction in ("mean", "sum", "none")
    ],
}


def arguments(rng, names, device):
    made = {
        "positive": lambda: positive(argument(rng, "x", device)),
        "ids": lambda: ids(argument(rng, "row", device)),
        "logits": lambda: argument(rng, "x", device)[:, :, 0],
        "cube transposed": lambda: argument(rng, "cube", device).mT,
    }

    def make(name):
        if not isinstance(name, str) or name in ("mean", "max", "tanh"):
            return name
        return made[name]() if name in made else argument(rng, name, device)

    return list(map(make, names))


def forward(name):
    return next(getattr(o, name) for o in (ragged, nn, ragged.RaggedArray) if hasattr(o, name))
