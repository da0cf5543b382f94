"""Points the functions of one of CuPy's Cython modules at the methods of a Python object.

Other Cython modules call these functions through the pointers in `__pyx_capi__`, which they copy
when they are imported. Each pointer is replaced with a generated trampoline. ctypes callbacks
would need no compiler, but they cannot pass on an exception.
"""

import ctypes
import re
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any, NoReturn

from . import build

# Declared here, from the stable ABI, so that Python's headers need not be installed.
_PRELUDE = """
#include <cstdint>
#include <cstddef>
struct PyObject;
#pragma GCC visibility push(default)
extern "C" {
int Py_IsInitialized();
void Py_DecRef(PyObject*);
PyObject* PyObject_CallMethod(PyObject*, const char*, const char*, ...);
PyObject* PyLong_FromLong(long);
long long PyLong_AsLongLong(PyObject*);
double PyFloat_AsDouble(PyObject*);
PyObject* stand_in;
"""

# CuPy frees things while the interpreter shuts down, when Python code can no longer run.
_TRAMPOLINE = """
{result} call_{name}({parameters}) {{
    PyObject* answer = Py_IsInitialized()
        ? PyObject_CallMethod(stand_in, "{name}", "({codes})"{arguments})
        : PyLong_FromLong(0);
    {ending}
}}
"""

_NUMBER_ENDING = """if (!answer) return {failure};
    {result} number = {convert}(answer);
    Py_DecRef(answer);
    return number;"""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))

# The trampolines hold no reference to the stand-ins, nor the new capsules to their names.
_kept_alive: list[object] = []


def _c_type(declared: str) -> str:
    if "*" in declared:
        return "PyObject*"
    return "int" if declared.lower().startswith("cu") else declared


def _trampoline(name: str, declared_result: str, declared_parameters: str) -> str:
    # Cython's trailing bookkeeping arguments are left out, which every C calling convention allows.
    types = [
        _c_type(parameter.strip())
        for parameter in declared_parameters.split(",")
        if parameter != "void" and not re.search("__pyx_(skip|optional)", parameter)
    ]
    result = _c_type(declared_result)
    ending = _NUMBER_ENDING.format(
        result=result,
        failure=-1 if result == "int" else 0,
        convert="PyFloat_AsDouble" if result == "float" else "PyLong_AsLongLong",
    )
    return _TRAMPOLINE.format(
        name=name,
        result=result,
        parameters=", ".join(f"{kind} a{index}" for index, kind in enumerate(types)),
        codes="".join("O" if "*" in kind else "L" for kind in types),
        arguments="".join(
            f", a{index}" if "*" in kind else f", (long long)a{index}"
            for index, kind in enumerate(types)
        ),
        ending="return answer;" if "*" in result else ending,
    )


def refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name} is not available on the simulated GPU")

    return refuse


def redirect(module: ModuleType, stand_in: object, keep: Collection[str]) -> None:
    """Functions that `stand_in` lacks raise NotImplementedError, except those in `keep`."""
    table = module.__pyx_capi__
    trampolines = {}
    for name, capsule in sorted(table.items()):
        signature = ctypes.string_at(_capsule_name(capsule)).decode()
        function = re.fullmatch(r"(.*?) ?\((.*)\)", signature)
        # The others are variables, and helpers that return a struct.
        if function and name not in keep and not function[1].startswith("cuda"):
            trampolines[name] = _trampoline(name, function[1], function[2])
    source = _PRELUDE + "".join(trampolines.values()) + "}\n"
    short_name = module.__name__.rpartition(".")[2]
    library = ctypes.PyDLL(str(build.shared_library(short_name, {"trampolines.cpp": source})))
    ctypes.c_void_p.in_dll(library, "stand_in").value = id(stand_in)
    _kept_alive.append((stand_in, dict(table)))
    for name in trampolines:
        if not hasattr(stand_in, name):
            setattr(stand_in, name, refusal(f"{short_name}.{name}"))
        table[name] = _new_capsule(library[f"call_{name}"], _capsule_name(table[name]), None)
        setattr(module, name, getattr(stand_in, name))
