"""The GPU check's report. Everything goes to the file and to the terminal as it happens."""

import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from benchmarks.gpu.protocol import Job, Outcome, Status
from benchmarks.harness import table_head, table_row

_STATUSES: tuple[Status, ...] = ("passed", "failed", "cut off", "skipped")
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 20
_NAMES_IN_A_LIST = 30


def _bullets(title: str, lines: Sequence[str]) -> str:
    more = len(lines) - _NAMES_IN_A_LIST
    shown = [*lines[:_NAMES_IN_A_LIST], *([f"and {more} more"] if more > 0 else [])]
    return "\n".join([f"{title}:\n", *(f"- {line}" for line in shown)])


class Report:
    """The file always ends in a list of what is running, which the next entry overwrites. So a
    kill, which leaves no time for last words, loses nothing."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._start = self._last_printed = time.monotonic()
        self._open_table: str | None = None
        self._running: Sequence[str] = ()
        self.outcomes: list[Outcome] = []

    def _write(self, text: str) -> None:
        self._file.write(text.encode(errors="replace"))
        self._end_with_running()
        self._print(text)

    def _print(self, text: str) -> None:
        print(text, end="", flush=True)
        self._last_printed = time.monotonic()

    def _end_with_running(self) -> None:
        end = self._file.tell()
        if self._running:
            ending = _bullets("The check has not finished. It is running", self._running)
            self._file.write(f"\n{ending}\n".encode(errors="replace"))
        self._file.truncate()
        self._file.seek(end)

    def paragraph(self, text: str) -> None:
        self._open_table = None
        self._write(f"\n{text}\n" if self._file.tell() else f"{text}\n")

    def heading(self, title: str) -> None:
        self.paragraph(f"## At {time.monotonic() - self._start:.0f} s: {title}")

    def running(self, names: Sequence[str]) -> None:
        """The oldest first."""
        if names != self._running:
            self._running = names
            self._end_with_running()
        now = time.monotonic()
        if names and now > self._last_printed + _SECONDS_BETWEEN_SIGNS_OF_LIFE:
            done = f"{now - self._start:.0f} s, {len(self.outcomes)} done"
            self._print(f"({done}; {len(names)} running, of which the oldest is {names[0]})\n")

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        if outcome.row:
            head, line = outcome.row
            if head != self._open_table:
                self.paragraph(head)
                self._open_table = head
            self._write(f"{line}\n")
        if outcome.status in ("failed", "cut off"):
            detail = textwrap.indent(outcome.detail.strip(), "    ")
            self.paragraph(f"### {outcome.status.upper()}: `{outcome.job.name}`\n\n{detail}")

    def sum_up(self, unreached: Mapping[str, Sequence[Job] | None]) -> bool:
        """Whether the check passed. Each step has the jobs left, or None if none was listed."""
        self.running(())
        self.heading("summary")
        self._list_what_did_not_pass([job for jobs in unreached.values() for job in jobs or ()])
        lines, verdicts = [table_head(["step", *_STATUSES, "not reached", "verdict"])], []
        for step, left in unreached.items():
            counts = Counter(each.status for each in self.outcomes if each.job.step == step)
            if counts["failed"]:
                verdicts.append("FAILED")
            elif counts["cut off"] or (left and counts["passed"]):
                verdicts.append("CUT OFF")
            else:
                verdicts.append("passed" if counts["passed"] else "NOTHING RAN")
            numbers = [
                *(counts[status] for status in _STATUSES),
                "all" if left is None else len(left),
            ]
            lines.append(table_row([step, *numbers, verdicts[-1]]))
        self.paragraph("\n".join(lines))
        is_spotless = all(each.status in ("passed", "skipped") for each in self.outcomes)
        return is_spotless and set(verdicts) == {"passed"}

    def _list_what_did_not_pass(self, unreached: Sequence[Job]) -> None:
        reasons, problems = defaultdict(list), []
        for job, status, detail, *_ in self.outcomes:
            if status in ("failed", "cut off"):
                problems.append(f"{status}: `{job.name}`")
            elif detail:
                reasons[detail].append(job.name)
        skipped = [
            f"{reason} (`{first}`{f' and {len(rest)} more' if rest else ''})"
            for reason, (first, *rest) in reasons.items()
        ]
        places = Counter(job.name.partition("::")[0] for job in unreached)
        left = [f"`{place}`{f' ({n} tests)' if n > 1 else ''}" for place, n in places.items()]
        for title, lines in [("Skipped", skipped), ("Not reached", left), ("Problems", problems)]:
            if lines:
                self.paragraph(_bullets(title, lines))
