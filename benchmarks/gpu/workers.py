"""A worker as the GPU check sees it: a group of processes that may crash or hang at any time."""

import contextlib
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.gpu.protocol import STOP, Importing, Job, Order, Outcome, Ready

ROOT = Path(__file__).resolve().parents[2]
_SECONDS_TO_END = 3
# The lines of Python's dump of the stacks that say nothing about a job.
_NOISE = re.compile(
    r"^Thread .*\n.* in _end_with_the_check\n(.+\n)*\n"
    r'|^  File "(<frozen |.*/(_pytest/|pluggy/|numba/core/|gpu/protocol|gpu/testing)).*\n'
    r"|^Extension modules: .*\n",
    re.M,
)


class Worker:
    def __init__(self, module: str, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        self.is_ready = False
        self.order: Order | None = None
        self.importing: Job | None = None
        self.since = time.monotonic()
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", module, str(theirs.fileno()), *arguments],
                cwd=ROOT,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    @property
    def is_idle(self) -> bool:
        return self.is_ready and self.order is None

    def give(self, order: Order) -> None:
        self.order, self.since = order, time.monotonic()
        self._log.truncate(0)
        with contextlib.suppress(ConnectionError):  # The next `receive` finds it dead.
            self.connection.send(order)

    def receive(self) -> Importing | Ready | Outcome | None:
        """Its next message, if there is one. Raises EOFError, saying how, once it has ended."""
        has_ended = self._process.poll() is not None  # A child of it may keep the line open.
        try:
            if self.connection.poll():
                message: Importing | Ready | Outcome = self.connection.recv()
                return message
        except (EOFError, OSError):
            has_ended = True
        if not has_ended:
            return None
        self.kill(time.monotonic() + _SECONDS_TO_END)
        code = self._process.poll() or 0
        raise EOFError(signal.strsignal(-code) if code < 0 else f"exit status {code}")

    def printed(self) -> str:
        """Since it got its last order."""
        self._log.seek(0)
        return _NOISE.sub("", self._log.read().decode(errors="replace"))

    def ask_to_end(self) -> None:
        if self.is_idle:
            with contextlib.suppress(ConnectionError):
                self.connection.send(None)
        else:
            self._process.send_signal(STOP)

    def kill(self, at: float) -> None:
        """With all that it started, at that time or as soon as it has ended by itself."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(at - time.monotonic(), 0))
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)


def end(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.ask_to_end()
    at = time.monotonic() + _SECONDS_TO_END
    for worker in workers:
        worker.kill(at)
