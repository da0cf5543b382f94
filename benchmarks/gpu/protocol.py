"""What the GPU check and its workers say to each other, and a worker's side of that.

A worker lists its jobs, then does one `Order` at a time and answers it with an `Outcome`.
"""

import faulthandler
import os
import resource
import select
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Literal, NamedTuple, TypeAlias

# A worker that gets this prints its Python stack, and ends.
STOP = signal.SIGUSR1
_OUR_PACKAGES = ("ragged", "tests", "benchmarks", "examples", "docs")

Status: TypeAlias = Literal["passed", "skipped", "failed", "cut off"]


class Job(NamedTuple):
    step: str
    name: str


class Order(NamedTuple):
    job: Job
    only_compiles: bool = False


class Outcome(NamedTuple):
    job: Job
    status: Status
    detail: str = ""
    """A traceback, or why the job or a part of it was skipped."""
    row: tuple[str, str] | None = None
    """The head of a Markdown table, and a line of it."""
    spoiled_the_gpu: bool = False


class Importing(NamedTuple):
    """Sent before a test module is imported, so that a crash or a hang there has a name; and with
    None after the last."""

    job: Job | None


class Ready(NamedTuple):
    jobs: list[Job]
    unlisted: list[Outcome]
    """Of the modules that could not be imported."""


class Unavailable(Exception):
    """This machine cannot run a row or a peer, which is then skipped."""


def is_missing_package(error: BaseException | None) -> bool:
    """Work that needs one is skipped. Any other error of an import is a failure."""
    if not isinstance(error, ModuleNotFoundError) or error.name is None:
        return False
    return "." not in error.name and error.name not in _OUR_PACKAGES


def connect() -> Connection:
    """The line to the check, whose descriptor is the first argument."""
    connection = Connection(int(sys.argv.pop(1)))
    os.set_inheritable(connection.fileno(), False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core of gigabytes takes long to write.
    faulthandler.enable()
    faulthandler.register(STOP, chain=True)
    threading.Thread(target=_end_with_the_check, args=[connection], daemon=True).start()
    return connection


def _end_with_the_check(connection: Connection) -> None:
    """A check that is killed cannot stop its workers, and one that hangs would keep the GPU."""
    hang_up = select.poll()
    hang_up.register(connection, select.POLLHUP)
    hang_up.poll()
    os.killpg(os.getpid(), signal.SIGKILL)


def serve(connection: Connection, ready: Ready, run: Callable[[Order], Outcome]) -> None:
    """An illegal access or a device-side assertion fails every later CUDA call of the process.
    The wait after each job charges it to the right one, and the check then starts a new worker."""
    import cupy

    connection.send(ready)
    while order := connection.recv():
        outcome = run(order)
        try:
            cupy.cuda.runtime.deviceSynchronize()
        except RuntimeError:
            detail = f"{outcome.detail}\nIt left the GPU unusable:\n{traceback.format_exc()}"
            outcome = Outcome(order.job, "failed", detail, spoiled_the_gpu=True)
        connection.send(outcome)
