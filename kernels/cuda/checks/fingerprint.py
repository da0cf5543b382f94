"""Launchers for `fingerprint.cu`."""

import json

from ragged.kernels.cuda.common.launch import Kernel, defines
from ragged.kernels.interface import FINGERPRINT_BYTES, OVERWRITTEN, Array

_THREADS = 256
_VARIANT = defines(
    THREADS=_THREADS, CHUNK=FINGERPRINT_BYTES, BATCH=4, MESSAGE=json.dumps(OVERWRITTEN)
)

_fingerprint = Kernel("checks/fingerprint.cu", "fingerprint")
_check = Kernel("checks/fingerprint.cu", "check_fingerprint")


def fingerprint(data: Array, out: Array) -> None:
    _fingerprint(_VARIANT, out.size, _THREADS, out, data, data.nbytes)


def check_fingerprint(data: Array, expected: Array) -> None:
    _check(_VARIANT, expected.size, _THREADS, expected, data, data.nbytes)
