"""The names of NumPy and of the array API standard that are left out: why, and what to write.

Errors take their text from here. tests/numpy_api/test_coverage.py sees that no name is missing, and
tests/core/test_advice.py runs the code in backquotes, with `{f}` standing for NumPy's function.
"""

from typing import Any, NamedTuple, NoReturn


class Reason(NamedTuple):
    why: str
    advice: str
    names: str  # As under `np.`; a method is "ndarray.f" or "ufunc.f".


_EACH = (
    "To apply it to each item alone, write `[{f}(item) for item in x]`, with zip for several "
    "ragged arguments. An item has no batch axis, so a positive axis= is one lower there"
)
_EACH_ON_THE_HOST = _EACH.replace("in x]", 'in x.to_device("cpu")]')

UNKNOWN = Reason("this release has no ragged form of it", _EACH_ON_THE_HOST, "")
REASONS = [
    Reason(
        "FFTs, factorisations and fits are out of scope",
        _EACH,
        """fft polyfit roots linalg.cholesky linalg.cond linalg.det linalg.eig linalg.eigh
        linalg.eigvals linalg.eigvalsh linalg.inv linalg.lstsq linalg.matrix_rank linalg.pinv
        linalg.qr linalg.slogdet linalg.solve linalg.svd linalg.svdvals linalg.tensorinv
        linalg.tensorsolve""",
    ),
    Reason(
        "it has no ragged form",
        _EACH_ON_THE_HOST,
        """block diag_indices_from diagflat histogram2d histogramdd ix_ packbits poly polyadd
        polyder polydiv polyint polymul polysub sort_complex tril_indices_from triu_indices_from
        unpackbits""",
    ),
    Reason(
        "it would call a Python function for every slice",
        'Along axis 1, write `[np.apply_along_axis(g, 0, item) for item in x.to_device("cpu")]`',
        "apply_along_axis",
    ),
    Reason(
        "it calls a function for each axis",
        "Pass all the axes to that function, as in `np.sum(x, (1, 2), keepdims=True)`",
        "apply_over_axes",
    ),
    Reason(
        "it calls Python functions on flattened selections",
        "Compute each piece everywhere and choose, as in `np.where(x < 0, -x, x * x)`",
        "piecewise",
    ),
    Reason(
        "not every device and framework has it",
        'It treats each element alone, so write `x.with_values({f}(x.to_device("cpu").values))`',
        "bitwise_count i0 real_if_close spacing",
    ),
    Reason(
        "it follows from linspace",
        "For positive ends, write `np.exp(np.linspace(np.log(x), np.log(y), 5, axis=-1))`",
        "geomspace",
    ),
    Reason("it follows from linspace", "Write `10 ** np.linspace(x, y, 5, axis=-1)`", "logspace"),
    Reason(
        "it needs one shape for all items",
        "For two axes, of one width in all items, write "
        "`np.divmod(index, width)` or `row * width + column`",
        "ravel_multi_index unravel_index",
    ),
    Reason(
        "its format has no place for lengths",
        "Write `ragged.save(path, x)`, and read it with `ragged.load(path)`",
        "save savetxt savez savez_compressed ndarray.dump ndarray.dumps ndarray.tofile",
    ),
    Reason("it prints dense arrays", "Write `repr(x)`", "array2string array_repr array_str"),
    Reason(
        "it depends on the dtype alone, or on dense shapes",
        "For the dtype that arrays promote to, write `ragged.result_type(x, y)`",
        "common_type einsum_path min_scalar_type",
    ),
    Reason(
        "arrays hold only numbers",
        "Hold dates as integers, such as `dates.astype('int64')`",
        "busday_count busday_offset datetime_as_string is_busday isnat",
    ),
    Reason(
        "it would make a dense array",
        "Write `ragged.asarray(x)`, or `x.contiguous()`",
        """asanyarray asarray_chkfinite ascontiguousarray asfortranarray asmatrix bmat broadcast
        isfortran ndenumerate nditer nested_iters require""",
    ),
    Reason(
        "it wraps a Python function",
        'Write `x.with_values(np.vectorize(g)(x.to_device("cpu").values))`',
        "frompyfunc vectorize",
    ),
    Reason(
        "it makes a dense array and takes no ragged one",
        "Call NumPy's, and move the result with `ragged.asarray(a, device=x.device)`",
        """bartlett blackman c_ diag_indices frombuffer fromfile fromfunction fromiter fromregex
        fromstring genfromtxt hamming hanning identity indices kaiser loadtxt mask_indices mgrid
        ogrid r_ random tri tril_indices triu_indices""",
    ),
    Reason("it is NumPy's old name", "Write `np.concatenate([x, y])`", "row_stack"),
    Reason(
        "it has nothing to do with ragged arrays",
        "Take it from NumPy",
        """False_ ScalarType True_ base_repr binary_repr bool_ busdaycalendar byte bytes_ cdouble
        char character clongdouble complex256 complexfloating core csingle ctypeslib datetime64
        datetime_data double dtype dtypes emath errstate euler_gamma exceptions f2py flatiter
        flexible float128 floating format_float_positional format_float_scientific generic
        get_include get_printoptions getbufsize geterr geterrcall half index_exp inexact info int_
        intc integer intp isscalar issubdtype iterable lib little_endian long longdouble longlong
        ma matrix memmap mintypecode ndarray ndindex number object_ poly1d polynomial printoptions
        promote_types rec recarray record s_ sctypeDict set_printoptions setbufsize seterr
        seterrcall short show_config show_runtime signedinteger single str_ strings test testing
        timedelta64 typecodes typename typing ubyte ufunc uint uintc uintp ulong ulonglong
        unsignedinteger ushort void linalg.LinAlgError""",
    ),
    Reason(
        "the batch must stay the first axis",
        "To transpose each item's matrix, write `x.mT`",
        "ndarray.T",
    ),
    Reason(
        "it concerns the memory of a dense array",
        "That array is `x.values`",
        """ndarray.base ndarray.byteswap ndarray.ctypes ndarray.data ndarray.flags ndarray.getfield
        ndarray.setfield ndarray.setflags ndarray.strides""",
    ),
    Reason(
        "it concerns the memory of a dense array",
        "That array is `x.values`. For the `view` of a tensor, write `x.reshape(...)`",
        "ndarray.view",
    ),
    Reason(
        "it takes all elements as one vector",
        "That vector is `x.flatten()`, which is a copy",
        "ndarray.flat ndarray.item ndarray.tobytes",
    ),
    Reason(
        "an array's lengths never change",
        "Make a new array, as with `x[:, :2]` or `np.concatenate([x, y], axis=1)`",
        "ndarray.resize",
    ),
    Reason(
        "it writes element by element",
        "Into a dense a, write `{f}(a, index.values, y.values)`. Into each item of x, write "
        "`[{f}(*parts) for parts in zip(x, index, y)]`",
        "ufunc.at",
    ),
    Reason(
        "ragged axes say where its slices are",
        "For the slices of a dense a that start at offsets and end with it, write "
        "`np.sum(ragged.from_offsets(a, [*offsets, len(a)]), axis=1)`, or another reduction",
        "ufunc.reduceat",
    ),
    Reason(
        "there is no kernel for this ufunc",
        _EACH_ON_THE_HOST,
        "ufunc.accumulate ufunc.reduce",
    ),
]
_BY_NAME = {name: reason for reason in REASONS for name in reason.names.split()}


