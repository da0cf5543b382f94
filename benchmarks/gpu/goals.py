"""The goals for an H100, which the GPU benchmark prints beside its figures."""

from typing import NamedTuple

from benchmarks.harness import OURS

COPY = "copy"


class Goal(NamedTuple):
    """The least ratio of a rival's time to ours. The rival is a peer, or a device COPY."""

    rival: str
    ratio: float

    def verdict(self, times: dict[str, float]) -> str:
        form = "{:.0%}" if self.rival == COPY else "{:.2f}x"
        goal = f"{form.format(self.ratio)} of {self.rival}"
        if self.rival not in times:
            return f"{goal}: not measured"
        found = times[self.rival] / times[OURS]
        return f"{goal}: {'met' if found >= self.ratio else '**missed**'} at {form.format(found)}"


STREAMING = Goal(COPY, 0.85)


def for_attention(mean_length: int) -> Goal:
    return Goal("varlen_attn", 2 if mean_length <= 16 else 1)
