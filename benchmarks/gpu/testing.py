"""The GPU check's worker for tests: pytest, running whichever test the check names next."""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Collection
from multiprocessing.connection import Connection
from typing import Any

import pytest

from benchmarks.gpu import protocol
from benchmarks.gpu.protocol import Importing, Job, Order, Outcome, Ready
from benchmarks.gpu.steps import step_of_test

_OPTIONS = [
    "-m", "cuda and not simulator", "-qq", "--tb=short", "--color=no",
    # What native code prints before a crash must reach the check.
    "--capture=sys", "-p", "no:faulthandler", "-p", "no:cacheprovider",
]  # fmt: skip


def _job(name: str, fixtures: Collection[str] = ()) -> Job:
    return Job(step_of_test(name, fixtures), name)


def _outcome(job: Job, reports: list[Any]) -> Outcome:
    if failures := [report for report in reports if report.failed]:
        printed = [f"{title}:\n{text}" for title, text in reports[-1].sections]
        tracebacks = [report.longreprtext for report in failures]
        return Outcome(job, "failed", "\n".join(tracebacks + printed))
    for report in reports:
        if report.skipped:
            reason = report.wasxfail if hasattr(report, "wasxfail") else report.longrepr[2]
            return Outcome(job, "skipped", reason.removeprefix("Skipped: "))
    return Outcome(job, "passed")


def _in_turns(names: list[str]) -> list[str]:
    """Each function's first case, then each one's second, and so on. A run that is cut short has
    then tried every function, and workers seldom compile the same kernel at once."""
    seen: Counter[str] = Counter()

    def turn(name: str) -> int:
        function = re.sub(r"\[.*", "", name)
        seen[function] += 1
        return seen[function]

    return sorted(names, key=turn)


def _release() -> None:
    """What one worker's pool keeps, no other can use."""
    import cupy

    if (pool := cupy.get_default_memory_pool()).free_bytes() > 2**28:
        with contextlib.suppress(RuntimeError):  # `protocol.serve` tells of a GPU that is unusable.
            pool.free_all_blocks()


class _Plugin:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._unlisted: dict[str, Outcome] = {}
        self._reports: list[pytest.TestReport] = []

    def pytest_make_collect_report(self, collector: pytest.Collector) -> Any:
        """pytest's own `--ignore` spares a file that is named on the command line."""
        if collector.nodeid in (collector.config.getoption("ignore") or ()):
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        if isinstance(collector, pytest.Module):
            self._connection.send(Importing(_job(collector.nodeid)))
        return None

    def pytest_collection_finish(self) -> None:
        self._connection.send(Importing(None))

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        cause = call.excinfo.value.__cause__
        if call.when == "collect" and protocol.is_missing_package(cause):
            self._unlisted[node.nodeid] = Outcome(_job(node.nodeid), "skipped", str(cause))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._unlisted.setdefault(report.nodeid, _outcome(_job(report.nodeid), [report]))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        return "", "", ""  # No dots: what a worker prints is shown with a failure.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items: dict[str, Any] = {item.nodeid: item for item in session.items}

        def run(order: Order) -> Outcome:
            if order.job.name not in items:
                return Outcome(order.job, "failed", "One worker found this test, but not another.")
            self._reports.clear()
            session.config.hook.pytest_runtest_protocol(item=items[order.job.name], nextitem=None)
            _release()
            return _outcome(order.job, self._reports)

        jobs = [_job(name, items[name].fixturenames) for name in _in_turns(list(items))]
        protocol.serve(self._connection, Ready(jobs, list(self._unlisted.values())), run)
        return True


if __name__ == "__main__":
    plugin = _Plugin(protocol.connect())
    sys.exit(pytest.main([*_OPTIONS, *sys.argv[1:]], [plugin]))
