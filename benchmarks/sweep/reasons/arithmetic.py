"""Why some cells of arithmetic, statistics and gradients are under the goal."""

from benchmarks.sweep.cases import Reason
from benchmarks.sweep.elementwise import UFUNCS

REASONS = [
    Reason(
        "NumPy's scalar loop, which gives NumPy's bits and is behind torch in float32 too",
        "arctan2 fmod hypot logaddexp remainder", "16", least=0.06,
    ),
    Reason("NumPy's own loop for halves; torch's is vectorized", "signbit", "16", least=0.32),
    Reason(
        "a table of NumPy's results, read one value at a time; torch computes in vectors",
        "ceil deg2rad rad2deg", "16", least=0.5,
    ),
    Reason("NaNs are found, filled and counted in passes of their own", "nanmax nanmin", "16",
        least=0.41),
    Reason("one pass finds the extreme, and another its place", "rg.argmax(x,-1)", least=0.3),
    Reason(
        "a long item is cut into chunks for threads, which adds Python and launches to one pass",
        """rg.max(x) rg.argmax(x) rg.count_nonzero(m) rg.max(x,1) rg.min(x,1) rg.argmax(x,1)
        rg.argmin(x,1) ptp any all""",
        "huge-narrow|tiny", least=0.5,
    ),
    Reason(
        "NumPy's ufuncs, one pass for each step of the rule; torch has one vectorized kernel",
        """grad value_and_grad vjp jvp backward.abs backward.exp backward.log backward.power
        backward.remainder backward.sqrt backward.tanh backward.divide backward.multiply
        backward.square backward.maximum backward.minimum""", least=0.13,
    ),
    Reason(
        "four passes, and casts for halves; torch's kernel keeps a row in the cache for all steps",
        "backward.softmax backward.log_softmax", least=0.38,
    ),
    Reason(
        "the mean is taken away twice, so that a large one leaves no error: nine passes or more",
        "backward.var backward.std", "huge", least=0.46,
    ),
    Reason("two more passes keep masked values from making NaN", "backward.logsumexp", least=0.54),
    Reason(
        "each part is masked, scaled and added, a pass for each; `lerp` makes one, and masks none",
        "merge_attention", least=0.11,
    ),
    Reason(
        "a long item is cut into chunks for threads, so each exponential is taken twice",
        "rg.softmax(x,1)", "huge-narrow float64", least=0.6,
    ),
    Reason(
        "our exponential of float64, a long polynomial, takes over half of the time",
        "rg.softmax(x,-1) rg.log_softmax(x,-1)", "float64", least=0.5,
    ),
    Reason(
        "BLAS's own product, after 0.3 to 0.5 ms of our Python that labels the axes",
        "rg.dot(x,weight) inner tensordot linalg.tensordot linalg.multi_dot", least=0.5,
    ),
    Reason(
        "on a few large items our kernel takes up to 1.4 times as long as BLAS, after our Python",
        "x.mT@y x@y.mT rg.einsum('bld,ble->bde',x,y)", "huge", least=0.5,
    ),
    Reason("NumPy's BLAS against torch's", "rg.matmul(x,weight)", least=0.8),
    Reason(
        "the ids are checked in a pass of their own, and long bags are cut into chunks for threads",
        "rg.embedding_bag(table,words)", "huge", least=0.4,
    ),
    Reason(
        "each gradient is a copy, where torch returns its argument",
        "backward.add backward.subtract", least=0.27,
    ),
    Reason("products are carried with exponents of their own, so none overflows", "backward.prod",
        least=0.08),
    Reason(
        "the products go to a temporary and are summed in blocks; BLAS makes one pass",
        "dot vdot vecdot einsum linalg.vecdot linalg.norm linalg.vector_norm linalg.matrix_norm",
        least=0.24,
    ),
    Reason(
        "the ids are sorted, so that sums are repeatable with no atomics; a row here is one value",
        "backward.take", "narrow", least=0.14,
    ),
    Reason("one more pass quiets signalling NaNs, which NumPy's mishandles", "nanmax nanmin",
        least=0.23),
    Reason(
        "composed of several whole-array passes, which give it gradients and both devices",
        """cov corrcoef cross linalg.cross gradient trapezoid unwrap sinc
        nanargmax nanargmin nanstd nanvar nanprod average
        rg.clip(x,y,z)""", least=0.09,
    ),
    Reason(
        "the peer's own loop, after 0.1 to 0.3 ms of our Python and of our pool of memory",
        "array_equal array_equiv astype diff fix polyval "
        + " ".join(ufunc.__name__ for ufunc in UFUNCS),
        least=0.7,
    ),
]  # fmt: skip
