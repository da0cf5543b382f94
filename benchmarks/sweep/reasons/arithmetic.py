"""Why some cells of arithmetic, statistics and gradients are under the goal."""

from benchmarks.sweep.cases import Reason
from benchmarks.sweep.elementwise import CASES, UFUNCS

_UFUNC_NAMES = {ufunc.__name__ for ufunc in UFUNCS}
_UFUNC_CALLS = " ".join(
    case.ours.replace(" ", "")
    for case in CASES
    if case.only == "tiny-narrow" and _UFUNC_NAMES & {*case.functions}
)
_SCALAR_LOOP = "NumPy's own loop, one value at a time, which gives its bits; torch's is vectorized"
_NUMPYS_FORWARD = "NumPy's tanh, exp and log take up to 2.6 times as long as torch's"
_TRANSFORMS = "grad value_and_grad vjp jvp"

REASONS = [
    # Ufuncs and other elementwise work.
    Reason(
        _SCALAR_LOOP, "rg.fmod(unit,unit2) rg.remainder(unit,unit2) arctan2", "16", least=0.06,
    ),
    Reason(_SCALAR_LOOP, "logaddexp", "16", least=0.09),
    Reason(_SCALAR_LOOP, "hypot", "16", least=0.14),
    Reason(
        "NumPy's own loop of 0.5 ms, after 0.2 ms of our Python on cold caches",
        "logical_and logical_or logical_xor", least=0.5,
    ),
    Reason(
        "one pass of 1 to 3 ms, like the peer's, after 0.2 to 0.4 ms of our Python on cold caches",
        f"{_UFUNC_CALLS} x>0 x-c array_equal array_equiv rg.astype(x,rg.float32) ediff1d fix",
        least=0.6,
    ),
    Reason(
        "each step makes a new array, where NumPy adds into its temporary",
        "x*2+y polyval", "float32|float64", least=0.5,
    ),
    Reason("a pass for each bound; NumPy makes one", "rg.clip(x,y,z)", "float64", least=0.42),
    Reason(
        "the item's row is first repeated, in a pass that takes 0.6 of the comparison's time",
        "rg.maximum(x,c)", "huge", least=0.45,
    ),
    Reason(
        "nine ufuncs on strided columns, like NumPy's, then a join; and 0.6 ms of our Python",
        "cross linalg.cross", least=0.4,
    ),
    # Reductions.
    Reason(
        "0.3 to 0.6 ms of our Python on cold caches, which cuts the values up for threads",
        "rg.count_nonzero(m)", least=0.35,
    ),
    Reason(
        "a pass like the peer's, and 0.3 to 0.7 ms of our Python to cut long items for threads",
        "rg.max(x,1) rg.min(x,1) rg.argmax(x,1) rg.argmin(x,1) ptp any all nanmax nanmin",
        "huge-narrow float(32|64)", least=0.45,
    ),
    Reason(
        "a pass like the peer's, and 0.3 ms of our Python, which cuts the values up for threads",
        "rg.max(x) rg.argmax(x)", "float32|float64", least=0.5,
    ),
    Reason(
        "two passes through memory like the peer's, and our Python for each",
        "ptp", "usual-narrow float64", least=0.6,
    ),
    Reason(
        "one pass finds the extreme, and another as long finds its place",
        "rg.argmax(x,-1)", "float32|float64", least=0.42,
    ),
    Reason(
        "one pass as quick as BLAS's, after 0.7 to 1 ms of our Python on cold caches",
        """rg.dot(x,y) vdot vecdot linalg.vecdot rg.einsum('...d,...d->...',x,y)
        rg.linalg.norm(x)""",
        "float32|float64", least=0.45,
    ),
    Reason(
        "the series are joined, centred and multiplied as a matrix, whose two rows fill little of "
        "the kernel's tile",
        "rg.cov(x,y) corrcoef", "huge", least=0.21,
    ),
    Reason(
        "a general product, which alone takes as long as NumPy's whole call with a symmetric one",
        "rg.cov(x,rowvar=False)", "usual|huge", least=0.36,
    ),
    # Signals.
    Reason(
        "the samples are copied to lie beside their neighbours, and the items' ends are marked",
        "gradient trapezoid", "huge.* float(32|64)", least=0.4,
    ),
    Reason(
        "NumPy's steps, of which the remainder is half, and four choices where it writes in place",
        "unwrap", "huge", least=0.5,
    ),
    # Softmax, products and layers.
    Reason(
        "a long item is cut into chunks for threads, so each exponential is taken twice",
        "rg.softmax(x,1) backward.softmax", "huge-narrow float64", least=0.5,
    ),
    Reason(
        "our exponential of float64, a long polynomial, takes over half of the forward's time",
        "softmax log_softmax", "wide float64", least=0.45,
    ),
    Reason(
        "the rule's sum is a pass of its own; torch keeps each row in the cache for both steps",
        "backward.softmax backward.log_softmax", "wide float32", least=0.5,
    ),
    Reason(
        "BLAS's own product, after 0.5 to 0.8 ms of our Python that labels the axes",
        "rg.dot(x,weight) inner tensordot linalg.tensordot linalg.multi_dot", least=0.5,
    ),
    Reason(
        "on a few large items our kernel takes up to 1.3 times as long as BLAS",
        "x.mT@y x@y.mT rg.einsum('bld,ble->bde',x,y)", "huge", least=0.55,
    ),
    Reason(
        "NumPy's BLAS takes 1.2 times as long as torch's",
        "rg.matmul(x,weight) (rg.matmul(x,weight),rg.backward.matmul(z,x,weight))[1]", "float32",
        least=0.6,
    ),
    Reason(
        "the backward call computes the logits again: four products for torch's three",
        "backward.linear_cross_entropy", "float32", least=0.5,
    ),
    Reason(
        "a kernel of under 1 ms, after 0.3 ms of our Python that checks the ids and cuts long bags",
        "rg.embedding_bag(table,words)", least=0.35,
    ),
    Reason(
        "one pass like `lerp`'s, after 1.3 ms or more of small calls that weigh the rows",
        "merge_attention", least=0.36,
    ),
    # Gradients.
    Reason(
        _NUMPYS_FORWARD, f"{_TRANSFORMS} backward.tanh backward.exp backward.log", "float64",
        least=0.3,
    ),
    Reason(_NUMPYS_FORWARD, "backward.exp backward.log", "float32", least=0.47),
    Reason(
        "the tape takes 1 ms of Python, guards `y` from writes, and fills in the sum's gradient",
        "grad value_and_grad", least=0.38,
    ),
    Reason(
        "each gradient is a copy, where torch returns its argument",
        "backward.add backward.subtract", least=0.27,
    ),
    Reason(
        "NumPy's `remainder` and `floor_divide` go one value at a time; torch's are vectorized",
        "backward.remainder", least=0.13,
    ),
    Reason(
        "both passes call NumPy's `power`, a scalar loop, so the rule's steps are not fused",
        "backward.power", least=0.5,
    ),
    Reason(
        "the ids are sorted into bags, so that sums of float64 are blocked; a row is one value",
        "backward.take", "narrow float64", least=0.14,
    ),
    Reason(
        "the ids are checked in passes of their own, and the terms are widened to float64",
        "backward.take", "narrow", least=0.37,
    ),
    Reason(
        "ties and NaN share the gradient, so it finds, counts and chooses them in six passes",
        "backward.max backward.min", "huge-wide float64", least=0.63,
    ),
    Reason(
        "a copy of 1 to 2 ms, like the peer's, after 0.3 ms of our Python on cold caches",
        "backward.to_padded backward.from_padded", "huge", least=0.5,
    ),
]  # fmt: skip
