"""How the GPU check spends its time, with made-up workers and a made-up clock."""

import io
import re
from collections import defaultdict
from types import SimpleNamespace

import pytest

from benchmarks.gpu import report, schedule, steps
from benchmarks.gpu.protocol import Job, Outcome, Ready
from benchmarks.gpu.steps import COMPILING, STEPS

SECONDS, WORKERS, SECONDS_TO_START = 570, 16, 15
LISTED = [step for step in STEPS if step is not COMPILING]


class Worker:
    def __init__(self, machine):
        self.machine, self.since = machine, machine.now
        self.is_ready, self.order, self.importing, self.connection = False, None, None, None
        machine.workers.append(self)

    is_idle = property(lambda self: self.is_ready and not self.order)

    def give(self, order):
        self.order, self.since = order, self.machine.now
        busy = [worker for worker in self.machine.workers if not worker.is_idle]
        self.machine.given.append((order, len(busy)))
        self.machine.takers[order.job].append(self)

    def receive(self):
        age = self.machine.now - self.since
        if not self.is_ready and age > SECONDS_TO_START:
            return Ready(self.machine.jobs, [])
        if self.order and age > self.machine.seconds_for(self.order.job):
            return Outcome(self.order.job, "passed")
        return None

    def printed(self):
        return ""


@pytest.fixture
def run(monkeypatch):
    def run(count_for, seconds_for):
        jobs = [Job(s.title, f"{s.title} {n}") for s in LISTED for n in range(count_for(s))]
        machine = SimpleNamespace(now=0, workers=[], given=[], jobs=jobs, seconds_for=seconds_for)
        machine.takers = defaultdict(list)

        def wait(connections, seconds):
            machine.now += seconds

        def end(workers):
            machine.workers = [worker for worker in machine.workers if worker not in workers]

        for module in (schedule, report):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: machine.now))
        monkeypatch.setattr(schedule, "wait", wait)
        monkeypatch.setattr(schedule.workers, "end", end)
        pools = [schedule.Pool(title, lambda _: Worker(machine)) for title in ("tests", "rows")]
        written = report.Report(file := io.BytesIO())
        plan = schedule.Schedule(STEPS, *pools, written, WORKERS, 120, bool, deadline=SECONDS)
        plan.run()
        machine.passed = written.sum_up({step.title: plan.queues[step.title] for step in LISTED})
        machine.outcomes, machine.report = written.outcomes, file.getvalue().decode()
        assert machine.now < SECONDS + 1 and not machine.workers
        return machine

    return run


def test_with_too_much_to_do_every_step_has_a_turn_and_rows_run_alone(run):
    machine = run(lambda step: 3000 if step.kind == "tests" else 100, lambda job: 2)
    measured = [(order.job.step, busy) for order, busy in machine.given if not order.only_compiles]
    assert list(dict(measured)) == [step.title for step in LISTED]
    for step in LISTED:
        most = max(busy for title, busy in measured if title == step.title)
        assert most == (WORKERS if step.kind == "tests" else 1)
    assert not machine.passed and machine.report.count("| CUT OFF |") == len(LISTED)
    counts = re.findall(r"\| (\d+) \| 0 \| (\d+) \| 0 \| (\d+) \|", machine.report)
    assert sum(int(n) for row in counts for n in row) == len(machine.jobs)


def test_a_row_is_timed_by_the_worker_that_compiled_it(run):
    machine = run(lambda step: 5, lambda job: 1)
    titles = [step.title for step in STEPS if step.kind == "timings"]
    pairs = [takers for job, takers in machine.takers.items() if job.step in titles]
    assert all(compiled is timed for compiled, timed in pairs)
    assert len({timed for _, timed in pairs}) == WORKERS


def test_a_step_that_overruns_its_turn_gets_the_time_that_others_leave(run):
    machine = run(lambda step: 2000 if step is steps.BRIDGE_TESTS else 3, lambda job: 2)
    assert machine.passed
    assert sorted(outcome.job for outcome in machine.outcomes) == sorted(machine.jobs)
    assert machine.report.count(f"s: {steps.BRIDGE_TESTS.title}") == 2


@pytest.mark.parametrize("step", [steps.BRIDGE_TESTS, steps.BRIDGES, steps.OTHER_TESTS])
def test_a_step_in_which_all_hangs_does_not_starve_the_others(run, step):
    machine = run(
        lambda each: 40 if each is step else 3, lambda job: 9e9 * (job.step == step.title)
    )
    passed = {outcome.job for outcome in machine.outcomes if outcome.status == "passed"}
    assert passed == {job for job in machine.jobs if job.step != step.title}
    assert not machine.passed and f"### CUT OFF: `{step.title} 0`" in machine.report
