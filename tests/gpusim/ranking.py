"""Orders a kernel's instructions so that diverged lanes meet again as early as they can.

The interpreter always runs the lanes at the lowest rank. Text order would not do: compilers put
rare paths after the code that they rejoin, and the other lanes would run on without them. Ranks
are a topological order of the basic blocks in which every loop comes whole before its exits.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence


def _reverse_postorder(successors: Mapping[int, Sequence[int]]) -> dict[int, int]:
    finished = []
    seen = {0}
    stack = [(0, iter(successors[0]))]
    while stack:
        block, rest = stack[-1]
        following = next((other for other in rest if other not in seen), None)
        if following is None:
            finished.append(block)
            stack.pop()
        else:
            seen.add(following)
            stack.append((following, iter(successors[following])))
    return {block: position for position, block in enumerate(reversed(finished))}


def _block_order(successors: Mapping[int, Sequence[int]]) -> list[int]:
    position = _reverse_postorder(successors)
    predecessors = defaultdict(list)
    for block in position:
        for other in successors[block]:
            predecessors[other].append(block)
    # A block's key lists the headers of the loops around it, outermost first, and then itself.
    keys: dict[int, list[int]] = {block: [] for block in position}
    for header, start in position.items():
        loop = {header}
        pending = list(predecessors[header])
        while pending:
            block = pending.pop()
            if block not in loop and position[block] > start:
                loop.add(block)
                pending += predecessors[block]
        for block in loop:
            keys[block].append(start)
    return sorted(keys, key=keys.__getitem__)


def rank_instructions(count: int, jumps: Mapping[int, Sequence[int]]) -> list[int]:
    """`jumps` gives the successors of every instruction that does not simply lead to the next."""
    starts = sorted({0, count}.union(*jumps.values(), (index + 1 for index in jumps)))
    ends = dict(itertools.pairwise(starts))
    successors = {start: jumps.get(end - 1, [end]) for start, end in ends.items()}
    ranks = [0] * count
    rank = 0
    for start in _block_order(successors):
        length = ends[start] - start
        ranks[start : start + length] = range(rank, rank + length)
        rank += length
    return ranks
