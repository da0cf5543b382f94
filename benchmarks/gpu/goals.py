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


class Rate(NamedTuple):
    """The least TFLOP/s, for a row of so many operations."""

    flops: int
    least: int

    def verdict(self, times: dict[str, float]) -> str:
        is_met = self.flops / times[OURS] >= self.least * 1e12
        return f"{self.least} TFLOP/s: {'met' if is_met else '**missed**'}"


class Bandwidth(NamedTuple):
    """Decoding's goal: a share of an H100's peak bandwidth, for a row that reads so many bytes."""

    traffic: int

    def verdict(self, times: dict[str, float]) -> str:
        found = self.traffic / times[OURS] / 3.35e12
        word = "met" if found >= 0.8 else "**missed**"
        return f"80% of 3.35 TB/s (FlashInfer publishes 83%): {word} at {found:.0%}"


STREAMING = Goal(COPY, 0.85)
MIXED = Goal("ours on the halves apart", 1 / 1.1)
MASKED = Goal("ours on the visible keys", 0.5)
EXPERTS = Goal("_grouped_mm", 1)


def for_long_attention(flops: int, causal: bool, backward: bool) -> Rate:
    """At a mean length of 2,048, with heads of 128."""
    return Rate(flops, 350 if backward else 450 if causal else 520)


def for_attention(mean_length: int) -> Goal:
    return Goal("varlen_attn", 2 if mean_length <= 16 else 1)