def name_of(function: Any) -> str:
    """As under `np.`, such as "linalg.svd"."""
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module}.{function.__name__}".removeprefix("numpy.")


def explanation(name: str, listed_as: str | None = None) -> str:
    """Why `np.<name>` is left out, and what to write. A name that NumPy adds has one too."""
    key = listed_as or ("fft" if name.startswith("fft.") else name)
    reason = _BY_NAME.get(key, UNKNOWN)
    spelled = "np.fft.fft" if name == "fft" else f"np.{name}"
    return f"{reason.why}. {reason.advice.format(f=spelled)}"


def refuse_name(module: str, name: str) -> NoReturn:
    """For the `__getattr__` of `ragged` and of `ragged.linalg`."""
    theirs = f"{module}.{name}".removeprefix("ragged.")
    reason = f": {explanation(theirs)}" if theirs in _BY_NAME else ""
    raise AttributeError(f"module {module!r} has no attribute {name!r}{reason}")


class Absent:
    """Stands in a class for an attribute of ndarray's, so that its absence is explained.

    A `__getattr__` would slow down the lookup of every other attribute.
    """

    def __init__(self, name: str) -> None:
        self.name, self.__doc__ = name, f"Not supported: {explanation(f'ndarray.{name}')}."

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        reason = explanation(f"ndarray.{self.name}")
        raise AttributeError(f"{owner.__name__} has no attribute {self.name!r}: {reason}")


ABSENT_ATTRIBUTES = [name.partition(".")[2] for name in _BY_NAME if name.startswith("ndarray.")]
