"""Gives each step of the GPU check its turn, and each job a worker."""

import dataclasses
import time
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait

from benchmarks.gpu import workers
from benchmarks.gpu.protocol import Importing, Job, Order, Outcome, Ready, Status
from benchmarks.gpu.report import Report
from benchmarks.gpu.steps import COMPILING, Step
from benchmarks.gpu.workers import Worker

# Of the time, what the steps' turns divide. The rest finishes them in order.
_IN_TURNS = 0.85
_SECONDS_TO_IMPORT = 120


@dataclasses.dataclass
class Pool:
    """The workers of one kind."""

    title: str
    start: Callable[[Sequence[str]], Worker]
    """Takes the modules to leave out."""
    workers: list[Worker] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)
    is_broken: bool = False


@dataclasses.dataclass
class Schedule:
    steps: Sequence[Step]
    tests: Pool
    rows: Pool
    report: Report
    size: int
    """How many workers may be busy at once."""
    patience: float
    """The seconds after which a job is taken to hang."""
    is_wanted: Callable[[str], bool]
    queues: dict[str, deque[Job]] = dataclasses.field(default_factory=dict)
    """The jobs left of each step, once a worker has listed them."""
    deadline: float = 0
    compiled_by: dict[Job, Worker] = dataclasses.field(default_factory=dict)
    """A row is timed by the worker that compiled it, since not everything is cached on disk."""

    def run(self) -> None:
        """Until `deadline`, which a signal's handler may bring forward."""
        end_of_turns = self.deadline - (1 - _IN_TURNS) * (self.deadline - time.monotonic())
        try:
            if any(step.kind == "timings" for step in self.steps):  # So that rows have names early.
                self.rows.workers.append(self.rows.start(()))
            for at, step in enumerate(self.steps):
                shares = sum(later.share for later in self.steps[at:])
                self._take_turn(step, end_of_turns, step.share / shares)
            for step in self.steps:
                if step is not COMPILING:
                    self._take_turn(step, self.deadline, 1)
            self._wait_for_jobs(self.deadline)
            self._cut_off(self._with_jobs(), "The check ended")
        finally:
            workers.end(self._all())

    def _pool(self, step: Step) -> Pool:
        return self.tests if step.kind == "tests" else self.rows

    def _all(self) -> list[Worker]:
        return [*self.tests.workers, *self.rows.workers]

    def _with_jobs(self) -> list[Worker]:
        return [worker for worker in self._all() if worker.order]

    def _has_idle(self, pool: Pool) -> bool:
        return any(worker.is_idle for worker in pool.workers)

    def _has_work(self, step: Step) -> bool:
        has_jobs = step.title not in self.queues or bool(self.queues[step.title])
        return has_jobs and not self._pool(step).is_broken and time.monotonic() < self.deadline

    def _take_turn(self, step: Step, end: float, share: float) -> None:
        if not self._has_work(step):
            return
        if step.kind == "timings":
            self._clear_the_gpu()
            self._dismiss_the_spare(self.rows)
        self.report.heading(step.title)
        while step.kind == "timings" and self._has_work(step) and not self._has_idle(self.rows):
            self._hand_out(step)  # It starts a worker, which may take longer than the turn.
            self._listen()
        until = time.monotonic() + share * (end - time.monotonic())
        while self._has_work(step) and time.monotonic() < until:
            self._hand_out(step)
            self._listen()
        if step.kind == "timings":
            self._clear_the_gpu()

    def _dismiss_the_spare(self, pool: Pool) -> None:
        """Those stay that compiled a row, and a few that stand by in case one crashes."""
        kept = [worker for worker in pool.workers if worker.is_ready][:3] or pool.workers[:1]
        kept += self.compiled_by.values()
        self._dismiss([worker for worker in pool.workers if worker not in kept])

    def _hand_out(self, step: Step) -> None:
        pool, queue = self._pool(step), self.queues.get(step.title)
        room = 1 if step.kind == "timings" else self.size
        room -= sum(not worker.is_idle for worker in self._all())
        while queue and room > 0 and (idle := [w for w in pool.workers if w.is_idle]):
            job = queue.popleft()
            worker = self.compiled_by[job] if self.compiled_by.get(job) in idle else idle[0]
            worker.give(Order(job, step is COMPILING))
            if step is COMPILING:
                self.compiled_by[job] = worker
            room -= 1
        starting = sum(not worker.is_ready for worker in pool.workers)
        for _ in range(room if queue is None else min(room, len(queue) - starting)):
            pool.workers.append(pool.start(pool.left_out))

    def _clear_the_gpu(self) -> None:
        """A row is timed alone, and no job may hold up the later steps for long."""
        self._wait_for_jobs(time.monotonic() + self.patience / 3)
        late = time.monotonic() >= self.deadline
        self._cut_off(self._with_jobs(), "The check ended" if late else "The next step began")

    def _wait_for_jobs(self, until: float) -> None:
        while self._with_jobs() and time.monotonic() < min(until, self.deadline):
            self._listen()

    def _listen(self) -> None:
        busy = sorted((w for w in self._all() if not w.is_idle), key=lambda worker: worker.since)
        self.report.running([_activity(worker) for worker in busy])
        wait([worker.connection for worker in self._all()], 0.2)
        for pool in (self.tests, self.rows):
            for worker in [*pool.workers]:
                try:
                    self._take(pool, worker, worker.receive())
                except EOFError as error:
                    pool.workers.remove(worker)
                    self._blame(pool, worker, "failed", f"Its process ended: {error}.")
        now = time.monotonic()
        hanging = [
            worker
            for worker in self._all()
            if not worker.is_idle
            and now > worker.since + (self.patience if worker.order else _SECONDS_TO_IMPORT)
        ]
        self._cut_off(hanging, "It was taken to hang")

    def _take(self, pool: Pool, worker: Worker, news: Importing | Ready | Outcome | None) -> None:
        match news:
            case Importing(job):
                worker.importing, worker.since = job, time.monotonic()
            case Ready():
                worker.is_ready = True
                for step in self.steps:
                    if self._pool(step) is pool and step.title not in self.queues:
                        self._fill(step, news)
            case Outcome():
                if news.status == "failed":
                    news = news._replace(detail=f"{news.detail}\n{worker.printed()}")
                if worker.order and not worker.order.only_compiles:
                    self.report.add(news)
                worker.order = None
                if news.spoiled_the_gpu:
                    worker.kill(0)
                    pool.workers.remove(worker)

    def _fill(self, step: Step, ready: Ready) -> None:
        titles = [each.title for each in (self.steps if step is COMPILING else [step])]
        jobs = (job for title in titles for job in ready.jobs if job.step == title)
        self.queues[step.title] = deque(job for job in jobs if self.is_wanted(job.name))
        for outcome in ready.unlisted:
            if outcome.job.step == step.title:
                self.report.add(outcome)

    def _dismiss(self, some: Sequence[Worker]) -> None:
        workers.end(some)
        for pool in (self.tests, self.rows):
            pool.workers[:] = [worker for worker in pool.workers if worker not in some]

    def _cut_off(self, some: Sequence[Worker], reason: str) -> None:
        pools = [self.tests if worker in self.tests.workers else self.rows for worker in some]
        ages = [time.monotonic() - worker.since for worker in some]
        self._dismiss(some)
        for pool, worker, age in zip(pools, some, ages, strict=True):
            self._blame(pool, worker, "cut off", f"{reason} when it had run for {age:.0f} s.")

    def _blame(self, pool: Pool, worker: Worker, status: Status, cause: str) -> None:
        """Reports whatever a worker that is gone was doing."""
        detail = f"{cause}\n{worker.printed()}"
        if worker.order:
            if not worker.order.only_compiles:  # Else the row will show it, in its turn.
                self.report.add(Outcome(worker.order.job, status, detail))
        elif worker.importing and worker.importing.name not in pool.left_out:
            pool.left_out.append(worker.importing.name)
            self.report.add(Outcome(worker.importing, status, detail))
        elif not worker.importing and not pool.is_broken:
            # If none could start, no other will.
            pool.is_broken = not worker.is_ready and not any(w.is_ready for w in pool.workers)
            self.report.add(Outcome(Job("", f"a worker for {pool.title}"), status, detail))


def _activity(worker: Worker) -> str:
    if worker.order:
        return f"{'compiling for ' * worker.order.only_compiles}`{worker.order.job.name}`"
    return f"the import of `{worker.importing.name}`" if worker.importing else "a worker's start"
