"""Run the shape logic of a repeated eager call once, and from then on only its operations.

The second call with a `Signature` is recorded, and later ones replay the record. A `Program` holds
no tensor, no Dim and no offsets: it takes all of them from the arguments of each call.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ragged._core.array import RaggedArray
from ragged._core.shape import Layout
from ragged.interop._torch.signature import Signature

MOST_KEYS = 2048

# Each use of these is one atomic step, and any thread's program will do. So they take no lock.
programs: dict[Any, "Program | None"] = {}  # None for a call that cannot be replayed.
_seen: set[int] = set()  # The hashes of keys. A collision only has a call recorded early.


def is_due(key: Any) -> bool:
    """Whether to record this call. The first of a kind is not, as it may well be the last."""
    if (number := hash(key)) in _seen:
        return key not in programs
    if len(_seen) >= MOST_KEYS:
        _seen.clear()
    _seen.add(number)
    return False


def keep(key: Any, program: "Program | None") -> None:
    if len(programs) >= MOST_KEYS:  # Most are of past batches, whose Dims will not come again.
        programs.clear()
    programs[key] = program


class Step(NamedTuple):
    """An operation. Its inputs and outputs are places in a list of slots."""

    run: Callable[..., Any]
    inputs: Sequence[int]
    outputs: slice
    last_reads: list[int]  # Emptied afterwards, so that a temporary lives no longer than at first.


class Lookup(NamedTuple):
    """One of a Dim's arrays. On a GPU, each stream has its own."""

    slot: int
    argument: int  # Its place in `Signature.levels`.
    level: int
    name: str
    beside: Any  # An empty array on the device.


class RaggedResult(NamedTuple):
    """A result with the Dims of an argument."""

    slot: int
    argument: int
    axes: tuple[int, ...]
    sizes: tuple[Any, ...]  # Its shape, with None for each Dim.
    place: str  # The key of its offsets in `Dim._exports`.


class Program(NamedTuple):
    constants: list[Any]  # The slots that follow the arguments' tensors. Most start as None.
    lookups: list[Lookup]
    steps: list[Step]
    result: Any  # A slot, a `RaggedResult`, or a type of sequence and its entries.

    def run(self, bridge: Any, call: Signature) -> Any:
        """In torch's stream."""
        slots = call.tensors + self.constants
        for slot, argument, level, name, beside in self.lookups:
            dim = call.levels[argument].runs(level)
            slots[slot] = getattr(dim._by_device.get(call.device) or dim._beside(beside), name)
        for run, inputs, outputs, last_reads in self.steps:
            made = run(*map(slots.__getitem__, inputs))
            slots[outputs] = made if type(made) is tuple else (made,)
            for slot in last_reads:
                slots[slot] = None
        return _built(self.result, slots, bridge, call)


def _built(result: Any, slots: list[Any], bridge: Any, call: Signature) -> Any:
    if type(result) is int:
        return slots[result]
    if type(result) is not RaggedResult:
        kind, entries = result
        built = [_built(entry, slots, bridge, call) for entry in entries]
        return kind(built) if kind in (tuple, list) else kind(*built)
    slot, argument, axes, sizes, place = result
    levels, x = call.levels[argument], object.__new__(RaggedArray)
    shape, dims = list(sizes), levels.dims
    for level, axis in enumerate(axes):
        shape[axis] = dims[level]
    x._values, x._layout, x._shape = slots[slot], Layout(levels, axes), tuple(shape)
    x._dim, x._segments, x._is_cut_off = dims[0], dims[0]._exports[place], False
    if call.device != "cpu":
        bridge.await_offsets(x._segments)
    return x
